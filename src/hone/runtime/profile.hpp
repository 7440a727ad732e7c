#pragma once

#include <map>
#include <string>
#include <vector>

#include "hone/base/shape.hpp"

namespace hone {

/// The shapes that an engine accepts for one input, and the one that it is tuned for.
struct ShapeRange {
  Shape min;
  Shape opt;
  Shape max;

  bool holds(const Shape& shape) const;
  bool operator==(const ShapeRange&) const = default;
};

/// A range for every input.
using Profile = std::map<std::string, ShapeRange>;

struct Dimensions;

/// What a user said about shapes.
struct ShapeRequest {
  /// Kinds of shape and their texts in the order given: input, shape, min-shape, opt-shape,
  /// max-shape. A second shape of the same kind for the same input starts the next profile.
  std::vector<std::pair<std::string, std::string>> flags;
  /// Sizes for named dimensions: "sequence=128", or "batch=1:8:16" for min, opt and max.
  std::vector<std::string> dims;
};

/// Checks the request and completes it. An input that it leaves out takes the dimensions that it
/// shares with others, then those of `fallback`, then 1 for its batch; any other is an error.
/// With `dimensions`, an axis that follows from others needs no size of its own.
std::vector<Profile> resolve_profiles(const std::vector<TensorSpec>& inputs,
                                      const ShapeRequest& request, const Profile& fallback = {},
                                      const Dimensions* dimensions = nullptr);
/// The profile that holds just these shapes.
Profile exact_profile(const ShapeMap& shapes);
bool holds(const Profile& profile, const ShapeMap& shapes);
/// One of min, opt and max for every input.
ShapeMap shapes_at(const Profile& profile, Shape ShapeRange::* point);

/// Throws unless there is one shape for each input, as it is declared.
void check_shapes(const std::vector<TensorSpec>& inputs, const ShapeMap& shapes);
/// The first profile that holds the shapes. Throws an error that gives the ranges.
size_t select_profile(const std::vector<Profile>& profiles, const ShapeMap& shapes);

std::string to_string(const ShapeRange& range);

}  // namespace hone
