#include "hone/base/convert.hpp"

#include <cmath>
#include <limits>
#include <type_traits>

#include "hone/base/minifloat.hpp"

namespace hone {
namespace {

template <typename T>
struct Plain {
  using Stored = T;
  static T decode(T value) { return value; }
  template <typename From>
  static T encode(From value) {
    if constexpr (std::is_integral_v<T> && std::is_floating_point_v<From>) {
      using Limits = std::numeric_limits<T>;
      if (std::isnan(value)) return 0;
      if (value >= static_cast<From>(Limits::max())) return Limits::max();
      if (value <= static_cast<From>(Limits::min())) return Limits::min();
    }
    return static_cast<T>(value);
  }
};

template <typename T, T (*Encode)(float), float (*Decode)(T)>
struct Packed {
  using Stored = T;
  static float decode(T bits) { return Decode(bits); }
  template <typename From>
  static T encode(From value) {
    return Encode(static_cast<float>(value));
  }
};

struct Boolean : Plain<uint8_t> {
  template <typename From>
  static uint8_t encode(From value) {
    return value != 0 ? 1 : 0;
  }
};

template <typename Visit>
void with_codec(DType type, const Visit& visit) {
  switch (type) {
    case DType::Float32:
      return visit(Plain<float>());
    case DType::Float64:
      return visit(Plain<double>());
    case DType::Float16:
      return visit(Packed<uint16_t, to_fp16, from_fp16>());
    case DType::BFloat16:
      return visit(Packed<uint16_t, to_bf16, from_bf16>());
    case DType::Float8E4M3:
      return visit(Packed<uint8_t, to_fp8, from_fp8>());
    case DType::Int8:
      return visit(Plain<int8_t>());
    case DType::Int16:
      return visit(Plain<int16_t>());
    case DType::Int32:
      return visit(Plain<int32_t>());
    case DType::Int64:
      return visit(Plain<int64_t>());
    case DType::UInt8:
      return visit(Plain<uint8_t>());
    case DType::UInt16:
      return visit(Plain<uint16_t>());
    case DType::UInt32:
      return visit(Plain<uint32_t>());
    case DType::UInt64:
      return visit(Plain<uint64_t>());
    case DType::Bool:
      return visit(Boolean());
    default:
      throw Error(ErrorCode::Unsupported,
                  {.cause = "Hone cannot compute with " + to_string(type) + " values",
                   .fix = "cast them to a numeric type in the model"});
  }
}

template <typename From, typename To>
void transcode(const Tensor& source, Tensor& target) {
  const auto in = source.values<typename From::Stored>();
  const auto out = target.writable<typename To::Stored>();
  for (size_t i = 0; i < in.size(); ++i) out[i] = To::encode(From::decode(in[i]));
}

// One step to or from a hub type keeps the number of loops linear in the number of types.
template <typename Hub>
Tensor cast_through(DType hub, const Tensor& tensor, DType type) {
  Tensor middle = tensor;
  if (tensor.type() != hub) {
    middle = Tensor(hub, tensor.shape());
    with_codec(tensor.type(),
               [&](auto from) { transcode<decltype(from), Plain<Hub>>(tensor, middle); });
  }
  if (type == hub) return middle;
  Tensor result(type, tensor.shape());
  with_codec(type, [&](auto to) { transcode<Plain<Hub>, decltype(to)>(middle, result); });
  return result;
}

template <typename T>
std::vector<T> to_vector(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

}  // namespace

Tensor cast(const Tensor& tensor, DType type) {
  const DType from = tensor.type();
  if (from == type) return tensor;
  if (!is_float(from) && !is_float(type)) return cast_through<int64_t>(DType::Int64, tensor, type);
  const auto within_float = [](DType t) { return t == DType::Float32 || bit_width(t) <= 16; };
  if (type == DType::Float32 || within_float(from))
    return cast_through<float>(DType::Float32, tensor, type);
  return cast_through<double>(DType::Float64, tensor, type);
}

std::vector<float> to_floats(const Tensor& tensor) {
  return to_vector<float>(cast(tensor, DType::Float32));
}

std::vector<int64_t> to_integers(const Tensor& tensor) {
  return to_vector<int64_t>(cast(tensor, DType::Int64));
}

float max_magnitude(const Tensor& tensor) {
  // Magnitudes order as their bits do, and integer maxima vectorise.
  const Tensor floats = cast(tensor, DType::Float32);
  int32_t largest = 0;
  for (const float value : floats.values<float>()) {
    const int32_t bits = std::bit_cast<int32_t>(value) & 0x7fffffff;
    largest = std::max(largest, bits & -static_cast<int32_t>(bits < 0x7f800000));
  }
  return std::bit_cast<float>(largest);
}

}  // namespace hone
