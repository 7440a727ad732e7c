#pragma once

// Passes that leave a model's results as they are.

#include <functional>

#include "hone/graph/model.hpp"

namespace hone {

/// Runs a model that has no inputs. Throws Error if it cannot.
using Evaluator = std::function<TensorMap(const Model&)>;

/// All the passes below and those of legalize.hpp, until none finds anything.
void simplify(Model& model, const Evaluator& evaluate);

/// Identity, Dropout outside training, casts to the same type, and a cast that a lossless one
/// precedes.
bool remove_no_ops(Model& model);
/// Shape, Size and the parts of a shape that are fixed.
bool fold_shapes(Model& model);
/// Nodes that read only constants, except Q/DQ and those that would blow a constant up.
bool fold_constants(Model& model, const Evaluator& evaluate);
/// An If whose condition is constant becomes the branch that it takes.
bool inline_decided_branches(Model& model);
/// A sequence of a known length gives way to the tensors that it holds.
bool remove_sequences(Model& model);

/// BatchNorm and per-channel constants go into the weights of the convolution or Gemm before them.
bool fold_channel_affine(Model& model);

}  // namespace hone
