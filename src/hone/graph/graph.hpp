#pragma once

// The graph IR. One thread at a time may edit a graph; any number may read it.

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "hone/base/dense.hpp"
#include "hone/base/tensor.hpp"

namespace hone {

class Graph;
class Node;

struct Use {
  Node* node;
  size_t index;
};

/// A tensor that flows through the graph: an input, a constant or a node's output.
class Value {
 public:
  /// Unique in the whole model, bodies included.
  const std::string& name() const { return name_; }
  Graph& graph() const { return *graph_; }
  /// Null for inputs and constants.
  Node* producer() const { return producer_; }
  /// The readers, including those in nested bodies.
  const std::vector<Use>& uses() const { return uses_; }
  /// The reader, if there is exactly one and the value is no output.
  Node* only_reader() const { return uses_.size() == 1 && !is_output_ ? uses_[0].node : nullptr; }
  bool is_output() const { return is_output_; }
  bool is_used() const { return is_output_ || !uses_.empty(); }
  TensorSpec spec() const { return {name_, type, dims}; }

  DType type = DType::Undefined;
  std::optional<Dims> dims;
  std::optional<Tensor> constant;
  /// For sequences, optionals and maps: the encoded ONNX type, which Hone only passes on.
  std::string opaque_type;

 private:
  friend class Graph;
  friend class Node;

  std::string name_;
  Graph* graph_ = nullptr;
  Node* producer_ = nullptr;
  std::vector<Use> uses_;
  bool is_output_ = false;
};

/// An encoded ONNX attribute of a kind that Hone only passes on.
struct OpaqueAttribute {
  std::string bytes;
};

using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>,
                               std::vector<float>, std::vector<std::string>, OpaqueAttribute>;

class Node {
 public:
  /// Unique in the whole model, bodies included.
  const std::string& name() const { return name_; }
  Graph& graph() const { return *graph_; }
  /// Whether this is the standard operator `type`.
  bool is(std::string_view type) const { return domain.empty() && op == type; }
  bool is_any(std::initializer_list<std::string_view> types) const;
  bool erased() const { return erased_; }

  /// Optional inputs and outputs that are left out are null.
  const std::vector<Value*>& inputs() const { return inputs_; }
  const std::vector<Value*>& outputs() const { return outputs_; }
  Value* input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  Value* output(size_t index = 0) const {
    return index < outputs_.size() ? outputs_[index] : nullptr;
  }
  /// The input's value if it is a constant, else null.
  const Tensor* constant(size_t index) const;

  void set_input(size_t index, Value* value);
  /// Makes this node the producer of `value`, which any former producer gives up.
  void set_output(size_t index, Value* value);

  template <typename T>
  T get(const std::string& attribute, const T& fallback) const {
    const auto found = attributes.find(attribute);
    const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
    return value != nullptr ? *value : fallback;
  }
  Graph& add_body(const std::string& attribute);

  std::string op;
  std::string domain;
  std::map<std::string, Attribute> attributes;
  std::map<std::string, std::unique_ptr<Graph>> bodies;
  /// The user's nodes that were folded into this one.
  std::vector<std::string> origins;

 private:
  friend class Graph;

  std::string name_;
  Graph* graph_ = nullptr;
  std::pmr::list<Node>::iterator place_;
  std::vector<Value*> inputs_;
  std::vector<size_t> use_slots_;  // where each input lists this node, so unlinking needs no search
  std::vector<Value*> outputs_;
  bool erased_ = false;
};

/// Hands out names that are not taken yet.
class NamePool {
 public:
  /// `wanted` itself if it is free, else with a number appended.
  std::string claim(const std::string& wanted);

 private:
  DenseMap<std::string, size_t> suffixes_;
};

/// Nodes in an order in which they can run. Pointers to nodes and values stay valid through every
/// edit until remove_unused(), so a pass may edit while it walks a list of nodes.
class Graph {
 public:
  explicit Graph(Node* parent = nullptr);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// The node whose body this is, or null for the main graph.
  Node* parent() const { return parent_; }
  const std::vector<Value*>& inputs() const { return inputs_; }
  const std::vector<Value*>& outputs() const { return outputs_; }
  std::vector<Node*> nodes() const;
  /// With the nodes of bodies, each body before the node that owns it.
  std::vector<Node*> all_nodes() const;
  /// This graph's own values: inputs, constants and node outputs.
  std::vector<Value*> values() const;

  /// Names are changed where needed to keep them unique.
  Value* add_value(const std::string& name, DType type = DType::Undefined);
  Value* add_input(const TensorSpec& spec);
  Value* add_constant(const std::string& name, Tensor tensor);
  /// Inserts in front of `before`, or at the end. The node has no outputs yet.
  Node* add_node(const std::string& name, std::string op, const std::vector<Value*>& inputs,
                 const Node* before = nullptr);
  /// The node that follows `node`, or the first one if it is null.
  Node* after(const Node* node);

  void set_inputs(std::vector<Value*> inputs) { inputs_ = std::move(inputs); }
  void set_outputs(std::vector<Value*> outputs);
  static void swap_names(Value& a, Value& b) { std::swap(a.name_, b.name_); }
  static void swap_names(Node& a, Node& b) { std::swap(a.name_, b.name_); }
  void rename(Value& value, const std::string& name);
  void rename(Node& node, const std::string& name);
  /// To the front if `previous` is null. The caller has checked that the node can run there.
  void move_after(const Node& node, const Node* previous);
  void erase(Node& node);
  /// Frees erased nodes, nodes that no output needs and unread constants, in bodies too.
  bool remove_unused();

  std::string name;

 private:
  // What a graph shares with its bodies.
  struct Shared {
    NamePool values;
    NamePool nodes;
    std::pmr::unsynchronized_pool_resource memory;  // keeps neighbours close, for fast walks
  };

  void collect(std::vector<Node*>& nodes) const;

  Node* parent_;
  std::shared_ptr<Shared> shared_;
  // Constness does not reach nodes and values: they are handed out as plain pointers.
  mutable std::pmr::list<Value> values_{&shared_->memory};
  mutable std::pmr::list<Node> nodes_{&shared_->memory};
  std::vector<Value*> inputs_;
  std::vector<Value*> outputs_;
};

}  // namespace hone
