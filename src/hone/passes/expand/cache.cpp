// The update of a cache of a fixed size.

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

}  // namespace

Rules cache_rules() { return {{"", "TensorScatter", tensor_scatter, 2, 3, {"axis", "mode"}}}; }

}  // namespace hone::expand
