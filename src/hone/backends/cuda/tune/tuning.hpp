#pragma once

#include "hone/backends/cuda/exec/plan.hpp"

namespace hone::cuda {

/// A plan, with values of its dimensions that stand for all its shapes. The first are its hints.
struct Tunable {
  Plan* plan;
  std::vector<Shape> samples{Shape()};
};

/// Gives each plan its launch options and, for each rung that its samples reach, its methods: from
/// the tuning cache where it has them, else by autotuning.
void tune(EngineResources& resources, const std::vector<Tunable>& plans);

/// A plan that can run at once, with nothing measured. Taking kernels from the `libraries` captures
/// a stream.
std::shared_ptr<Plan> untuned_plan(EngineResources& resources, Program program, bool libraries);

}  // namespace hone::cuda
