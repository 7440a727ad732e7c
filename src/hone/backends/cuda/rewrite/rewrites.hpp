#pragma once

// Passes that come before lowering. They write Gelu and Swish whatever the model's opset.

#include "hone/graph/model.hpp"

namespace hone::compiler {

/// Weights that the graph quantizes are stored in 8 bits, and equal Q/DQ nodes of one tensor become
/// one.
bool settle_quantization(Model& model);
/// A Concat, a MaxPool, a nearest Resize or a DepthToSpace whose result is only quantized takes
/// quantized inputs instead, which the kernels before it can write.
bool quantize_early(Model& model);
/// Tensors of 8 bits between convolutions get multiples of 16 or 32 channels.
bool pad_channels(Model& model);
/// Constants of 4 bits that are dequantized get a byte for each value.
bool widen_4bit_weights(Model& model);

/// GELU, SiLU and HardSwish that are spelled out become one node each.
bool fuse_activations(Model& model);
/// Matmuls of one tensor with several weights, as for Q, K and V, become one and a Split.
bool merge_projections(Model& model);
/// Where only the first or last token is read, the row-wise nodes before compute only that one.
bool skip_unread_rows(Model& model);
/// For a model that takes the phase of a spectrum, as Atan(imaginary / real). A real signal's first
/// and middle bins lie on the branch cut, where rounding decides between pi and -pi, and the
/// model's results follow that. So an STFT gets ONNX Runtime's own matrix, with its bias, as the
/// attribute kTransformTable. A bin that is exactly zero gets the phase 0, as from atan2, and not
/// NaN.
bool settle_phases(Model& model);
inline constexpr const char* kTransformTable = "hone_table";
inline constexpr int64_t kLongestTransform = 4096;
/// Gives exact 16-bit GELU the tanh form, and returns how many nodes that were.
size_t approximate_gelu(Model& model);

/// Whether it is a Q/DQ node with constant scales, no blocks and no offset.
bool is_symmetric(const Node& node);

struct Matrix {
  Tensor elements;
  /// For quantized weights: one for each column, or with a `block` for each so many of its rows.
  std::optional<Tensor> scales;
  int64_t block = 0;
};
/// The value, if it is a constant matrix or a dequantised one.
std::optional<Matrix> constant_matrix(const Value* value);

}  // namespace hone::compiler
