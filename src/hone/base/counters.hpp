#pragma once

// Running totals of costly work in this process, by which a test can tell that it was or was not
// done. They only grow, so take the difference of two readings. Safe to use from several threads.

#include <cstdint>

namespace hone {

enum class Counter {
  EnginesBuilt,
  KernelsCompiled,
  LayersAutotuned,
  /// Generated kernels that autotuning found to be wrong or not to run. It should stay 0.
  KernelsRejected,
  /// 8-bit layers that were also timed in floats, and those of them that were faster so.
  LayersTriedInFloats,
  LayersMovedToFloats,
  /// Through Device::allocate.
  GpuBytesAllocated,
  GpuBytesFreed,
  /// Times that the cuda back end has compiled a model for shapes that none of its programs served.
  ProgramsCompiledInRuns,
  /// Recordings of a stream, which a wait for the whole GPU in another thread can spoil.
  StreamsCaptured,
  /// Runs in which the cuda back end has skipped padded tokens.
  RunsWithoutPadding,
  /// A decoder's steps that have left its past where it is.
  StepsInPlace,
  Count,  ///< Of those above.
};

void add_to_counter(Counter counter, uint64_t amount = 1);

}  // namespace hone

/// With C linkage, so that a host program's tests can reach it too.
extern "C" uint64_t hone_counter(hone::Counter counter);
