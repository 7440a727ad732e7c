#pragma once

#include "hone/backends/cuda/exec/plan.hpp"

namespace hone::cuda {

/// Gives a tuned plan in which the contractions with these Step::origins multiply floats.
using Replan = std::function<std::shared_ptr<Plan>(const std::set<std::string>& in_floats)>;

/// Those of the 8-bit layers that measure faster in floats. `plan` is for one shape.
std::set<std::string> find_slow_layers(EngineResources& resources, const Plan& plan,
                                       const Replan& replan);

}  // namespace hone::cuda
