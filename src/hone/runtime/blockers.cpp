#include "hone/runtime/blockers.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "hone/graph/edit.hpp"

namespace hone {

std::vector<UnsupportedNode> trace_to_source(const std::vector<UnsupportedNode>& found,
                                             const Model& rewritten, const Model& source) {
  if (found.empty()) return {};
  const auto known = nodes_by_name(source);
  const auto made = nodes_by_name(rewritten);
  std::set<std::string> users_nodes;
  for (const auto& [name, node] : known) users_nodes.insert(name);
  std::vector<UnsupportedNode> traced;
  std::unordered_set<std::string> seen;
  for (UnsupportedNode node : found) {
    if (!known.contains(node.name) && made.contains(node.name)) {
      const std::string origin = users_name(*made.at(node.name), users_nodes);
      if (!origin.empty()) node = {origin, known.at(origin)->op, node.reason};
    }
    if (seen.insert(node.name).second) traced.push_back(std::move(node));
  }
  return traced;
}

std::vector<BlockingOperator> group_by_operator(const std::vector<UnsupportedNode>& nodes) {
  std::vector<BlockingOperator> groups;
  for (const UnsupportedNode& node : nodes) {
    const auto group = std::ranges::find(groups, node.op, &BlockingOperator::op);
    if (group != groups.end()) {
      ++group->nodes;
    } else {
      groups.push_back({node.op, 1, node.name, node.reason});
    }
  }
  return groups;
}

}  // namespace hone
