#pragma once

// Weight-only quantization: a matmul's weights in INT4, INT8 or FP8, with a scale for each block of
// a column, read through DequantizeLinear. Activations stay as they are.

#include <map>
#include <string>
#include <vector>

#include "hone/precision/half/narrow.hpp"

namespace hone {

struct BlockOptions {
  DType type = DType::Undefined;  ///< Undefined leaves the weights alone.
  int64_t block = 0;
  /// By a matmul's input: the mean square of each channel. Where it is known, the scales spare the
  /// weights that large activations meet.
  std::map<std::string, std::vector<float>> energies;
};

struct BlockWeights {
  Tensor quantized;  ///< [K, N]
  Tensor scales;     ///< [blocks, N], in FP32, though FP16 holds each.
  /// The mean square of the error that they add to the results, over that of the results.
  double noise = 0;
};

/// The matmuls of the main graph and its bodies whose weights can be quantized so.
std::vector<Node*> find_block_sites(const Model& model);
BlockWeights quantize_blocks(const Node& matmul, const BlockOptions& options);
/// All that can be, but for the nodes to `keep`. Returns those of them that it left alone.
Reasons quantize_weights_in_blocks(Model& model, const BlockOptions& options, const Reasons& keep);

}  // namespace hone
