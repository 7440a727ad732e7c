#include "hone/backends/cuda/lower/lower.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "hone/backends/cuda/lower/guards.hpp"
#include "hone/backends/cuda/lower/host_parts.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/backends/cuda/rewrite/steps.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/expand/expand.hpp"
#include "hone/passes/merge_convolutions.hpp"
#include "hone/passes/pass.hpp"

namespace hone::compiler {
namespace {

const Rules& rules() {
  static const Rules all = [] {
    Rules merged;
    for (const auto table :
         {pointwise_rules, movement_rules, indexing_rules, reduction_rules, sorting_rules,
          window_rules, sampling_rules, contraction_rules, quantization_rules, control_flow_rules,
          selection_rules, recurrent_rules, signal_rules, region_rules, random_rules,
          decoding_rules})
      merged.merge(table());
    return merged;
  }();
  return all;
}

std::optional<std::string> gap(const Node& node) {
  if (const plugin::Operator* custom = find_operator(node)) {
    if (custom->launch == nullptr) return "its plugin has no CUDA launch";
  } else if (!node.domain.empty()) {
    return fmt::format("it has no kernel for this operator, and no {} describes it",
                       "plugin"_option);
  } else if (!rules().contains(node.op)) {
    return "it has no kernel for this operator";
  }
  if (node.is("Resize") &&
      node.get<std::string>("coordinate_transformation_mode", "") == "tf_crop_and_resize")
    return "it crops";
  for (const auto* values : {&node.inputs(), &node.outputs()}) {
    for (const Value* value : *values) {
      if (value == nullptr) continue;
      if (!value->opaque_type.empty()) return fmt::format("'{}' is no tensor", value->name());
      if (value->type != DType::Undefined && !is_supported(value->type))
        return "it has no kernels for " + to_string(value->type);
    }
  }
  return std::nullopt;
}

void name_new_arrays(const ArrayPtr& array, const std::string& name) {
  if (!array->name.empty() || array->constant) return;
  array->name = name;
  for (const ArrayPtr& source : array->sources) name_new_arrays(source, name);
}

// Views are folded into each other, so what lies beneath one is marked too.
void mark_shared(ArrayPtr array) {
  for (array->shared = true; array->locate; array->shared = true) array = array->sources[0];
}

class Lowering {
 public:
  Lowering(const Model& model, const Target& target, const GuardSites& guard_sites,
           Measurer* measurer)
      : model_(model), target_(target), guard_sites_(guard_sites), measurer_(measurer) {}

  void bind(const Value& value, ArrayPtr array) { arrays_[&value] = std::move(array); }

  Arrays run(const Graph& graph) {
    for (Node* node : graph.nodes()) {
      try {
        run_naming_it(*node);
      } catch (const Refusal&) {
        if (measurer_ == nullptr || &graph != model_.graph.get() ||
            !target_.on_host.contains(node->name()))
          throw;
        run_on_host(*node);
      }
    }
    Arrays outputs;
    for (const Value* output : graph.outputs()) outputs.push_back(array_of(output));
    return outputs;
  }

  /// Goes on past a node that it cannot lower, wherever inference has found the results' shapes.
  std::vector<UnsupportedNode> survey(const Graph& graph) {
    std::vector<UnsupportedNode> found;
    const auto is_ready = [&](const Value* x) {
      return x == nullptr || x->constant || arrays_.contains(x);
    };
    const auto reads_only_ready = [&](const Node* inner) {
      return std::ranges::all_of(
          inner->inputs(), [&](const Value* x) { return is_ready(x) || &x->graph() != &graph; });
    };
    for (const Node* node : graph.nodes()) {
      bool ready = reads_only_ready(node);
      for (const auto& [attribute, body] : node->bodies)
        ready = ready && std::ranges::all_of(body->all_nodes(), reads_only_ready);
      try {
        if (ready) run(*node);
      } catch (const Measurer::Unknown&) {
        log_debug("the shapes after '{}' depend on data", node->name());
      } catch (const Refusal& refusal) {
        found.push_back(refusal.node);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::Unsupported) {
          found.push_back({node->name(), node->op, error.detail().cause});
        } else {
          log_debug("'{}' does not take guessed shapes: {}", node->name(), error.summary());
        }
      }
      for (const Value* output : node->outputs()) {
        // An integer may be a size, which its readers would then be refused for not knowing.
        const auto shape =
            !is_ready(output) && is_float(output->type) ? fixed_shape(output->dims) : std::nullopt;
        if (shape)
          bind(*output, input_array(output->name(), output->type, {shape->begin(), shape->end()}));
      }
    }
    return found;
  }

  const std::unordered_map<const Value*, ArrayPtr>& arrays() const { return arrays_; }

  struct Refusal {
    UnsupportedNode node;
  };

 private:
  ArrayPtr array_of(const Value* value) {
    if (value == nullptr) return nullptr;
    if (!value->constant && !arrays_.contains(value))
      throw unsupported(fmt::format("the type of '{}' is unknown", value->name()));
    ArrayPtr& array = arrays_[value];
    if (!array) array = constant_array(value->constant.value(), value->name());
    return array;
  }

