#pragma once

// One element in a kernel, as CUDA text. Arithmetic on known values is done at once, which is how
// shape arithmetic folds.

#include <optional>
#include <string>
#include <vector>

#include <functional>
#include <memory>
#include "hone/backends/cuda/sizes/size.hpp"
#include "hone/base/dtype.hpp"

namespace hone::compiler {

/// Holds every int64 and every double.
using Number = long double;

/// A value that follows from the free dimensions alone, which the host can so work out for a shape.
struct HostValue {
  Bucket* bucket;
  std::function<Number(Point&)> at;
  /// The same, where it is a whole number.
  std::optional<Size> size;
};

struct Scalar {
  /// A number that takes the type of what it meets.
  Scalar(double number = 0) : known(number) {}
  Scalar(Number number, DType type);
  /// `type` is Int32 or Int64.
  Scalar(const Size& size, DType type);
  Scalar(std::string text, DType type, unsigned varies = 0)
      : type(type), varies(varies), text_(std::move(text)) {}

  std::string text() const;

  DType type = DType::Undefined;  ///< Never a narrow float: those are computed as FP32.
  unsigned varies = 0;            ///< Bits of Variation.
  std::optional<Number> known;
  /// Null if it is `known`, or depends on data.
  std::shared_ptr<const HostValue> host;
  /// Of what saturate() gives: its arguments.
  std::shared_ptr<const std::pair<Scalar, DType>> saturated;

 private:
  std::string text_;
};

using Scalars = std::vector<Scalar>;

/// The size as an operand. If it is constant, it takes the type of what it meets.
Scalar number(const Size& size);
/// The value cut to a whole number, unless it depends on data.
std::optional<Size> to_size(const Scalar& x);
/// The value at the hints, with the condition that it is that; nothing if it depends on data.
std::optional<Number> pinned(const Scalar& x);

/// Whether kernels can hold the type.
bool is_supported(DType type);
/// Its name in a kernel.
std::string type_name(DType type);
inline bool is_narrow_float(DType type) { return is_half(type) || type == DType::Float8E4M3; }
/// Whether tensor cores multiply the type in 8 bits.
inline bool is_8bit_operand(DType type) { return type == DType::Int8 || type == DType::Float8E4M3; }
inline DType computed_as(DType type) { return is_narrow_float(type) ? DType::Float32 : type; }
/// Infinite for floats.
Scalar lowest(DType type);
Scalar highest(DType type);

/// Numbers stand between these marks until a kernel is finished; see Kernel::numbers. A size that
/// varies stands there as kSizeMark and its number in the bucket.
inline constexpr char kNumberStart = '\x01';
inline constexpr char kNumberEnd = '\x02';
inline constexpr char kSizeMark = 's';
/// An int where the size fits one, else an i64.
std::string marked(const Size& size);

/// The value that `type` holds of `x`.
Scalar convert(const Scalar& x, DType type);
/// The same without rounding to a narrow float.
Scalar as(const Scalar& x, DType type);
/// The value of `type` that is nearest to the float `x`.
Scalar saturate(const Scalar& x, DType type);
/// `x` for a pack of `type`. That saturates floats itself, two in one instruction.
Scalar for_packing(const Scalar& x, DType type);
/// A function of common.cuh or of CUDA's, whose result has the type of its arguments.
Scalar call(const std::string& function, const Scalars& arguments);
/// An operator of C++ whose result has the type of its operands.
Scalar infix(const Scalar& a, const std::string& symbol, const Scalar& b);
Scalar select(const Scalar& condition, const Scalar& yes, const Scalar& no);

inline Scalar operator+(const Scalar& a, const Scalar& b) { return infix(a, "+", b); }
inline Scalar operator-(const Scalar& a, const Scalar& b) { return infix(a, "-", b); }
inline Scalar operator*(const Scalar& a, const Scalar& b) { return infix(a, "*", b); }
Scalar operator-(const Scalar& x);
Scalar operator/(const Scalar& a, const Scalar& b);
Scalar operator<(const Scalar& a, const Scalar& b);
Scalar operator<=(const Scalar& a, const Scalar& b);
Scalar equal(const Scalar& a, const Scalar& b);
Scalar operator!(const Scalar& x);
Scalar operator&&(const Scalar& a, const Scalar& b);
Scalar operator||(const Scalar& a, const Scalar& b);
/// These pass NaN on.
inline Scalar larger(const Scalar& a, const Scalar& b) { return call("larger", {a, b}); }
inline Scalar smaller(const Scalar& a, const Scalar& b) { return call("smaller", {a, b}); }
inline Scalar clamp(const Scalar& x, const Scalar& low, const Scalar& high) {
  return smaller(larger(x, low), high);
}
inline Scalar is_nan(const Scalar& x) { return !equal(x, x); }

/// What a softmax subtracts from a row with this peak, so that one wholly hidden sums to 0.
inline Scalar finite_peak(const Scalar& peak) {
  return select(equal(peak, lowest(peak.type)), 0, peak);
}

/// Two floats as one element, for a kernel that has two results.
inline constexpr DType kPair = DType::Float64;
inline Scalar pair_of(const Scalar& a, const Scalar& b) {
  return call("pair_of", {as(a, kPair), as(b, kPair)});
}
inline Scalar first_of(const Scalar& pair) { return as(call("first_of", {pair}), DType::Float32); }
inline Scalar second_of(const Scalar& pair) {
  return as(call("second_of", {pair}), DType::Float32);
}

enum class Reducer { Sum, Product, Max, Min };

/// The function of common.cuh that combines two values.
std::string function_of(Reducer reducer);
Scalar neutral(Reducer reducer, DType type);

}  // namespace hone::compiler
