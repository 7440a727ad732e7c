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
