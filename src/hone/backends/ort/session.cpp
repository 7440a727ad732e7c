#include "hone/backends/ort/session.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/onnx/schema.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/emulate.hpp"
#include "hone/passes/expand/expand.hpp"
#include "hone/passes/noise.hpp"
#include "hone/passes/onnxruntime/forms.hpp"
#include "hone/passes/onnxruntime/hidden_rows.hpp"
#include "hone/passes/onnxruntime/unsign.hpp"
#include "hone/passes/pass.hpp"
#include "hone/runtime/stages.hpp"

namespace hone::ort {
namespace {

constexpr int kAssignmentApi = 24;
constexpr size_t kMostNodesInOneSession = 5000;
// An emulated model with more is one whose insides are probed, often as one stage of many.
constexpr size_t kMostOutputsInAnArena = 8;
constexpr size_t kNodesPerStage = 1000;
constexpr size_t kMostThreads = 1024;  // of all stages, as each has its own
// Beyond this, the emulator feeds weights as inputs, which ONNX Runtime reads where they lie. That
// makes a run slower, as it cannot pack them.
constexpr size_t kMostPackedParameters = size_t{1} << 28;
constexpr size_t kFedParametersPerStage = size_t{1} << 25;

Ort::Value view_of(const Tensor& tensor) {
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                                  const_cast<char*>(tensor.bytes().data()), tensor.bytes().size(),
                                  tensor.shape().data(), tensor.rank(),
                                  static_cast<ONNXTensorElementDataType>(tensor.type()));
}

void check_assignment(const Ort::Session& session, const Providers& providers) {
  size_t on_cpu = 0;
  size_t elsewhere = 0;
  for (const auto& part : session.GetEpGraphAssignmentInfo()) {
    (part.GetEpName() == "CPUExecutionProvider" ? on_cpu : elsewhere) += part.GetNodes().size();
  }
  const std::string& name = providers.options().name;
  if (elsewhere == 0 && on_cpu > 0 && !providers.lists_cpu()) {
    throw Error(
        ErrorCode::Unsupported,
        {.cause = fmt::format("{} takes no node of this model, which would run on the CPU", name),
         .fix = fmt::format("choose another {}, or add ',cpu' to allow that", "backend"_option)});
  }
  if (on_cpu > 0) log_info("{} leaves {} of {} nodes to the CPU", name, on_cpu, on_cpu + elsewhere);
}

size_t thread_count(const Providers& providers) {
  const int asked = providers.options().threads;
  return asked > 0 ? static_cast<size_t>(asked) : core_count();
}

Ort::SessionOptions basic_options(const Providers& providers, const SessionRequest& request) {
  constexpr GraphOptimizationLevel kLevels[] = {ORT_DISABLE_ALL, ORT_ENABLE_BASIC,
                                                ORT_ENABLE_EXTENDED, ORT_ENABLE_ALL};
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(static_cast<int>(thread_count(providers)));
  options.SetGraphOptimizationLevel(
      kLevels[std::clamp(request.build.optimization_level.value_or(3), 0, 3)]);
  // Threads that keep spinning after a run would slow whatever Hone does next.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  // Failures come back as exceptions, and many are only trials: they are not for a host's log.
  if (library().hosts) options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  if (!request.profile_prefix.empty()) options.EnableProfiling(request.profile_prefix.c_str());
  providers.append_to(options, request.build);
  if (!providers.cpu_only() && request.strict && !providers.lists_cpu())
    options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  return options;
}

bool computes_in_bf16(const Model& model) {
  const auto is_bf16 = [](const Value* x) { return x != nullptr && x->type == DType::BFloat16; };
  return std::ranges::any_of(model.graph->all_nodes(), [&](const Node* node) {
    return defined_since(node->op, 22) == 22 && (std::ranges::any_of(node->inputs(), is_bf16) ||
                                                 std::ranges::any_of(node->outputs(), is_bf16));
  });
}

// Keeps ONNX Runtime from changing the model's arithmetic.
Model guard_arithmetic(const Model& model, const Providers& providers, Widening widening,
                       Ort::SessionOptions& options) {
  Model prepared = model.clone();
  expand_fixed_caches(prepared);
  zero_hidden_rows(prepared);
  if (providers.options().emulate) {
    run_pass(prepared, {"freeze_noise", freeze_noise});
    // It lets MatMulNBits round its input to 8 bits, which the model does not ask for.
    for (Node* node : prepared.graph->all_nodes()) {
      if (node->op == "MatMulNBits") node->attributes.erase("accuracy_level");
    }
  }
  // One takes FP8 for unsigned and drops the Relu before it. The other multiplies two scales to
  // quantise a bias, which underflows in 16 bits.
  std::string disabled =
      has_narrow_float_quantization(model) ? "ReluQuantRewrite;WeightBiasQuantization" : "";
  if (providers.cpu_only()) {
    const bool narrow = emulate_narrow_floats(prepared, widening);
    // Opset 22 only adds BF16 to its operators, and ONNX Runtime lacks some of them there.
    if (prepared.opset() == 22 && !computes_in_bf16(prepared)) prepared.opsets[""] = 21;
    // These swallow the casts around a norm, and with them its rounding or its validity.
    if (narrow)
      disabled += ";LayerNormFusionL1;LayerNormFusionL2;LayerNormFusion;SimplifiedLayerNormFusion";
    if (narrow || providers.options().emulate)
      options.AddConfigEntry("session.disable_quant_qdq", "1");
    // Not session.x64quantprecision: it misses contractions of activations and fails on shared
    // weights.
    if (!narrow && !providers.options().emulate) {
      use_integer_kernels(prepared, cpu_saturates_int8());
    } else if (cpu_saturates_int8()) {
      run_pass(prepared, {"unsign", [](Model& m) { return unsign_quantized_operands(m); }});
    }
  }
  options.AddConfigEntry("optimization.disable_specified_optimizers", disabled.c_str());
  return prepared;
}

}  // namespace

