#pragma once

// What texts and sounds share: each is one sequence, along the last axis of its inputs.

#include "hone/data/preprocess/preprocess.hpp"

namespace hone {

/// Those that the input takes: its own if it is fixed, and else the options'.
Lengths lengths_for(const TensorSpec& input, const Preprocess& options);

/// The values in the input's type and rank, with sizes of 1 in front. Throws if they do not fit it.
Tensor as_one_sample(const Tensor& values, const TensorSpec& input);

}  // namespace hone
