#pragma once

// From the rule of an array to the kernel that stores it.

#include "hone/compiler/code.hpp"
#include "hone/compiler/program.hpp"

namespace hone::compiler {

/// A kernel whose buffers are not numbered yet, and whose numbers are still marked.
struct Draft {
  Kernel kernel;
  Arrays reads;
};

/// Stores any reduction that cannot be fused.
Draft draft_kernel(const ArrayPtr& array);
Draft draft_scatter(const ArrayPtr& array);
/// Tiled kernels for an attention product: the one that suits most shapes, and with `all` others.
std::vector<Draft> draft_attention(const ArrayPtr& array, bool all);
/// The same for a product that has a Stem.
std::vector<Draft> draft_stem(const ArrayPtr& array, bool all);

/// Wraps the body in the kernel's declaration. `bounds` follows the threads in __launch_bounds__.
Draft declare(const Code& code, DType output, Kernel kernel, const std::string& bounds = "");
/// Writes the numbers into the source, or, for a generic kernel, into its arguments.
void settle_numbers(Kernel& kernel, bool generic);

}  // namespace hone::compiler
