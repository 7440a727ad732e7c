#pragma once

#include "hone/runtime/dimensions.hpp"

namespace hone::compiler {

/// The shapes that get a program of their own, in which cuDNN and cuBLASLt compete too: the
/// profile's opt shapes, and those with its least and its largest batch. The largest is left out if
/// it is over 32 times the opt batch, as it then is a bound and not a plan.
std::vector<ShapeMap> tuned_shapes(const Profile& profile, const Dimensions& dimensions);

}  // namespace hone::compiler
