#include "hone/backends/tensorrt/builder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "hone/backends/tensorrt/network.hpp"
#include "hone/backends/tensorrt/shape_inputs.hpp"
#include "hone/base/option.hpp"
#include "hone/base/text.hpp"
#include "hone/data/seeded.hpp"
#include "hone/graph/edit.hpp"

namespace hone::tensorrt {
namespace {

using nvinfer1::BuilderFlag;
using nvinfer1::IBuilderConfig;

[[maybe_unused]] void refuse_option(bool given, const std::string& option,
                                    const std::string& needs) {
  if (!given) return;
  throw Error(ErrorCode::Unsupported,
              {.cause = fmt::format("{} has no {}", to_string(library_version()), option),
               .fix = fmt::format("leave it out, or use {}", needs)});
}

#if HONE_TRT_8
bool stays_wide(const Value& value) {
  const Node* node = value.producer();
  return value.type == DType::Float32 && node != nullptr &&
         !node->is_any({"Cast", "QuantizeLinear", "DequantizeLinear"}) &&
         produced_by(node->input(0), "DequantizeLinear") == nullptr;
}

// With no strong typing, flags allow the graph's narrow types and constraints hold its FP32 nodes.
void match_precisions(const Model& model, nvinfer1::INetworkDefinition& network,
                      IBuilderConfig& config) {
  bool half = false;
  bool quantized = false;
  for (const Node* node : model.graph->all_nodes()) {
    quantized |= node->is("DequantizeLinear");
    for (const Value* value : node->outputs()) {
      const DType type = value != nullptr ? value->type : DType::Undefined;
      half |= type == DType::Float16;
      refuse_option(type == DType::BFloat16 || type == DType::Float8E4M3, "BF16 or FP8",
                    "TensorRT 10");
    }
  }
  if (quantized) config.setFlag(BuilderFlag::kINT8);
  if (!half) return;
  config.setFlag(BuilderFlag::kFP16);
  config.setFlag(quantized ? BuilderFlag::kPREFER_PRECISION_CONSTRAINTS
                           : BuilderFlag::kOBEY_PRECISION_CONSTRAINTS);
  const auto values = values_by_name(model);
  std::map<const nvinfer1::ITensor*, nvinfer1::ILayer*> producers;
  for (int i = 0; i < network.getNbLayers(); ++i) {
    nvinfer1::ILayer* layer = network.getLayer(i);
    for (int j = 0; j < layer->getNbOutputs(); ++j) producers[layer->getOutput(j)] = layer;
  }
  // A node may become several layers, of which only the last result has one of the model's names.
  std::vector<nvinfer1::ILayer*> pending;
  for (const auto& [tensor, layer] : producers) {
    const auto value = values.find(tensor->getName());
    if (value != values.end() && stays_wide(*value->second)) pending.push_back(layer);
  }
  for (std::set<const nvinfer1::ILayer*> seen; !pending.empty();) {
    nvinfer1::ILayer& layer = *pending.back();
    pending.pop_back();
    if (!seen.insert(&layer).second) continue;
    if (layer.getOutput(0)->getType() == nvinfer1::DataType::kFLOAT &&
        layer.getType() != nvinfer1::LayerType::kCONSTANT) {
      layer.setPrecision(nvinfer1::DataType::kFLOAT);
      layer.setOutputType(0, nvinfer1::DataType::kFLOAT);
    }
    for (int i = 0; i < layer.getNbInputs(); ++i) {
      const auto inner = producers.find(layer.getInput(i));
      if (inner != producers.end() && !values.contains(inner->first->getName()))
        pending.push_back(inner->second);
    }
  }
}
#else
class ProgressMonitor final : public nvinfer1::IProgressMonitor {
 public:
  ~ProgressMonitor() override { set_status_line(""); }
  void phaseStart(const char* phase, const char* /*parent*/, int32_t steps) noexcept override {
    const std::scoped_lock lock(mutex_);
    steps_[phase] = steps;
  }
  bool stepComplete(const char* phase, int32_t step) noexcept override {
    const std::scoped_lock lock(mutex_);
    set_status_line(fmt::format("Building: {:.50} {}/{}", phase, step + 1, steps_[phase]));
    return true;
  }
  void phaseFinish(const char* /*phase*/) noexcept override {}