OpenModel::OpenModel(const Model& model, const Providers& providers,
                     const SessionRequest& request) {
  const bool emulates = providers.cpu_only() && providers.options().emulate;
  const bool feed = emulates && count_weights(*model.graph).parameters > kMostPackedParameters;
  Ort::SessionOptions options = basic_options(providers, request);
  Model prepared =
      guard_arithmetic(model, providers, feed ? Widening::InEachRun : Widening::Once, options);
  if (!plugins_for(model, false).empty()) {
    custom_ops_ = std::make_unique<CustomOps>();
    for (const Ort::CustomOpDomain& domain : custom_ops_->domains()) options.Add(domain);
  }
  if (emulates && model.graph->outputs().size() > kMostOutputsInAnArena)
    options.DisableCpuMemArena().DisableMemPattern();
  if (!feed && (!emulates || prepared.graph->nodes().size() <= kMostNodesInOneSession)) {
    const bool track =
        !providers.cpu_only() && !request.strict && library().api_version >= kAssignmentApi;
    if (track) options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");
    add_stage(std::move(prepared), providers, std::move(options), false);
    if (track) check_assignment(stages_[0].session, providers);
    return;
  }
  // Each session would keep the most memory that it ever used.
  options.DisableCpuMemArena().DisableMemPattern();
  const StageLimits limits{kNodesPerStage, feed ? kFedParametersPerStage : SIZE_MAX};
  std::vector<Model> stages = split_into_stages(prepared, limits);
  options.SetIntraOpNumThreads(static_cast<int>(
      std::clamp<size_t>(kMostThreads / (stages.size() + 1), 1, thread_count(providers))));
  for (Model& stage : stages) add_stage(std::move(stage), providers, options.Clone(), feed);
  find_spent_values(model);
}

void OpenModel::add_stage(Model model, const Providers& providers, Ort::SessionOptions options,
                          bool feed) {
  Stage stage{.inputs = names_of(model.inputs()), .outputs = names_of(model.outputs())};
  if (feed) stage.fed_weights = take_weights(model);
  SplitModel split = split_weights(model);
  stage.weights = std::move(split.weights);
  std::vector<std::string> names;
  std::vector<Ort::Value> values;
  for (const auto& [name, tensor] : stage.weights) {
    names.push_back(name);
    values.push_back(view_of(tensor));
  }
  if (!names.empty()) options.AddExternalInitializers(names, values);
  stage.session =
      Ort::Session(providers.environment(), split.proto.data(), split.proto.size(), options);
  stages_.push_back(std::move(stage));
}

void OpenModel::find_spent_values(const Model& model) {
  std::unordered_set<std::string> needed;
  for (const Value* output : model.graph->outputs()) needed.insert(output->name());
  for (Stage& stage : std::views::reverse(stages_)) {
    for (const std::string& name : stage.inputs) {
      if (needed.insert(name).second) stage.spent.push_back(name);
    }
  }
}

std::map<std::string, DType> OpenModel::output_types() const {
  std::map<std::string, DType> types;
  for (const Stage& stage : stages_) {
    for (size_t i = 0; i < stage.outputs.size(); ++i) {
      const Ort::TypeInfo type = stage.session.GetOutputTypeInfo(i);
      if (type.GetONNXType() != ONNX_TYPE_TENSOR) continue;
      types[stage.outputs[i]] =
          static_cast<DType>(type.GetTensorTypeAndShapeInfo().GetElementType());
    }
  }
  return types;
}

// A new binding each time lets outputs change shape with the data.
Values OpenModel::run(Values inputs, const Ort::MemoryInfo& memory) {
  Values values = std::move(inputs);
  for (Stage& stage : stages_) {
    Ort::IoBinding binding(stage.session);
    for (const std::string& name : stage.inputs) binding.BindInput(name.c_str(), values.at(name));
    for (const auto& [name, tensor] : stage.fed_weights)
      binding.BindInput(name.c_str(), view_of(tensor));
    for (const std::string& name : stage.outputs) binding.BindOutput(name.c_str(), memory);
    stage.session.Run(Ort::RunOptions(), binding);
    std::vector<Ort::Value> results = binding.GetOutputValues();
    for (size_t i = 0; i < results.size(); ++i)
      values.insert_or_assign(stage.outputs[i], std::move(results[i]));
    for (const std::string& name : stage.spent) values.erase(name);
  }
  return values;
}

std::vector<Path> OpenModel::end_profiling() {
  std::vector<Path> files;
  files.reserve(stages_.size());
  for (Stage& stage : stages_)
    files.emplace_back(
        stage.session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get());
  return files;
}

}  // namespace hone::ort
