#pragma once

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

/// For a stored array, the quantized one of its shape that the same kernel is to write as a second
/// output.
using Twins = std::map<ArrayPtr, ArrayPtr>;

/// Gives each quantized copy to the kernel that writes its source or, unless the program is
/// `in_stages`, to one that reads that too.
Twins pair_quantized_copies(const Arrays& outputs, bool in_stages);

}  // namespace hone::compiler
