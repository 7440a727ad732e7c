#include "hone/passes/expand/expand.hpp"

#include <algorithm>

#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/onnx/schema.hpp"
#include "hone/graph/plugins.hpp"
#include "hone/passes/expand/builder.hpp"
#include "hone/passes/legalize.hpp"
#include "hone/passes/pass.hpp"

namespace hone {
namespace {

using namespace expand;

Rules joined(std::initializer_list<Rules> tables) {
  Rules all;
  for (const Rules& table : tables) all.insert(all.end(), table.begin(), table.end());
  return all;
}

const Rule* find_rule(const Rules& rules, const Node& node) {
  const auto rule = std::ranges::find_if(
      rules, [&](const Rule& row) { return row.op == node.op && row.domain == node.domain; });
  if (rule == rules.end() || find_operator(node) != nullptr) return nullptr;
  for (size_t i = 0; i < std::max(rule->least_inputs, node.inputs().size()); ++i) {
    const bool needed = i < rule->least_inputs && (rule->optional >> i & 1) == 0;
    if (node.input(i) == nullptr ? needed : i >= rule->most_inputs) return nullptr;
  }
  const auto is_known = [&](const auto& attribute) {
    return std::ranges::count(rule->attributes, attribute.first) > 0;
  };
  return std::ranges::all_of(node.attributes, is_known) ? &*rule : nullptr;
}

// The nodes that made `results` write the node's own outputs from now on, which so keep their
// names.
void hand_over(Node& node, const Values& results, const Builder& builder) {
  const Values outputs = node.outputs();
  const auto is_new = [&](const Value* value) {
    const Node* producer = value->producer();
    return producer != nullptr && !producer->origins.empty() && producer->origins[0] == node.name();
  };
  Values sources = results;
  for (Value*& source : sources) {
    if (source != nullptr && (!is_new(source) || std::ranges::count(results, source) > 1))
      source = builder("Identity", {source});
  }
  for (size_t i = 0; i < std::min(outputs.size(), sources.size()); ++i) {
    if (outputs[i] == nullptr || sources[i] == nullptr) continue;
    Node& producer = *sources[i]->producer();
    outputs[i]->type = sources[i]->type;
    replace_uses(*sources[i], *outputs[i]);
    producer.set_output(
        std::ranges::find(producer.outputs(), sources[i]) - producer.outputs().begin(), outputs[i]);
  }
  node.graph().erase(node);
}

bool apply(const Rule& rule, Node& node, int64_t opset) {
  const auto is_untyped = [](const Value* x) {
    return x != nullptr && x->type == DType::Undefined;
  };
  if (std::ranges::any_of(node.inputs(), is_untyped)) return false;
  const Builder builder(node, opset);
  const Values results = rule.expand(builder);
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    if (builder.wants(i) && (i >= results.size() || results[i] == nullptr)) return false;
  }
  if (!results.empty()) hand_over(node, results, builder);
  return !results.empty();
}

bool apply_all(Model& model, const Rules& rules) {
  int64_t opset = 0;
  for (const Node* node : model.graph->all_nodes()) {
    if (const Rule* rule = find_rule(rules, *node)) opset = std::max(opset, rule->opset);
  }
  if (opset == 0) return false;
  raise_opset(model, opset);
  deduce_types(model);
  const auto expand_node = [&](Node& node) {
    const Rule* rule = find_rule(rules, node);
    return rule != nullptr && apply(*rule, node, model.opset());
  };
  const auto round = [&](Model& m) {
    bool changed = false;
    for (Node* node : m.graph->all_nodes()) changed |= expand_node(*node);
    return changed;
  };
  // Nearly all go in the first round. The rest wait for a rank that lay behind another.
  bool changed = false;
  for (; run_pass(model, {"expand", round}); changed = true) infer_shapes(model);
  model.graph->remove_unused();  // what a rule had added when it gave up
  drop_unused_domains(model);
  return changed;
}

}  // namespace

bool expand_contrib_operators(Model& model) {
  static const Rules rules =
      joined({layer_rules(), attention_rules(), quantized_rules(), block_rules()});
  return apply_all(model, rules);
}

Model expanded_for_gpu(const Model& source) {
  static const Rules rules = joined({integer_rules(), rotary_rules()});
  Model model = source.clone();
  const bool contrib = expand_contrib_operators(model);
  expand_fixed_caches(model);
  if (apply_all(model, rules) || contrib) run_pass(model, {"legalize", legalize});
  return model;
}

void expand_fixed_caches(Model& model) {
  static const Rules rules = cache_rules();
  const auto has_lengths = [](const Node& node) {
    return node.is("Attention") && node.input(6) != nullptr;
  };
  apply_all(model, rules);
  if (model.opset() >= 24) expand_functions(model, has_lengths);
}

bool expand_functions(Model& model, const std::function<bool(const Node&)>& lacks) {
  const auto inline_body = [&](Node& node) {
    const auto body = lacks(node) ? function_body(node, model) : std::nullopt;
    if (!body) return false;
    ValueCopies copies;
    Values inputs = node.inputs();
    std::erase(inputs, nullptr);
    for (size_t i = 0; i < inputs.size(); ++i) copies[body->graph->inputs()[i]] = inputs[i];
    for (const Node* inner : body->graph->nodes())
      copy_node(*inner, node.graph(), copies, &node)->origins = {node.name()};
    Values results;
    auto next = body->graph->outputs().begin();
    for (const Value* output : node.outputs())
      results.push_back(output != nullptr ? copies.at(*next++) : nullptr);
    hand_over(node, results, Builder(node, model.opset()));
    return true;
  };
  bool changed = false;
  const Pass pass{"expand_functions", [&](Model& m) { return rewrite(m, inline_body); }};
  for (; run_pass(model, pass); changed = true) infer_shapes(model);
  return changed;
}

}  // namespace hone
