#pragma once

// One graph for many trials, in which an input says which parts are narrow.

#include "hone/graph/model.hpp"

namespace hone {

/// The names of nodes that are narrow together.
using Part = std::vector<std::string>;

/// A bool for each part.
inline constexpr const char* kSwitches = "hone.switches";

/// `wide` and `narrow` are conversions of one model. In the result, each node of a part computes
/// both ways from the same inputs, and the part's switch chooses. Other nodes are wide. Nothing for
/// a model with control flow.
std::optional<Model> with_switches(const Model& wide, const Model& narrow,
                                   const std::vector<Part>& parts);

}  // namespace hone
