#pragma once

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// Each array after its sources.
std::vector<Array*> sorted(const Arrays& outputs);

/// Gives the operands of contractions the layouts that their kernels read, by copies if need be.
void choose_layouts(const Arrays& outputs, const Target& target);
/// Decides what else reaches memory: whatever two kernels would else both compute.
void materialize(const Arrays& outputs);

}  // namespace hone::compiler
