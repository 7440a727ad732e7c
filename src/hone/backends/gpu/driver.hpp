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
