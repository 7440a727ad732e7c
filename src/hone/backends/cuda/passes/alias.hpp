#pragma once

#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// Removes steps that only copy. The buffers that such a step read become ranges of its result, so
/// the steps that write them write the result. A Concat along the outermost axis then costs
/// nothing, and a scatter works in place.
void alias_buffers(Program& program);

}  // namespace hone::compiler
