#include "hone/backends/ort/session.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "hone/base/log.hpp"
#include "hone/graph/onnx.hpp"
#include "hone/graph/schema.hpp"
#include "hone/passes/emulate.hpp"
#include "hone/passes/pass.hpp"
#include "hone/passes/quantize.hpp"
#include "hone/passes/unsign.hpp"

namespace hone::ort {
namespace {

constexpr int kAssignmentApi = 24;

void add_weights(const OpenSession& open, Ort::SessionOptions& options) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  std::vector<std::string> names;
  std::vector<Ort::Value> values;
  for (const auto& [name, tensor] : open.weights) {
    names.push_back(name);
    values.push_back(
        Ort::Value::CreateTensor(memory, const_cast<char*>(tensor.bytes().data()),
                                 tensor.bytes().size(), tensor.shape().data(), tensor.rank(),
                                 static_cast<ONNXTensorElementDataType>(tensor.type())));
  }
  if (!names.empty()) options.AddExternalInitializers(names, values);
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
         .fix = "choose another --backend, or add ',cpu' to allow that"});
  }
  if (on_cpu > 0) log_info("{} leaves {} of {} nodes to the CPU", name, on_cpu, on_cpu + elsewhere);
}

// The node as a model of its own, unless the type of an input is unknown.
std::optional<Model> isolate(const Node& node, const Model& model) {
  Model alone{.opsets = model.opsets};
  ValueCopies copies;
  for (const Value* input : node.inputs()) {
    if (input == nullptr || input->constant || copies.contains(input)) continue;
    if (input->type == DType::Undefined && has_schema(node, model)) return std::nullopt;
    TensorSpec spec = input->spec();
    if (spec.type == DType::Undefined) spec.type = DType::Float32;
    copies[input] = alone.graph->add_input(spec);
  }
  std::vector<Value*> outputs = copy_node(node, *alone.graph, copies)->outputs();
  std::erase(outputs, nullptr);
  alone.graph->set_outputs(outputs);
  return alone;
}

}  // namespace

OpenSession open_session(const Model& model, const Providers& providers,
                         const SessionRequest& request) {
  constexpr GraphOptimizationLevel kLevels[] = {ORT_DISABLE_ALL, ORT_ENABLE_BASIC,
                                                ORT_ENABLE_EXTENDED, ORT_ENABLE_ALL};
  Ort::SessionOptions options;
  const int threads = providers.options().threads;
  options.SetIntraOpNumThreads(threads > 0 ? threads : static_cast<int>(core_count()));
  options.SetGraphOptimizationLevel(
      kLevels[std::clamp(request.build.optimization_level.value_or(3), 0, 3)]);
  // Threads that keep spinning after a run would slow whatever Hone does next.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  // Failures come back as exceptions, and many are only trials: they are not for a host's log.
  if (library().hosts) options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  if (!request.profile_prefix.empty()) options.EnableProfiling(request.profile_prefix.c_str());
  providers.append_to(options, request.build);

  Model prepared = model.clone();
  const bool track =
      !providers.cpu_only() && !request.strict && library().api_version >= kAssignmentApi;
  // One takes FP8 for unsigned and drops the Relu before it. The other multiplies two scales to
  // quantise a bias, which underflows in 16 bits.
  std::string disabled =
      has_narrow_float_quantization(model) ? "ReluQuantRewrite;WeightBiasQuantization" : "";
  if (providers.cpu_only()) {
    const bool narrow = emulate_narrow_floats(prepared);
    // These swallow the casts around a norm, and with them its rounding or its validity.
    if (narrow)
      disabled += ";LayerNormFusionL1;LayerNormFusionL2;LayerNormFusion;SimplifiedLayerNormFusion";
    if (narrow || providers.options().emulate)
      options.AddConfigEntry("session.disable_quant_qdq", "1");
    // Not session.x64quantprecision: it misses products of activations and fails on shared weights.
    if (cpu_saturates_int8()) run_pass(prepared, {"unsign", unsign_quantized_operands});
  } else if (request.strict && !providers.lists_cpu()) {
    options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  }
  options.AddConfigEntry("optimization.disable_specified_optimizers", disabled.c_str());
  if (track) options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");

  SplitModel split = split_weights(prepared);
  OpenSession open{.weights = std::move(split.weights)};
  add_weights(open, options);
  if (!plugins_for(model, false).empty()) {
    open.custom_ops = std::make_unique<CustomOps>();
    for (const Ort::CustomOpDomain& domain : open.custom_ops->domains()) options.Add(domain);
  }
  open.session =
      Ort::Session(providers.environment(), split.proto.data(), split.proto.size(), options);
  if (track) check_assignment(open.session, providers);
  return open;
}

std::vector<UnsupportedNode> find_unsupported(const Model& model, const Providers& providers) {
  std::vector<UnsupportedNode> found;
  std::map<std::string, std::string> verdicts;  // kernels are chosen by operator and types
  for (const Node* node : model.graph->all_nodes()) {
    if (!node->bodies.empty()) continue;
    std::string kind = node->domain + ":" + node->op;
    for (const Value* input : node->inputs())
      kind += input != nullptr ? " " + to_string(input->type) : " -";
    const auto [verdict, fresh] = verdicts.try_emplace(kind);
    try {
      const auto alone = fresh ? isolate(*node, model) : std::nullopt;
      if (alone)
        open_session(*alone, providers, {.build = {.optimization_level = 0}, .strict = true});
    } catch (const Ort::Exception& error) {
      verdict->second = plain_message(error);
    }
    if (!verdict->second.empty()) found.push_back({node->name(), node->op, verdict->second});
  }
  return found;
}

}  // namespace hone::ort
