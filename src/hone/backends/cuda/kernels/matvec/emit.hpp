#pragma once

#include "hone/backends/cuda/ir/matvec.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// Has one kernel store `result`, which is pointwise in one or two matvecs of the same rows, sizes
/// and encoding, and may be one itself.
void write_by_matvec(const ArrayPtr& result, const Arrays& matvecs, const Target& target);

}  // namespace hone::compiler
