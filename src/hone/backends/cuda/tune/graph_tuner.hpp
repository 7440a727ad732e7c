#pragma once

#include "hone/backends/cuda/exec/plan.hpp"
#include "hone/backends/cuda/tune/bench.hpp"

namespace hone::cuda {

/// Times whole plans as CUDA graphs, on noise. That can rank two candidates otherwise than
/// autotuning does: timed alone, a step finds its weights in L2 and overlaps with no other.
class GraphTuner {
 public:
  /// The plans must outlive it, and all have the shapes of `point`.
  GraphTuner(EngineResources& resources, Bench& bench, const Plan& first, const Point& point = {});

  /// Whether the plan as it is now beats the best so far, which it then becomes. It must win every
  /// round, or just one if the change `mostly_helps`, so that noise leaves the usual choice. A plan
  /// with a data race never wins.
  bool improved(const Plan& plan, const std::string& change, bool mostly_helps = false);
  /// Whether the plan's graph gives other results than its steps do one at a time.
  bool has_race(const Plan& plan);
  /// Of one step alone, in milliseconds.
  double time_step(const Plan& plan, size_t step);

 private:
  static constexpr int kFewestRuns = 3;

  /// A plan that is ready to run. It holds the methods, which the plan may have dropped by then.
  struct Trial {
    std::vector<Ladder> ladders;
    const Plan* plan;
    Placement placement;
    StepGraph graph;
  };

  /// The plan's memory is then that of the last arena.
  Placement place(const Plan& plan);
  Trial trial_of(const Plan& plan);
  double time(Trial& trial, int runs);

  EngineResources& resources_;
  Bench& bench_;
  Shape values_;
  std::vector<Buffer> arenas_;  // an older graph may still use an older one
  std::map<const compiler::Buffer*, Buffer> tensors_;
  Trial current_;
  int runs_ = 0;
};

}  // namespace hone::cuda
