#pragma once

#include "hone/graph/model.hpp"

namespace hone {

/// Rewrites what TensorRT rejects into an equal form that it takes: moved uint8 data, CastLike,
/// operands of mixed types, uint8 Q/DQ around 128, quantised int32 biases, and lists as Range's
/// limits.
bool legalize(Model& model);

/// Opset 20 renamed GridSample's modes, and TensorRT's parser takes the new names for "nearest".
/// The result is no longer valid ONNX.
bool use_old_grid_sample_modes(Model& model);

/// Weights with one scale become floats if they are uint8 or have a zero point other than 0, as
/// TensorRT takes neither. So does a table whose rows are gathered before they are dequantized.
bool dequantize_offset_weights(Model& model);

/// Gives recurrent layers the zeros that they start from, as TensorRT 10's own are always FP32.
bool add_initial_states(Model& model);

/// Stored INT8 weights become floats with a Q in front of their DQ, the only form TensorRT 8 reads.
bool spell_out_weight_quantization(Model& model);

}  // namespace hone
