#pragma once

#include "hone/backends/cuda/ir/program.hpp"
#include "hone/runtime/engine.hpp"

namespace hone::test {

/// A decoder's engine on the CPU, whose steps run the cuda back end's step form in the simulator,
/// with each step's candidate of that number if one is given.
std::shared_ptr<Engine> with_simulated_steps(const Model& model, const Profile& profile,
                                             std::optional<size_t> candidate = std::nullopt);

/// The programs of the model's step form, for its first profile.
std::vector<compiler::Program> step_programs(const Model& model, const Profile& profile,
                                             const compiler::Target& target);

}  // namespace hone::test
