#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "hone/runtime/device.hpp"

namespace hone::provider {

/// Keeps freed memory for the next run, as asking CUDA takes longer than a small model does. ONNX
/// Runtime frees a tensor when its last reader is queued, so a block waits for the work that uses
/// it. Safe to use from several threads.
class Pool {
 public:
  explicit Pool(std::function<Buffer(size_t)> source) : source_(std::move(source)) {}

  void* allocate(size_t size);
  void release(void* address);
  /// Gives back all that is not in use.
  void trim();

  /// For an address in memory that is not the pool's, these two do nothing.
  void note_use(const void* address, void* stream, const std::shared_ptr<const Event>& end);
  void await_uses(const void* address);

 private:
  struct Block {
    Buffer memory;
    /// The latest on each stream.
    std::map<void*, std::shared_ptr<const Event>> uses;
  };

  std::optional<Block> take_free(size_t size);
  Block* block_at(const void* address);

  std::function<Buffer(size_t)> source_;
  std::mutex mutex_;
  std::map<uintptr_t, Block> used_;
  std::map<size_t, std::deque<Block>> free_;  // by size, the earliest first
};

}  // namespace hone::provider
