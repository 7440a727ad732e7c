#pragma once

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// Makes one kernel of each squeeze-and-excitation block, with the pointwise work after it. Apart,
/// its four or more small kernels spend most of their time waiting for each other.
void fuse_excitations(const Arrays& outputs, const Target& target);

}  // namespace hone::compiler
