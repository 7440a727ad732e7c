#pragma once

// The free dimensions of a model's inputs, and what the model demands of them.

#include <functional>

#include "hone/graph/model.hpp"
#include "hone/runtime/profile.hpp"

namespace hone {

/// Whether a model takes these shapes, as far as its shape arithmetic tells.
using ShapeCheck = std::function<bool(const ShapeMap&)>;

/// One way in which shapes can vary.
struct Dimension {
  /// The size from `least` to `most`, in steps, that is nearest to `size`.
  int64_t nearest(int64_t size) const;

  std::string name;
  /// An axis whose size it is.
  std::string input;
  size_t axis = 0;
  bool is_batch = false;
  /// The model takes `least`, `least + step` and so on, and perhaps sizes between.
  int64_t least = 1;
  int64_t step = 1;
  int64_t most = INT32_MAX;
};

struct Dimensions {
  /// A size as a constant plus some of the dimensions.
  struct Axis {
    int64_t constant = 0;
    std::vector<size_t> addends;

    /// Whether it follows from other axes, and is not simply equal to one.
    bool is_derived() const { return addends.size() > 1 || (!addends.empty() && constant != 0); }
  };

  ShapeMap shapes(const Shape& values) const;
  /// The value of each dimension, whether or not the other axes agree with it. It is 0 only if all
  /// its axes are empty.
  Shape values(const ShapeMap& shapes) const;
  /// The same, or nothing if the shapes break the relations between the axes.
  std::optional<Shape> values_if_related(const ShapeMap& given) const;
  /// Shapes near these that keep to the steps and the relations.
  ShapeMap nearest(const ShapeMap& given) const;
  /// The same dimensions, each with the sizes that are left of it in the profile.
  Dimensions within(const Profile& profile) const;

  std::vector<Dimension> free;
  std::map<std::string, std::vector<Axis>> inputs;
};

/// Axes of one name are one dimension, and one named "a + b" is the sum of those two. The rest is
/// found by trying shapes near `example`, or near guesses if that is empty: steps, limits, and axes
/// that must change together. An input that declares no rank needs an example.
Dimensions find_dimensions(const std::vector<TensorSpec>& inputs, const ShapeCheck& takes,
                           const ShapeMap& example = {});

/// The check of a model, by the shape arithmetic of the cuda back end's compiler, which needs no
/// GPU. It takes all shapes from the first node on that the compiler does not know.
ShapeCheck shape_check(const Model& model);

/// Where a user has not bounded a free axis, a back end that serves every shape takes it up to
/// these, or to kOpenFactor times the largest size in the data if that is more.
inline constexpr int64_t kOpenBatch = 256;
inline constexpr int64_t kOpenSize = 4096;
inline constexpr int64_t kOpenFactor = 16;

/// The profile with every dimension from the least size that the model takes to that bound.
Profile opened(const Profile& profile, const Dimensions& dimensions);
/// The part of `open` whose shapes hold up to about kOpenFactor times as much as the largest of
/// `usual`, which a check on the CPU can afford.
Profile within_reach(const Profile& open, const Profile& usual);

}  // namespace hone
