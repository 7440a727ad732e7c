#pragma once

// The edits that passes are made of.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "hone/graph/model.hpp"

namespace hone {

using Attributes = std::map<std::string, Attribute>;

/// A place in a graph at which nodes are added one after another.
class Cursor {
 public:
  static Cursor before(Node& node) { return {node.graph(), &node}; }
  /// The earliest place at which `value` exists.
  static Cursor after(const Value& value);

  /// Adds a node and its only output, both called `name`. The output has the type and shape of
  /// the first input unless `type` says otherwise.
  Value* emit(const std::string& name, std::string op, const std::vector<Value*>& inputs,
              Attributes attributes = {}, DType type = DType::Undefined) const;
  Value* cast(Value* value, DType type) const;
  Value* constant(const std::string& name, Tensor tensor) const;

 private:
  Cursor(Graph& graph, const Node* next) : graph_(&graph), next_(next) {}

  Graph* graph_;
  const Node* next_;
};

/// Points every node that reads `from` at `to`. Graph outputs stay as they are.
void replace_uses(Value& from, Value& to);
/// Gives everything that needs `from`, graph outputs included, the contents of `to` instead.
void replace_value(Value& from, Value& to);
/// Gives one input a constant of its own; other readers keep the old one.
void set_constant(Node& node, size_t index, Tensor tensor);
/// Makes the node write a new value of `type` and casts that to the old output.
Value* cast_output(Node& node, size_t index, DType type);
/// Changes the type of a graph input; its readers get the old type through a cast.
void retype_input(Value& input, DType type);
/// Changes the type of a graph output, which keeps its name.
void retype_output(Value& output, DType type);
/// Removes the opsets that no node uses, except the standard one.
void drop_unused_domains(Model& model);

/// The value's producer if it is the standard operator `op`, else null.
Node* produced_by(const Value* value, std::string_view op);
/// The number in a constant with one element.
std::optional<float> scalar_of(const Value* value);
std::optional<int64_t> rank_of(const Value* value);
/// Nothing if the axis is free or unknown. A negative one counts from the last.
std::optional<int64_t> fixed_size(const Value* value, int64_t axis);
/// Of the node itself, or of the one that a pass made it from. Empty if the user has neither.
std::string users_name(const Node& node, const std::set<std::string>& users_nodes);
/// The node in `graph` that is, or whose bodies hold, `node`.
const Node* enclosing_node(const Node* node, const Graph& graph);

}  // namespace hone
