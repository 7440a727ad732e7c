#include "hone/base/shape.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/error.hpp"
#include "hone/base/text.hpp"

namespace hone {

int64_t element_count(const Shape& shape) {
  constexpr int64_t kMost = int64_t{1} << 48;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || (size > 0 && count > kMost / size)) {
      throw bad_input(fmt::format("{} is not a possible shape", to_string(shape)),
                      "check the shape; a file that holds it is damaged");
    }
    count *= size;
  }
  return count;
}

Dims to_dims(const Shape& shape) {
  Dims dims;
  for (const int64_t size : shape) dims.push_back({.size = size});
  return dims;
}

std::optional<Shape> fixed_shape(const std::optional<Dims>& dims) {
  if (!dims || !std::ranges::all_of(*dims, &Dim::fixed)) return std::nullopt;
  Shape shape;
  for (const Dim& dim : *dims) shape.push_back(dim.size);
  return shape;
}

bool fits(const Shape& shape, const std::optional<Dims>& dims) {
  return !dims || std::ranges::equal(shape, *dims, [](int64_t size, const Dim& dim) {
    return !dim.fixed() || dim.size == size;
  });
}

std::string to_string(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

std::string to_string(const std::optional<Dims>& dims) {
  if (!dims) return "unknown";
  if (const auto shape = fixed_shape(dims)) return to_string(*shape);
  std::vector<std::string> parts;
  for (const Dim& dim : *dims) {
    const std::string free = dim.name.empty() ? "?" : dim.name;
    parts.push_back(dim.fixed() ? std::to_string(dim.size) : free);
  }
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

std::string shapes_text(const ShapeMap& shapes) {
  std::vector<std::string> texts;
  for (auto first = shapes.begin(); first != shapes.end();) {
    const auto end = std::find_if(first, shapes.end(),
                                  [&](const auto& input) { return input.second != first->second; });
    const auto count = std::distance(first, end);
    const std::string text = to_string(first->second);
    // A decoder has two inputs of one shape for each layer.
    if (count > 4) {
      texts.push_back(fmt::format("{} ({} inputs)", text, count));
    } else {
      texts.insert(texts.end(), count, text);
    }
    first = end;
  }
  return fmt::format("{}", fmt::join(texts, ", "));
}

Shape parse_shape(std::string_view text) {
  std::string_view inner = trim(text);
  if (is_one_of(inner, {"scalar", "[]", "()"})) return {};
  if ((inner.starts_with('[') && inner.ends_with(']')) ||
      (inner.starts_with('(') && inner.ends_with(')'))) {
    inner = inner.substr(1, inner.size() - 2);
    if (inner.ends_with(',')) inner.remove_suffix(1);  // Python's one-element tuple
  }
  Shape shape;
  for (const auto piece : split(inner, "xX,")) shape.push_back(parse_integer(piece).value_or(-1));
  const auto separators =
      std::ranges::count_if(inner, [](char c) { return c == 'x' || c == 'X' || c == ','; });
  if (std::ssize(shape) != separators + 1 || std::ranges::min(shape) < 0) {
    throw bad_input(fmt::format("'{}' is not a shape", text), "write it like 1x3x224x224");
  }
  element_count(shape);
  return shape;
}

std::vector<std::string> names_of(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return names;
}

const TensorSpec& find_input(const std::vector<TensorSpec>& inputs, std::string_view name) {
  const auto found = std::ranges::find(inputs, name, &TensorSpec::name);
  if (found == inputs.end()) {
    throw bad_input(fmt::format("there is no input named '{}'", name),
                    fmt::format("use one of: {}", quoted_list(names_of(inputs), 64)));
  }
  return *found;
}

}  // namespace hone
