#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "hone/base/tensor.hpp"
#include "hone/runtime/engine.hpp"

namespace hone {

struct TimingOptions {
  double warmup_ms = 200;
  /// If set, the warm-up is this many runs instead.
  std::optional<size_t> warmup_iterations;
  double seconds = 1;
  /// If set, this many runs are timed instead, over all streams together.
  std::optional<size_t> iterations;
  size_t streams = 1;
  bool cuda_graph = true;
  /// Also time this many runs with random shapes from the first profile.
  size_t mixed_runs = 0;
};

/// In milliseconds.
struct Distribution {
  size_t count = 0;
  double min = 0;
  double mean = 0;
  double deviation = 0;
  double p50 = 0;
  double p90 = 0;
  double p95 = 0;
  double p99 = 0;
  double max = 0;
};

Distribution summarize(std::vector<double> times);

struct Phase {
  Distribution latency;
  /// Runs over wall time, for all streams together.
  double batches_per_second = 0;
};

struct Timing {
  /// With the inputs on the device already.
  Phase compute;
  /// From pinned host memory to pinned host memory.
  Phase end_to_end;
  /// In use on the GPU, by all processes, while the streams were running.
  std::optional<uint64_t> used_memory;
};

Timing time_engine(const std::shared_ptr<const Engine>& engine, const TensorMap& inputs,
                   const TimingOptions& options);

struct MixedTiming {
  /// The first run of each shape, the others, and all.
  Phase first, repeated, all;
};

/// Times whole runs on the host's clock, with whatever the engine does for a new shape.
MixedTiming time_mixed(const std::shared_ptr<const Engine>& engine,
                       const std::function<TensorMap()>& next_inputs, const TimingOptions& options);

}  // namespace hone
