#include "hone/backends/cuda/launch.hpp"

#include <fmt/format.h>

namespace hone::cuda {

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw failure(fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status)));
}

}  // namespace hone::cuda
