#pragma once

#include <functional>
#include <vector>

#include "hone/graph/model.hpp"

namespace hone {

struct Pass {
  const char* name;
  /// Returns whether it changed the model.
  std::function<bool(Model&)> run;
};

/// Runs a pass, drops what it left unused and blames it if the graph is broken afterwards.
bool run_pass(Model& model, const Pass& pass);
/// Calls `rule` on every node, those of bodies too. Returns whether any call changed something.
bool rewrite(Model& model, const std::function<bool(Node&)>& rule);

}  // namespace hone
