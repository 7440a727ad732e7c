#pragma once

#include "hone/backends/cuda/exec/method.hpp"

namespace hone::cuda {

struct Roofline;

/// What the plans of one engine share: the GPU, the weights on it, loaded kernels and the tuning
/// cache. Safe to use from several threads.
class EngineResources {
 public:
  EngineResources(std::shared_ptr<Device> gpu, const Search& search);

  /// The weights on the GPU, where they stay for as long as someone holds them. Those that are not
  /// there yet go into one block, in this order.
  std::vector<std::shared_ptr<void>> upload(const std::vector<const compiler::Buffer*>& weights);

  /// Prepared buffers by the key of their contents, for as long as a plan holds them.
  std::shared_ptr<void> find_prepared(const std::string& key);
  void share_prepared(const std::string& key, const std::shared_ptr<void>& memory);

  /// Measured when first asked for.
  const Roofline& roofline();

  bool is_hopper_or_newer() const { return target.compute_capability >= 90; }

  static constexpr size_t kAlignment = 256;

  const std::shared_ptr<Device> device;
  const Search search;
  const compiler::Target target;
  compiler::TuningCache tuning_cache;
  Kernels kernels{*device, tuning_cache};

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<void>> weights_;
  std::map<std::string, std::weak_ptr<void>> prepared_;
  std::once_flag measured_;
  std::shared_ptr<const Roofline> roofline_;
};

std::string library_versions();
/// The GPU and the libraries: what tuning results hold for.
std::string machine_of(const Device& device);

}  // namespace hone::cuda
