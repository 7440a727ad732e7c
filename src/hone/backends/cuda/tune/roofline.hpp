#pragma once

#include "hone/backends/cuda/tune/bench.hpp"

namespace hone::cuda {

/// The bytes and FLOPs that this GPU manages in a millisecond, in a large copy and in large
/// matmuls.
struct Roofline {
  /// Measures them.
  explicit Roofline(EngineResources& resources);

  /// The least milliseconds. 8 bits count as twice as fast as 16.
  double time_to_move(int64_t count) const { return static_cast<double>(count) / bytes; }
  double time_to_multiply(int64_t flops, DType type) const;

  double bytes = 0;
  double half_flops = 0;
  double single_flops = 0;
};

}  // namespace hone::cuda
