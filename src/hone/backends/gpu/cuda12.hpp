#pragma once

// What differs in the runtimes of CUDA 12, as JetPack 6 has one.

#include "hone/backends/gpu/driver.hpp"

namespace hone::cuda {

// CUDA 13 gave the plain names to the forms that have edge data.
#if CUDART_VERSION < 13000
inline constexpr auto kAddDependencies = cudaGraphAddDependencies_v2;
inline constexpr auto kGetDependencies = cudaGraphNodeGetDependencies_v2;
#else
inline constexpr auto kAddDependencies = cudaGraphAddDependencies;
inline constexpr auto kGetDependencies = cudaGraphNodeGetDependencies;
#endif

// Before 12.8, only the driver loads libraries and takes their kernels.
#if CUDART_VERSION < 12080
inline CUlibrary load_library(const void* code, std::string_view doing) {
  CUlibrary library = nullptr;
  check(HONE_DRIVER(cuLibraryLoadData)(&library, code, nullptr, nullptr, 0, nullptr, nullptr, 0),
        doing);
  return library;
}

inline void unload_library(CUlibrary library) { HONE_DRIVER(cuLibraryUnload)(library); }

inline CUkernel find_kernel(CUlibrary library, const char* name, std::string_view doing) {
  CUkernel kernel = nullptr;
  check(HONE_DRIVER(cuLibraryGetKernel)(&kernel, library, name), doing);
  return kernel;
}

/// `most` counts its static shared memory too.
inline void raise_shared_limit(CUkernel kernel, int most, int device, std::string_view doing) {
  int fixed = 0;
  check(HONE_DRIVER(cuKernelGetAttribute)(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel,
                                          device),
        doing);
  check(HONE_DRIVER(cuKernelSetAttribute)(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                          most - fixed, kernel, device),
        doing);
}

inline void launch_kernel(CUkernel kernel, dim3 blocks, unsigned threads, void** arguments,
                          cudaStream_t stream, std::string_view doing) {
  check(HONE_DRIVER(cuLaunchKernel)(reinterpret_cast<CUfunction>(kernel), blocks.x, blocks.y,
                                    blocks.z, threads, 1, 1, 0, stream, arguments, nullptr),
        doing);
}
#else
inline CUlibrary load_library(const void* code, std::string_view doing) {
  CUlibrary library = nullptr;
  check(cudaLibraryLoadData(&library, code, nullptr, nullptr, 0, nullptr, nullptr, 0), doing);
  return library;
}

inline void unload_library(CUlibrary library) { cudaLibraryUnload(library); }

inline CUkernel find_kernel(CUlibrary library, const char* name, std::string_view doing) {
  CUkernel kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, name), doing);
  return kernel;
}

/// `most` counts its static shared memory too.
inline void raise_shared_limit(CUkernel kernel, int most, int device, std::string_view doing) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), doing);
  check(
      cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      most - static_cast<int>(attributes.sharedSizeBytes), device),
      doing);
}

inline void launch_kernel(CUkernel kernel, dim3 blocks, unsigned threads, void** arguments,
                          cudaStream_t stream, std::string_view doing) {
  check(cudaLaunchKernel(static_cast<const void*>(kernel), blocks, dim3(threads), arguments, 0,
                         stream),
        doing);
}
#endif

}  // namespace hone::cuda
