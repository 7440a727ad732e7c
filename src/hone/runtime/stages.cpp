#include "hone/runtime/stages.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"
#include "hone/runtime/partition.hpp"

namespace hone {
namespace {

struct Places : DenseMap<const Node*, size_t> {
  explicit Places(const std::vector<Node*>& nodes) : Dense(nodes.size()) {
    for (size_t i = 0; i < nodes.size(); ++i) emplace(nodes[i], i);
  }
};

std::vector<size_t> reader_places(const Value* value, const Places& places) {
  std::vector<size_t> found;
  if (value == nullptr) return found;
  for (const Use& use : value->uses())
    found.push_back(places.at(enclosing_node(use.node, value->graph())));
  return found;
}

// What is computed from weights alone waits for its first reader, so that all weights are not
// widened or dequantised at once.
std::vector<Node*> in_lazy_order(const Graph& graph) {
  std::vector<Node*> nodes = graph.nodes();
  DenseSet<const Node*> lazy;
  const auto is_given = [&](const Value* input) {
    return input == nullptr || input->constant || lazy.contains(input->producer());
  };
  for (const Node* node : nodes) {
    if (node->bodies.empty() && std::ranges::all_of(node->inputs(), is_given)) lazy.insert(node);
  }
  Places places(nodes);
  for (const Node* node : std::views::reverse(nodes)) {
    if (!lazy.contains(node)) continue;
    size_t first = nodes.size();
    for (const Value* output : node->outputs()) {
      for (const size_t place : reader_places(output, places)) first = std::min(first, place);
    }
    places[node] = first;
  }
  std::ranges::stable_sort(nodes, {}, [&](const Node* node) { return places.at(node); });
  return nodes;
}

std::vector<std::vector<Node*>> group_nodes(const Graph& graph, const StageLimits& limits) {
  const std::vector<Node*> nodes = in_lazy_order(graph);
  const Places places(nodes);
  size_t earliest_cut = 0;
  const auto hold_together = [&](const Value* value) {
    if (value == nullptr || bit_width(value->type) >= 8) return;
    for (const size_t place : reader_places(value, places))
      earliest_cut = std::max(earliest_cut, place + 1);
  };
  std::ranges::for_each(graph.inputs(), hold_together);

  std::vector<std::vector<Node*>> groups(1);
  size_t parameters = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const size_t added = count_parameters(*nodes[i]);
    const bool full = groups.back().size() >= limits.nodes ||
                      (parameters > 0 && added > 0 && parameters + added > limits.parameters);
    if (full && i >= earliest_cut) {
      groups.emplace_back();
      parameters = 0;
    }
    groups.back().push_back(nodes[i]);
    parameters += added;
    std::ranges::for_each(nodes[i]->outputs(), hold_together);
  }
  return groups;
}

}  // namespace

std::vector<Model> split_into_stages(const Model& model, const StageLimits& limits) {
  std::vector<Model> stages;
  const auto groups = group_nodes(*model.graph, limits);
  if (groups.size() == 1) {
    stages.push_back(model.clone());
    return stages;
  }
  std::unordered_set<std::string> given;
  for (const Value* input : model.graph->inputs()) given.insert(input->name());
  for (const std::vector<Node*>& nodes : groups) {
    Model stage = extract(model, nodes);
    if (stage.graph->outputs().empty()) continue;
    // A runtime would take inferred sizes for a promise.
    for (Value* input : stage.graph->inputs()) {
      if (!given.contains(input->name())) input->dims.reset();
    }
    for (Value* output : stage.graph->outputs()) output->dims.reset();
    stages.push_back(std::move(stage));
  }
  return stages;
}

TensorMap take_weights(Model& model) {
  constexpr size_t kFewestElements = 1 << 14;
  TensorMap weights;
  std::vector<Value*> inputs = model.graph->inputs();
  for (Value* value : model.graph->values()) {
    if (!value->constant || value->constant->size() < kFewestElements || bit_width(value->type) < 8)
      continue;
    weights[value->name()] = *value->constant;
    value->constant.reset();
    inputs.push_back(value);
  }
  model.graph->set_inputs(std::move(inputs));
  return weights;
}

}  // namespace hone
