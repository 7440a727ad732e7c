#include "hone/runtime/profile.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "hone/base/error.hpp"
#include "hone/base/option.hpp"

namespace hone {

bool ShapeRange::holds(const Shape& shape) const {
  return std::ranges::equal(min, shape, std::less_equal()) &&
         std::ranges::equal(shape, max, std::less_equal());
}

Profile exact_profile(const ShapeMap& shapes) {
  Profile profile;
  for (const auto& [name, shape] : shapes) profile[name] = {shape, shape, shape};
  return profile;
}

bool holds(const Profile& profile, const ShapeMap& shapes) {
  return std::ranges::equal(profile, shapes, [](const auto& range, const auto& shape) {
    return range.first == shape.first && range.second.holds(shape.second);
  });
}

ShapeMap shapes_at(const Profile& profile, Shape ShapeRange::* point) {
  ShapeMap shapes;
  for (const auto& [name, range] : profile) shapes[name] = range.*point;
  return shapes;
}

void check_shapes(const std::vector<TensorSpec>& inputs, const ShapeMap& shapes) {
  for (const auto& [name, shape] : shapes) find_input(inputs, name);
  std::map<std::string, std::pair<int64_t, std::string>> named;  // size, and the input that set it
  for (const TensorSpec& input : inputs) {
    const auto given = shapes.find(input.name);
    if (given == shapes.end())
      throw bad_input(fmt::format("the input '{}' has no value", input.name), "give every input");
    const Shape& shape = given->second;
    if (!fits(shape, input.dims)) {
      throw bad_input(fmt::format("the input '{}' takes {}, not {}", input.name,
                                  to_string(input.dims), to_string(shape)),
                      "use that shape, or export the model with free dimensions");
    }
    for (size_t i = 0; input.dims && i < shape.size(); ++i) {
      const std::string& dim = (*input.dims)[i].name;
      // A merged decoder's first step is given an empty past, whatever the names of its axes.
      if (dim.empty() || shape[i] == 0) continue;
      const auto& [size, owner] = named.try_emplace(dim, shape[i], input.name).first->second;
      if (size == shape[i]) continue;
      throw bad_input(fmt::format("the dimension '{}' is {} in the input '{}' but {} in '{}'", dim,
                                  size, owner, shape[i], input.name),
                      "give it the same size wherever it occurs");
    }
  }
}

size_t select_profile(const std::vector<Profile>& profiles, const ShapeMap& shapes) {
  std::vector<std::string> misses;
  for (size_t i = 0; i < profiles.size(); ++i) {
    const auto miss = std::ranges::find_if(profiles[i], [&](const auto& entry) {
      return shapes.contains(entry.first) && !entry.second.holds(shapes.at(entry.first));
    });
    if (miss == profiles[i].end()) return i;
    misses.push_back(fmt::format(
        "the input '{}' has shape {}, outside the range {} to {} of {}", miss->first,
        to_string(shapes.at(miss->first)), to_string(miss->second.min), to_string(miss->second.max),
        profiles.size() == 1 ? "the engine's profile" : fmt::format("profile {}", i)));
  }
  if (profiles.empty()) return 0;
  throw bad_input(fmt::format("{}", fmt::join(misses, "; ")),
                  fmt::format("use a shape in that range, or build again with a wider {} and {}",
                              "min_shape"_option, "max_shape"_option));
}

std::string to_string(const ShapeRange& range) {
  if (range.min == range.max) return to_string(range.opt);
  return fmt::format("{} .. {} .. {}", to_string(range.min), to_string(range.opt),
                     to_string(range.max));
}

}  // namespace hone
