#include "hone/backends/cuda/exec/resources.hpp"

#include <fmt/format.h>

#include <utility>

#include "hone/backends/cuda/libraries/cublas.hpp"
#include "hone/backends/cuda/libraries/cudnn.hpp"
#include "hone/backends/cuda/libraries/nvrtc.hpp"
#include "hone/backends/cuda/tune/roofline.hpp"
#include "hone/base/bytes.hpp"
#include "hone/base/os/platform.hpp"
#include "hone/base/parallel.hpp"

namespace hone::cuda {
namespace {

// For tests and benchmarks, a newer GPU can be held to what Ada has.
std::string restriction() {
  const std::string kernels = environment("HONE_KERNELS").value_or("");
  if (kernels.empty() || kernels == "portable" || kernels == "libraries") return kernels;
  throw bad_input(fmt::format("HONE_KERNELS cannot be '{}'", kernels),
                  "set it to portable or libraries, or unset it");
}

compiler::Target target_of(const DeviceInfo& device, const Search& search) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device.index), "describing the GPU");
    return value;
  };
  compiler::Target target{device.compute_capability, attribute(cudaDevAttrMultiProcessorCount),
                          static_cast<size_t>(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)),
                          search.effort, search.tf32};
  if (restriction().empty()) return target;
  target.compute_capability = std::min(target.compute_capability, 89);
  target.shared_bytes = compiler::Target().shared_bytes;
  target.prefers_libraries = restriction() == "libraries";
  return target;
}

}  // namespace

EngineResources::EngineResources(std::shared_ptr<Device> gpu, const Search& search)
    : device(std::move(gpu)),
      search(search),
      target(target_of(device->info(), search)),
      tuning_cache(machine_of(*device)) {}

std::vector<std::shared_ptr<void>> EngineResources::upload(
    const std::vector<const compiler::Buffer*>& weights) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
  std::map<std::string, std::shared_ptr<void>> held;
  std::vector<std::pair<const compiler::Buffer*, size_t>> missing;
  size_t size = 0;
  for (const compiler::Buffer* weight : weights) {
    const auto [entry, added] = held.emplace(weight->name, weights_[weight->name].lock());
    if (added && !entry->second)
      missing.emplace_back(
          weight, std::exchange(size, size + round_up(weight->bytes().pinned(), kAlignment)));
  }
  const Buffer block = missing.empty() ? Buffer() : device->allocate(size);
  parallel_for(missing.size(), [&](size_t i) {
    const Tensor contents = missing[i].first->weight.contents();
    const auto stream = device->borrow_stream(cudaStreamPerThread);
    stream->copy(static_cast<char*>(block.data()) + missing[i].second, contents.bytes().data(),
                 contents.bytes().size());
    stream->synchronize();
  });
  for (const auto& [weight, offset] : missing)
    weights_[weight->name] = held[weight->name] =
        std::shared_ptr<void>(block.memory, static_cast<char*>(block.data()) + offset);
  std::vector<std::shared_ptr<void>> memory;
  for (const compiler::Buffer* weight : weights) memory.push_back(held[weight->name]);
  return memory;
}

std::shared_ptr<void> EngineResources::find_prepared(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = prepared_.find(key);
  return found != prepared_.end() ? found->second.lock() : nullptr;
}

void EngineResources::share_prepared(const std::string& key, const std::shared_ptr<void>& memory) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(prepared_, [](const auto& entry) { return entry.second.expired(); });
  prepared_.emplace(key, memory);
}

const Roofline& EngineResources::roofline() {
  std::call_once(measured_, [&] { roofline_ = std::make_shared<const Roofline>(*this); });
  return *roofline_;
}

std::string library_versions() {
  return fmt::format("cuDNN {}, cuBLASLt {}, NVRTC {}", cudnn_version(), cublas_version(),
                     nvrtc_version());
}

std::string machine_of(const Device& device) {
  return fmt::format("{} with {}{}", device.info().name, library_versions(),
                     restriction().empty() ? "" : ", held to " + restriction());
}

}  // namespace hone::cuda
