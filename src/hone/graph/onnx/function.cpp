// The bodies of the standard operators that ONNX defines as functions.

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include "hone/base/log.hpp"
#include "hone/graph/onnx/proto.hpp"
#include "hone/graph/onnx/schema.hpp"

namespace hone {
namespace {

constexpr const char* kDomain = "hone.function";

// The node as a model of its own, with an input for each of its inputs.
Proto isolate(const Node& node, const Model& model) {
  Model alone{.opsets = {{"", model.opset()}}};
  Graph& graph = *alone.graph;
  std::vector<Value*> values;
  for (const Value* input : node.inputs())
    values.push_back(input != nullptr ? graph.add_input(input->spec()) : nullptr);
  Node& call = *graph.add_node(node.name(), node.op, values);
  call.attributes = node.attributes;
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    if (const Value* output = node.output(i))
      call.set_output(i, graph.add_value(output->name(), output->type));
  }
  values = call.outputs();
  std::erase(values, nullptr);
  graph.set_outputs(values);
  return to_proto(alone);
}

bool define(const onnx::OpSchema& schema, const onnx::GraphProto& graph, int opset,
            onnx::FunctionProto& function) {
  if (const onnx::FunctionProto* fixed = schema.GetFunction(opset)) {
    function = *fixed;
    return true;
  }
  std::vector<onnx::TypeProto> types;
  auto next = graph.input().begin();
  for (const std::string& name : graph.node(0).input())
    types.push_back(name.empty() ? onnx::TypeProto() : next++->type());
  return schema.HasContextDependentFunction() &&
         schema.BuildContextDependentFunction(
             onnx::FunctionBodyBuildContextImpl(graph.node(0), types), function, opset);
}

}  // namespace

std::optional<Model> function_body(const Node& node, const Model& model) {
  const auto opset = static_cast<int>(model.opset());
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, opset);
  if (!node.domain.empty() || !node.bodies.empty() || schema == nullptr) return std::nullopt;
  const Proto proto = isolate(node, model);
  onnx::NodeProto& call = *proto->mutable_graph()->mutable_node(0);
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.default_value.has_type() && !node.attributes.contains(name))
      *call.add_attribute() = attribute.default_value;
  }
  try {
    onnx::FunctionProto& function = *proto->add_functions();
    if (!define(*schema, proto->graph(), opset, function)) return std::nullopt;
    call.set_domain(kDomain);
    function.set_domain(kDomain);
    onnx::inliner::InlineLocalFunctions(*proto, /*convert_version=*/true);
    return from_proto(*proto, nullptr);
  } catch (const std::exception& error) {
    log_debug("ONNX's definition of '{}' cannot be used: {}", node.name(), error.what());
    return std::nullopt;
  }
}

}  // namespace hone
