#include "hone/backends/tensorrt/builder.hpp"
#include "hone/backends/tensorrt/engine.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/expand/expand.hpp"
#include "hone/runtime/blockers.hpp"
#include "hone/runtime/module.hpp"

namespace hone::tensorrt {
namespace {

class TensorRtBackend final : public Backend {
 public:
  explicit TensorRtBackend(BackendOptions options) : options_(std::move(options)) {
    info_ = {.name = "tensorrt",
             .version = to_string(library_version()),
             .targets_gpu = true,
             .half_scales = HONE_TRT_8 == 0,
             .forces_tf32 = HONE_TRT_RTX != 0,
             .opaque_engines = true,
             .lacks_bf16 = {"ConvTranspose", "GRU", "HardSwish", "LpNormalization",
                            "MeanVarianceNormalization", "Mish"}};
    // RTX takes these, and TensorRT 10's parser does not.
    if (!HONE_TRT_RTX)
      info_.lacks_bf16.insert({"GridSample", "GroupNormalization", "InstanceNormalization"});
    try {
      device_ = open_gpu(options_.device);
      info_.device = device_->info();
    } catch (const Error& error) {
      if (!HONE_TRT_RTX || !options_.build_only || error.code() != ErrorCode::Unavailable) throw;
      no_gpu_ = error.detail();
    }
  }

  const BackendInfo& info() const override { return info_; }

  // RTX builds anywhere, and only loading an engine shows whether it accepts a data-centre GPU.
  void check_runs() const override {
    if (!HONE_TRT_RTX) return;
    BackendOptions uncached = options_;
    uncached.kernel_cache = uncached.cache_folder = Path();
    const Model model = parse_model(
        R"(<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Relu(x) })");
    TensorRtBackend(uncached).compile(model, {});
  }

  std::vector<UnsupportedNode> unsupported_nodes(const Model& model) const override {
    if (device_) device_->activate();
    const Model plain = expanded_for_gpu(model);
    return trace_to_source(find_unsupported(plain, options_.open_values), plain, model);
  }

  Blob build(const Model& model, const BuildOptions& options) const override {
    if (device_) device_->activate();
    return build_plan(expanded_for_gpu(model), options,
                      kernel_cache_path(options_, device_ ? device_->info().name : ""));
  }

  std::shared_ptr<Engine> load(const Blob& bytes, const BuildOptions& /*options*/) const override {
    if (!device_) throw Error(ErrorCode::Unavailable, no_gpu_);
    return std::make_shared<PlanEngine>(bytes, options_, device_);
  }

 private:
  BackendOptions options_;
  BackendInfo info_;
  std::shared_ptr<Device> device_;
  ErrorDetail no_gpu_;
};

std::shared_ptr<Backend> open(const BackendOptions& options) {
  return std::make_shared<TensorRtBackend>(options);
}

}  // namespace
}  // namespace hone::tensorrt

const hone::Module* hone_module() {
  static constexpr hone::Module kModule{.open_backend = hone::tensorrt::open};
  return &kModule;
}
