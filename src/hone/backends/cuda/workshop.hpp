#pragma once

#include "hone/backends/cuda/kernels.hpp"

namespace hone::cuda {

/// What the plans of one model share. Safe to use from several threads.
class Workshop {
 public:
  Workshop(std::shared_ptr<Device> gpu, const Search& search);

  /// The weight on the GPU, where it stays for as long as someone holds it.
  std::shared_ptr<void> upload(const compiler::Buffer& weight);

  const std::shared_ptr<Device> device;
  const Search search;
  compiler::Store store;
  Kernels kernels{*device, store};

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<void>> weights_;
};

std::string library_versions();
/// The GPU and the libraries: what tuning results hold for.
std::string machine_of(const Device& device);

}  // namespace hone::cuda
