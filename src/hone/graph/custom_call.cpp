#include "hone/graph/custom_call.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "hone/base/convert.hpp"
#include "hone/base/json.hpp"

namespace hone {
namespace {

using plugin::Kind;

Error misuse(const plugin::Operator& op, const std::string& problem) {
  return bad_input(fmt::format("the operator {} {}", full_name(op), problem),
                   "check the node against the plugin that describes it");
}

bool is_of_kind(const Attribute& attribute, Kind kind) {
  switch (kind) {
    case Kind::Int:
      return std::holds_alternative<int64_t>(attribute);
    case Kind::Float:
      return std::holds_alternative<float>(attribute);
    case Kind::String:
      return std::holds_alternative<std::string>(attribute);
    case Kind::Ints:
      return std::holds_alternative<std::vector<int64_t>>(attribute);
    default:
      return std::holds_alternative<std::vector<float>>(attribute);
  }
}

int32_t checked_rank(const plugin::Operator& op, int64_t rank) {
  if (rank < 0 || rank > plugin::kMostAxes)
    throw misuse(op, fmt::format("has a tensor with {} axes, and may have up to 8", rank));
  return static_cast<int32_t>(rank);
}

std::vector<plugin::Tensor> tensor_views(const plugin::Operator& op, const CustomTensors& tensors) {
  std::vector<plugin::Tensor> views;
  for (const CustomTensor& tensor : tensors) {
    views.push_back({.type = static_cast<plugin::Type>(tensor.type),
                     .rank = checked_rank(op, std::ssize(tensor.shape)),
                     .data = const_cast<void*>(tensor.data)});
    std::ranges::copy(tensor.shape, std::begin(views.back().shape));
  }
  return views;
}

template <typename T>
plugin::List<T> list_of(const std::vector<T>& items) {
  return {items.data(), items.size()};
}

struct Recorder : plugin::Formulas {
  Recorder() {
    add = [](Formulas* self, plugin::Arithmetic arithmetic, const plugin::Size* a,
             const plugin::Size* b) {
      auto& recorder = static_cast<Recorder&>(*self);
      return recorder.note({arithmetic, recorder.term_of(*a), recorder.term_of(*b)});
    };
  }
  int64_t note(const ShapeFormulas::Term& term) {
    result.terms.push_back(term);
    return std::ssize(result.terms) - 1;
  }
  int64_t term_of(const plugin::Size& size) {
    return size.formulas != nullptr ? size.value : note({.b = size.value});
  }

  ShapeFormulas result;
};

}  // namespace

CustomCall::CustomCall(const plugin::Operator& op, std::map<std::string, Attribute> attributes)
    : op_(&op), attributes_(std::move(attributes)) {
  for (const auto& [name, value] : attributes_) {
    const auto* parameter = std::ranges::find(op.parameters, name, &plugin::Parameter::name);
    if (parameter == op.parameters.end()) throw misuse(op, "has no attribute " + name);
    if (!is_of_kind(value, parameter->kind))
      throw misuse(op, fmt::format("takes another type for its attribute {}", name));
  }
  for (const plugin::Parameter& parameter : op.parameters) {
    if (parameter.required && !attributes_.contains(parameter.name))
      throw misuse(op, fmt::format("needs the attribute {}", parameter.name));
  }
}

std::vector<DType> CustomCall::output_types(const std::vector<DType>& inputs) const {
  ensure(inputs.size() == op_->inputs.size, "a custom operator lacks an input");
  DType real = DType::Undefined;
  const auto resolve = [&](plugin::Type type) {
    return type == plugin::Type::Real ? real : static_cast<DType>(type);
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == DType::Undefined) continue;
    if (resolve(op_->inputs[i]) == DType::Undefined &&
        std::ranges::count(real_types(*op_), inputs[i]) > 0)
      real = inputs[i];
    if (resolve(op_->inputs[i]) != inputs[i])
      throw misuse(*op_, fmt::format("does not take {} as input {}", to_string(inputs[i]), i));
  }
  std::vector<DType> outputs;
  for (const plugin::Type type : op_->outputs) outputs.push_back(resolve(type));
  return outputs;
}

ShapeFormulas CustomCall::formulas(const std::vector<size_t>& ranks) const {
  Recorder recorder;
  std::vector<plugin::Dims> inputs(ranks.size());
  for (int64_t i = 0; i < std::ssize(ranks); ++i) {
    inputs[i].rank = checked_rank(*op_, static_cast<int64_t>(ranks[i]));
    for (int64_t axis = 0; axis < inputs[i].rank; ++axis) {
      inputs[i].sizes[axis].formulas = &recorder;
      inputs[i].sizes[axis].value = recorder.note({.a = i, .b = axis});
    }
  }
  std::vector<plugin::Dims> outputs(op_->outputs.size, inputs.at(0));
  const auto attributes = attribute_views();
  if (op_->shapes != nullptr)
    check(op_->shapes({list_of(inputs), outputs.data(), {list_of(attributes)}}));
  for (const plugin::Dims& dims : outputs) {
    std::vector<int64_t>& terms = recorder.result.outputs.emplace_back();
    for (int32_t axis = 0; axis < checked_rank(*op_, dims.rank); ++axis)
      terms.push_back(recorder.term_of(dims.sizes[axis]));
  }
  return recorder.result;
}

