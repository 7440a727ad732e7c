#pragma once

// Selections that are small enough for one kernel, where several passes would each cost a launch.

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

inline constexpr int64_t kMostCompacted = 32 << 10;

/// For a vector of at most that length, in int32 and one longer: the positions of the elements that
/// are not zero, then zeros, and last their count.
ArrayPtr compacted(const ArrayPtr& x);

/// Whether an element comes before another, given both values and then both positions.
using Precedes = std::function<Scalar(const Scalar&, const Scalar&, const Scalar&, const Scalar&)>;
/// For each row of a matrix, the positions of its first `k` elements in that order, in int32.
ArrayPtr ranked_positions(const ArrayPtr& values, const Size& k, const Precedes& precedes);

}  // namespace hone::compiler
