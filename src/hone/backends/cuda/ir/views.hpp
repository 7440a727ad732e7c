#pragma once

// Arrays that only move elements.

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

/// The error for shapes that do not go together.
Error misfit(const std::string& cause);
/// Throws if the shapes do not broadcast.
Sizes broadcast_shape(const Sizes& a, const Sizes& b);

/// Whether `a` surely broadcasts to `b`.
bool broadcasts_to(const Sizes& a, const Sizes& b);
/// The entries from `begin` up to `end`.
Sizes between(const Sizes& sizes, size_t begin, size_t end);

ArrayPtr view(const ArrayPtr& x, const Sizes& shape,
              const std::function<Coordinates(const Coordinates&)>& locate);
/// The view `like`, of another source.
ArrayPtr same_view(const ArrayPtr& like, const ArrayPtr& source);
ArrayPtr reshape(const ArrayPtr& x, const Sizes& shape);
/// A vector with so many axes of size 1 after its own.
ArrayPtr along_first_axis(const ArrayPtr& x, size_t trailing_axes);
ArrayPtr transpose(const ArrayPtr& x, const std::vector<size_t>& permutation);
/// Swaps the last two axes.
ArrayPtr transpose(const ArrayPtr& x);
ArrayPtr expand(const ArrayPtr& x, const Sizes& shape);
ArrayPtr slice(const ArrayPtr& x, size_t axis, const Size& start, const Size& count,
               int64_t step = 1);
ArrayPtr concat(const Arrays& parts, size_t axis);
/// `pads` holds what comes before each axis, then what comes after; `value` is a scalar.
ArrayPtr pad(const ArrayPtr& x, const Sizes& pads, const ArrayPtr& value);
inline ArrayPtr zero_padded(const ArrayPtr& x, const Sizes& pads) {
  return pad(x, pads, filled({}, 0, x->type));
}

/// An array as evenly spaced elements of another one's memory.
struct Strided {
  ArrayPtr base;
  Size offset;
  Sizes strides;  ///< 0 for an axis of size 1.
};

/// How `x` lies in the first array beneath its views, were that one stored.
std::optional<Strided> as_strided(const ArrayPtr& x);
/// Whether the elements follow each other in `order` without gaps.
bool is_packed(const Strided& strided, const Sizes& shape, const Order& order);

}  // namespace hone::compiler
