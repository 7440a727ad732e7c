#pragma once

#include <memory>
#include <mutex>

#include "hone/backends/tensorrt/library.hpp"

namespace hone::tensorrt {

class PlanEngine final : public Engine {
 public:
  PlanEngine(const Blob& plan, const BackendOptions& options, std::shared_ptr<Device> device);
  ~PlanEngine() override;

  std::vector<Layer> layers() const override;
  std::unique_ptr<Context> create_context(const ContextOptions& options) const override;
  std::shared_ptr<nvinfer1::IExecutionContext> create_native_context(int profile) const;
  const nvinfer1::ICudaEngine& native() const { return *engine_; }
  /// To hold while a context launches. RTX compiles then, into a cache that all contexts share, and
  /// one may find a kernel there that another has not finished.
  std::unique_lock<std::mutex> take_turn() const {
    return HONE_TRT_RTX ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
  }

 private:
  void read_bindings();

  std::unique_ptr<nvinfer1::IRuntime> runtime_;
  std::shared_ptr<nvinfer1::ICudaEngine> engine_;
#if HONE_TRT_8_5
  Blob plan_;
#endif
  mutable std::mutex mutex_;
#if HONE_TRT_RTX
  void open_runtime_cache();

  Path cache_path_;
  std::unique_ptr<nvinfer1::IRuntimeCache> cache_;
  std::unique_ptr<nvinfer1::IRuntimeConfig> config_;
#endif
};

}  // namespace hone::tensorrt
