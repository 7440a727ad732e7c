#pragma once

// Q/DQ nodes in contractions: finding the quantized values beneath an operand, and having an
// epilogue quantize its results.

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

/// A dequantized array, as its 8-bit values and their scale.
struct QuantizedOperand {
  ArrayPtr quantized_values;
  ArrayPtr scale;
  std::string node;  ///< The DequantizeLinear.
};

/// `x` as quantized values with one scale, or with one for each place along `axis`. The scale has
/// one axis.
std::optional<QuantizedOperand> as_quantized(const ArrayPtr& x,
                                             std::optional<size_t> axis = std::nullopt);

/// The reverse, for a scale that broadcasts to the values.
ArrayPtr dequantized(const QuantizedOperand& x, DType type);

using Rearrangement = std::function<ArrayPtr(const ArrayPtr&)>;
/// Weights that `move` has put in another order, or among zeros. Quantized ones stay so, if their
/// scales lie along `axis`: `move_scales` is given those as one axis, and spreads them to broadcast
/// to the result.
ArrayPtr rearranged(const ArrayPtr& w, size_t axis, const Rearrangement& move,
                    const Rearrangement& move_scales);
/// `x` with zeros at the ends of its axes, as zero_padded() has them. It stays quantized if it has
/// one scale.
ArrayPtr zero_padded_quantized(const ArrayPtr& x, const Sizes& pads);

/// Makes the contraction multiply in 8 bits if its operands allow that, and returns those operands.
/// `channel_axis` is that of the results in `w`.
std::optional<std::pair<ArrayPtr, ArrayPtr>> take_quantized_operands(Contraction& contraction,
                                                                     const ArrayPtr& x,
                                                                     const ArrayPtr& w,
                                                                     size_t channel_axis);

/// `x` times `output_scale` in 8 bits, written by the epilogue of the contraction that `x` comes
/// from; or null if there is none.
ArrayPtr quantize_in_epilogue(const ArrayPtr& x, const ArrayPtr& output_scale, DType type);

/// `x` as FP32 that kernels load. Layers that differ only in such numbers share their kernels.
ArrayPtr parameter(const ArrayPtr& x);

}  // namespace hone::compiler
