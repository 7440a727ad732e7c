// QuantizeLinear and DequantizeLinear. Contractions take over those that are symmetric and in 8
// bits.

#include <algorithm>

#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/backends/cuda/lower/quantized.hpp"

namespace hone::compiler {
namespace {

// A scale or zero point in a shape that broadcasts to the first input's.
ArrayPtr spread(const Op& op, const ArrayPtr& x) {
  const int64_t block = op.integer("block_size", 0);
  if (x->is_single()) return reshape(x, {});
  const size_t axis = op.axis(1);
  if (block == 0) {
    require(x->size() == op[0]->shape[axis], "it needs one scale, or one for each channel");
    return along_first_axis(x, op[0]->shape.size() - axis - 1);
  }
  Sizes blocks = op[0]->shape;
  blocks[axis] = ceil_div(blocks[axis], std::max<int64_t>(block, 1));
  require(block > 0 && agree(x->shape, blocks), "it needs one scale for each block");
  return view(x, op[0]->shape, [=](Coordinates at) {
    at[axis] = at[axis] / block;
    return at;
  });
}

bool is_symmetric(const Op& op) { return !op.optional(2) || uniform_value(op[2]) == 0; }

// Dividing decides the ties as ONNX does. Where the input is in 16 bits, or only cast from those,
// that is lost in its rounding.
ArrayPtr divided(const ArrayPtr& x, const ArrayPtr& scale, const ArrayPtr& output_scale) {
  if ((is_half(x->type) || (is_float_cast(x) && is_half(x->sources[0]->type))) && scale->fixed)
    return map(DType::Float32, {x, parameter(output_scale)},
               [](const Scalars& v) { return v[0] * v[1]; });
  return map(DType::Float32, {x, scale},
             [](const Scalars& v) { return as(v[0], DType::Float32) / v[1]; });
}

Results quantize(const Op& op) {
  const auto named = static_cast<DType>(op.integer("output_dtype", 0));
  const DType type =
      op.optional(2) ? op[2]->type : (named != DType::Undefined ? named : DType::UInt8);
  if (!is_supported(type)) throw unsupported("it has no kernels for " + to_string(type));
  require_saturation(op, type);
  const ArrayPtr scale = spread(op, op[1]);
  const ArrayPtr output_scale =
      map(DType::Float32, {scale}, [](const Scalars& v) { return 1 / v[0]; });
  if (is_symmetric(op) && is_8bit_operand(type)) {
    if (ArrayPtr fused = quantize_in_epilogue(op[0], output_scale, type)) return fused;
  }
  const ArrayPtr steps = divided(op[0], scale, output_scale);
  if (is_symmetric(op))
    return map(type, {steps}, [type](const Scalars& v) { return saturate(v[0], type); });
  return map(type, {steps, spread(op, op[2])}, [type](const Scalars& v) {
    return saturate((is_float(type) ? v[0] : call("rint", {v[0]})) + v[1], type);
  });
}

Results dequantize(const Op& op) {
  const auto named = static_cast<DType>(op.integer("output_dtype", 0));
  const DType type = named != DType::Undefined ? named : op[1]->type;
  const ArrayPtr scale = spread(op, op[1]);
  ArrayPtr result = is_symmetric(op)
                        ? map(type, {op[0], scale},
                              [](const Scalars& v) { return as(v[0], DType::Float32) * v[1]; })
                        : map(type, {op[0], scale, spread(op, op[2])}, [](const Scalars& v) {
                            return (as(v[0], DType::Float32) - v[2]) * v[1];
                          });
  Array& own = result->broadcasts ? *result->sources[0] : *result;
  own.cheap = !own.fixed;
  own.dequantizes = is_symmetric(op) && is_8bit_operand(op[0]->type) &&
                    !op.target.in_floats.contains(op.node.name());
  return result;
}

}  // namespace

void require_saturation(const Op& op, DType type) {
  if (type == DType::Float8E4M3 && !op.flag("saturate", true))
    throw unsupported("it makes FP8 without saturating");
}

Rules quantization_rules() {
  return {{"DequantizeLinear", dequantize}, {"QuantizeLinear", quantize}};
}

}  // namespace hone::compiler
