#pragma once

#include "hone/backends/cuda/exec/plan.hpp"
#include "hone/backends/cuda/tune/bench.hpp"

namespace hone::cuda {

/// A step to find the fastest method for at one rung, with the plan that holds its weights.
struct TuningProblem {
  const Plan* plan;
  const Step* step;
  Shape rung;
  /// Those of the plan's dimensions to time it at.
  Shape values;
  /// Whether the candidates that are held in reserve compete, in place of the libraries.
  bool reserves = false;
  /// Whether Hone's own kernels have turned out slow, so that all of the libraries' compete.
  bool is_slow = false;
};

/// Builds every method for each step, on all cores. The first is the step's plain kernel. One that
/// a library refuses is left out.
std::vector<std::vector<Method>> build_candidates(EngineResources& resources,
                                                  const std::vector<TuningProblem>& problems);

/// Checks each candidate against the plain kernel, and times those that agree with it. Returns the
/// fastest few for each step, in order, for GraphTuner to choose from.
std::vector<std::vector<Method>> autotune(EngineResources& resources, Bench& bench,
                                          const std::vector<TuningProblem>& problems);

}  // namespace hone::cuda
