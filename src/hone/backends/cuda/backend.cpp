#include <fmt/format.h>
#include "hone/backends/cuda/exec/engine.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/runtime/blockers.hpp"
#include "hone/runtime/cache.hpp"
#include "hone/runtime/cuda_package.hpp"
#include "hone/runtime/module.hpp"

namespace hone::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(BackendOptions options) : options_(std::move(options)) {
    info_ = {.name = "cuda",
             .version = library_versions(),
             .targets_gpu = true,
             .approximates = true,
             .serves_every_shape = true,
             .freezes_noise = true};
    try {
      const auto device = open_gpu(options_.device);
      if (device->info().compute_capability < 80) {
        throw Error(ErrorCode::Unavailable,
                    {.cause = fmt::format("the {} is older than compute capability 8.0",
                                          device->info().name),
                     .fix = fmt::format("use {} or ort:cuda", "backend"_option("tensorrt"))});
      }
      device_ = device;
      info_.device = device->info();
    } catch (const Error& error) {
      // Which nodes it lacks can be told without a GPU.
      if (!options_.build_only || error.code() != ErrorCode::Unavailable) throw;
      no_gpu_ = error.detail();
    }
  }

  const BackendInfo& info() const override { return info_; }

  void check_runs() const override { device(); }

  std::vector<UnsupportedNode> unsupported_nodes(const Model& model) const override {
    const Model prepared = compiler::prepare_for_lowering(model, false).model;
    return trace_to_source(compiler::find_unsupported(prepared), prepared, model);
  }

  Blob build(const Model& model, const BuildOptions& options) const override {
    refuse_tensorrt_options(options, "cuda", "a cuda engine tunes itself anew on another GPU");
    const auto tuner = std::make_shared<CudaEngine>(model, options, device());
    const auto seeded = [&] { return tuner->seeded_runs(); };
    compiler::TuningCache& tuning_cache = tuner->resources().tuning_cache;
    tuning_cache.read_cache(cache_path());
    tuner->tune(options.examples ? options.examples : seeded);
    // The second time all is found in the tuning cache, which so marks just what the engine needs.
    tuning_cache.forget_uses();
    tuner->drop_plans();
    tuner->tune();
    tuner->report_shortfalls();
    const Blob tuning(tuning_cache.used_entries());
    tuning_cache.write_cache(cache_path());
    return compiler::write_package({model.clone(), machine_of(*device_), tuning});
  }

  std::shared_ptr<Engine> load(const Blob& bytes, const BuildOptions& options) const override {
    const compiler::Package package = compiler::read_package(bytes);
    auto engine = std::make_shared<CudaEngine>(package.model, options, device());
    compiler::TuningCache& tuning_cache = engine->resources().tuning_cache;
    tuning_cache.merge(package.tuning.view());
    const std::string machine = machine_of(*device_);
    const bool moved = package.machine != machine;
    if (moved) {
      log_warning(
          "the engine was tuned on {}, and is tuned again for {}, so it is unverified; build it "
          "here to have it checked",
          package.machine, machine);
    }
    tuning_cache.fall_back_on(cache_path());
    engine->tune();
    const bool renewed = tuning_cache.has_missed();
    if (renewed && !moved)
      log_warning(
          "its kernels were made anew, as another version of Hone built the engine, so it is "
          "unverified; build it again");
    if (moved || renewed) engine->mark_retuned();
    if (!engine->nodes_on_cpu().empty())
      log_warning("{} of the engine's nodes run on the CPU; `hone inspect` names them",
                  engine->nodes_on_cpu().size());
    tuning_cache.write_cache(cache_path());
    return engine;
  }

  std::shared_ptr<Engine> compile(const Model& model, const BuildOptions& options) const override {
    return std::make_shared<CudaEngine>(model, options, device());
  }

 private:
  const std::shared_ptr<Device>& device() const {
    if (!device_) throw Error(ErrorCode::Unavailable, no_gpu_);
    return device_;
  }

  Path cache_path() const {
    return !options_.kernel_cache.empty()
               ? options_.kernel_cache
               : EngineCache(options_.cache_folder).kernel_cache(hash_bytes(machine_of(*device_)));
  }

  BackendOptions options_;
  BackendInfo info_;
  std::shared_ptr<Device> device_;
  ErrorDetail no_gpu_;
};

std::shared_ptr<Backend> open(const BackendOptions& options) {
  return std::make_shared<CudaBackend>(options);
}

}  // namespace
}  // namespace hone::cuda

const hone::Module* hone_module() {
  static constexpr hone::Module kModule{.open_backend = hone::cuda::open};
  return &kModule;
}
