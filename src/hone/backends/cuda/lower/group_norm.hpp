#pragma once

// Group and instance norms of an image whose channels are last in memory.

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

/// Whether normalize_groups() is the way for `x`, as [batch, channel, ...].
bool has_channels_last(const ArrayPtr& x);

/// `gain` and `bias` have one entry for each channel, or for each group.
ArrayPtr normalize_groups(const ArrayPtr& x, int64_t groups, const ArrayPtr& gain,
                          const ArrayPtr& bias, double epsilon);

}  // namespace hone::compiler
