#include "hone/backends/cuda/lower/host_parts.hpp"

#include <algorithm>

#include "hone/backends/cuda/ir/scalar.hpp"
#include "hone/graph/edit.hpp"
#include "hone/runtime/partition.hpp"

namespace hone::compiler {
namespace {

void add_with_ancestors(Node& node, std::set<const Node*>& part) {
  if (!part.insert(&node).second) return;
  std::vector<Node*> readers{&node};
  for (const auto& [name, body] : node.bodies)
    std::ranges::copy(body->all_nodes(), std::back_inserter(readers));
  for (const Node* reader : readers) {
    for (const Value* input : reader->inputs()) {
      if (input != nullptr && &input->graph() == &node.graph() && input->producer() != nullptr &&
          !can_cross(*input))
        add_with_ancestors(*input->producer(), part);
    }
  }
}

}  // namespace

bool can_cross(const Value& value) { return value.opaque_type.empty() && is_supported(value.type); }

Model host_part(const Model& prepared, Node& node) {
  std::set<const Node*> members;
  add_with_ancestors(node, members);
  std::vector<Node*> nodes = prepared.graph->nodes();
  std::erase_if(nodes, [&](const Node* other) { return !members.contains(other); });
  Model part = extract(prepared, nodes);

  std::vector<Value*> outputs = part.graph->outputs();
  std::erase_if(outputs, [&](const Value* output) {
    const auto own = std::ranges::find_if(node.outputs(), [&](const Value* x) {
      return x != nullptr && x->name() == output->name();
    });
    return own == node.outputs().end() || !can_cross(**own);
  });
  part.graph->set_outputs(outputs);
  for (Value* input : part.graph->inputs())
    input->dims.reset();  // a runtime would take them for a promise
  return part;
}

std::set<std::string> nodes_for_host(const Model& prepared,
                                     const std::vector<UnsupportedNode>& refused) {
  const auto crosses = [](const Value* value) { return !value->is_used() || can_cross(*value); };
  if (!refused.empty() && (!std::ranges::all_of(prepared.graph->inputs(), crosses) ||
                           !std::ranges::all_of(prepared.graph->outputs(), crosses)))
    throw unsupported_error("cuda", refused);
  std::set<std::string> names;
  for (const Node* node : prepared.graph->all_nodes()) {
    if (std::ranges::count(refused, node->name(), &UnsupportedNode::name) > 0)
      names.insert(enclosing_node(node, *prepared.graph)->name());
  }
  return names;
}

}  // namespace hone::compiler
