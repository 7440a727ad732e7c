#pragma once

// Nodes that have no kernel, and run in ONNX Runtime between two stages.

#include <set>

#include "hone/graph/model.hpp"
#include "hone/runtime/backend.hpp"

namespace hone::compiler {

/// Whether it is a tensor of a type that kernels hold, and so can pass between the host and the
/// GPU.
bool can_cross(const Value& value);

/// A node of the main graph as a model of its own, with the nodes that give it what cannot cross.
Model host_part(const Model& prepared, Node& node);

/// The nodes of the main graph that are or hold the refused ones. Throws if the host cannot run
/// them either, as the model's own inputs or outputs would have to cross.
std::set<std::string> nodes_for_host(const Model& prepared,
                                     const std::vector<UnsupportedNode>& refused);

}  // namespace hone::compiler
