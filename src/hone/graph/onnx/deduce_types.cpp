// Types from the readers of a value, for where inference from its writer is impossible.

#include <onnx/defs/schema.h>

#include <algorithm>
#include <ranges>

#include "hone/graph/custom_call.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/onnx/propagation.hpp"
#include "hone/graph/onnx/schema.hpp"

namespace hone {
namespace {

bool is_untyped(const Value* value) {
  return value != nullptr && value->type == DType::Undefined && value->opaque_type.empty();
}

// Gives each input the type of another argument that the schema binds to the same variable.
void spread_types(const Node& node, const onnx::OpSchema& schema) {
  std::map<std::string, std::vector<Value*>> variables;
  const auto collect = [&](const auto& parameters, const std::vector<Value*>& values) {
    for (size_t i = 0; i < values.size() && !parameters.empty(); ++i) {
      const auto& parameter = parameters[std::min(i, parameters.size() - 1)];
      if (values[i] != nullptr && parameter.GetIsHomogeneous())
        variables[parameter.GetTypeStr()].push_back(values[i]);
    }
  };
  collect(schema.inputs(), node.inputs());
  collect(schema.outputs(), node.outputs());
  for (const auto& [name, values] : variables) {
    const auto typed = std::ranges::find_if(values, [](const Value* value) {
      return value->type != DType::Undefined && value->opaque_type.empty();
    });
    for (Value* value : values) {
      if (typed != values.end() && is_untyped(value)) value->type = (*typed)->type;
    }
  }
}

}  // namespace

void deduce_types(Model& model) {
  const std::vector<Node*> nodes = model.graph->all_nodes();
  const auto is_opaque_writer = [&](const Node* node) {
    return std::ranges::any_of(node->outputs(), is_untyped) && !has_schema(*node, model);
  };
  if (std::ranges::none_of(nodes, is_opaque_writer)) return;
  const auto spread = [&](const Node* node) {
    if (!node->bodies.empty() || find_operator(*node) != nullptr || !has_schema(*node, model))
      return;
    spread_types(*node, *find_schema(node->op, static_cast<int>(model.opsets.at(node->domain)),
                                     node->domain));
  };
  // Weights type the nodes that read them. That goes on to those nodes' readers, and back to the
  // writers of their other inputs.
  std::ranges::for_each(nodes, spread);
  std::ranges::for_each(std::views::reverse(nodes), spread);
  infer_shapes(model);
}

}  // namespace hone
