#include "hone/backends/cuda/lower/guards.hpp"

#include <algorithm>

#include "hone/graph/edit.hpp"

namespace hone::compiler {
namespace {

using Kind = Guard::Kind;

std::optional<Guard> index_guard(const Node& node) {
  if (!node.is_any({"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}))
    return std::nullopt;
  // The user knows the tensor that was cast or reshaped better than its copy.
  const Value* indices = node.input(1);
  while (indices->producer() != nullptr &&
         indices->producer()->is_any({"Cast", "Reshape", "Unsqueeze", "Squeeze", "Identity"}))
    indices = indices->producer()->input(0);
  const Dims dims = node.input(0)->dims.value_or(Dims());
  Guard guard{Kind::Index, indices->name()};
  if (!dims.empty() && !node.op.ends_with("ND"))
    guard.length = std::max<int64_t>(
        dims[(node.get<int64_t>("axis", 0) + std::ssize(dims)) % dims.size()].size, 0);
  return guard;
}

}  // namespace

Guards kernel_guards(const Model& prepared) {
  Guards guards = find_guards(prepared);
  std::erase_if(guards, [](const Guard& guard) { return guard.kind == Kind::Index; });
  const auto others = std::ssize(guards);
  for (const Node* node : prepared.graph->all_nodes()) {
    const auto guard = index_guard(*node);
    if (guard && std::ranges::count(guards, *guard) == 0) guards.push_back(*guard);
  }
  // So that their places do not hang on the order of the nodes.
  std::ranges::sort(guards.begin() + others, guards.end(), {},
                    [](const Guard& guard) { return std::tie(guard.tensor, guard.length); });
  return guards;
}

GuardSites::GuardSites(const Model& prepared)
    : guards_(kernel_guards(prepared)),
      flags_(input_array("", DType::UInt32, {std::ssize(guards_)})) {
  flags_->holds_flags = true;
}

std::optional<GuardSite> GuardSites::find(const Guard& guard) const {
  const auto found = std::ranges::find(guards_, guard);
  if (found == guards_.end()) return std::nullopt;
  return GuardSite{flags_, static_cast<size_t>(found - guards_.begin()), guard.kind};
}

std::optional<GuardSite> GuardSites::on_input(const std::string& name) const {
  return find({Kind::Fp16Range, name});
}

std::optional<GuardSite> GuardSites::on_output(const std::string& name) const {
  const auto finite = find({Kind::Finite, name});
  return finite ? finite : find({Kind::NotNan, name});
}

std::optional<GuardSite> GuardSites::on_indices(const Node& node) const {
  const auto guard = index_guard(node);
  return guard ? find(*guard) : std::nullopt;
}

}  // namespace hone::compiler
