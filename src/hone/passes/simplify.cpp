#include "hone/passes/simplify.hpp"

#include "hone/graph/edit.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/legalize.hpp"
#include "hone/passes/onnxruntime/forms.hpp"
#include "hone/passes/pass.hpp"

namespace hone {
namespace {

// Whether every value of `from` survives in `to`.
bool holds_all(DType to, DType from) {
  if (!is_numeric(from) || !is_numeric(to)) return false;
  if (from == DType::Bool) return true;
  const bool wider = bit_width(to) > bit_width(from);
  if (is_float(from)) return wider && (to == DType::Float32 || to == DType::Float64);
  // From an integer, a cast through a float would saturate where a direct one wraps.
  return wider && (to == DType::Int32 || to == DType::Int64);
}

bool is_no_op(const Node& node) {
  if (node.is("Dropout")) {
    const bool training = node.input(2) != nullptr && scalar_of(node.input(2)) != 0.0F;
    return !training && (node.output(1) == nullptr || !node.output(1)->is_used());
  }
  return node.is("Identity") || (node.is("Cast") && node.get<int64_t>("to", 0) ==
                                                        static_cast<int64_t>(node.input(0)->type));
}

bool skip_lossless_cast(Node& node) {
  const Node* first = node.is("Cast") ? produced_by(node.input(0), "Cast") : nullptr;
  if (first == nullptr || !holds_all(first->output()->type, first->input(0)->type)) return false;
  const DType from = first->input(0)->type;
  const DType to = node.output()->type;
  // TensorRT casts 8-bit types only to floats.
  if (!is_numeric(to) || (bit_width(from) == 8 && to != from && !is_float(to))) return false;
  node.set_input(0, first->input(0));
  return true;
}

// Maps all that `graph` reads from outside `branch` to itself.
void keep_outer_values(const Graph& branch, ValueCopies& copies) {
  for (const Node* node : branch.all_nodes()) {
    for (Value* input : node->inputs()) {
      const bool inner =
          input != nullptr && (&input->graph() == &branch ||
                               enclosing_node(input->graph().parent(), branch) != nullptr);
      if (!inner) copies[input] = input;
    }
  }
}

}  // namespace

bool remove_no_ops(Model& model) {
  return rewrite(model, [](Node& node) {
    const bool skipped = skip_lossless_cast(node);
    if (!is_no_op(node)) return skipped;
    Value& source = *node.input(0);
    Value& result = *node.output();
    const bool needs_node =
        result.is_output() &&
        (source.producer() == nullptr || source.is_output() || &source.graph() != &result.graph());
    if (needs_node && node.is("Identity")) {
      const bool read = !result.uses().empty();
      replace_uses(result, source);
      return read;
    }
    replace_value(result, source);
    return true;
  });
}

bool inline_decided_branches(Model& model) {
  return rewrite(model, [](Node& node) {
    const auto condition = node.is("If") ? scalar_of(node.input(0)) : std::nullopt;
    if (!condition) return false;
    const Graph& branch = *node.bodies.at(*condition != 0 ? "then_branch" : "else_branch");
    if (branch.outputs().size() != node.outputs().size()) return false;
    ValueCopies copies;
    keep_outer_values(branch, copies);
    for (const Node* inner : branch.nodes())
      copy_node(*inner, node.graph(), copies, &node)->origins.push_back(inner->name());
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (node.output(i) != nullptr)
        replace_value(*node.output(i), *copies.at(branch.outputs()[i]));
    }
    node.graph().erase(node);
    return true;
  });
}

void simplify(Model& model, const Evaluator& evaluate) {
  const Pass passes[] = {
      {"remove_no_ops", remove_no_ops},
      {"fold_shapes", fold_shapes},
      {"fold_constants", [&](Model& m) { return fold_constants(m, evaluate); }},
      {"inline_decided_branches", inline_decided_branches},
      {"remove_sequences", remove_sequences},
      {"fold_channel_affine", fold_channel_affine},
      {"remove_quantization_barriers", remove_quantization_barriers},
      {"legalize", legalize},
  };
  model.graph->remove_unused();
  // Each round can uncover the shapes of one more layer; the bound only guards against a bug.
  for (int round = 0; round < 256; ++round) {
    bool changed = false;
    for (const Pass& pass : passes) changed |= run_pass(model, pass);
    if (!changed) return;
    infer_shapes(model);
  }
}

}  // namespace hone
