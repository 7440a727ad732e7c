// Rewrites operators that stand for several others into those others. A new node has the one that
// it came from as its origin, and results keep their names.

#pragma once

#include <functional>

#include "hone/graph/model.hpp"

namespace hone {

/// ONNX Runtime's own operators, mostly of the domain com.microsoft, become standard ones. A node
/// in a form that no rule knows stays as it is. The opset is raised as far as the rules need.
bool expand_contrib_operators(Model& model);

/// A copy without those, and without the standard operators that GPU back ends lack: the integer
/// forms, RotaryEmbedding, and those for a cache of a fixed size.
Model expanded_for_gpu(const Model& source);

/// What a cache of a fixed size needs, and ONNX Runtime 1.24 does not do: it lacks TensorScatter,
/// and its Attention ignores `nonpad_kv_seqlen`.
void expand_fixed_caches(Model& model);

/// Puts ONNX's definition in place of each node that `lacks` and that ONNX defines as a function.
bool expand_functions(Model& model, const std::function<bool(const Node&)>& lacks);

}  // namespace hone