  void run_naming_it(const Node& node) {
    try {
      run(node);
    } catch (const Error& error) {
      if (!error.detail().node.empty()) throw;
      if (error.code() == ErrorCode::Unsupported)
        throw Refusal{{node.name(), node.op, error.detail().cause}};
      throw Error(error.code(), {node.name(), error.detail().cause, error.detail().fix});
    }
  }

  // A node none of whose results can cross runs with those that read them.
  void run_on_host(Node& node) {
    taken_ = nullptr;  // a body was left halfway
    Model part = host_part(model_, node);
    const std::vector<Value*> values = model_.graph->values();
    const auto original = [&](const Value* copy) {
      return *std::ranges::find(values, copy->name(), &Value::name);
    };
    Arrays inputs;
    for (const Value* input : part.graph->inputs()) inputs.push_back(array_of(original(input)));
    std::vector<const Value*> outputs;
    for (const Value* output : part.graph->outputs()) outputs.push_back(original(output));
    if (outputs.empty()) return;
    const Arrays results = measurer_->run_on_host(node.name(), std::move(part), inputs, outputs);
    for (size_t i = 0; i < results.size(); ++i) bind(*outputs[i], results[i]);
  }

  void run(const Node& node) {
    if (const auto reason = gap(node)) throw unsupported(*reason);
    Op op{.node = node,
          .target = target_,
          .opset = model_.opset(),
          .guard_site = guard_sites_.on_indices(node),
          .taken = taken_,
          .measurer = measurer_};
    if (!node.bodies.empty()) op.run_body = std::bind_front(&Lowering::run_body, this);
    for (const Value* input : node.inputs()) op.inputs.push_back(array_of(input));
    Arrays results = apply(op);
    if (ArrayPtr fused = results.empty() ? nullptr : absorb(op, results[0]))
      results[0] = std::move(fused);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!is_supported(results[i]->type))
        throw unsupported("it has no kernels for " + to_string(results[i]->type));
      name_new_arrays(results[i], node.name());
      if (node.output(i) == nullptr) continue;
      bind(*node.output(i), results[i]);
      if (only_reader(*node.output(i)) == nullptr) mark_shared(results[i]);
    }
  }

  Arrays apply(const Op& op) {
    if (const auto* custom = find_operator(op.node)) return custom_operator(op, *custom).arrays;
    return rules().at(op.node.op)(op).arrays;
  }

  Arrays run_body(const Graph& body, const Arrays& inputs, const ArrayPtr& taken) {
    require(inputs.size() == body.inputs().size(), "its body takes another number of inputs");
    for (size_t i = 0; i < inputs.size(); ++i) bind(*body.inputs()[i], inputs[i]);
    const ArrayPtr outer = std::exchange(taken_, taken);
    Arrays results = run(body);
    taken_ = outer;
    return results;
  }

  const Model& model_;
  const Target& target_;
  const GuardSites& guard_sites_;
  Measurer* measurer_;
  ArrayPtr taken_;
  std::unordered_map<const Value*, ArrayPtr> arrays_;
};

std::map<std::string, ArrayPtr> output_arrays(const Model& model, const SizeMap& shapes,
                                              const Target& target, const GuardSites& guard_sites,
                                              Measurer* measurer) {
  Lowering lowering(model, target, guard_sites, measurer);
  for (const Value* input : model.graph->inputs()) {
    const ArrayPtr array = input_array(input->name(), input->type, shapes.at(input->name()));
    array->guard_site = guard_sites.on_input(input->name());
    lowering.bind(*input, array);
  }
  const Arrays arrays = lowering.run(*model.graph);
  std::map<std::string, ArrayPtr> outputs;
  for (size_t i = 0; i < arrays.size(); ++i) outputs[model.graph->outputs()[i]->name()] = arrays[i];
  return outputs;
}

}  // namespace

Model in_known_operators(const Model& model) {
  Model plain = expanded_for_gpu(model);
  raise_opset(plain, 13);
  plain.graph->remove_unused();
  expand_functions(plain, [](const Node& node) { return !rules().contains(node.op); });
  return plain;
}

Prepared prepare_for_lowering(const Model& model, bool approximate) {
  Prepared prepared{in_known_operators(model)};
  run_pass(prepared.model, {"widen_4bit_weights", widen_4bit_weights});
  do {
    run_pass(prepared.model, {"settle_quantization", settle_quantization});
  } while (run_pass(prepared.model, {"quantize_early", quantize_early}));
  run_pass(prepared.model, {"fuse_activations", fuse_activations});
  merge_convolutions(prepared.model, [](const Node&) { return true; });
  run_pass(prepared.model, {"merge_shortcuts", merge_shortcuts});
  run_pass(prepared.model, {"pad_channels", pad_channels});
  run_pass(prepared.model, {"settle_phases", settle_phases});
  run_pass(prepared.model, {"skip_unread_rows", skip_unread_rows});
  run_pass(prepared.model, {"merge_projections", merge_projections});
  if (const size_t count = approximate ? approximate_gelu(prepared.model) : 0)
    prepared.approximations.push_back(fmt::format("GELU in its tanh form, in {} nodes", count));
  return prepared;
}

