// What a Size is made of: a sum of products, with whole coefficients, of dimensions and of the few
// functions that sums and products cannot express.
#pragma once

#include <functional>

#include "hone/backends/cuda/sizes/size.hpp"

namespace hone::compiler {

/// Its arithmetic saturates at kUnbounded.
struct Interval {
  static constexpr int64_t kUnbounded = int64_t{1} << 61;

  Interval operator+(const Interval& other) const;
  Interval operator*(const Interval& other) const;
  Interval within(const Interval& other) const;

  int64_t low = -kUnbounded, high = kUnbounded;
};

struct Factor {
  enum class Kind { Dimension, Quotient, Minimum, Computed };

  Kind kind;
  /// Equal factors have equal texts.
  std::string text;
  Interval range;
  Size a, b;             ///< The operands of a quotient or a minimum.
  size_t dimension = 0;  ///< Its place in a Point.
  std::function<int64_t(Point&)> compute;
  int64_t hint = 0;
  size_t dimensions_needed = 0;  ///< It depends on no later ones.
};

/// A product, sorted by text. The empty one is 1.
using Monomial = std::vector<const Factor*>;
/// The highest degree first. Multiplying by a monomial keeps this order, which long division needs.
struct MonomialOrder {
  bool operator()(const Monomial& a, const Monomial& b) const;
};
using Coefficients = std::map<Monomial, int64_t, MonomialOrder>;

/// It has no constant term, its coefficients have no common divisor, and the first is positive. So
/// n, 64 * n and 3 - n share one polynomial, and all that is known of its range.
struct Polynomial {
  Bucket* bucket;
  size_t number;
  Coefficients terms;
  std::string text;
  int64_t hint;
  Interval range;
  size_t dimensions_needed;
};

Coefficients coefficients_of(const Size& size);
Coefficients multiplied(const Coefficients& a, const Coefficients& b);
/// Adds `factor` times `more`.
void add_to(Coefficients& sum, const Coefficients& more, int64_t factor = 1);
/// By long division; nothing if that leaves a remainder.
std::optional<Coefficients> divided(Coefficients a, const Coefficients& divisor);
std::string to_string(const Coefficients& terms);
/// Rounds down. A divisor below 1, which only shapes outside a bucket give, yields 0.
int64_t floor_div(int64_t a, int64_t b);

}  // namespace hone::compiler
