// A plugin's operator: one step that reads and writes whole tensors.

#include "hone/backends/cuda/lower/ops/op.hpp"

namespace hone::compiler {

namespace {

Size combined(plugin::Arithmetic arithmetic, const Size& a, const Size& b) {
  using enum plugin::Arithmetic;
  if (a.constant() && b.constant()) return plugin::Size::apply(arithmetic, a.hint(), b.hint());
  switch (arithmetic) {
    case Add:
      return a + b;
    case Subtract:
      return a - b;
    case Multiply:
      return a * b;
    case Divide:
      return b > 0 ? a / b : Size(plugin::Size::apply(arithmetic, a.pinned(), b.pinned()));
    default:
      return arithmetic == Min ? min_of(a, b) : max_of(a, b);
  }
}

}  // namespace

Results custom_operator(const Op& op, const plugin::Operator& described) {
  const auto custom = std::make_shared<Custom>(Custom{CustomCall(described, op.node.attributes)});
  CustomTensors inputs;
  std::vector<size_t> ranks;
  for (const ArrayPtr& input : op.inputs) {
    // outputs() refuses what does not agree, so a condition must tell those shapes from the others.
    if (described.elementwise) agree(input->shape, op[0]->shape);
    inputs.push_back({input->type, hints(input->shape)});
    ranks.push_back(input->shape.size());
  }
  for (const CustomTensor& result : custom->call.outputs(inputs))
    custom->types.push_back(result.type);
  for (const std::vector<Size>&shape : custom->call.formulas(ranks).evaluate<Size>(
           [&](int64_t input, int64_t axis) { return op[input]->shape[axis]; }, std::identity(),
           combined))
    custom->shapes.emplace_back(shape.begin(), shape.end());

  const auto order_of = [&](const Sizes& shape) {
    return described.elementwise ? op[0]->order : row_major(shape.size());
  };
  Arrays sources;
  for (const ArrayPtr& input : op.inputs) sources.push_back(packed(input, order_of(input->shape)));
  Arrays outputs;
  for (const Sizes& shape : custom->shapes) {
    const ArrayPtr output =
        computed(custom->types[outputs.size()], shape, sources,
                 [](KernelWriter&, const Coordinates&) -> Scalar {
                   throw failure("a custom operator cannot be computed within a kernel");
                 });
    output->order = order_of(shape);
    output->stored = true;
    output->fixed = false;
    output->custom = custom;
    custom->outputs.push_back(outputs.emplace_back(output));
  }
  return outputs;
}

}  // namespace hone::compiler
