#include "hone/graph/edit.hpp"

#include <algorithm>

#include "hone/base/convert.hpp"

namespace hone {
namespace {

Attributes cast_to(DType type) { return {{"to", static_cast<int64_t>(type)}}; }

void swap_output(Value& from, Value& to) {
  std::vector<Value*> outputs = from.graph().outputs();
  std::ranges::replace(outputs, &from, &to);
  from.graph().set_outputs(outputs);
  Graph::swap_names(from, to);
  if (from.dims) to.dims = from.dims;
}

}  // namespace

Cursor Cursor::after(const Value& value) {
  return {value.graph(), value.graph().after(value.producer())};
}

Value* Cursor::emit(const std::string& name, std::string op, const std::vector<Value*>& inputs,
                    Attributes attributes, DType type) const {
  Node* node = graph_->add_node(name, std::move(op), inputs, next_);
  node->attributes = std::move(attributes);
  Value* output = graph_->add_value(name, type == DType::Undefined ? inputs.at(0)->type : type);
  output->dims = inputs.at(0)->dims;
  node->set_output(0, output);
  return output;
}

Value* Cursor::cast(Value* value, DType type) const {
  return emit(value->name() + "/" + to_string(type), "Cast", {value}, cast_to(type), type);
}

Value* Cursor::constant(const std::string& name, Tensor tensor) const {
  return graph_->add_constant(name, std::move(tensor));
}

void replace_uses(Value& from, Value& to) {
  for (const Use use : std::vector(from.uses())) use.node->set_input(use.index, &to);
}

void replace_value(Value& from, Value& to) {
  replace_uses(from, to);
  if (!from.is_output()) return;
  Value* output = &to;
  // An output needs a name of its own, written by a node of its own graph.
  if (to.producer() == nullptr || to.is_output() || &to.graph() != &from.graph()) {
    output = Cursor::after(from).emit(from.name() + "/copy", "Identity", {&to});
    output->opaque_type = to.opaque_type;
  }
  swap_output(from, *output);
}

void set_constant(Node& node, size_t index, Tensor tensor) {
  Value* old = node.input(index);
  if (old != nullptr && old->constant && old->only_reader() == &node) {
    old->type = tensor.type();
    old->dims = to_dims(tensor.shape());
    old->constant = std::move(tensor);
    return;
  }
  const std::string name = old != nullptr ? old->name() : node.name() + "/constant";
  node.set_input(index, node.graph().add_constant(name, std::move(tensor)));
}

Value* cast_output(Node& node, size_t index, DType type) {
  Value* old = node.output(index);
  Graph& graph = node.graph();
  Value* fresh = graph.add_value(old->name() + "/" + to_string(type), type);
  fresh->dims = old->dims;
  node.set_output(index, fresh);
  Node* back = graph.add_node(old->name() + "/cast", "Cast", {fresh}, graph.after(&node));
  back->attributes = cast_to(old->type);
  back->set_output(0, old);
  return fresh;
}

void retype_input(Value& input, DType type) {
  const std::vector<Use> readers = input.uses();
  Value* old = Cursor::after(input).cast(&input, input.type);
  for (const Use use : readers) use.node->set_input(use.index, old);
  input.type = type;
}

void retype_output(Value& output, DType type) {
  swap_output(output, *Cursor::after(output).cast(&output, type));
}

Node* produced_by(const Value* value, std::string_view op) {
  Node* producer = value != nullptr ? value->producer() : nullptr;
  return producer != nullptr && producer->is(op) ? producer : nullptr;
}

std::optional<float> scalar_of(const Value* value) {
  if (value == nullptr || !value->constant || value->constant->size() != 1 ||
      !is_numeric(value->type)) {
    return std::nullopt;
  }
  return to_floats(*value->constant)[0];
}

const Node* enclosing_node(const Node* node, const Graph& graph) {
  while (node != nullptr && &node->graph() != &graph) node = node->graph().parent();
  return node;
}

void drop_unused_domains(Model& model) {
  const std::vector<Node*> nodes = model.graph->all_nodes();
  std::erase_if(model.opsets, [&](const auto& opset) {
    return !opset.first.empty() &&
           std::ranges::find(nodes, opset.first, &Node::domain) == nodes.end();
  });
}

std::optional<int64_t> rank_of(const Value* value) {
  return value != nullptr && value->dims ? std::optional(std::ssize(*value->dims)) : std::nullopt;
}

std::optional<int64_t> fixed_size(const Value* value, int64_t axis) {
  const int64_t rank = rank_of(value).value_or(0);
  if (axis < -rank || axis >= rank) return std::nullopt;
  const Dim& dim = (*value->dims)[axis < 0 ? axis + rank : axis];
  return dim.fixed() ? std::optional(dim.size) : std::nullopt;
}

std::string users_name(const Node& node, const std::set<std::string>& users_nodes) {
  if (users_nodes.contains(node.name())) return node.name();
  const auto origin = std::ranges::find_if(
      node.origins, [&](const std::string& name) { return users_nodes.contains(name); });
  return origin != node.origins.end() ? *origin : "";
}

}  // namespace hone
