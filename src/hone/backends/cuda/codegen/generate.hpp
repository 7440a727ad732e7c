#pragma once

// From the rule of an array to the kernel that stores it.

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// Which of a kernel's constants are arguments, and not part of its source. Sizes that vary always
/// are.
enum class Arguments { None, Integers, All };

/// A kernel before scheduling has finished it: its buffers are not numbered yet, and its numbers
/// still stand between marks, to become either literals or arguments.
struct Draft {
  Kernel kernel;
  Arrays reads;
  /// If set, it holds whatever the program's other kernels do.
  std::optional<Arguments> arguments = std::nullopt;
  Size bytes_read;  ///< Counted for the plain kernels only.
};

/// The plain kernel, which any array has: pointwise work with at most one reduction. It marks as
/// stored any reduction that does not fit. `twin` is a quantized copy of `array` to write as well.
Draft draft_kernel(const ArrayPtr& array, const ArrayPtr& twin = nullptr);
Draft draft_scatter(const ArrayPtr& array);

struct Declaration {
  std::string header;    ///< The file of kernels/ that it needs, if any.
  int least_blocks = 0;  ///< The CTAs that an SM must hold at once; 0 leaves it to the compiler.
  DType twin = DType::Undefined;
};

/// Wraps the body in the kernel's declaration.
Draft declare(const KernelWriter& writer, DType output, Kernel kernel,
              const Declaration& more = {});
/// Of the first element of `x`, which must lie in memory at even steps.
std::string address(KernelWriter& writer, const ArrayPtr& x);
/// The sizes as a list of ints in braces.
std::string braced(const Sizes& numbers);
/// Whether the value, as an output stores it, is one that its guard forbids.
Scalar is_lost(const Array& output, const Scalar& value);
/// Writes the numbers into the source or into the arguments. With `table`, the kernel can also look
/// up those that vary; see Kernel::looked_up.
void settle_numbers(Kernel& kernel, Arguments arguments, Bucket& bucket, bool table = false);

}  // namespace hone::compiler
