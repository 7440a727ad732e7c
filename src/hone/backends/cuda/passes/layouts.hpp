#pragma once

#include "hone/backends/cuda/ir/contraction.hpp"

namespace hone::compiler {

/// Makes a contraction's operands lie in memory as the kernels and the libraries want them.
void place_operands(Array& array, const Target& target);

}  // namespace hone::compiler
