#pragma once

// The driver's own functions. They are reached through the runtime, so that the module loads where
// there is no driver.

#include <cuda.h>

#include "hone/backends/gpu/check.hpp"

namespace hone::cuda {

using hone::check;

inline void check(CUresult status, std::string_view doing) {
  check(static_cast<cudaError_t>(status), doing);  // the two share their numbers
}

// CUDA 13 gave the plain names to the forms that have edge data.
#if CUDART_VERSION < 13000
inline constexpr auto kAddDependencies = cudaGraphAddDependencies_v2;
inline constexpr auto kGetDependencies = cudaGraphNodeGetDependencies_v2;
#else
inline constexpr auto kAddDependencies = cudaGraphAddDependencies;
inline constexpr auto kGetDependencies = cudaGraphNodeGetDependencies;
#endif

template <typename Function>
Function* from_driver(const char* name) {
  constexpr unsigned kVersion = 12040;  // the first that tells where a kernel's parameters lie
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, kVersion, cudaEnableDefault, nullptr),
        "looking for the driver's functions");
  if (address == nullptr) throw failure(fmt::format("the driver lacks {}", name), "upgrade it");
  return reinterpret_cast<Function*>(address);
}

}  // namespace hone::cuda

/// The function of that name, looked up once.
#define HONE_DRIVER(name)                                                           \
  ([] {                                                                             \
    static auto* const function = ::hone::cuda::from_driver<decltype(name)>(#name); \
    return function;                                                                \
  }())
