#include "hone/passes/zero_padding.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "hone/base/option.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/expand/builder.hpp"

namespace hone {
namespace {

constexpr const char* kZeroedKey = "hone.zero_padding";

bool has_tokens_of(const Value& output, const Dims& mask) {
  const Dims dims = output.dims.value_or(Dims());
  const auto same = [&](size_t axis) {
    return dims[axis] == mask[axis] && (mask[axis].fixed() || !mask[axis].name.empty());
  };
  return output.producer() != nullptr && dims.size() >= 2 && same(0) && same(1);
}

}  // namespace

void zero_padding(Model& model, const std::string& mask) {
  if (const auto done = model.metadata.find(kZeroedKey);
      done != model.metadata.end() && done->second == mask)
    return;
  const Dims dims = TensorSpec(find_input(model.inputs(), mask)).dims.value_or(Dims());
  if (dims.size() != 2) {
    throw bad_input(fmt::format("the input '{}' is no mask of [batch, token]", mask),
                    fmt::format("give {} the attention mask's name", "zero_padding"_option));
  }
  raise_opset(model, 13);
  Graph& graph = *model.graph;
  Value* input = *std::ranges::find(graph.inputs(), mask, &Value::name);
  std::vector<Value*> outputs = graph.outputs();
  Node& end = *graph.add_node("zero_padding", "Identity", {});
  const expand::Builder b(end, model.opset());
  Value* is_real = b.cast(input, DType::Bool);
  for (Value*& output : outputs) {
    if (!has_tokens_of(*output, dims)) continue;
    Shape axes(output->dims.value().size() - 2);
    std::iota(axes.begin(), axes.end(), 2);
    Value* zeroed = b.where(axes.empty() ? is_real : b.unsqueeze(is_real, axes), output,
                            b.scalar(0, output->type));
    zeroed->dims = output->dims;
    Graph::swap_names(*output, *zeroed);
    output = zeroed;
  }
  graph.erase(end);
  if (outputs == graph.outputs()) {
    throw bad_input(
        fmt::format("no output declares the first two dimensions that '{}' has", mask),
        fmt::format("leave out {}: a pooled result does without it", "zero_padding"_option));
  }
  graph.set_outputs(outputs);
  model.metadata[kZeroedKey] = mask;
  infer_shapes(model);
}

}  // namespace hone
