#pragma once

// Attention's kernels load 8 features at once, so narrower heads are padded with zeros. Those
// change no score, and their results are cut off. Where the heads come from a matmul and go to one,
// padding their weights saves the copies.

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

/// `x`, as [batch, head, token, feature], with a multiple of 8 features.
ArrayPtr with_whole_pieces(const ArrayPtr& x);

/// The matmul, if `a` is attention's heads side by side with their padding cut off; else null.
ArrayPtr multiply_padded_heads(const ArrayPtr& a, const ArrayPtr& weights);

}  // namespace hone::compiler