 private:
  std::mutex mutex_;
  std::map<std::string, int32_t> steps_;
};
#endif

std::vector<TensorMap> examples_for(const Model& model, const BuildOptions& options) {
  if (options.examples) return options.examples();
  const ShapeMap shapes = shapes_at(options.profiles.at(0), &ShapeRange::opt);
  return {seeded_inputs(model.inputs(), shapes, infer_domains(model), 0)};
}

void add_profiles(const Model& model, const Network& network, const BuildOptions& options,
                  IBuilderConfig& config) {
  std::vector<const nvinfer1::ITensor*> dynamic;
  std::vector<std::string> shape_inputs;
  for (int i = 0; i < network.definition().getNbInputs(); ++i) {
    const nvinfer1::ITensor* input = network.definition().getInput(i);
    if (input->isShapeTensor()) shape_inputs.emplace_back(input->getName());
    if (std::ranges::count(to_shape(input->getDimensions()), -1) > 0) dynamic.push_back(input);
  }
  if (dynamic.empty() && shape_inputs.empty()) return;
  const auto examples =
      shape_inputs.empty() ? std::vector<TensorMap>() : examples_for(model, options);
  for (const Profile& profile : options.profiles) {
    nvinfer1::IOptimizationProfile* native = network.builder().createOptimizationProfile();
    for (const std::string& input : shape_inputs) set_value_range(*native, input, examples);
    for (const nvinfer1::ITensor* input : dynamic) {
      const ShapeRange& range = profile.at(input->getName());
      native->setDimensions(input->getName(), nvinfer1::OptProfileSelector::kMIN,
                            to_native(range.min));
      native->setDimensions(input->getName(), nvinfer1::OptProfileSelector::kOPT,
                            to_native(range.opt));
      native->setDimensions(input->getName(), nvinfer1::OptProfileSelector::kMAX,
                            to_native(range.max));
    }
    if (config.addOptimizationProfile(native) < 0)
      throw bad_input("TensorRT refuses the profile: " + take_errors(), "check the shapes");
  }
}

void set_portability(const BuildOptions& options, [[maybe_unused]] IBuilderConfig& config) {
#if HONE_TRT_RTX
  refuse_option(
      options.hardware_compatible, format_as("hardware_compatible"_option),
      fmt::format("{}; by default its engines run on all newer GPUs", "target_arch"_option));
  if (!options.targets.empty())
    config.setNbComputeCapabilities(static_cast<int32_t>(options.targets.size()));
  for (size_t i = 0; i < options.targets.size(); ++i) {
    if (!config.setComputeCapability(static_cast<nvinfer1::ComputeCapability>(options.targets[i]),
                                     static_cast<int32_t>(i))) {
      throw bad_input(fmt::format("{} refuses the target sm{}: {}", to_string(library_version()),
                                  options.targets[i], take_errors()),
                      "use sm75, sm80, sm86, sm89, sm120 or sm121");
    }
  }
#else
  refuse_option(!options.targets.empty(), format_as("target_arch"_option), "TensorRT for RTX");
#endif
#if HONE_TRT_8_5
  refuse_option(options.hardware_compatible || options.version_compatible, "compatible engines",
                "8.6 or newer");
#else
  if (options.hardware_compatible)
    config.setHardwareCompatibilityLevel(nvinfer1::HardwareCompatibilityLevel::kAMPERE_PLUS);
  if (options.version_compatible) config.setFlag(BuilderFlag::kVERSION_COMPATIBLE);
#endif
}

void configure(const BuildOptions& options, IBuilderConfig& config) {
  using Native = nvinfer1::ProfilingVerbosity;
  constexpr Native kVerbosities[] = {Native::kNONE, Native::kLAYER_NAMES_ONLY, Native::kDETAILED};
  config.setProfilingVerbosity(kVerbosities[static_cast<int>(options.verbosity)]);
  if (!options.tf32) config.clearFlag(BuilderFlag::kTF32);
  if (options.workspace)
    config.setMemoryPoolLimit(nvinfer1::MemoryPoolType::kWORKSPACE, *options.workspace);
#if HONE_TRT_8_5
  refuse_option(options.optimization_level.has_value(), format_as("optimization_level"_option),
                "8.6 or newer");
#else
  if (options.optimization_level) config.setBuilderOptimizationLevel(*options.optimization_level);
#endif
#if HONE_TRT_8 && !HONE_TRT_8_5
  config.setPreviewFeature(nvinfer1::PreviewFeature::kPROFILE_SHARING_0806,
                           true);  // for several contexts
#endif
  set_portability(options, config);
}

std::unique_ptr<nvinfer1::ITimingCache> attach_timing_cache(const Path& path,
                                                            IBuilderConfig& config) {
  if (HONE_TRT_RTX || path.empty()) return nullptr;
  for (const Blob& stored : {read_kernel_cache(path), Blob()}) {
    std::unique_ptr<nvinfer1::ITimingCache> cache(
        config.createTimingCache(stored.data(), stored.size()));
    if (cache && config.setTimingCache(*cache, /*ignoreMismatch=*/false)) return cache;
    log_warning("the timing cache '{}' does not fit, so a new one is started: {}", path.string(),
                take_errors());
  }
  return nullptr;
}

// The builder's errors name layers, which are named after nodes.
Error build_error(const Model& model, const std::string& errors) {
  const Node* blamed = nullptr;
  for (const Node* node : model.graph->all_nodes()) {
    const bool named = node->name().size() > 2 && errors.find(node->name()) != std::string::npos;
    if (named && (blamed == nullptr || node->name().size() > blamed->name().size())) blamed = node;
  }
  // Some of the parser's errors name only its own function for the operator.
  for (const Node* node : model.graph->all_nodes()) {
    if (blamed == nullptr && errors.find("import" + node->op + ":") != std::string::npos)
      blamed = node;
  }
  return {
      ErrorCode::Unsupported,
      {.node = blamed != nullptr ? blamed->name() : "",
       .cause = fmt::format("{} cannot build the model: {}", to_string(library_version()), errors),
       .fix =
           fmt::format("check the shapes, or try another {} or {}; {} shows TensorRT's whole log",
                       "precision"_option, "backend"_option, "log_level"_option("trace"))}};
}

}  // namespace

std::vector<UnsupportedNode> find_unsupported(const Model& model, bool open_values) {
  const QuietErrors quiet;
  const auto network = parse_network(model);
  auto found = network->refusals();
  if (!found.empty()) return found;
  if (!network->parsed()) throw build_error(model, take_errors());
  const auto values = values_by_name(model);
  for (int i = 0; open_values && i < network->definition().getNbInputs(); ++i) {
    const nvinfer1::ITensor& input = *network->definition().getInput(i);
    if (!input.isShapeTensor()) continue;
    for (const Use& use : values.at(input.getName())->uses()) {
      found.push_back(
          {use.node->name(), use.node->op,
           fmt::format("the values of the input '{}' decide a shape", input.getName())});
    }
  }
  return found;
}

Blob build_plan(const Model& model, const BuildOptions& options, const Path& timing_cache) {
  const QuietErrors quiet;
  const auto parsed = parse_network(model);
  const Network& network = *parsed;
  if (const auto nodes = network.refusals(); !nodes.empty())
    throw unsupported_error(to_string(library_version()), nodes);
  if (!network.parsed()) throw build_error(model, take_errors());
#if !HONE_TRT_8
  ProgressMonitor monitor;
#endif
  const std::unique_ptr<IBuilderConfig> config(network.builder().createBuilderConfig());
  configure(options, *config);
  add_profiles(model, network, options, *config);
#if HONE_TRT_8
  match_precisions(network.model(), network.definition(), *config);
#else
  config->setProgressMonitor(&monitor);
#endif
  const auto timings = attach_timing_cache(timing_cache, *config);
  const std::shared_ptr<nvinfer1::IHostMemory> plan(
      network.builder().buildSerializedNetwork(network.definition(), *config));
  if (!plan) throw build_error(model, take_errors());
  if (timings) write_kernel_cache(timing_cache, timings->serialize());
  return Blob(std::string(static_cast<const char*>(plan->data()), plan->size()));
}

}  // namespace hone::tensorrt
