#pragma once

#include "hone/runtime/dimensions.hpp"

namespace hone::compiler {

/// Values of the dimensions that stand for all shapes of the profile: every one if they are few,
/// else its corners, each size of each dimension, and seeded draws that are even on a log scale.
/// `dimensions` are those within the profile. The model need not take them all.
std::vector<Shape> sample_points(const Dimensions& dimensions, const Profile& profile);

}  // namespace hone::compiler
