#pragma once

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// For a decoder's step, whose time goes with the number of its kernels. Each matvec takes over the
/// pointwise work after it, and two that a gate joins become one kernel. What follows from the
/// past's length alone, such as a causal mask, is computed where it is read.
void fuse_matvecs(const Arrays& outputs, const Target& target);

}  // namespace hone::compiler
