#include "hone/backends/cuda/ir/print.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/ir/contraction.hpp"

namespace hone::compiler {
namespace {

std::string type_of(DType type, const Sizes& shape) {
  std::vector<std::string> sizes;
  for (const Size& size : shape) sizes.push_back(size.text());
  return fmt::format("{}[{}]", to_string(type), fmt::join(sizes, ", "));
}

std::string operation_of(const Contraction& contraction) {
  constexpr const char* kKinds[] = {"convolution", "transposed_convolution", "matmul", "attention"};
  std::string text = kKinds[static_cast<int>(contraction.call.kind)];
  if (contraction.scale) text += "+scale";
  if (contraction.bias) text += "+bias";
  if (contraction.residual) text += "+residual";
  if (contraction.activate) text += "+activation";
  if (contraction.stem && contraction.stem->pool) text += "+pool";
  return contraction.output_scale ? text + "+quantize" : text;
}

std::string operation_of(const Array& array) {
  if (array.contraction) return operation_of(*array.contraction);
  const std::pair<bool, const char*> kinds[] = {{array.constant.has_value(), "constant"},
                                                {!array.element, "input"},
                                                {array.custom != nullptr, "plugin"},
                                                {array.scatter.has_value(), "scatter"},
                                                {array.reduction.has_value(), "reduce"},
                                                {array.concat_axis.has_value(), "concat"},
                                                {array.copies, "copy"},
                                                {array.reshapes, "reshape"},
                                                {array.broadcasts, "broadcast"},
                                                {array.locate != nullptr, "view"},
                                                {array.formula != nullptr, "pointwise"},
                                                {true, "compute"}};
  return std::ranges::find(kinds, true, &std::pair<bool, const char*>::first)->second;
}

std::string references(const std::vector<size_t>& numbers) {
  return numbers.empty() ? "" : fmt::format("%{}", fmt::join(numbers, ", %"));
}

}  // namespace

std::string print(const std::vector<Array*>& arrays) {
  std::map<const Array*, size_t> numbers;
  std::string text;
  for (const Array* array : arrays) {
    std::vector<size_t> sources;
    for (const ArrayPtr& source : array->sources) sources.push_back(numbers.at(source.get()));
    const size_t number = numbers.emplace(array, numbers.size()).first->second;
    text += fmt::format("%{} = {}({}) {}", number, operation_of(*array), references(sources),
                        type_of(array->type, array->shape));
    if (array->stored && array->element) text += " stored";
    if (array->stored && !std::ranges::is_sorted(array->order))
      text += fmt::format(" as {}", array->order);
    text += fmt::format(" {:?}\n", array->name);
  }
  return text;
}

std::string print(const Program& program) {
  constexpr const char* kRoles[] = {"input",     "output",  "weight", "prepared",
                                    "per-shape", "scratch", "flags",  "host"};
  std::string text;
  for (const std::string& condition : program.bucket->conditions())
    text += fmt::format("if {}\n", condition);
  for (size_t i = 0; i < program.buffers.size(); ++i) {
    const Buffer& buffer = program.buffers[i];
    text += fmt::format("%{}: {} {}", i, kRoles[static_cast<int>(buffer.role)],
                        type_of(buffer.type, buffer.shape));
    text += buffer.alias
                ? fmt::format(" at %{} + {}\n", buffer.alias->host, buffer.alias->offset.text())
                : "\n";
  }
  for (const auto* steps : {&program.preparation, &program.per_shape, &program.steps}) {
    for (const Step& step : *steps) {
      text += fmt::format("{} = {}({}) {:?}\n", references(step.written()), step.kind,
                          references(step.reads), step.name);
    }
  }
  return text;
}

}  // namespace hone::compiler
