#pragma once

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// For a stored array, the quantized one of its shape that the same kernel is to write as a second
/// output.
using Twins = std::map<ArrayPtr, ArrayPtr>;

/// Each array after its sources.
std::vector<Array*> sorted(const Arrays& outputs);

/// Gives the operands of contractions the layouts that their kernels read, by copies if need be.
void choose_layouts(const Arrays& outputs, const Target& target);
/// Decides what else reaches memory: whatever two kernels would else both compute.
void materialize(const Arrays& outputs);
/// Gives each quantized copy to the kernel that writes its source or, unless the program is
/// `in_stages`, to one that reads that too.
Twins pair_quantized_copies(const Arrays& outputs, bool in_stages);

}  // namespace hone::compiler
