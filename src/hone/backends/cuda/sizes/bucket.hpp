#pragma once

#include <deque>
#include <mutex>

#include "hone/backends/cuda/sizes/polynomial.hpp"

namespace hone::compiler {

/// A value for each free dimension. It remembers the sizes that it has evaluated, so each costs
/// once. For one thread.
class Point {
 public:
  Point() = default;
  explicit Point(Shape dimensions) : dimensions_(std::move(dimensions)) {}

  const Shape& dimensions() const { return dimensions_; }
  int64_t value(const Polynomial& polynomial);
  int64_t value(const Factor& factor);

 private:
  Shape dimensions_;
  const Bucket* bucket_ = nullptr;
  std::vector<std::optional<int64_t>> known_;  // by the polynomial's number in that bucket
};

/// The shapes that one program serves: a range for each free dimension, and the conditions that
/// compiling has added. It owns what their Sizes point to. Once sealed, it is safe to use from
/// several threads.
class Bucket {
 public:
  /// Of the integers that hold positions in kernels. A narrow bucket makes it a condition that they
  /// fit 32 bits, and throws TooNarrow if they do not at the hints. A wide one takes 64 bits
  /// wherever the ranges leave doubt.
  enum class Width { Narrow, Wide };
  struct TooNarrow {};

  explicit Bucket(Width width = Width::Narrow) : width_(width) {}

  /// The next dimension of a Point.
  Size add_dimension(const std::string& name, const Interval& range, int64_t hint);
  /// A size that is no polynomial, such as one that a model works out in floats. Equal names must
  /// mean equal functions.
  Size computed(const std::string& name, std::function<int64_t(Point&)> compute);

  /// From here on, a comparison that would add a condition is an error.
  void seal() { sealed_ = true; }
  /// It leaves out the conditions on dimensions past the first `known`.
  bool holds(Point& point, size_t known = SIZE_MAX) const;
  Point hints() const { return Point(hints_); }
  std::vector<std::string> conditions() const;

  /// For the text of a kernel to refer to a size, and back.
  size_t number_of(const Size& size);
  Size numbered(size_t number);

  // For Size's own arithmetic.
  Size size_of(Coefficients terms);
  Size size_of(Factor factor);
  /// Adds the condition that `size` is not negative, which must hold at the hints.
  void assume(const Size& size);
  bool assume_int32(const Size& size);

 private:
  struct TermsOrder {
    bool operator()(const Coefficients* a, const Coefficients* b) const;
  };
  Interval range_of(const Monomial& monomial) const;
  Interval range_of(const Coefficients& terms) const;

  Width width_;
  bool sealed_ = false;
  Shape hints_;
  std::mutex mutex_;
  std::map<std::string, Factor> factors_;
  std::deque<Polynomial> polynomials_;
  std::map<const Coefficients*, const Polynomial*, TermsOrder> by_terms_;
  std::vector<const Polynomial*> constrained_;
  std::map<std::tuple<const Polynomial*, int64_t, int64_t>, size_t> numbers_;
  std::vector<Size> numbered_;
};

}  // namespace hone::compiler
