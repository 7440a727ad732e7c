// The nodes that keep a model off a back end, as its user knows them.

#pragma once

#include "hone/runtime/backend.hpp"

namespace hone {

/// `found` are nodes of `rewritten`. Each that a pass has added gives way to the node of `source`
/// that it came from, and none is listed twice.
std::vector<UnsupportedNode> trace_to_source(const std::vector<UnsupportedNode>& found,
                                             const Model& rewritten, const Model& source);

struct BlockingOperator {
  std::string op;
  size_t nodes = 0;
  /// Of its first node.
  std::string node, reason;
};

/// In the order in which the operators first appear.
std::vector<BlockingOperator> group_by_operator(const std::vector<UnsupportedNode>& nodes);

}  // namespace hone
