#include "hone/passes/pass.hpp"

#include "hone/base/log.hpp"

namespace hone {

bool run_pass(Model& model, const Pass& pass) {
  if (!pass.run(model)) return false;
  model.graph->remove_unused();
  try {
    validate(*model.graph);
  } catch (const Error& error) {
    throw failure(fmt::format("the pass {} broke the graph: {}", pass.name, error.summary()),
                  "report this as a bug in Hone");
  }
  log_message(LogLevel::Trace, fmt::format("{} changed the graph", pass.name));
  return true;
}

bool rewrite(Model& model, const std::function<bool(Node&)>& rule) {
  bool changed = false;
  for (Node* node : model.graph->all_nodes()) {
    if (!node->erased() && node->output() != nullptr && node->output()->is_used())
      changed |= rule(*node);
  }
  return changed;
}

}  // namespace hone
