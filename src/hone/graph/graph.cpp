#include "hone/graph/graph.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "hone/base/text.hpp"

namespace hone {

bool Node::is_any(std::initializer_list<std::string_view> types) const {
  return domain.empty() && is_one_of(op, types);
}

const Tensor* Node::constant(size_t index) const {
  const Value* value = input(index);
  return value != nullptr && value->constant ? &*value->constant : nullptr;
}

void Node::set_input(size_t index, Value* value) {
  if (index >= inputs_.size()) {
    inputs_.resize(index + 1);
    use_slots_.resize(index + 1);
  }
  if (Value* old = inputs_[index]) {
    const Use last = old->uses_.back();
    old->uses_[use_slots_[index]] = last;
    last.node->use_slots_[last.index] = use_slots_[index];
    old->uses_.pop_back();
  }
  inputs_[index] = value;
  if (value != nullptr) {
    use_slots_[index] = value->uses_.size();
    value->uses_.push_back({this, index});
  }
}

void Node::set_output(size_t index, Value* value) {
  if (index >= outputs_.size()) outputs_.resize(index + 1);
  if (outputs_[index] != nullptr) outputs_[index]->producer_ = nullptr;
  if (value != nullptr) {
    if (Node* former = value->producer_) *std::ranges::find(former->outputs_, value) = nullptr;
    value->producer_ = this;
  }
  outputs_[index] = value;
}

Graph& Node::add_body(const std::string& attribute) {
  return *(bodies[attribute] = std::make_unique<Graph>(this));
}

std::string NamePool::claim(const std::string& wanted) {
  std::string name = wanted;
  while (!suffixes_.emplace(name, 0).second)
    name = wanted + "_" + std::to_string(++suffixes_[wanted]);
  return name;
}

Graph::Graph(Node* parent)
    : parent_(parent),
      shared_(parent != nullptr ? parent->graph().shared_ : std::make_shared<Shared>()) {}

Graph::~Graph() = default;

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> nodes;
  for (Node& node : nodes_) {
    if (!node.erased_) nodes.push_back(&node);
  }
  return nodes;
}

void Graph::collect(std::vector<Node*>& nodes) const {
  for (Node& node : nodes_) {
    if (node.erased_) continue;
    for (const auto& [attribute, body] : node.bodies) body->collect(nodes);
    nodes.push_back(&node);
  }
}

std::vector<Node*> Graph::all_nodes() const {
  std::vector<Node*> nodes;
  collect(nodes);
  return nodes;
}

std::vector<Value*> Graph::values() const {
  std::vector<Value*> values;
  for (Value& value : values_) values.push_back(&value);
  return values;
}

Value* Graph::add_value(const std::string& name, DType type) {
  Value& value = values_.emplace_back();
  value.name_ = shared_->values.claim(name);
  value.graph_ = this;
  value.type = type;
  return &value;
}

Value* Graph::add_input(const TensorSpec& spec) {
  Value* value = add_value(spec.name, spec.type);
  value->dims = spec.dims;
  inputs_.push_back(value);
  return value;
}

Value* Graph::add_constant(const std::string& name, Tensor tensor) {
  Value* value = add_value(name, tensor.type());
  value->dims = to_dims(tensor.shape());
  value->constant = std::move(tensor);
  return value;
}

Node* Graph::add_node(const std::string& name, std::string op, const std::vector<Value*>& inputs,
                      const Node* before) {
  const auto place = nodes_.emplace(before != nullptr ? before->place_ : nodes_.end());
  Node& node = *place;
  node.name_ = shared_->nodes.claim(name);
  node.op = std::move(op);
  node.graph_ = this;
  node.place_ = place;
  for (size_t i = 0; i < inputs.size(); ++i) node.set_input(i, inputs[i]);
  return &node;
}

Node* Graph::after(const Node* node) {
  const auto next = node != nullptr ? std::next(node->place_) : nodes_.begin();
  return next == nodes_.end() ? nullptr : &*next;
}

void Graph::set_outputs(std::vector<Value*> outputs) {
  for (Value* value : outputs_) value->is_output_ = false;
  outputs_ = std::move(outputs);
  for (Value* value : outputs_) value->is_output_ = true;
}

void Graph::rename(Value& value, const std::string& name) {
  value.name_ = shared_->values.claim(name);
}

void Graph::rename(Node& node, const std::string& name) { node.name_ = shared_->nodes.claim(name); }

void Graph::move_after(const Node& node, const Node* previous) {
  nodes_.splice(previous != nullptr ? std::next(previous->place_) : nodes_.begin(), nodes_,
                node.place_);
}

void Graph::erase(Node& node) {
  for (const auto& [attribute, body] : node.bodies) {
    for (Node* inner : body->nodes()) body->erase(*inner);
  }
  for (size_t i = 0; i < node.inputs_.size(); ++i) node.set_input(i, nullptr);
  for (size_t i = 0; i < node.outputs_.size(); ++i) node.set_output(i, nullptr);
  node.erased_ = true;
}

bool Graph::remove_unused() {
  bool changed = false;
  for (Node& node : std::views::reverse(nodes_)) {
    if (node.erased_) continue;
    if (std::ranges::none_of(node.outputs_,
                             [](Value* v) { return v != nullptr && v->is_used(); })) {
      erase(node);
      changed = true;
    } else {
      for (const auto& [attribute, body] : node.bodies) changed |= body->remove_unused();
    }
  }
  nodes_.remove_if([](const Node& node) { return node.erased_; });
  const std::unordered_set<const Value*> inputs(inputs_.begin(), inputs_.end());
  values_.remove_if([&](const Value& value) {
    return !value.is_used() && value.producer_ == nullptr && !inputs.contains(&value);
  });
  return changed;
}

}  // namespace hone
