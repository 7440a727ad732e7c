#pragma once

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include "hone/base/error.hpp"

namespace hone {

inline void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw failure(
      fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status)),
      status == cudaErrorMemoryAllocation ? "use a smaller batch, or free memory on the GPU" : "");
}

}  // namespace hone
