#pragma once

// What cuBLASLt and cuDNN have in common.

#include <functional>
#include <span>
#include <string>

#include "hone/backends/cuda/ir/program.hpp"
#include "hone/backends/gpu/check.hpp"

namespace hone::cuda {

using compiler::Call;
using compiler::Operand;
using hone::check;

/// Where a routine runs, and on what.
struct Launch {
  cudaStream_t stream = nullptr;
  /// By the program's numbers.
  std::span<void* const> buffers;
  void* workspace = nullptr;

  void* address(const Operand& operand) const {
    return static_cast<char*>(buffers[operand.buffer]) +
           operand.offset * bit_width(operand.type) / 8;
  }
};

/// A library's kernel for all calls with one signature. Safe to run from several threads.
struct Routine {
  std::string label;
  size_t workspace = 0;
  std::function<void(const Call&, const Launch&)> run;
  /// The bytes from which its library makes it again.
  std::function<std::string()> save;
};

/// Builds a routine, which may compile. Throws Error if the library refuses.
using RoutineBuilder = std::function<Routine()>;

struct Search {
  /// 0 takes the library's first choice among the kernels that need no compiling.
  int effort = 0;
  bool tf32 = false;
  size_t workspace = 0;
};

/// A matrix operand as BLAS sees it.
struct MatrixLayout {
  explicit MatrixLayout(const Operand& x)
      : row_major(x.shape[2] == 1 || x.strides[2] == 1),
        pitch(std::max(x.strides[row_major ? 1 : 2], x.shape[row_major ? 2 : 1])) {}

  bool row_major;
  int64_t pitch;
};

}  // namespace hone::cuda
