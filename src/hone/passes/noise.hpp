#pragma once

#include "hone/graph/model.hpp"

namespace hone {

/// Whether freeze_noise() replaces the node: it draws normal or uniform numbers.
bool draws_noise(const Node& node);

/// What such a node then gives: at a place along the last axis, in the row that has so many before
/// it, the entry (row * kNoiseRowStep + place) of this table, which repeats.
Tensor frozen_noise_table(const Node& node);
inline constexpr int64_t kNoiseRowStep = 7919;

/// Each such node gives the same numbers in every run from now on, and in every conversion of the
/// model. They follow from its name and its seed. A row that grows keeps the numbers that it had.
bool freeze_noise(Model& model);

}  // namespace hone
