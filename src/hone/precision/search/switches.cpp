#include "hone/precision/search/switches.hpp"

#include <algorithm>
#include <unordered_map>

#include "hone/graph/edit.hpp"
#include "hone/graph/onnx/onnx.hpp"

namespace hone {
namespace {

class Switcher {
 public:
  Switcher(Model& model, const Model& narrow, size_t parts)
      : graph_(*model.graph),
        wide_(nodes_by_name(model)),
        narrow_(nodes_by_name(narrow)),
        inputs_(values_by_name(model)),
        switches_(
            graph_.add_input({kSwitches, DType::Bool, to_dims({static_cast<int64_t>(parts)})})) {}

  // For the nodes in their order, so that what a narrow one reads is already there.
  void add_twin(Node& node, size_t part) {
    if (!narrow_.contains(node.name())) return;  // a cast that narrowing has made needless
    const Node& narrow = *narrow_.at(node.name());
    const auto is_real = [](const Value* x) { return x != nullptr && is_float(x->type); };
    // Noise follows from a node's name, which its twin cannot have.
    if (std::ranges::none_of(node.outputs(), is_real) || node.op.starts_with("Random")) return;
    const Node* twin = copy(narrow, node);
    // Later twins must read the switched results.
    for (const Value* output : narrow.outputs()) copies_.erase(output);
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      Value* result = node.output(i);
      if (!is_real(result) || twin->output(i) == nullptr) continue;
      const Cursor at = Cursor::before(node);
      Value* on =
          at.emit("hone.switch", "Gather",
                  {switches_,
                   at.constant("hone.part", Tensor::integers({}, {static_cast<int64_t>(part)}))});
      on->dims = Dims();
      Value* narrowed = at.cast(twin->output(i), result->type);
      Value* wide = graph_.add_value(result->name() + "/wide", result->type);
      graph_.add_node("hone.choice", "Where", {on, narrowed, wide}, graph_.after(&node))
          ->set_output(0, result);
      node.set_output(i, wide);
    }
  }

 private:
  // With the casts and Q/DQ nodes that lead to it from nodes that both conversions have.
  Node* copy(const Node& narrow, Node& before) {
    for (const Value* input : narrow.inputs()) {
      if (input == nullptr || input->constant || copies_.contains(input)) continue;
      const Node* producer = input->producer();
      if (producer != nullptr && !is_shared(*producer)) {
        copy(*producer, before);
        continue;
      }
      Value* own = producer == nullptr ? inputs_.at(input->name())
                                       : wide_outputs_.at(producer->name())
                                             .at(std::ranges::find(producer->outputs(), input) -
                                                 producer->outputs().begin());
      copies_[input] =
          own->type == input->type ? own : Cursor::before(before).cast(own, input->type);
    }
    return copy_node(narrow, graph_, copies_, &before);
  }

  bool is_shared(const Node& narrow) const {
    const auto found = wide_.find(narrow.name());
    return found != wide_.end() && found->second->op == narrow.op;
  }

  std::unordered_map<std::string, std::vector<Value*>> outputs_of_wide() const {
    std::unordered_map<std::string, std::vector<Value*>> outputs;
    for (const auto& [name, node] : wide_) outputs[name] = node->outputs();
    return outputs;
  }

  Graph& graph_;
  std::unordered_map<std::string, Node*> wide_, narrow_;
  std::unordered_map<std::string, Value*> inputs_;
  // As they were at first: the values that the switches now write.
  std::unordered_map<std::string, std::vector<Value*>> wide_outputs_ = outputs_of_wide();
  Value* switches_;
  ValueCopies copies_;
};

}  // namespace

std::optional<Model> with_switches(const Model& wide, const Model& narrow,
                                   const std::vector<Part>& parts) {
  if (wide.graph->all_nodes().size() > wide.graph->nodes().size()) return std::nullopt;
  Model model = wide.clone();
  Switcher switcher(model, narrow, parts.size());
  std::unordered_map<std::string, size_t> part_of;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const std::string& name : parts[i]) part_of.emplace(name, i);
  }
  for (Node* node : model.graph->nodes()) {
    if (const auto part = part_of.find(node->name()); part != part_of.end())
      switcher.add_twin(*node, part->second);
  }
  model.graph->remove_unused();
  infer_shapes(model);
  return model;
}

}  // namespace hone
