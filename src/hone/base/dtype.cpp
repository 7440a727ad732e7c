#include "hone/base/dtype.hpp"

#include "hone/base/error.hpp"

namespace hone {
namespace {

enum class Kind { Float, Integer, Other };

struct Row {
  std::string_view name;
  int bits;
  Kind kind = Kind::Other;
};

// Indexed by DType.
constexpr Row kTypes[] = {
    {"undefined", 0},
    {"float32", 32, Kind::Float},
    {"uint8", 8, Kind::Integer},
    {"int8", 8, Kind::Integer},
    {"uint16", 16, Kind::Integer},
    {"int16", 16, Kind::Integer},
    {"int32", 32, Kind::Integer},
    {"int64", 64, Kind::Integer},
    {"string", 0},
    {"bool", 8},
    {"float16", 16, Kind::Float},
    {"float64", 64, Kind::Float},
    {"uint32", 32, Kind::Integer},
    {"uint64", 64, Kind::Integer},
    {"complex64", 64},
    {"complex128", 128},
    {"bfloat16", 16, Kind::Float},
    {"float8e4m3fn", 8, Kind::Float},
    {"float8e4m3fnuz", 8},
    {"float8e5m2", 8},
    {"float8e5m2fnuz", 8},
    {"uint4", 4},
    {"int4", 4},
    {"float4e2m1", 4},
    {"float8e8m0", 8},
    {"uint2", 2},
    {"int2", 2},
};

const Row& row(DType type) {
  const auto index = static_cast<size_t>(type);
  return kTypes[index < std::size(kTypes) ? index : 0];
}

}  // namespace

std::string to_string(DType type) { return std::string(row(type).name); }

DType parse_dtype(std::string_view name) {
  for (size_t i = 0; i < std::size(kTypes); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  throw bad_input("unknown data type '" + std::string(name) + "'", "use a name such as float32");
}

int bit_width(DType type) { return row(type).bits; }

bool is_float(DType type) { return row(type).kind == Kind::Float; }

bool is_integer(DType type) { return row(type).kind == Kind::Integer; }

}  // namespace hone
