#include "hone/graph/model.hpp"
#include "hone/graph/edit.hpp"

#include <fmt/format.h>

namespace hone {
namespace {

std::vector<TensorSpec> specs_of(const std::vector<Value*>& values) {
  std::vector<TensorSpec> specs;
  specs.reserve(values.size());
  for (const Value* value : values) specs.push_back(value->spec());
  return specs;
}

Value* copy_value(const Value* value, Graph& graph, ValueCopies& copies) {
  if (value == nullptr) return nullptr;
  Value*& copy = copies[value];
  if (copy == nullptr) {
    copy = graph.add_value(value->name(), value->type);
    copy->dims = value->dims;
    copy->constant = value->constant;
    copy->opaque_type = value->opaque_type;
  }
  return copy;
}

void copy_graph(const Graph& source, Graph& target, ValueCopies& copies) {
  const auto copy_all = [&](std::vector<Value*> values) {
    for (Value*& value : values) value = copy_value(value, target, copies);
    return values;
  };
  target.name = source.name;
  copy_all(source.values());
  target.set_inputs(copy_all(source.inputs()));
  for (const Node* node : source.nodes()) copy_node(*node, target, copies);
  target.set_outputs(copy_all(source.outputs()));
}

void validate_scope(const Graph& graph, DenseSet<const Value*>& visible) {
  const auto require = [&](const Value* value, const std::string& reader) {
    if (value != nullptr && !visible.contains(value)) {
      throw failure(
          fmt::format("'{}' reads '{}', which does not exist there", reader, value->name()));
    }
  };
  visible.insert(graph.inputs().begin(), graph.inputs().end());
  for (const Value* value : graph.values()) {
    if (value->constant) visible.insert(value);
  }
  for (const Node* node : graph.nodes()) {
    for (const Value* input : node->inputs()) require(input, node->name());
    for (const auto& [attribute, body] : node->bodies) validate_scope(*body, visible);
    visible.insert(node->outputs().begin(), node->outputs().end());
  }
  for (const Value* output : graph.outputs()) require(output, graph.name);
  for (const Value* value : graph.values()) visible.erase(value);
}

}  // namespace

int64_t Model::opset() const {
  const auto found = opsets.find("");
  return found == opsets.end() ? 0 : found->second;
}

std::vector<TensorSpec> Model::inputs() const { return specs_of(graph->inputs()); }

std::vector<TensorSpec> Model::outputs() const { return specs_of(graph->outputs()); }

Model Model::clone() const {
  Model copy{
      .opsets = opsets, .ir_version = ir_version, .producer = producer, .metadata = metadata};
  ValueCopies copies;
  copy_graph(*graph, *copy.graph, copies);
  return copy;
}

Node* copy_node(const Node& node, Graph& graph, ValueCopies& copies, const Node* before) {
  std::vector<Value*> inputs;
  for (const Value* input : node.inputs()) inputs.push_back(copy_value(input, graph, copies));
  Node* copy = graph.add_node(node.name(), node.op, inputs, before);
  copy->domain = node.domain;
  copy->attributes = node.attributes;
  copy->origins = node.origins;
  for (const auto& [attribute, body] : node.bodies) {
    // A constant from outside must not end up in the first body that reads it.
    for (const Node* inner : body->all_nodes()) {
      for (const Value* input : inner->inputs()) {
        if (input != nullptr && input->constant &&
            enclosing_node(input->graph().parent(), node.graph()) != &node)
          copy_value(input, graph, copies);
      }
    }
    copy_graph(*body, copy->add_body(attribute), copies);
  }
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    copy->set_output(i, copy_value(node.output(i), graph, copies));
  }
  return copy;
}

std::unordered_map<std::string, Value*> values_by_name(const Model& model) {
  std::unordered_map<std::string, Value*> values;
  for (Value* value : model.graph->values()) values[value->name()] = value;
  return values;
}

std::unordered_map<std::string, Node*> nodes_by_name(const Model& model) {
  std::unordered_map<std::string, Node*> nodes;
  for (Node* node : model.graph->all_nodes()) nodes[node->name()] = node;
  return nodes;
}

WeightCount count_weights(const Graph& graph) {
  WeightCount count;
  for (const Value* value : graph.values()) {
    if (!value->constant) continue;
    count.bytes += value->constant->bytes().size();
    // Wider integers are shapes and indices.
    if (is_float(value->type) || (bit_width(value->type) <= 8 && value->type != DType::Bool))
      count.parameters += value->constant->size();
  }
  for (const Node* node : graph.nodes()) {
    for (const auto& [attribute, body] : node->bodies) {
      const WeightCount inner = count_weights(*body);
      count.parameters += inner.parameters;
      count.bytes += inner.bytes;
    }
  }
  return count;
}

void validate(const Graph& graph) {
  DenseSet<const Value*> visible;
  validate_scope(graph, visible);
}

}  // namespace hone
