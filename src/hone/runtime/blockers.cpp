#include "hone/runtime/blockers.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace hone {
namespace {

std::unordered_map<std::string, const Node*> nodes_by_name(const Model& model) {
  std::unordered_map<std::string, const Node*> nodes;
  for (const Node* node : model.graph->all_nodes()) nodes[node->name()] = node;
  return nodes;
}

}  // namespace

std::vector<UnsupportedNode> trace_to_source(const std::vector<UnsupportedNode>& found,
                                             const Model& rewritten, const Model& source) {
  if (found.empty()) return {};
  const auto known = nodes_by_name(source);
  const auto made = nodes_by_name(rewritten);
  std::vector<UnsupportedNode> traced;
  std::unordered_set<std::string> seen;
  for (UnsupportedNode node : found) {
    if (!known.contains(node.name) && made.contains(node.name)) {
      const std::vector<std::string>& origins = made.at(node.name)->origins;
      const auto origin = std::ranges::find_if(
          origins, [&](const std::string& name) { return known.contains(name); });
      if (origin != origins.end()) node = {*origin, known.at(*origin)->op, node.reason};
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
