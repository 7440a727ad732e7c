#include "hone/backends/gpu/rows.hpp"

#include <algorithm>
#include <array>

#include "hone/backends/gpu/cuda12.hpp"

namespace hone {
namespace {

constexpr size_t kMostCopies = 64;
constexpr size_t kThreads = 256;
constexpr size_t kMostBlocks = 65535;

// In PTX, as in scan.cpp. The grid's x is the row and its y the copy. The CTAs along z stride over
// the row.
constexpr const char* kKernel = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry copy_rows(.param .align 8 .b8 copies[3072]) {
  .reg .pred %done, %has_source;
  .reg .b32 %number, %word;
  .reg .b64 %copy, %row, %rows, %target, %source, %pitch, %size, %i, %at;
  mov.u64 %copy, copies;
  mov.u32 %number, %ctaid.y;
  mad.wide.u32 %copy, %number, 48, %copy;
  mov.u32 %number, %ctaid.x;
  cvt.u64.u32 %row, %number;
  ld.param.u64 %rows, [%copy + 40];
  setp.ge.u64 %done, %row, %rows;
  @%done bra last;
  ld.param.u64 %target, [%copy];
  ld.param.u64 %pitch, [%copy + 8];
  mad.lo.u64 %target, %row, %pitch, %target;
  ld.param.u64 %source, [%copy + 16];
  setp.ne.u64 %has_source, %source, 0;
  ld.param.u64 %pitch, [%copy + 24];
  mad.lo.u64 %source, %row, %pitch, %source;
  ld.param.u64 %size, [%copy + 32];
  mov.u32 %number, %ctaid.z;
  mov.u32 %word, %tid.x;
  mad.lo.u32 %number, %number, 256, %word;
  mul.wide.u32 %i, %number, 4;
  mov.u32 %number, %nctaid.z;
  mul.wide.u32 %pitch, %number, 1024;
  mov.u32 %word, 0;
next:
  setp.ge.u64 %done, %i, %size;
  @%done bra last;
  add.u64 %at, %source, %i;
  @%has_source ld.global.u32 %word, [%at];
  add.u64 %at, %target, %i;
  st.global.u32 [%at], %word;
  add.u64 %i, %i, %pitch;
  bra next;
last:
  ret;
}
)";
static_assert(sizeof(RowCopy) == 48 && kMostCopies * sizeof(RowCopy) == 3072 && kThreads == 256);

}  // namespace

bool suits_row_kernel(const RowCopy& copy) {
  const uintptr_t all = reinterpret_cast<uintptr_t>(copy.target) | copy.target_pitch |
                        reinterpret_cast<uintptr_t>(copy.source) | copy.source_pitch | copy.size;
  return all % 4 == 0 && copy.rows <= INT32_MAX;
}

void launch_row_copies(cudaStream_t stream, std::span<const RowCopy> copies) {
  constexpr const char* kDoing = "copying a state";
  static cudaKernel_t kernel =
      cuda::find_kernel(cuda::load_library(kKernel, kDoing), "copy_rows", kDoing);
  for (size_t first = 0; first < copies.size(); first += kMostCopies) {
    const auto some = copies.subspan(first, std::min(kMostCopies, copies.size() - first));
    std::array<RowCopy, kMostCopies> table{};
    std::ranges::copy(some, table.begin());
    const size_t rows = std::ranges::max(some, {}, &RowCopy::rows).rows;
    const size_t size = std::ranges::max(some, {}, &RowCopy::size).size;
    if (rows == 0 || size == 0) continue;
    // Four words for each thread.
    const dim3 grid(rows, some.size(), std::min(size / (16 * kThreads) + 1, kMostBlocks));
    void* argument = table.data();
    cuda::launch_kernel(kernel, grid, kThreads, &argument, stream, kDoing);
  }
}

}  // namespace hone
