#pragma once

#include "hone/compiler/array.hpp"

namespace hone::compiler {

/// Stores the operands of products, and whatever two kernels would else both compute.
void choose_stored(const Arrays& outputs);

}  // namespace hone::compiler
