#include "hone/verify/reference.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hone/base/hash.hpp"
#include "hone/base/option.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/noise.hpp"
#include "hone/verify/verdict.hpp"

namespace hone {

namespace {

// A copy to which the emulator gives other noise.
Model reseeded(const Model& model) {
  Model copy = model.clone();
  for (Node* node : copy.graph->all_nodes()) {
    if (draws_noise(*node)) node->attributes["seed"] = node->get("seed", 0.0F) / 2 - 1;
  }
  return copy;
}

}  // namespace

std::shared_ptr<Backend> open_emulator(int threads) {
  return open_backend({.name = "ort", .threads = threads, .emulate = true});
}

RunFunction runner(const std::shared_ptr<const Engine>& engine) {
  return
      [session = std::make_shared<Session>(engine, true, /*guarded=*/false, /*frozen_noise=*/true)](
          const TensorMap& inputs) { return session->run(inputs); };
}

Evaluator constant_evaluator() {
  return [](const Model& model) {
    return Session(open_emulator(1)->compile(model, {.optimization_level = 0})).run({});
  };
}

Model expose(const Model& model, const std::vector<std::string>& tensors) {
  Model copy = model.clone();
  const auto values = values_by_name(copy);
  std::vector<Value*> outputs;
  for (const std::string& name : tensors) {
    Value* value = outputs.emplace_back(values.at(name));
    value->dims.reset();  // ONNX Runtime would trust them when it shares buffers
  }
  copy.graph->set_outputs(outputs);
  copy.graph->remove_unused();
  return copy;
}

Model specialize(const Model& model, const std::vector<Profile>& profiles) {
  Model copy = model.clone();
  bool changed = false;
  for (Value* input : copy.graph->inputs()) {
    const Shape& size = profiles.at(0).at(input->name()).min;
    Dims dims = input->dims.value_or(Dims(size.size()));
    for (size_t axis = 0; axis < size.size(); ++axis) {
      const auto pinned = [&](const Profile& profile) {
        const ShapeRange& range = profile.at(input->name());
        return range.min.at(axis) == size[axis] && range.max.at(axis) == size[axis];
      };
      if (std::ranges::all_of(profiles, pinned)) dims[axis] = {.size = size[axis]};
    }
    changed |= input->dims != dims;
    input->dims = dims;
  }
  if (!changed) return copy;
  infer_shapes(copy);
  simplify(copy, constant_evaluator());
  return copy;
}

std::string hash_tensors(const TensorMap& tensors) {
  Hasher hasher;
  for (const auto& [name, tensor] : tensors)
    hasher.add(name).add(to_string(tensor.shape())).add(tensor.bytes());
  return hasher.hex();
}

std::optional<std::string> Reference::obstacle() {
  try {
    if (!run_ && !obstacle_) run_ = runner(emulator_->compile(model_, {}));
  } catch (const Error& error) {
    obstacle_ = "the reference cannot run the model: " + error.summary();
  }
  return obstacle_;
}

TensorMap Reference::run(const TensorMap& inputs) {
  constexpr size_t kMostBytes = size_t{128} << 20;
  const std::string key = hash_tensors(inputs);
  if (const auto found = remembered_.find(key); found != remembered_.end()) return found->second;
  if (const auto reason = obstacle())
    throw Error(ErrorCode::Unsupported,
                {.cause = *reason, .fix = "export the model without that node"});
  TensorMap outputs = run_(inputs);
  for (const auto& [name, tensor] : outputs) remembered_bytes_ += tensor.bytes().size();
  if (remembered_bytes_ <= kMostBytes) remembered_[key] = outputs;
  return outputs;
}

std::optional<std::string> Reference::chance(const std::function<TensorMap()>& read_inputs,
                                             bool same_noise) {
  const std::vector<Node*> nodes = model_.graph->all_nodes();
  const auto draws = std::ranges::find_if(nodes, [](const Node* node) {
    return is_random(*node) && (!node->is("Dropout") || node->input(2) != nullptr);
  });
  if (draws == nodes.end()) return std::nullopt;
  const TensorMap inputs = read_inputs();
  const TensorMap first = run(inputs);
  Comparison twice(names_of(model_.outputs()), {.task = Task::Tensor});
  twice.add({}, first, run_(inputs));
  if (!same_noise) twice.add({}, first, runner(emulator_->compile(reseeded(model_), {}))(inputs));
  // Noise that is lost within the tightest tolerance, such as dither, does not hinder a check.
  if (judge(twice.result(), {}, Precision::Fp32).budget_used < 0.5) return std::nullopt;
  return fmt::format(
      "the {} '{}' draws random numbers, so the model differs from itself; to check it, give {} "
      "that turns the noise off, or make the noise an input",
      (*draws)->op, (*draws)->name(), "data"_option);
}

Accuracy Reference::compare(const RunFunction& candidate, const Samples& samples, Batching batching,
                            const AccuracyOptions& options, const std::string& label) {
  const auto reference = [this](const TensorMap& inputs) { return run(inputs); };
  return hone::compare(outputs(), reference, candidate, samples, batching, options, label);
}

Accuracy compare(const std::vector<std::string>& outputs, const RunFunction& reference,
                 const RunFunction& candidate, const Samples& samples, Batching batching,
                 const AccuracyOptions& options, const std::string& label) {
  Comparison comparison(outputs, options);
  samples.for_each_batch(label, batching, [&](const Batch& batch) {
    TensorMap expected = reference(batch.inputs);  // first, as its errors name the node
    comparison.add(batch, std::move(expected), candidate(batch.inputs));
  });
  return comparison.result();
}

}  // namespace hone
