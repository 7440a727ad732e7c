#include <algorithm>
#include <array>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"
#include "hone/passes/simplify.hpp"
#include "hone/passes/weights.hpp"

namespace hone {
namespace {

// y = x * factors + shifts, per channel. An empty list does nothing.
struct Affine {
  std::vector<float> factors;
  std::vector<float> shifts;
};

std::optional<Affine> batch_norm_affine(const Node& node, size_t channels) {
  if (node.outputs().size() > 1 || node.get<int64_t>("training_mode", 0) != 0) return std::nullopt;
  std::array<std::vector<float>, 4> parameters;
  for (size_t i = 0; i < 4; ++i) {
    const Tensor* tensor = node.constant(i + 1);
    if (tensor == nullptr || tensor->size() != channels) return std::nullopt;
    parameters[i] = to_floats(*tensor);
  }
  const auto& [gain, offset, mean, variance] = parameters;
  Affine affine;
  for (size_t c = 0; c < channels; ++c) {
    const double factor = gain[c] / std::sqrt(double{variance[c]} + node.get("epsilon", 1e-5F));
    affine.factors.push_back(static_cast<float>(factor));
    affine.shifts.push_back(static_cast<float>(offset[c] - mean[c] * factor));
  }
  return affine;
}

std::optional<Affine> affine_after(const WeightedNode& product, const Node& node) {
  const Value& x = *product.node().output();
  if (node.is("BatchNormalization")) return batch_norm_affine(node, product.output_channels());
  if (!node.is_any({"Mul", "Add"})) return std::nullopt;
  const Value& other = *node.input(node.input(0) == &x ? 1 : 0);
  const auto values =
      per_channel_values(other, x, product.channel_axis(), product.output_channels());
  // A large constant is better kept apart, where it can stay in FP32 alone.
  if (!values || max_magnitude(other.constant.value()) >= 1024) return std::nullopt;
  return node.is("Mul") ? Affine{.factors = *values} : Affine{.shifts = *values};
}

bool all_finite(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

bool absorb_reader(Node& node) {
  const auto product = node.is("MatMul") ? std::nullopt : WeightedNode::of(node);
  Node* reader = node.output()->only_reader();
  if (!product || reader == nullptr || &reader->graph() != &node.graph()) return false;
  const auto affine = affine_after(*product, *reader);
  if (!affine || !all_finite(affine->factors) || !all_finite(affine->shifts)) return false;
  if (!affine->factors.empty()) product->scale_outputs(affine->factors);
  if (!affine->shifts.empty()) product->shift_outputs(affine->shifts);
  node.origins.push_back(reader->name());
  node.set_output(0, reader->output());
  node.graph().erase(*reader);
  return true;
}

// Moves Gemm's alpha and beta into its constants.
bool absorb_multipliers(Node& node) {
  bool changed = false;
  for (const auto& [attribute, index] : {std::pair{"alpha", 1}, {"beta", 2}}) {
    const float factor = node.get(attribute, 1.0F);
    const Tensor* tensor = node.constant(index);
    if (!node.is("Gemm") || factor == 1 || tensor == nullptr || tensor->type() != DType::Float32)
      continue;
    std::vector<float> values = to_floats(*tensor);
    for (float& value : values) value *= factor;
    set_constant(node, index, Tensor::floats(tensor->shape(), values));
    node.attributes.erase(attribute);
    changed = true;
  }
  return changed;
}

}  // namespace

bool fold_channel_affine(Model& model) {
  return rewrite(model, [](Node& node) {
    bool changed = absorb_multipliers(node);
    while (absorb_reader(node)) changed = true;
    return changed;
  });
}

}  // namespace hone
