#pragma once

// INT8 and FP8, as symmetric Q/DQ nodes.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hone/precision/half/narrow.hpp"

namespace hone {

/// The mean of each channel of a tensor before and after it is quantised.
struct ChannelMeans {
  std::vector<float> exact;
  std::vector<float> quantized;
};

struct QuantizeOptions {
  DType type = DType::Int8;
  /// Round the scales to FP16, so that the nodes around them can be narrowed.
  bool half_scales = false;
  /// By tensor: its range divided by 127, as in TensorRT's calibration cache, for FP8 too.
  std::map<std::string, float> scales;
  /// Where these are known, the reader's bias makes up for the mean error.
  std::map<std::string, ChannelMeans> means;
  Reasons keep;
  /// See Recipe::integer_kernels.
  bool integer_kernels = false;
};

/// One contraction and the activations that are quantised along with it.
struct Site {
  Node* node = nullptr;
  /// The contraction's own activations.
  std::vector<Use> operands;
  /// Residual and pooling inputs, which let TensorRT fuse the nodes after a convolution into it.
  std::vector<Use> companions;
  /// A convolution's result, after any Relu or Clip. A CPU has an integer kernel for the
  /// convolution only if this is quantised too. Null for other contractions.
  Value* result = nullptr;
};

/// The contractions that can run in 8 bits, in order. `refused` gains the others.
std::vector<Site> find_sites(const Model& model, Reasons* refused = nullptr);

/// Gives one scale to tensors that only a Concat or MaxPool separates, and to those that are joined
/// from the same part, where that costs little. A back end can then keep them in 8 bits throughout.
void share_scales(const Model& model, std::map<std::string, float>& scales);

/// Inserts Q/DQ nodes. Returns the contractions that it left alone.
Reasons quantize(Model& model, const QuantizeOptions& options);

/// The scale that is written for a tensor whose entry in QuantizeOptions::scales is `int8_scale`.
float written_scale(float int8_scale, DType type, bool half_scales);

struct QuantizedWeights {
  Tensor quantized;
  std::vector<float> scales;
};

/// One scale for each entry of `axis`. `biases`, if given, are in units of the input's scale.
QuantizedWeights quantize_weights(const Tensor& weights, int64_t axis, DType type, bool half_scales,
                                  const std::vector<float>& biases = {});

/// A tensor's values in INT8 or FP8, given a scale for each channel along `axis`.
Tensor encode_weights(std::span<const float> values, const Shape& shape, int64_t axis,
                      const std::vector<float>& scales, DType type);

}  // namespace hone
