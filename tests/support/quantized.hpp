#pragma once

#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/precision/quantize/quantize.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/verify/reference.hpp"
#include "support/support.hpp"

namespace hone::test {

/// The graph as `hone convert` writes it, with scales from the peaks on inputs_for(). Nodes whose
/// names start with "wide" stay in floats.
inline Model quantized(const char* graph, Precision precision, bool halves = true) {
  Recipe recipe{.precision = precision,
                .half_rest = halves,
                .half_scales = halves,
                .half_io = halves,
                .merges_convolutions = true};
  const Model prepared = prepare(model_of(graph, 20), recipe, constant_evaluator());
  Model opened = prepared.clone();
  std::vector<Value*> inner;
  for (const Node* node : opened.graph->nodes()) {
    if (node->output()->type == DType::Float32) inner.push_back(node->output());
    if (node->name().starts_with("wide")) recipe.keep_fp16[node->name()];
  }
  opened.graph->set_outputs(inner);
  TensorMap values = inputs_for(prepared);
  values.merge(evaluate(opened, values));
  for (const auto& [name, tensor] : values) recipe.scales[name] = max_magnitude(tensor) / 127;
  share_scales(prepared, recipe.scales);
  return apply_recipe(prepared, recipe).model;
}

inline const compiler::Target kHopper{90, 132, 227 << 10};

inline compiler::Program lowered(const Model& model, bool generic = false,
                                 compiler::Target target = {}) {
  target.generic = generic;
  return compiler::compile(compiler::prepare_for_lowering(model, false).model,
                           shapes_of(inputs_for(model)), target);
}

}  // namespace hone::test
