#pragma once

// The two ends of a decoder's step.

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

/// The most logits of a row that chosen_tokens() takes.
inline constexpr int64_t kLargestVocabulary = 1 << 22;

/// A token for each row of `logits`; see choice.cuh. `settings` are the temperature, top-k and
/// top-p, and `draws` has one for each row.
ArrayPtr chosen_tokens(const ArrayPtr& logits, const ArrayPtr& settings, const ArrayPtr& draws);

/// The elements of many small arrays of one type, one after another. It works them out anew, and so
/// makes no other kernel store them.
ArrayPtr collected(const Arrays& parts);

}  // namespace hone::compiler
