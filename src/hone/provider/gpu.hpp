#pragma once

// A GPU as ONNX Runtime sees it: allocators, copies and streams.

#include <memory>
#include <vector>

#include "hone/provider/host.hpp"
#include "hone/provider/pool.hpp"
#include "hone/provider/sharing.hpp"

namespace hone::provider {

/// Safe to use from several threads.
struct Gpu {
  explicit Gpu(int index);

  /// Whether kernels on this GPU are meant to use the tensor where it is.
  bool holds(const OrtValue* tensor) const;
  /// Keeps the memory at these addresses from reuse until the stream's present work is done.
  std::shared_ptr<const Event> mark_uses(Stream& stream, const std::vector<const void*>& addresses);

  const std::shared_ptr<Device> device;
  const Ort::MemoryInfo memory_info;
  const Ort::MemoryInfo pinned_info;
  Pool memory;
  Pool pinned;
};

using Gpus = std::vector<std::shared_ptr<Gpu>>;

/// The one that the memory belongs to, or null.
std::shared_ptr<Gpu> gpu_of(const Gpus& gpus, const OrtMemoryDevice* memory);

/// Null without a GPU. `sharing` is null outside a session.
OrtAllocator* create_allocator(const std::shared_ptr<Gpu>& gpu, const OrtMemoryInfo* info,
                               const OrtLogger* logger, std::shared_ptr<Sharing> sharing = nullptr);
void release_allocator(OrtAllocator* allocator);
/// ONNX Runtime releases these two itself.
OrtDataTransferImpl* create_transfer(const Gpus& gpus);
/// On the user's cudaStream_t, unless that is null.
OrtSyncStreamImpl* create_stream(const std::shared_ptr<Gpu>& gpu, void* users);

}  // namespace hone::provider
