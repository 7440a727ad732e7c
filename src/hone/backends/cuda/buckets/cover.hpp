#pragma once

// Finds programs whose buckets between them hold all shapes of a profile that the model takes.
//
// It compiles at one sample of the shapes, strikes out the samples that the program's bucket holds,
// and goes on with one that is left. Beforehand the shapes are parted by their volume, in factors
// of 8, so that each program's choices by hint suit all its shapes.

#include "hone/backends/cuda/ir/program.hpp"
#include "hone/runtime/dimensions.hpp"

namespace hone::compiler {

struct Cover {
  struct Part {
    Program program;
    /// Values of the dimensions that it serves. The first are its hints.
    std::vector<Shape> samples;
  };

  Dimensions dimensions;
  /// The first that holds a shape serves it. None if the profile has only tuned shapes.
  std::vector<Part> parts;
  /// Shapes that the model takes and no program serves, if the search has met any.
  std::optional<ShapeMap> gap;
};

/// The dimensions that vary within the profile, and how the inputs' axes follow from them.
Dimensions dimensions_within(const Model& prepared, const Profile& profile);
/// The inputs' shapes, given a size for each dimension.
SizeMap shapes_from(const Dimensions& dimensions, const Sizes& values);

/// `dimensions` are those of dimensions_within().
Cover cover(const Model& prepared, const Profile& profile, const Dimensions& dimensions,
            const Target& target);

}  // namespace hone::compiler
