#pragma once

// Cutting a model into smaller ones that run one after another.

#include <vector>

#include "hone/graph/model.hpp"

namespace hone {

struct StageLimits {
  size_t nodes = SIZE_MAX;
  /// Weights that the nodes of one stage read.
  size_t parameters = SIZE_MAX;
};

/// A stage reads the model's inputs and earlier stages' outputs by name. It goes beyond the limits
/// only where a value that is no tensor, or of no known type, would have to cross the cut.
/// A model within the limits gives one stage, which is its copy.
std::vector<Model> split_into_stages(const Model& model, const StageLimits& limits);

/// Turns the main graph's large constants into inputs, and returns their values.
TensorMap take_weights(Model& model);

}  // namespace hone
