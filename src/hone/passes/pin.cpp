#include "hone/passes/pin.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/base/option.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/onnx/onnx.hpp"

namespace hone {
namespace {

constexpr const char* kPinnedKey = "hone.pinned.";

Error refusal(const TensorSpec& input, const std::string& text, const std::string& fix) {
  return bad_input(fmt::format("the input '{}' is {} {}, and cannot be pinned to '{}'", input.name,
                               to_string(input.type), to_string(input.dims), text),
                   fix);
}

Tensor parse_element(const TensorSpec& input, std::string_view given, const std::string& text) {
  const std::string word = lowercase(given);
  if (is_float(input.type)) {
    const Tensor value = cast(
        Tensor::from(DType::Float64, {1}, std::vector{parse_real(word).value_or(NAN)}), input.type);
    if (std::isfinite(cast(value, DType::Float64).values<double>()[0])) return value;
  } else if (const auto whole =
                 is_one_of(word, {"true", "false"}) ? word == "true" : parse_integer(word)) {
    const Tensor value = cast(Tensor::integers({1}, {*whole}), input.type);
    if (to_integers(value)[0] == *whole) return value;
  }
  throw refusal(input, text, "give numbers that its type holds");
}

Tensor parse_value(const TensorSpec& input, const std::string& text) {
  if (!is_numeric(input.type)) throw refusal(input, text, "pin only tensors of numbers");
  std::vector<Tensor> elements;
  for (const std::string_view word : split(text, ", []()"))
    elements.push_back(parse_element(input, word, text));
  const auto count = std::ssize(elements);
  const Shape shape =
      fixed_shape(input.dims).value_or(input.dims || count > 1 ? Shape{count} : Shape());
  if (count == 0 || !fits(shape, input.dims) || (count != 1 && count != element_count(shape)))
    throw refusal(input, text, "give one number, or one for each element of a fixed shape");
  return slice_cyclic(concatenate(elements), 0, 0, element_count(shape)).reshaped(shape);
}

}  // namespace

void pin_inputs(Model& model, const Pins& pins) {
  if (pins.empty()) return;
  for (const auto& [name, text] : pins) {
    std::vector<Value*> inputs = model.graph->inputs();
    const auto input = std::ranges::find(inputs, name, &Value::name);
    const auto earlier = model.metadata.find(kPinnedKey + name);
    if (input == inputs.end() && earlier != model.metadata.end()) {
      if (earlier->second == text) continue;
      throw bad_input(
          fmt::format("the input '{}' has been pinned to '{}' already", name, earlier->second),
          fmt::format("leave out {}, or give the original model", "pin"_option));
    }
    const Tensor value = parse_value(TensorSpec(find_input(model.inputs(), name)), text);
    if ((*input)->is_output())
      throw bad_input(fmt::format("the input '{}' is an output too", name), "leave it unpinned");
    (*input)->dims = to_dims(value.shape());
    (*input)->constant = value;
    inputs.erase(input);
    model.graph->set_inputs(inputs);
    model.metadata[kPinnedKey + name] = text;
  }
  infer_shapes(model);
}

}  // namespace hone