std::map<std::string, ArrayPtr> lower(const Model& prepared, const SizeMap& shapes,
                                      const Target& target, const GuardSites& guard_sites,
                                      Measurer* measurer) {
  try {
    return output_arrays(prepared, shapes, target, guard_sites, measurer);
  } catch (const Lowering::Refusal& refusal) {
    throw unsupported_error("cuda", {refusal.node});
  }
}

std::unordered_map<const Value*, Shape> value_shapes(const Model& prepared,
                                                     const ShapeMap& shapes) {
  const Target target;
  const GuardSites guard_sites(prepared);
  Lowering lowering(prepared, target, guard_sites, nullptr);
  for (const Value* input : prepared.graph->inputs())
    lowering.bind(*input, input_array(input->name(), input->type, shapes.at(input->name())));
  try {
    lowering.run(*prepared.graph);
  } catch (const Lowering::Refusal& refusal) {
    throw unsupported_error("cuda", {refusal.node});
  }
  std::unordered_map<const Value*, Shape> all;
  for (const auto& [value, array] : lowering.arrays()) all[value] = pinned(array->shape);
  return all;
}

bool takes_shapes(const Model& prepared, const ShapeMap& shapes) {
  const Target target{.steps = is_step_form(prepared)};
  try {
    return std::ranges::none_of(
        lower(prepared, {shapes.begin(), shapes.end()}, target, GuardSites(prepared)),
        [](const auto& output) { return output.second->empty(); });
  } catch (const Error& error) {
    return error.code() != ErrorCode::BadInput;
  }
}

std::vector<std::string> contractions_in_floats(const Model& prepared, const Program& program) {
  std::set<std::string> origins;
  for (const Step& step : program.steps) origins.insert(step.origins.begin(), step.origins.end());
  std::vector<std::string> names;
  for (const Node* node : prepared.graph->nodes()) {
    const Node* weights = produced_by(node->input(1), "DequantizeLinear");
    if (is_contraction(*node) && produced_by(node->input(0), "DequantizeLinear") != nullptr &&
        weights != nullptr && !origins.contains(weights->name()))
      names.push_back(node->name());
  }
  return names;
}

void check_types(const Model& prepared, const Target& target, const std::string& gpu) {
  const auto is_fp8 = [](const Value* x) { return x != nullptr && x->type == DType::Float8E4M3; };
  if (target.compute_capability >= 89) return;
  for (const Node* node : prepared.graph->all_nodes()) {
    if (std::ranges::none_of(node->inputs(), is_fp8) &&
        std::ranges::none_of(node->outputs(), is_fp8))
      continue;
    throw Error(ErrorCode::Unsupported,
                {node->name(),
                 fmt::format("FP8 needs compute capability 8.9, and the {} has {}.{}", gpu,
                             target.compute_capability / 10, target.compute_capability % 10),
                 "convert the model to int8 or fp16"});
  }
}

std::vector<UnsupportedNode> find_gaps(const Model& prepared) {
  std::vector<UnsupportedNode> found;
  for (const Node* node : prepared.graph->all_nodes()) {
    if (const auto reason = gap(*node)) found.push_back({node->name(), node->op, *reason});
  }
  return found;
}

std::vector<UnsupportedNode> find_unsupported(const Model& prepared) {
  // Some refusals show only with shapes, so free dimensions get sizes that most models take.
  Model sized = prepared.clone();
  for (Value* input : sized.graph->inputs()) {
    Shape shape;
    for (const Dim& dim : input->dims.value_or(Dims(2)))
      shape.push_back(dim.fixed() ? dim.size : (shape.empty() ? 1 : 224));
    input->dims = to_dims(shape);
  }
  infer_shapes(sized);
  const Target target;
  const GuardSites guard_sites(sized);
  Bucket bucket(Bucket::Width::Wide);
  const Measured none;
  Measurer measurer(bucket, none);
  Lowering lowering(sized, target, guard_sites, &measurer);
  for (const Value* input : sized.graph->inputs()) {
    if (const auto shape = fixed_shape(input->dims); shape && can_cross(*input))
      lowering.bind(*input, input_array(input->name(), input->type, *shape));
  }
  std::map<std::string, UnsupportedNode> by_name;
  for (const auto& found : {find_gaps(sized), lowering.survey(*sized.graph)}) {
    for (const UnsupportedNode& node : found) by_name.emplace(node.name, node);
  }
  std::vector<UnsupportedNode> in_order;
  for (const Node* node : sized.graph->all_nodes()) {
    if (by_name.contains(node->name())) in_order.push_back(by_name.at(node->name()));
  }
  return in_order;
}

}  // namespace hone::compiler
