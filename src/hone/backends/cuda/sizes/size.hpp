// Sizes as expressions over a model's free dimensions, so that one program serves many shapes.
//
// The compiler runs once, with an example value for each dimension: its hint. Where it compares two
// sizes and their ranges do not decide the answer, the hints do, and the answer becomes a condition
// of the Bucket. The program is then right for every shape that meets the conditions.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/tensor.hpp"

namespace hone::compiler {

class Bucket;
class Point;
class Comparison;
struct Polynomial;

/// An integer that may depend on free dimensions. It must not outlive their Bucket.
class Size {
 public:
  Size(int64_t constant = 0) : offset_(constant) {}
  Size(const Polynomial* polynomial, int64_t scale, int64_t offset)
      : polynomial_(scale != 0 ? polynomial : nullptr), scale_(scale), offset_(offset) {}

  /// The value, if it is the same all over the bucket.
  std::optional<int64_t> constant() const;
  /// The value at the hints. Use it only for choices that are right either way.
  int64_t hint() const;
  /// The same, and a condition that the size has just that value.
  int64_t pinned() const;
  int64_t at(Point& point) const;
  /// Bounds within the bucket. They need not be tight.
  int64_t low() const;
  int64_t high() const;
  /// The largest number that is known to divide every value; 0 for zero.
  int64_t alignment() const;
  std::string text() const;

  /// The size is polynomial() * scale() + offset(). The first is null for a constant.
  const Polynomial* polynomial() const { return polynomial_; }
  int64_t scale() const { return polynomial_ != nullptr ? scale_ : 0; }
  int64_t offset() const { return offset_; }

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a) { return a * -1; }
  friend Size operator-(const Size& a, const Size& b) { return a + -b; }
  /// These round down, also below zero. The divisor must be positive.
  friend Size operator/(const Size& a, const Size& divisor);
  friend Size operator%(const Size& a, const Size& divisor) { return a - a / divisor * divisor; }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }

  friend Comparison operator<(const Size& a, const Size& b);
  friend Comparison operator<=(const Size& a, const Size& b);
  friend Comparison operator>(const Size& a, const Size& b);
  friend Comparison operator>=(const Size& a, const Size& b);
  friend Comparison operator==(const Size& a, const Size& b);
  friend Comparison operator!=(const Size& a, const Size& b);

 private:
  const Polynomial* polynomial_ = nullptr;
  int64_t scale_ = 0;
  int64_t offset_ = 0;
};

/// Using one as a bool may add a condition, and so split the shapes over more programs. That is for
/// what the model's meaning hangs on. An optimisation asks surely(), which adds none.
class Comparison {
 public:
  enum class Kind { AtLeastZero, Zero, NotZero };
  Comparison(const Size& difference, Kind kind) : difference_(difference), kind_(kind) {}

  operator bool() const;
  /// Whether it holds all over the bucket, as far as is known.
  friend bool surely(const Comparison& comparison) { return comparison.proven().value_or(false); }

 private:
  std::optional<bool> proven() const;

  Size difference_;
  Kind kind_;
};

/// These add no condition.
Size min_of(const Size& a, const Size& b);
Size max_of(const Size& a, const Size& b);
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline Size ceil_div(const Size& a, const Size& b) { return (a + b - 1) / b; }
/// The quotient, if the divisor divides `a` at every shape.
std::optional<Size> exact_quotient(const Size& a, const Size& divisor);
/// A common divisor: the greatest, for constants.
Size common_divisor(const Size& a, const Size& b);
/// Whether kernels may hold it in an int. See Bucket::Width.
bool fits_int32(const Size& size);

/// A shape.
struct Sizes : std::vector<Size> {
  using vector::vector;
  Sizes(const Shape& shape) : vector(shape.begin(), shape.end()) {}
  /// Say which is meant: same() or agree().
  bool operator==(const Sizes&) const = delete;
};
using SizeMap = std::map<std::string, Sizes>;

/// Whether they are surely equal.
bool same(const Sizes& a, const Sizes& b);
/// Whether they are equal, which may add conditions.
bool agree(const Sizes& a, const Sizes& b);
Shape hints(const Sizes& sizes);
Shape pinned(const Sizes& sizes);
Shape shape_at(const Sizes& sizes, Point& point);
bool is_constant(const Sizes& sizes);
using hone::element_count;
using hone::to_string;
Size element_count(const Sizes& sizes);
std::string to_string(const Sizes& sizes);

}  // namespace hone::compiler
