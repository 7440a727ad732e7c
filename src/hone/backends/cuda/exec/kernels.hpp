#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "hone/backends/cuda/exec/launch.hpp"
#include "hone/backends/cuda/tuning_cache.hpp"
#include "hone/runtime/device.hpp"

namespace hone::cuda {

/// A generated kernel on the GPU. It serves every Kernel with the same source.
class Function {
 public:
  Function(const std::string& cubin, const std::string& name, int device);
  KernelLaunch bind(const Kernel& kernel, const Binding& binding) const;

 private:
  std::shared_ptr<CUlib_st> library_;
  EntryPoint entry_;
  int most_shared_bytes_ = 0, sm_count_ = 0;
};

/// Compiles kernels, or takes them from the tuning cache. Safe to use from several threads.
class Kernels {
 public:
  Kernels(const Device& device, compiler::TuningCache& tuning_cache)
      : device_(device), tuning_cache_(tuning_cache) {}

  const Device& device() const { return device_; }
  /// Stays loaded for as long as someone holds it.
  std::shared_ptr<const Function> load(const Kernel& kernel);

 private:
  std::string compile(const Kernel& kernel) const;

  const Device& device_;
  compiler::TuningCache& tuning_cache_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Function>> loaded_;
};

}  // namespace hone::cuda
