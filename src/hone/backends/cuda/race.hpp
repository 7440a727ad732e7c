#pragma once

#include "hone/backends/cuda/bench.hpp"
#include "hone/backends/cuda/plan.hpp"

namespace hone::cuda {

struct Heat {
  const Plan* plan;
  const Step* step;
};

/// Builds every method for each step, on all cores, and times those whose results are right.
/// Returns the fastest few for each, in order.
std::vector<std::vector<Method>> race(Workshop& workshop, Bench& bench,
                                      const std::vector<Heat>& heats);

}  // namespace hone::cuda
