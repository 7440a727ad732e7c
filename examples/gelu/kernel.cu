#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernel.hpp"

namespace {

using hone::plugin::Tensor;
using hone::plugin::Type;

constexpr int kThreads = 256;

// Hone aligns every tensor to 16 bytes, so a thread moves that many at once.
template <typename T>
constexpr int kEach = 16 / sizeof(T);

// In 16 bits erff would take longer than the memory does. This is formula 7.1.26 of Abramowitz and
// Stegun, whose error of 1.5e-7 is far below their rounding.
__device__ float normal_cdf_quickly(float x) {
  const float t = __fdividef(1, fmaf(0.23164189f, fabsf(x), 1));
  float sum = fmaf(0.5307027145f, t, -0.7265760135f);
  sum = fmaf(sum, t, 0.7107068705f);
  sum = fmaf(sum, t, -0.142248368f);
  sum = fmaf(sum, t, 0.127414796f);
  const float tail = sum * t * __expf(-0.5f * x * x);
  return x < 0 ? tail : 1 - tail;
}

template <typename T, bool kTanh>
__device__ T gelu(T value) {
  const auto x = static_cast<float>(value);
  if constexpr (kTanh) {
    return T(__fdividef(x, 1 + __expf(-1.5957691216f * x * fmaf(0.044715f * x, x, 1))));
  } else if constexpr (sizeof(T) == 2) {
    return T(x * normal_cdf_quickly(x));
  } else {
    return 0.5f * x * (1 + erff(0.70710678f * x));
  }
}

template <typename T, bool kTanh>
__global__ void gelu_kernel(const T* __restrict__ x, T* __restrict__ y, int64_t count) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kEach<T>;
  if (first + kEach<T> > count) {
    for (int64_t i = first; i < count; ++i) y[i] = gelu<T, kTanh>(x[i]);
    return;
  }
  uint4 bits = *reinterpret_cast<const uint4*>(x + first);
  T* values = reinterpret_cast<T*>(&bits);
#pragma unroll
  for (int i = 0; i < kEach<T>; ++i) values[i] = gelu<T, kTanh>(values[i]);
  *reinterpret_cast<uint4*>(y + first) = bits;
}

template <typename T>
void queue(const Tensor& x, const Tensor& y, bool tanh, cudaStream_t stream) {
  constexpr int64_t kBlock = kThreads * kEach<T>;
  const auto blocks = static_cast<unsigned>((x.size() + kBlock - 1) / kBlock);
  const auto kernel = tanh ? gelu_kernel<T, true> : gelu_kernel<T, false>;
  kernel<<<blocks, kThreads, 0, stream>>>(x.as<T>(), y.as<T>(), x.size());
}

}  // namespace

hone::plugin::Problem queue_gelu(const Tensor& x, const Tensor& y, bool tanh, void* stream) {
  auto run = queue<float>;
  if (x.type == Type::Float16) run = queue<__half>;
  if (x.type == Type::BFloat16) run = queue<__nv_bfloat16>;
  run(x, y, tanh, static_cast<cudaStream_t>(stream));
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
