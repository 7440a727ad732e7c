#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/base/convert.hpp"
#include "hone/passes/expand/builder.hpp"
#include "hone/passes/pass.hpp"
#include "hone/runtime/backend.hpp"
#include "hone/runtime/session.hpp"

namespace hone::compiler {
namespace {

// The STFT or DFT whose real or imaginary parts the value holds, or null.
Node* transform_behind(const Value* value) {
  Node* node = value->producer();
  if (node == nullptr || node->is_any({"STFT", "DFT"})) return node;
  return node->is_any({"Gather", "Slice", "Split", "Transpose", "Squeeze", "Reshape", "Cast"})
             ? transform_behind(node->input(0))
             : nullptr;
}

std::optional<int64_t> frame_length(const Node& stft) {
  if (const Value* given = stft.input(3))
    return given->constant ? std::optional(to_integers(*given->constant).at(0)) : std::nullopt;
  return stft.input(2) != nullptr ? fixed_size(stft.input(2), 0) : std::nullopt;
}

// As [sample, bin, both parts]: ONNX Runtime's transform of an impulse at each sample.
Tensor impulse_responses(int64_t length) {
  std::vector<float> impulses(length * length);
  for (int64_t i = 0; i < length; ++i) impulses[i * length + i] = 1;
  const Shape shape{length, length, 1};
  Model model{.opsets = {{"", 17}}, .ir_version = 8};
  Value* x = model.graph->add_input({"x", DType::Float32, to_dims(shape)});
  Value* y = Cursor::after(*x).emit("y", "DFT", {x});
  y->dims.reset();
  model.graph->set_outputs({y});
  return Session(open_backend({.name = "ort"})->compile(model, {}))
      .run({{"x", Tensor::floats(shape, impulses)}})
      .at("y");
}

}  // namespace

bool settle_phases(Model& model) {
  return rewrite(model, [&](const Node& node) {
    Node* ratio = node.is("Atan") ? produced_by(node.input(0), "Div") : nullptr;
    Node* transform = ratio != nullptr ? transform_behind(ratio->input(0)) : nullptr;
    if (transform == nullptr || transform != transform_behind(ratio->input(1))) return false;
    const int64_t length = transform->is("STFT") ? frame_length(*transform).value_or(0) : 0;
    if (length > 0 && length <= kLongestTransform)
      transform->attributes[kTransformTable] = impulse_responses(length);
    const expand::Builder b(*ratio, model.opset());
    const auto is_zero = [&](Value* x) { return b.compare("Equal", x, b.scalar(0, x->type)); };
    Value* is_empty = b("And", {is_zero(b[0]), is_zero(b[1])});
    ratio->set_input(1, b.where(is_empty, b.scalar(1, b[1]->type), b[1]));
    return true;
  });
}

}  // namespace hone::compiler
