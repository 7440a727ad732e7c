#pragma once

// What the kernels for compute capability 9.0 need from their generators.

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

enum class Operands {
  /// Both in shared memory, and K-major.
  Shared,
  /// The same with the first in registers.
  Registers,
  /// The first in registers; the second is contiguous along the results.
  RegistersByRows,
};

/// Declares the lambda `name(sums, x, w, add)`: one wgmma for 64 rows and these columns.
void write_instruction(KernelWriter& writer, const std::string& name, DType type, int64_t columns,
                       Operands operands = Operands::Shared);

/// A TMA descriptor of `x`, whose sizes and strides are left to fill in.
TensorMap map_of(KernelWriter& writer, const ArrayPtr& x, int64_t span, int64_t rows);

}  // namespace hone::compiler