CustomTensors CustomCall::outputs(const CustomTensors& inputs) const {
  std::vector<DType> types;
  std::vector<size_t> ranks;
  for (const CustomTensor& input : inputs) {
    types.push_back(input.type);
    ranks.push_back(input.shape.size());
    if (op_->elementwise && input.shape != inputs[0].shape) {
      throw misuse(*op_, fmt::format("takes inputs of one shape, not {} and {}",
                                     to_string(inputs[0].shape), to_string(input.shape)));
    }
  }
  const std::vector<Shape> shapes = formulas(ranks).evaluate<int64_t>(
      [&](int64_t input, int64_t axis) { return inputs[input].shape[axis]; }, std::identity(),
      plugin::Size::apply);
  CustomTensors results;
  for (const DType type : output_types(types)) {
    const Shape& shape = shapes[results.size()];
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
      throw misuse(*op_, "would give an output of the shape " + to_string(shape));
    results.push_back({type, shape});
  }
  return results;
}

size_t CustomCall::workspace(const CustomTensors& inputs, const CustomTensors& outputs) const {
  if (op_->workspace == nullptr) return 0;
  return op_->workspace({list_of(tensor_views(*op_, inputs)),
                         list_of(tensor_views(*op_, outputs)),
                         {list_of(attribute_views())}});
}

void CustomCall::launch(const CustomTensors& inputs, const CustomTensors& outputs, void* workspace,
                        void* stream) const {
  if (std::ranges::all_of(outputs, [](const auto& x) { return element_count(x.shape) == 0; }))
    return;
  check(op_->launch({list_of(tensor_views(*op_, inputs)),
                     list_of(tensor_views(*op_, outputs)),
                     {list_of(attribute_views())},
                     workspace,
                     stream}));
}

std::vector<Tensor> CustomCall::reference(std::vector<Tensor> inputs) const {
  std::vector<DType> types;
  CustomTensors read;
  for (Tensor& input : inputs) {
    types.push_back(input.type());
    if (op_->inputs[read.size()] == plugin::Type::Real) input = cast(input, DType::Float32);
    read.push_back({input.type(), input.shape(), input.values<char>().data()});
  }
  types = output_types(types);
  CustomTensors written = outputs(read);
  std::vector<Tensor> results;
  for (CustomTensor& output : written)
    output.data = results.emplace_back(output.type, output.shape).writable<char>().data();
  check(op_->reference({list_of(tensor_views(*op_, read)),
                        list_of(tensor_views(*op_, written)),
                        {list_of(attribute_views())}}));
  for (size_t i = 0; i < results.size(); ++i) results[i] = cast(results[i], types[i]);
  return results;
}

// Each is a list of whole numbers, as JSON has neither infinity nor arbitrary bytes.
std::string CustomCall::encode() const {
  Json json = Json::object();
  for (const plugin::Attribute& attribute : attribute_views()) {
    std::vector<int64_t> numbers(attribute.ints.begin(), attribute.ints.end());
    for (const float real : attribute.floats) numbers.push_back(std::bit_cast<uint32_t>(real));
    for (const char c : std::string_view(attribute.text != nullptr ? attribute.text : ""))
      numbers.push_back(static_cast<uint8_t>(c));
    json[attribute.name] = numbers;
  }
  return to_text(json, -1);
}

CustomCall CustomCall::decode(const plugin::Operator& op, std::string_view text) {
  std::map<std::string, Attribute> attributes;
  const Json json = Json::parse(text);
  for (const auto& [name, value] : json.items()) {
    const auto numbers = value.get<std::vector<int64_t>>();
    std::vector<float> reals;
    for (const int64_t bits : numbers)
      reals.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    const auto* parameter = std::ranges::find(op.parameters, name, &plugin::Parameter::name);
    const Kind kind = parameter != op.parameters.end() ? parameter->kind : Kind::Ints;
    Attribute& attribute = attributes[name] = numbers;
    if (kind == Kind::Int) attribute = numbers.at(0);
    if (kind == Kind::Float) attribute = reals.at(0);
    if (kind == Kind::Floats) attribute = reals;
    if (kind == Kind::String) attribute = std::string(numbers.begin(), numbers.end());
  }
  return {op, std::move(attributes)};
}

std::vector<plugin::Attribute> CustomCall::attribute_views() const {
  std::vector<plugin::Attribute> views;
  for (const auto& [name, value] : attributes_) {
    plugin::Attribute& view = views.emplace_back(plugin::Attribute{.name = name.c_str()});
    if (const auto* one = std::get_if<int64_t>(&value)) view.ints = {one, 1};
    if (const auto* one = std::get_if<float>(&value)) view.floats = {one, 1};
    if (const auto* text = std::get_if<std::string>(&value)) view.text = text->c_str();
    if (const auto* all = std::get_if<std::vector<int64_t>>(&value)) view.ints = list_of(*all);
    if (const auto* all = std::get_if<std::vector<float>>(&value)) view.floats = list_of(*all);
  }
  return views;
}

void CustomCall::check(plugin::Problem problem) const {
  if (problem != nullptr) throw misuse(*op_, fmt::format("refuses: {}", problem));
}

void check_custom_node(const Node& node, const plugin::Operator& op) {
  try {
    const auto is_whole = [](const std::vector<Value*>& values, size_t count) {
      return values.size() == count && std::ranges::count(values, nullptr) == 0;
    };
    if (!is_whole(node.inputs(), op.inputs.size) || !is_whole(node.outputs(), op.outputs.size))
      throw misuse(op,
                   fmt::format("has {} inputs and {} outputs", op.inputs.size, op.outputs.size));
    std::vector<DType> types;
    for (const Value* input : node.inputs()) types.push_back(input->type);
    CustomCall(op, node.attributes).output_types(types);
  } catch (const Error& error) {
    throw Error(error.code(), {node.name(), error.detail().cause, error.detail().fix});
  }
}

}  // namespace hone
