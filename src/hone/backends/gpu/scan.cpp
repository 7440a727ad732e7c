#include "hone/backends/gpu/scan.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "hone/backends/gpu/cuda12.hpp"

namespace hone {
namespace {

// In PTX, which the driver compiles, so that this module needs neither nvcc nor NVRTC. Each thread
// strides over the elements, and sets the flag at its end if one of them was out of bounds.
constexpr const char* kKernel = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry scan(.param .u64 data, .param .u64 count, .param .f32 low, .param .f32 high,
                     .param .u32 nan_passes, .param .u32 infinity_passes, .param .u64 flag) {{
  .reg .pred %done, %bad, %outside, %special, %nan_fails, %infinity_fails;
  .reg .b32 %block, %blocks, %thread, %threads, %passes;
  .reg .b64 %i, %step, %count, %data, %at;
  .reg .f32 %x, %low, %high;
  .reg .{0} %raw;
  ld.param.u64 %data, [data];
  ld.param.u64 %count, [count];
  ld.param.f32 %low, [low];
  ld.param.f32 %high, [high];
  ld.param.u32 %passes, [nan_passes];
  setp.eq.u32 %nan_fails, %passes, 0;
  ld.param.u32 %passes, [infinity_passes];
  setp.eq.u32 %infinity_fails, %passes, 0;
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  cvt.u64.u32 %i, %thread;
  mul.wide.u32 %step, %blocks, %threads;
  setp.ne.u32 %bad, 0, 0;
next:
  setp.ge.u64 %done, %i, %count;
  @%done bra last;
  mad.lo.u64 %at, %i, {1}, %data;
  ld.global.{0} %raw, [%at];
  {2}
  setp.lt.f32 %outside, %x, %low;
  setp.gt.or.f32 %outside, %x, %high, %outside;
  testp.infinite.f32 %special, %x;
  @%special mov.pred %outside, %infinity_fails;
  testp.notanumber.f32 %special, %x;
  @%special mov.pred %outside, %nan_fails;
  or.pred %bad, %bad, %outside;
  add.u64 %i, %i, %step;
  bra next;
last:
  ld.param.u64 %at, [flag];
  @%bad st.global.u32 [%at], 1;
  ret;
}}
)";

std::string source_for(DType type) {
  const int bits = bit_width(type);
  const bool is_signed =
      type == DType::Int8 || type == DType::Int16 || type == DType::Int32 || type == DType::Int64;
  const char kind = is_float(type) ? 'f' : (is_signed ? 's' : 'u');
  std::string to_float = fmt::format("cvt.rn.f32.{}{} %x, %raw;", kind, bits);
  if (type == DType::Float32) to_float = "mov.b32 %x, %raw;";
  if (type == DType::Float16) to_float = "cvt.f32.f16 %x, %raw;";
  if (type == DType::BFloat16) to_float = "mov.b32 %x, {0, %raw};";
  return fmt::format(fmt::runtime(kKernel), fmt::format("b{}", bits), bits / 8, to_float);
}

// Each stays loaded until the process ends.
cudaKernel_t kernel_for(DType type) {
  static std::mutex mutex;
  static std::map<DType, cudaKernel_t> kernels;
  const std::scoped_lock lock(mutex);
  cudaKernel_t& kernel = kernels[type];
  if (kernel != nullptr) return kernel;
  constexpr const char* kDoing = "loading the kernel that checks a run";
  kernel = cuda::find_kernel(cuda::load_library(source_for(type).c_str(), kDoing), "scan", kDoing);
  return kernel;
}

}  // namespace

void launch_scan(cudaStream_t stream, const void* data, DType type, size_t count,
                 const Bounds& bounds, uint32_t* flag) {
  constexpr size_t kThreads = 256;
  constexpr size_t kMostBlocks = 4096;
  if (count == 0) return;
  float low = bounds.low;
  float high = bounds.high;
  uint32_t nan = bounds.nan ? 1 : 0;
  uint32_t infinity = bounds.infinity ? 1 : 0;
  std::array<void*, 7> arguments = {static_cast<void*>(&data), &count, &low, &high, &nan, &infinity,
                                    static_cast<void*>(&flag)};
  const size_t blocks = std::min((count + kThreads - 1) / kThreads, kMostBlocks);
  cuda::launch_kernel(kernel_for(type), blocks, kThreads, arguments.data(), stream,
                      "checking a run");
}

}  // namespace hone
