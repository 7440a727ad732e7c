#pragma once

// What passes need to know about operators beyond their schemas.

#include <optional>
#include <unordered_set>
#include "hone/graph/model.hpp"

namespace hone {

/// A contraction is a matmul, a convolution or one of their kin, such as Einsum and Attention: the
/// work that tensor cores and narrow types speed up.
bool is_contraction(const Node& node);
/// Whether the outputs only hold copies of the inputs' elements.
bool is_movement(const Node& node);
/// Whether the node reads no more of its input than the shape.
bool reads_shape_only(const Node& node);
/// Whether the node can give different results for the same inputs.
bool is_random(const Node& node);
/// Whether the output has a moderate range, however large the input is.
bool is_bounded(const Node& node);

/// The graph's own values that its inputs' elements, and not just their shapes, have a part in.
std::unordered_set<const Value*> data_dependent_values(const Graph& graph);

/// The first of the axes whose sizes a Shape node gives, and the one after the last.
std::pair<int64_t, int64_t> yielded_axes(const Node& shape, int64_t rank);

/// How many terms a contraction adds for each of its results, if the shapes tell.
std::optional<int64_t> summed_length(const Node& contraction);

/// Whether the value comes from a softmax over its last axis, or from a linear layer.
bool is_head(const Value& value);

/// Twice the multiply-adds of a contraction, 0 for other nodes, nothing if a shape is unknown.
std::optional<double> count_flops(const Node& node);
/// The elements of its constant inputs.
size_t count_parameters(const Node& node);

/// Whether the model has Q/DQ nodes, or quantizes its activations as it runs.
bool has_quantization(const Model& model);
/// Whether a Q/DQ node has quantized values that are no plain integers, such as FP8, or 16-bit
/// scales.
bool has_narrow_float_quantization(const Model& model);

}  // namespace hone
