// The rules that work backward: some operators need more of their inputs than 16 bits can give.

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"
#include "hone/precision/half/narrow.hpp"

namespace hone {
namespace {

enum class Need {
  None,
  SmallValues,  // tiny values and close calls decide the result
  AllDigits,    // positions, angles and coordinates
  SameValues,   // after a coarse rounding, a small change comes out as a whole step
};

struct Demand {
  Need need = Need::None;
  const Node* by = nullptr;
};

// Those that round the terms of a running sum, as the durations of phonemes are. One that falls the
// other way shifts all that follows.
std::unordered_set<const Node*> roundings_of_summed_terms(const std::vector<Node*>& nodes) {
  std::unordered_set<const Node*> roundings;
  std::unordered_set<const Value*> terms;
  for (const Node* node : std::views::reverse(nodes)) {
    if (node->is("CumSum")) terms.insert(node->input(0));
    if (!terms.contains(node->output()) || node->is("CumSum")) continue;
    if (node->is_any({"Floor", "Ceil", "Round"})) {
      roundings.insert(node);
    } else if (node->is_any({"Add", "Sub", "Mul", "Div", "Clip", "Max", "Cast", "Gather", "Slice",
                             "Squeeze", "Unsqueeze", "Reshape", "Transpose"})) {
      terms.insert(node->input(0));
    }
  }
  return roundings;
}

Need need_of(const Node& node, size_t input) {
  if (node.is("DynamicQuantizeLinear")) return Need::SameValues;
  if (node.is_any({"Sin", "Cos", "Tan", "Floor", "Ceil", "Round", "Mod", "Range", "OneHot",
                   "NonMaxSuppression", "AffineGrid"}) ||
      (node.is("Cast") && is_integer(node.output()->type)) ||
      (node.is_any({"GridSample", "RoiAlign", "MaxRoiPool", "Resize"}) && input > 0)) {
    return Need::AllDigits;
  }
  if (node.is_any(
          {"Log", "Reciprocal", "Sqrt", "TopK", "ArgMax", "ArgMin", "Acos", "Asin", "Atanh"}) ||
      (node.is("Div") && input == 1) || (node.is("Pow") && !is_square(node))) {
    return Need::SmallValues;
  }
  return Need::None;
}

// Such as positions times frequencies, or points times a transform.
bool is_short_product(const Node& node) {
  constexpr int64_t kShort = 4;
  return summed_length(node).value_or(kShort + 1) <= kShort;
}

// x - mean(x): taking the mean in 16 bits would leave its rounding in every element.
bool centres(const Node& node) {
  const Node* mean = node.is("Sub") ? produced_by(node.input(1), "ReduceMean") : nullptr;
  return mean != nullptr && mean->input(0) == node.input(0);
}

// Whether the need ends here, as what comes before has no such need of its own.
bool satisfies(const Node& node, Need need) {
  if (need == Need::SameValues) return false;
  if (is_bounded(node)) return true;
  const bool merges = node.is_any({"Add", "Sub", "Sum"}) &&
                      std::ranges::count_if(node.inputs(), is_wide_activation) > 1;
  return need == Need::SmallValues &&
         (merges || is_square(node) ||
          node.is_any({"Exp", "Softplus", "ReduceL2", "ReduceSumSquare"}));
}

}  // namespace

std::unordered_map<const Node*, std::string> find_demands(const Model& model) {
  std::unordered_map<const Node*, std::string> reasons;
  std::unordered_map<const Value*, Demand> demands;
  const auto raise = [](Demand& demand, const Demand& other) {
    if (other.need > demand.need) demand = other;
  };
  const std::vector<Node*> nodes = model.graph->all_nodes();
  const auto summed = roundings_of_summed_terms(nodes);
  for (const Node* node : std::views::reverse(nodes)) {
    if (centres(*node))
      reasons[node] = reasons[node->input(1)->producer()] = "it takes the mean out of a tensor";
    Demand passed;
    for (const Value* output : node->outputs()) raise(passed, demands[output]);
    if (is_contraction(*node) && passed.need != Need::SameValues &&
        (passed.need != Need::AllDigits || !is_short_product(*node)))
      passed = {};
    if (passed.by != nullptr) {
      reasons[node] = fmt::format(
          "it feeds the {} '{}', which needs {}", passed.by->op, passed.by->name(),
          passed.need != Need::SmallValues ? "every digit" : "small values and differences");
      if (satisfies(*node, passed.need)) passed = {};
    }
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (!is_wide_activation(node->input(i))) continue;
      const Need own = summed.contains(node) ? Need::SameValues : need_of(*node, i);
      if (own != Need::None && !node->is("Resize"))
        reasons[node] = node->op + " magnifies the rounding of its input";
      raise(demands[node->input(i)], passed);
      raise(demands[node->input(i)], {own, node});
    }
  }
  return reasons;
}

}  // namespace hone
