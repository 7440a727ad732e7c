#include "hone/backends/cuda/workshop.hpp"

#include <fmt/format.h>

#include "hone/backends/cuda/cublas.hpp"
#include "hone/backends/cuda/cudnn.hpp"
#include "hone/backends/cuda/nvrtc.hpp"

namespace hone::cuda {

Workshop::Workshop(std::shared_ptr<Device> gpu, const Search& search) : device(std::move(gpu)), search(search), store(machine_of(*device)) {}

std::shared_ptr<void> Workshop::upload(const compiler::Buffer& weight) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = weights_.find(weight.name); found != weights_.end()) {
      if (auto memory = found->second.lock()) return memory;
    }
  }
  const Tensor contents = weight.weight.contents();
  const Buffer buffer = device->allocate(contents.bytes().size());
  const auto stream = device->borrow_stream(cudaStreamPerThread);
  stream->copy(buffer.data(), contents.bytes().data(), buffer.size);
  stream->synchronize();
  const std::scoped_lock lock(mutex_);
  std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
  weights_[weight.name] = buffer.memory;
  return buffer.memory;
}

std::string library_versions() { return fmt::format("cuDNN {}, cuBLASLt {}, NVRTC {}", cudnn_version(), cublas_version(), nvrtc_version()); }

std::string machine_of(const Device& device) { return fmt::format("{} with {}", device.info().name, library_versions()); }

}  // namespace hone::cuda
