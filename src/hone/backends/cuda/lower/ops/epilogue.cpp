// Epilogue fusion: a bias, a residual, an activation, a gate or a pool becomes part of the
// contraction before it.

#include <algorithm>
#include <limits>

#include "hone/backends/cuda/lower/gating.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/graph/ops.hpp"

namespace hone::compiler {
namespace {

ArrayPtr absorb_activation(const Op& op, const Formula& formula) {
  const auto fuse = [&](Activation activation, Number low = 0, Number high = 0) {
    return with_activation(op[0], formula, activation, static_cast<float>(low),
                           static_cast<float>(high));
  };
  constexpr Number kInfinity = std::numeric_limits<Number>::infinity();
  const auto bound = [&](size_t i, Number open) {
    return op.optional(i) ? uniform_value(op[i]).value() : open;
  };
  const Node& node = op.node;
  if (node.is("Relu")) return fuse(Activation::Clip, 0, kInfinity);
  if (node.is("Clip")) return fuse(Activation::Clip, bound(1, -kInfinity), bound(2, kInfinity));
  if (node.is("LeakyRelu")) return fuse(Activation::LeakyRelu, op.real("alpha", 0.01F));
  if (node.is("Sigmoid")) return fuse(Activation::Sigmoid);
  if (node.is("Tanh")) return fuse(Activation::Tanh);
  if (node.is("HardSwish")) return fuse(Activation::HardSwish);
  if (node.is("Swish") && op.real("alpha", 1) == 1) return fuse(Activation::Silu);
  if (node.is_any({"Swish", "HardSigmoid", "Elu", "Mish"})) return fuse(Activation::Other);
  if (node.is("Gelu"))
    return fuse(op.text("approximate", "none") == "tanh" ? Activation::GeluTanh : Activation::Gelu);
  return nullptr;
}

}  // namespace

const Node* only_reader(const Value& value) {
  const Node* reader = nullptr;
  for (const Use& use : value.uses()) {
    if (reads_shape_only(*use.node)) continue;
    if (reader != nullptr) return nullptr;
    reader = use.node;
  }
  return value.is_output() ? nullptr : reader;
}

ArrayPtr absorb(const Op& op, const ArrayPtr& plain) {
  // The array must be the value's own: one that a node merely passed on may have other readers.
  const auto is_free = [&](size_t i) {
    const Value& value = *op.node.input(i);
    return op[i]->contraction && only_reader(value) == &op.node && value.producer() != nullptr &&
           op[i]->name == value.producer()->name();
  };
  if (op.node.is("MaxPool"))
    return is_free(0)
               ? with_max_pool(op[0], sliding_window(op, op.node.get("kernel_shape", Shape())))
               : nullptr;
  if (!plain->formula || op.inputs.empty()) return nullptr;
  if (op.node.is("Mul") && plain->multiplies) return gated_product(op[0], op[1], op.target);
  if (!op.node.is("Add"))
    return plain->sources.size() == 1 && is_free(0) ? absorb_activation(op, plain->formula)
                                                    : nullptr;
  // If a norm reads the sum, it can add the residual as it loads, at no cost. The matmul is then
  // left to the faster kernels that take no residual.
  const Node* next = only_reader(*op.node.output());
  const bool residual_too = next == nullptr || !next->is("LayerNormalization");
  // Where two contractions are added, the one on the longer branch takes the other as its residual,
  // so that the shorter branch can run beside it.
  const size_t first = op[0]->depth >= op[1]->depth ? 0 : 1;
  for (const size_t i : {first, 1 - first}) {
    if (ArrayPtr fused = is_free(i) ? with_addend(op[i], op[1 - i], residual_too) : nullptr)
      return fused;
  }
  return nullptr;
}

}  // namespace hone::compiler
