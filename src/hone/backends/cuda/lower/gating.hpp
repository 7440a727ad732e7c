#pragma once

// Gated linear units, such as SwiGLU and GEGLU: an activation of one projection times another.

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// `a` times `b` as one contraction, if they are the halves of such a unit and the target has a
/// kernel for it; else null. The projections may be two matmuls, or halves of one.
ArrayPtr gated_product(const ArrayPtr& a, const ArrayPtr& b, const Target& target);

}  // namespace hone::compiler
