#pragma once

#include "hone/graph/model.hpp"

namespace hone {

/// Outputs that have a value for each token become 0 wherever the input `mask`, as [batch, token],
/// is. No result then depends on what a padded token gives, so a back end need not compute that.
void zero_padding(Model& model, const std::string& mask);

}  // namespace hone
