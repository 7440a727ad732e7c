// The update of a cache of a fixed size, and attention to it.

#include <cmath>
#include <numeric>

#include "hone/passes/expand/builder.hpp"

namespace hone::expand {
namespace {

Values tensor_scatter(const Builder& b) {
  const int64_t rank = rank_of(b[0]).value_or(0);
  const int64_t axis = rank > 1 ? (b.integer("axis", -2) + rank) % rank : 0;
  if (axis <= 0) return {};
  const auto along = [&](Value* x, int64_t own) {
    Shape others(rank);
    std::iota(others.begin(), others.end(), 0);
    std::erase(others, own);
    return b.unsqueeze(x, others);
  };
  Value* slots = b.add(along(b.positions(b.size(b[1], axis)), axis),
                       b[2] != nullptr ? along(b[2], 0) : nullptr);
  if (b.node().get<std::string>("mode", "linear") == "circular")
    slots = b("Mod", {slots, b.size(b[0], axis)});
  Value* places = b("Expand", {slots, b("Shape", {b[1]}, {}, DType::Int64)});
  return {b("ScatterElements", {b[0], places, b[1]}, {{"axis", axis}})};
}

// With `nonpad_kv_seqlen`, a row's last query stands at its last real key. That is ONNX's erratum
// 8068, which the function body in its release 1.22 lacks, so here the causal mask is spelled out.
Values causal_up_to_lengths(const Builder& b) {
  if (b[6] == nullptr || b.integer("is_causal") == 0) return {};
  Value* queries = b.size(b[0], -2);
  Value* last = b.add(b.unsqueeze(b("Sub", {b[6], queries}), {1, 2, 3}),
                      b.unsqueeze(b.positions(queries), {1}));
  Value* mask = b[3];  // which may leave out the last keys
  Value* shown = b.compare(
      "LessOrEqual", b.positions(mask != nullptr ? b.size(mask, -1) : b.size(b[1], -2)), last);
  if (mask != nullptr) {
    shown = mask->type == DType::Bool ? b("And", {shown, mask})
                                      : b.where(shown, mask, b.scalar(-INFINITY, mask->type));
  }
  return b.emit("Attention", {b[0], b[1], b[2], shown, nullptr, nullptr, b[6]},
                b.attributes_but({"is_causal"}),
                std::vector(b.node().outputs().size(), b[0]->type));
}

}  // namespace

Rules cache_rules() {
  return {{"", "TensorScatter", tensor_scatter, 2, 3, {"axis", "mode"}},
          {"",
           "Attention",
           causal_up_to_lengths,
           7,
           7,
           {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap",
            "softmax_precision"},
           24,
           0b111000}};
}

}  // namespace hone::expand
