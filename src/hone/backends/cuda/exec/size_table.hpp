#pragma once

#include "hone/backends/cuda/exec/resources.hpp"

namespace hone::cuda {

/// The sizes that a plan's kernels take, in the GPU's memory. A decoder's past grows with each
/// token, and with these the nodes of its graph stay as they are.
class SizeTable {
 public:
  explicit SizeTable(EngineResources& resources);

  compiler::SizeSlots& slots() { return slots_; }
  /// Queues the writing of their values.
  void write(Point& point, cudaStream_t stream) const;

 private:
  Buffer memory_;
  compiler::SizeSlots slots_;
  std::shared_ptr<const Function> writer_;
};

}  // namespace hone::cuda
