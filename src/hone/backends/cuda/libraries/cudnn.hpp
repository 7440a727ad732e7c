#pragma once

#include "hone/backends/cuda/libraries/routine.hpp"

namespace hone::cuda {

/// In the order of cuDNN's heuristics; none if it has no kernel for the call.
std::vector<RoutineBuilder> cudnn_candidates(const Call& call, const Search& search);
Routine restore_cudnn(const Call& call, const Search& search, const std::string& saved);
std::string cudnn_version();

}  // namespace hone::cuda
