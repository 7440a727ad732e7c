#pragma once

// A kernel launch as plain data. Hone's kernels and the libraries' alike come down to these, which
// go to a stream or become the nodes of a CUDA graph.

#include <array>

#include "hone/backends/cuda/ir/program.hpp"
#include "hone/backends/gpu/driver.hpp"
#include "hone/runtime/device.hpp"

namespace hone::cuda {

using compiler::Kernel;
using compiler::Point;
using compiler::Program;
using compiler::Step;

inline cudaStream_t native(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.handle());
}

/// What stays the same from one launch of a kernel to the next.
struct EntryPoint {
  CUfunction function = nullptr;
  /// Where each parameter starts among the arguments.
  std::vector<size_t> offsets{0};
  /// Those that a library sets, such as the shape of a cluster.
  std::vector<CUlaunchAttribute> attributes;
  bool is_from_library = false;
};

struct KernelLaunch {
  void run(cudaStream_t stream) const;
  /// The parameters point into `pointers`, and those into this.
  CUDA_KERNEL_NODE_PARAMS node(std::vector<void*>& pointers) const;
  bool operator==(const KernelLaunch&) const = default;

  /// It must outlive the launch.
  const EntryPoint* entry = nullptr;
  std::array<unsigned, 3> grid{1, 1, 1}, block{1, 1, 1};
  unsigned shared_bytes = 0;
  /// Programmatic dependent launch: it may start while the kernel before it ends. Needs compute
  /// capability 9.0.
  bool dependent = false;
  /// The CTAs of a cluster, where the kernel's source declares them.
  int64_t cluster = 1;
  std::string arguments;
};

/// A step at one shape and at certain addresses.
struct BoundStep {
  void run(cudaStream_t stream) const;

  /// Of its range in Nsight.
  const std::string* name = nullptr;
  std::vector<KernelLaunch> launches;
  /// A plugin launches its own kernels.
  std::function<void(cudaStream_t)> plugin;
};

/// What a step is bound to.
struct Binding {
  Point& point;
  /// By the program's numbers.
  std::span<void* const> buffers;
  void* workspace = nullptr;
  /// For Hone's own kernels: see KernelLaunch::dependent, and the weights of later steps that they
  /// are to prefetch into L2, which needs the same GPUs.
  bool dependent_launch = false;
  std::span<const char> ahead;
  compiler::SizeSlots* sizes = nullptr;  ///< Where kernels are to look up their sizes.
  /// Whether a kernel that uses the TMA, and has at most a CTA for each SM, is to take over half of
  /// an SM's shared memory. Under a dependent launch, its CTAs else pile up on the SMs that are
  /// free first.
  bool spread = false;
};

}  // namespace hone::cuda
