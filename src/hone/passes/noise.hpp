#pragma once

#include "hone/graph/model.hpp"

namespace hone {

/// Whether freeze_noise() replaces the node: it draws normal or uniform numbers.
bool draws_noise(const Node& node);

/// Each such node gives the same numbers in every run from now on, and in every conversion of the
/// model. They follow from its name and its seed. A row that grows keeps the numbers that it had.
bool freeze_noise(Model& model);

}  // namespace hone
