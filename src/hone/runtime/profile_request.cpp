// From what a user typed to complete profiles.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "hone/base/error.hpp"
#include "hone/base/option.hpp"
#include "hone/base/text.hpp"
#include "hone/runtime/dimensions.hpp"
#include "hone/runtime/profile.hpp"

namespace hone {
namespace {

using Inputs = std::vector<TensorSpec>;
using Given = std::array<std::optional<Shape>, 3>;  // min, opt, max
using Sizes = std::array<int64_t, 3>;
constexpr std::array kPoints = {&ShapeRange::min, &ShapeRange::opt, &ShapeRange::max};

std::string whole_shape_advice(const TensorSpec& input) {
  if (!is_offered("min_shape"_option))
    return fmt::format("give one sample's shape with {} and {}", "input_shape"_option,
                       "input_name"_option);
  const std::string range =
      fmt::format("{}, {} and {}", "min_shape"_option, "opt_shape"_option, "max_shape"_option);
  if (!is_offered("shape"_option)) return "give whole shapes with " + range;
  return fmt::format("give {}, or {}", "shape"_option(input.name + ":SHAPE"), range);
}

const TensorSpec& implied_input(const Inputs& inputs, std::string_view text) {
  const auto is_free = [](const TensorSpec& input) { return !fixed_shape(input.dims); };
  if (inputs.size() == 1) return inputs[0];
  if (std::ranges::count_if(inputs, is_free) == 1) return *std::ranges::find_if(inputs, is_free);
  throw bad_input(
      fmt::format("the shape '{}' does not say which input it is for", text),
      fmt::format("put {} NAME before it, or write NAME:SHAPE; the inputs are ", "input"_option) +
          quoted_list(names_of(inputs), 64));
}

// Reads "SHAPE" or trtexec's "NAME:SHAPE,NAME:SHAPE". Names may hold colons and commas themselves,
// so the real ones are tried first.
ShapeMap parse_named_shapes(std::string_view text, const Inputs& inputs,
                            const std::string& current) {
  if (text.find(':') == std::string_view::npos) {
    return {{current.empty() ? implied_input(inputs, text).name : current, parse_shape(text)}};
  }
  ShapeMap shapes;
  while (!(text = trim(text)).empty()) {
    std::string name;
    size_t length = 0;
    for (const TensorSpec& input : inputs) {
      for (const std::string& prefix : {input.name + ":", "'" + input.name + "':"}) {
        if (text.starts_with(prefix) && prefix.size() > length)
          std::tie(name, length) = std::pair(input.name, prefix.size());
      }
    }
    if (length == 0) find_input(inputs, text.substr(0, text.substr(0, text.find(',')).rfind(':')));
    if (length == 0)
      throw bad_input(fmt::format("'{}' lacks a shape", text), "write NAME:1x3x224x224");
    text.remove_prefix(length);
    size_t end = text.find(',');
    const auto continues = [&](size_t comma) {
      const std::string_view next =
          text.substr(comma + 1, text.find_first_of(",])", comma + 1) - comma - 1);
      return parse_integer(next).has_value();
    };
    while (end != std::string_view::npos && continues(end)) end = text.find(',', end + 1);
    shapes[name] = parse_shape(text.substr(0, end));
    text = end == std::string_view::npos ? "" : text.substr(end + 1);
  }
  return shapes;
}

std::vector<std::map<std::string, Given>> group_flags(const Inputs& inputs,
                                                      const ShapeRequest& request) {
  std::vector<std::map<std::string, Given>> groups(1);
  std::map<std::string, std::array<size_t, 3>> counts;
  std::string current;
  // A single "input" applies wherever it stands.
  for (const auto& [flag, text] : request.flags) {
    if (flag == "input" && current.empty()) current = find_input(inputs, text).name;
  }
  for (const auto& [flag, text] : request.flags) {
    if (flag == "input") {
      current = find_input(inputs, text).name;
      continue;
    }
    for (const auto& [name, shape] : parse_named_shapes(text, inputs, current)) {
      constexpr std::array kFlags = {"min-shape", "opt-shape", "max-shape"};
      std::array<size_t, 3>& next = counts[name];
      if (flag == "shape") next.fill(std::ranges::max(next));  // a whole profile by itself
      for (size_t point = 0; point < 3; ++point) {
        if (flag != "shape" && flag != kFlags[point]) continue;
        const size_t group = next[point]++;
        groups.resize(std::max(groups.size(), group + 1));
        groups[group][name][point] = shape;
      }
    }
  }
  return groups;
}

std::map<std::string, Sizes> parse_dims(const Inputs& inputs, const ShapeRequest& request) {
  std::vector<std::string> known;
  for (const TensorSpec& input : inputs) {
    for (const Dim& dim : input.dims.value_or(Dims())) {
      if (!dim.name.empty() && std::ranges::count(known, dim.name) == 0) known.push_back(dim.name);
    }
  }
  std::map<std::string, Sizes> sizes;
  for (const std::string& text : request.dims) {
    const size_t equals = text.rfind('=');
    std::vector<int64_t> numbers;
    for (const auto piece : split(std::string_view(text).substr(equals + 1), ":"))
      numbers.push_back(parse_integer(piece).value_or(-1));
    if (equals == std::string::npos || (numbers.size() != 1 && numbers.size() != 3) ||
        std::ranges::min(numbers) < 0) {
      throw bad_input(fmt::format("'{}' does not size a dimension", text),
                      "write NAME=128, or NAME=1:8:16 for min, opt and max");
    }
    const std::string name = text.substr(0, equals);
    if (std::ranges::count(known, name) == 0) {
      throw bad_input(
          fmt::format("no input has a free dimension named '{}'", name),
          known.empty() ? whole_shape_advice(inputs.at(0)) : "use one of: " + quoted_list(known));
    }
    sizes[name] = {numbers.front(), numbers[numbers.size() / 2], numbers.back()};
  }
  return sizes;
}

ShapeRange complete_range(const TensorSpec& input, const Given& given) {
  const auto& [min, opt, max] = given;
  const Shape best = opt.value_or(max.value_or(min.value_or(Shape())));
  ShapeRange range{min.value_or(best), best, max.value_or(best)};
  for (const auto point : kPoints) check_shapes({input}, {{input.name, range.*point}});
  return range;
}

// Stands for a size that follows from others, until those are known.
constexpr int64_t kDerived = -1;

ShapeRange derive_range(const TensorSpec& input, const std::map<std::string, Sizes>& named,
                        const Profile& fallback, const Dimensions* dimensions) {
  const auto seen = fallback.find(input.name);
  if (!input.dims && seen != fallback.end() && seen->second.opt.size() > 1) return seen->second;
  if (!input.dims) {
    throw bad_input(
        fmt::format("the model does not declare the shape of its input '{}'", input.name),
        whole_shape_advice(input));
  }
  ShapeRange range;
  for (size_t axis = 0; axis < input.dims->size(); ++axis) {
    const Dim& dim = (*input.dims)[axis];
    Sizes sizes{1, 1, 1};
    if (dim.fixed()) {
      sizes.fill(dim.size);
    } else if (named.contains(dim.name)) {
      sizes = named.at(dim.name);
    } else if (dimensions != nullptr && dimensions->inputs.at(input.name)[axis].is_derived()) {
      sizes.fill(kDerived);
    } else if (seen != fallback.end() && axis < seen->second.opt.size()) {
      sizes = {seen->second.min[axis], seen->second.opt[axis], seen->second.max[axis]};
    } else if (axis > 0 && !contains_any(lowercase(dim.name), {"batch"})) {
      throw bad_input(
          fmt::format("the input '{}' has shape {}, and the size of {} is not given", input.name,
                      to_string(input.dims),
                      dim.name.empty() ? fmt::format("axis {}", axis) : "'" + dim.name + "'"),
          dim.name.empty() || !is_offered("dim"_option)
              ? whole_shape_advice(input)
              : fmt::format("give {} or {}, or {}", "dim"_option(dim.name + "=SIZE"),
                            "dim"_option(dim.name + "=MIN:OPT:MAX"), whole_shape_advice(input)));
    }
    for (size_t point = 0; point < 3; ++point) (range.*kPoints[point]).push_back(sizes[point]);
  }
  return range;
}

Profile complete_profile(const Inputs& inputs, const std::map<std::string, Given>& group,
                         std::map<std::string, Sizes> named, const Profile& fallback,
                         const Dimensions* dimensions) {
  Profile profile;
  for (const auto& [name, given] : group) {
    const TensorSpec& input = find_input(inputs, name);
    const ShapeRange& range = profile[name] = complete_range(input, given);
    for (size_t axis = 0; input.dims && axis < input.dims->size(); ++axis) {
      const std::string& dim = (*input.dims)[axis].name;
      if (!dim.empty()) named[dim] = {range.min[axis], range.opt[axis], range.max[axis]};
    }
  }
  for (const TensorSpec& input : inputs) {
    if (!profile.contains(input.name))
      profile[input.name] = derive_range(input, named, fallback, dimensions);
  }
  for (size_t i = 0; dimensions != nullptr && i < kPoints.size(); ++i) {
    for (const auto& [name, sizes] :
         dimensions->shapes(dimensions->values(shapes_at(profile, kPoints[i])))) {
      Shape& shape = profile.at(name).*kPoints[i];
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == kDerived) shape[axis] = sizes[axis];
      }
    }
  }
  for (const TensorSpec& input : inputs) {
    const ShapeRange& range = profile[input.name];
    if (!range.holds(range.opt)) {
      throw bad_input(
          fmt::format("the shapes of the input '{}' are out of order: min {}, opt {}, max {}",
                      input.name, to_string(range.min), to_string(range.opt), to_string(range.max)),
          "keep min <= opt <= max in every dimension");
    }
  }
  for (const auto point : kPoints) check_shapes(inputs, shapes_at(profile, point));
  return profile;
}

}  // namespace

std::vector<Profile> resolve_profiles(const Inputs& inputs, const ShapeRequest& request,
                                      const Profile& fallback, const Dimensions* dimensions) {
  const auto named = parse_dims(inputs, request);
  std::vector<Profile> profiles;
  for (const auto& group : group_flags(inputs, request))
    profiles.push_back(complete_profile(inputs, group, named, fallback, dimensions));
  return profiles;
}

}  // namespace hone
