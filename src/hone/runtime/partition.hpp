#pragma once

// Parting a graph between a back end and another runtime.

#include <map>
#include <string>
#include <vector>

#include "hone/runtime/backend.hpp"

namespace hone {

/// Nodes that the back end does not get, and why.
using Refusals = std::map<const Node*, std::string>;

struct Partition {
  /// No path leaves a group and comes back, so each can run as one node.
  std::vector<std::vector<Node*>> groups;
  Refusals left;
};

/// Groups the main graph's nodes, but for those that are `left` already and those that the back end
/// refuses. It leaves groups of fewer than `fewest` nodes too.
Partition partition(const Model& model, const Backend& backend, Refusals left, size_t fewest = 1);

/// The nodes as a model of their own, which shares the weights.
Model extract(const Model& model, const std::vector<Node*>& nodes);

}  // namespace hone
