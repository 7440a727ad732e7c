#include "hone/backends/tensorrt/engine.hpp"

#include <fmt/format.h>
#include <algorithm>

#include "hone/backends/tensorrt/plugins.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/option.hpp"

namespace hone::tensorrt {
namespace {

Error load_error(const Blob& bytes, bool trusted) {
  std::string cause =
      fmt::format("{} cannot load the plan: {}", to_string(library_version()), take_errors());
  const auto plan = parse_plan(bytes, "engine");
  if (const auto obstacle = plan ? version_obstacle(plan->header, library_version()) : std::nullopt)
    cause += "; " + *obstacle;
  return {ErrorCode::Unavailable,
          {.cause = cause,
           .fix = fmt::format(
               "build the engine with a TensorRT that supports this GPU, and load it with the same "
               "one{}",
               trusted ? ""
                       : fmt::format("; a version-compatible plan holds code and needs {}",
                                     "trust_engine"_option))}};
}

}  // namespace

PlanEngine::PlanEngine(const Blob& plan, [[maybe_unused]] const BackendOptions& options,
                       std::shared_ptr<Device> device)
    : Engine(std::move(device)) {
  const QuietErrors quiet;
  this->device().activate();
  register_plugins();
  runtime_ = create_runtime();
#if !HONE_TRT_8_5
  runtime_->setEngineHostCodeAllowed(options.trust_engines);
#else
  plan_ = plan;
#endif
  engine_.reset(runtime_->deserializeCudaEngine(plan.data(), plan.size()));
  if (!engine_) throw load_error(plan, options.trust_engines);
  read_bindings();
#if HONE_TRT_RTX
  cache_path_ = kernel_cache_path(options, hash_bytes(plan.view()) + this->device().info().name);
  open_runtime_cache();
#endif
}

#if HONE_TRT_RTX
PlanEngine::~PlanEngine() {
  if (cache_ && !cache_path_.empty()) write_kernel_cache(cache_path_, cache_->serialize());
}

void PlanEngine::open_runtime_cache() {
  config_.reset(engine_->createRuntimeConfig());
  if (!config_) throw failure("TensorRT cannot configure the engine: " + take_errors());
  // Lazily, a CUDA graph would record the slow kernels that stand in during compilation.
  config_->setDynamicShapesKernelSpecializationStrategy(
      nvinfer1::DynamicShapesKernelSpecializationStrategy::kEAGER);
  cache_.reset(config_->createRuntimeCache());
  if (!cache_) throw failure("TensorRT cannot create its runtime cache: " + take_errors());
  const Blob stored = read_kernel_cache(cache_path_);
  if (stored.size() > 0 && !cache_->deserialize(stored.data(), stored.size())) {
    log_warning("the runtime cache '{}' does not fit, so a new one is started: {}",
                cache_path_.string(), take_errors());
    cache_->reset();
  }
  config_->setRuntimeCache(*cache_);
}
#else
PlanEngine::~PlanEngine() = default;
#endif

void PlanEngine::read_bindings() {
  info_.profiles.resize(engine_->getNbOptimizationProfiles());
  for (int i = 0; i < engine_->getNbIOTensors(); ++i) {
    const char* name = engine_->getIOTensorName(i);
    const Shape shape = to_shape(engine_->getTensorShape(name));
    const TensorSpec spec{name, to_dtype(engine_->getTensorDataType(name)), to_dims(shape)};
    if (engine_->getTensorIOMode(name) != nvinfer1::TensorIOMode::kINPUT) {
      info_.outputs.push_back(spec);
      continue;
    }
    info_.inputs.push_back(spec);
    if (engine_->isShapeInferenceIO(name)) info_.shape_inputs.emplace_back(name);
    for (int p = 0; p < std::ssize(info_.profiles); ++p) {
      using Point = nvinfer1::OptProfileSelector;
      const auto at = [&](Point point) {
        return fixed_shape(spec.dims) ? shape : to_shape(engine_->getProfileShape(name, p, point));
      };
      info_.profiles[p][name] = {at(Point::kMIN), at(Point::kOPT), at(Point::kMAX)};
    }
  }
#if HONE_TRT_RTX || NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1001
  info_.context_memory = engine_->getDeviceMemorySizeV2();
#else
  info_.context_memory = engine_->getDeviceMemorySize();
#endif
}

std::shared_ptr<nvinfer1::IExecutionContext> PlanEngine::create_native_context(
    [[maybe_unused]] int profile) const {
  const std::scoped_lock lock(mutex_);
  const QuietErrors quiet;
  device().activate();
  for (int i = 0; i < engine_->getNbIOTensors(); ++i) {
    const char* name = engine_->getIOTensorName(i);
#if HONE_TRT_8_5
    const nvinfer1::TensorFormat format = engine_->getTensorFormat(name);
#else
    const nvinfer1::TensorFormat format = engine_->getTensorFormat(name, profile);
#endif
    const bool is_served = engine_->getTensorLocation(name) == nvinfer1::TensorLocation::kDEVICE ||
                           std::ranges::count(info_.shape_inputs, name) > 0;
    if (format != nvinfer1::TensorFormat::kLINEAR || !is_served) {
      throw Error(
          ErrorCode::Unsupported,
          {.cause = fmt::format("the plan's tensor '{}' is not row-major in device memory", name),
           .fix = "build the engine with Hone, or with linear formats and no shape tensors as "
                  "outputs"});
    }
  }
  std::shared_ptr<nvinfer1::ICudaEngine> engine = engine_;
#if HONE_TRT_8_5
  // Its contexts cannot share a profile, so each further one gets a copy of the engine.
  const auto is_fixed = [](const TensorSpec& input) { return fixed_shape(input.dims).has_value(); };
  const bool has_ranges =
      !std::ranges::all_of(info_.inputs, is_fixed) || !info_.shape_inputs.empty();
  if (has_ranges && engine_.use_count() > 2)
    engine.reset(runtime_->deserializeCudaEngine(plan_.data(), plan_.size()));
  if (!engine) throw load_error(plan_, true);
#endif
#if HONE_TRT_RTX
  nvinfer1::IExecutionContext* context = engine->createExecutionContext(config_.get());
#else
  nvinfer1::IExecutionContext* context = engine->createExecutionContext();
#endif
  if (context == nullptr)
    throw failure("TensorRT cannot create a context: " + take_errors(),
                  fmt::format("try another {} or {}", "precision"_option, "backend"_option));
  return {context, [engine](const nvinfer1::IExecutionContext* own) { delete own; }};
}

std::vector<Layer> PlanEngine::layers() const {
  const std::unique_ptr<nvinfer1::IEngineInspector> inspector(engine_->createEngineInspector());
#if HONE_TRT_RTX
  const auto context = create_native_context(0);  // its layers exist only once they are compiled
  if (inspector) inspector->setExecutionContext(context.get());
#endif
  const char* json = inspector
                         ? inspector->getEngineInformation(nvinfer1::LayerInformationFormat::kJSON)
                         : nullptr;
  if (json == nullptr) throw failure("TensorRT cannot describe the engine: " + take_errors());
  log_message(LogLevel::Trace, json);
  return parse_inspector_layers(json);
}

}  // namespace hone::tensorrt
