#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace hone {

/// Element types, numbered as in ONNX.
enum class DType : int32_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  String = 8,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  Complex64 = 14,
  Complex128 = 15,
  BFloat16 = 16,
  Float8E4M3 = 17,
  Float8E4M3Fnuz = 18,
  Float8E5M2 = 19,
  Float8E5M2Fnuz = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
};

std::string to_string(DType type);
DType parse_dtype(std::string_view name);
/// 0 for strings and unknown types.
int bit_width(DType type);
/// Whether Hone can compute with the type: FP8 E4M3, FP16, BF16, FP32 or FP64.
bool is_float(DType type);
/// Integers of 8 to 64 bits.
bool is_integer(DType type);
inline bool is_half(DType type) { return type == DType::Float16 || type == DType::BFloat16; }
inline bool is_numeric(DType type) {
  return is_float(type) || is_integer(type) || type == DType::Bool;
}

}  // namespace hone
