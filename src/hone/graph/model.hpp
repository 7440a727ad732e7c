#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "hone/graph/graph.hpp"

namespace hone {

/// A graph with the operator sets that give its nodes their meaning.
struct Model {
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  std::map<std::string, int64_t> opsets;  ///< By domain; the standard one is "".
  int64_t ir_version = 0;
  std::string producer;
  std::map<std::string, std::string> metadata;

  int64_t opset() const;
  std::vector<TensorSpec> inputs() const;
  std::vector<TensorSpec> outputs() const;
  /// A copy that shares the weights.
  Model clone() const;
};

using ValueCopies = DenseMap<const Value*, Value*>;

/// Puts a copy of `node` in front of `before`, or at the end of `graph`. Constants are copied on
/// demand; every other input must be in `copies`, which gains the node's outputs.
Node* copy_node(const Node& node, Graph& graph, ValueCopies& copies, const Node* before = nullptr);

/// The main graph's values by name.
std::unordered_map<std::string, Value*> values_by_name(const Model& model);
/// With those inside If, Loop and Scan.
std::unordered_map<std::string, Node*> nodes_by_name(const Model& model);

struct WeightCount {
  size_t parameters = 0;
  size_t bytes = 0;
};

/// The constants of the graph and of its bodies.
WeightCount count_weights(const Graph& graph);

/// Throws if a value is read before it is written or outside its scope.
void validate(const Graph& graph);

}  // namespace hone
