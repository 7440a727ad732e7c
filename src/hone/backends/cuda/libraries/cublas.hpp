#pragma once

#include "hone/backends/cuda/libraries/routine.hpp"

namespace hone::cuda {

/// None unless the call is a matmul whose epilogue cuBLASLt has.
std::vector<RoutineBuilder> cublas_candidates(const Call& call, const Search& search);
Routine restore_cublas(const Call& call, const Search& search, const std::string& saved);
std::string cublas_version();

}  // namespace hone::cuda
