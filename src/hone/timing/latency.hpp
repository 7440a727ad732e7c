#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "hone/base/tensor.hpp"
#include "hone/runtime/session.hpp"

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
  /// Also time this many runs with changing shapes: those of the data, or random ones from the
  /// first profile.
  size_t mixed_runs = 0;
  /// Also run for two seconds without a pause, where a sensor can tell the power.
  bool power = false;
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
  /// The times at 0, 5, 10 and so on up to 100 percent.
  std::vector<double> percentiles;
};

Distribution summarize(std::vector<double> times);

struct Phase {
  Distribution latency;
  /// Runs over wall time, for all streams together.
  double batches_per_second = 0;
  /// Up to ten stretches in their order. Neighbouring runs are alike, so it is the spread of
  /// these that tells the noise.
  std::vector<Phase> parts;
};

struct Timing {
  /// With the inputs on the device already.
  Phase compute;
  /// From pinned host memory to pinned host memory.
  Phase end_to_end;
};

/// Times one engine, at one go or in turns with others.
class LatencyTimer {
 public:
  /// Compiles and warms up.
  LatencyTimer(const std::shared_ptr<const Engine>& engine, const TensorMap& inputs,
               const TimingOptions& options);

  /// How many turns these options allow.
  static size_t most_turns(const TimingOptions& options);
  /// Times its share of the runs, with or without their copies.
  void take_turn(bool copies, size_t turn, size_t turns);
  /// Of the turns since the last call.
  Timing take_result();
  /// Runs untimed for so long, and returns the batches per second.
  double sustain(double seconds);

 private:
  struct Turn {
    std::vector<double> times;
    double seconds = 0;
  };

  static Phase phase_of(const std::vector<Turn>& turns);
  Turn run(std::optional<size_t> runs, double seconds, size_t least, bool copies, bool shown);

  TimingOptions options_;
  std::vector<Session> sessions_;
  std::vector<Turn> compute_, end_to_end_;
};

Timing time_engine(const std::shared_ptr<const Engine>& engine, const TensorMap& inputs,
                   const TimingOptions& options);

struct MixedTiming {
  /// The first run of each shape, the others, and all.
  Phase first, repeated, all;
  /// For each shape, by how much its first inference took longer than the next ones.
  Phase stall;
  size_t distinct_shapes = 0;
  /// Those with the fewest and with the most elements.
  ShapeMap smallest, largest;
  /// What Hone held more on the GPU after the last run than after the first tenth of them.
  int64_t memory_growth = 0;
};

/// Times whole runs on the host's clock, from host memory to pinned memory, with whatever the
/// engine does for a new shape.
MixedTiming time_mixed(const std::shared_ptr<const Engine>& engine,
                       const std::function<TensorMap()>& next_inputs, const TimingOptions& options);

}  // namespace hone
