#include "hone/backends/cuda/lower/quantized.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/views.hpp"

namespace hone::compiler {
namespace {

ArrayPtr times(const ArrayPtr& a, const ArrayPtr& b) {
  return map(DType::Float32, {a, b}, [](const Scalars& v) { return v[0] * v[1]; });
}

// `x` as one axis, if it is the same all along the axes other than `axes`; else null.
ArrayPtr along(const ArrayPtr& x, const std::vector<size_t>& axes) {
  const auto strided = x->fixed ? as_strided(x) : std::nullopt;
  if (!strided) return nullptr;
  const bool varies = !same(strided->strides, Sizes(x->shape.size()));
  Sizes shape(x->shape.size(), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::count(axes, axis) > 0) {
      shape[axis] = varies ? x->shape[axis] : 1;
    } else if (!surely(strided->strides[axis] == 0)) {
      return nullptr;
    }
  }
  if (!is_constant(shape)) return nullptr;
  return reshape(view(x, shape, [](const Coordinates& at) { return at; }), {element_count(shape)});
}

// The scale has the shape of the quantized values.
std::optional<QuantizedOperand> find_quantized(const ArrayPtr& x) {
  if (x->dequantizes) return QuantizedOperand{x->sources[0], x->sources[1], x->name};
  if (is_float_cast(x)) return find_quantized(x->sources[0]);
  const auto inner = x->locate ? find_quantized(x->sources[0]) : std::nullopt;
  if (!inner) return std::nullopt;
  return QuantizedOperand{same_view(x, inner->quantized_values), same_view(x, inner->scale),
                          inner->node};
}

// A positive factor passes through these, and so costs nothing if it goes into the scales.
bool passes_factors(const Call& call) {
  return call.activation == Activation::None ||
         (call.activation == Activation::Clip && call.low == 0 && std::isinf(call.high));
}

// These forms take one special function, not two. Quantizing hides their error, 2^-12 of the input.
void use_rough_activation(Contraction& contraction) {
  const auto gated = [](const Scalar& x, const Scalar& argument) {
    return 0.5 * x * call("rough_tanh", {argument}) + 0.5 * x;
  };
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (contraction.call.activation == Activation::Silu)
    contraction.activate = [=](const Scalars& x) { return gated(x[0], 0.5 * x[0]); };
  if (contraction.call.activation == Activation::Gelu)
    contraction.activate = [](const Scalars& x) { return call("rough_gelu", {x[0]}); };
  if (contraction.call.activation == Activation::GeluTanh) {
    contraction.activate = [=](const Scalars& x) {
      return gated(x[0], x[0] * (kSlope + kSlope * 0.044715 * (x[0] * x[0])));
    };
  }
}

ArrayPtr with_quantized_output(const ArrayPtr& x, const Arrays& factors, DType type) {
  Contraction next = *x->contraction;
  const bool attends = next.call.kind == Call::Kind::Attention;
  // The plain kernel can write any type. It is the fastest for so little work, and the only one for
  // a matmul of 8 bits that does not suit the tiles.
  const bool is_tiny =
      surely(next.flops <= 1'000'000) ||
      (next.scale && next.call.kind == Call::Kind::Matmul && !suits_tiles(*x, x->type));
  if (is_8bit_operand(x->type) ||
      !(attends || next.stem || next.depthwise || is_tiny || suits_tiles(*x, type)))
    return nullptr;
  const std::vector<size_t> axes =
      attends ? std::vector<size_t>{1, 3} : std::vector{channel_axis(next, x->shape.size())};
  ArrayPtr output_scale = filled({1}, 1, DType::Float32);
  for (const ArrayPtr& factor : factors) {
    const ArrayPtr compact = along(factor, axes);
    if (!compact) return nullptr;
    output_scale = times(output_scale, compact);
  }
  if (next.scale && passes_factors(next.call) && uniform_value(output_scale) > 0) {
    next.scale = times(next.scale, output_scale);
    if (next.bias) next.bias = times(cast_array(next.bias, DType::Float32), output_scale);
    if (next.residual)
      next.residual_scale =
          next.residual_scale ? times(next.residual_scale, output_scale) : output_scale;
  } else {
    next.output_scale = output_scale;
  }
  if (is_half(x->type)) use_rough_activation(next);
  next.factors.clear();
  ArrayPtr result = contraction_array(type, x->shape, x->order, std::move(next), x->reduction);
  result->name = x->name;
  return result;
}

// Whether `x` is attention's heads with their padding cut off.
bool cuts_padding(const Array& x) {
  const Array* whole = x.locate ? x.sources[0].get() : nullptr;
  return whole != nullptr && whole->contraction && x.rank() == 4 && !x.undo &&
         whole->contraction->call.kind == Call::Kind::Attention &&
         same(whole->shape, {x.shape[0], x.shape[1], x.shape[2], ceil_div(x.shape[3], 8) * 8});
}

// The factors have the shape of `x`.
ArrayPtr push_down(const ArrayPtr& x, Arrays factors, DType type) {
  if (x->shared) return nullptr;
  if (x->contraction) return with_quantized_output(x, factors, type);
  if (x->undo || cuts_padding(*x)) {
    for (ArrayPtr& factor : factors) {
      factor = x->undo ? x->undo(factor) : along(factor, {});
      if (!factor) return nullptr;
      factor = expand(factor, x->sources[0]->shape);
    }
    const ArrayPtr quantized_values = push_down(x->sources[0], factors, type);
    return quantized_values ? same_view(x, quantized_values) : nullptr;
  }
  if (is_float_cast(x)) return push_down(x->sources[0], factors, type);
  if (x->factor) {
    factors.push_back(filled(x->shape, *x->factor, DType::Float32));
    return push_down(x->sources[0], factors, type);
  }
  if (!x->multiplies) return nullptr;
  const size_t own = x->sources[0]->fixed ? 1 : 0;
  factors.push_back(x->sources[1 - own]);
  return factors.back()->fixed ? push_down(x->sources[own], factors, type) : nullptr;
}

}  // namespace

std::optional<QuantizedOperand> as_quantized(const ArrayPtr& x, std::optional<size_t> axis) {
  std::optional<QuantizedOperand> quantized = x->empty() ? std::nullopt : find_quantized(x);
  if (!quantized) return std::nullopt;
  quantized->scale = along(quantized->scale, axis ? std::vector{*axis} : std::vector<size_t>());
  if (!quantized->scale) return std::nullopt;
  quantized->scale = cast_array(quantized->scale, DType::Float32);
  return quantized;
}

ArrayPtr dequantized(const QuantizedOperand& x, DType type) {
  ArrayPtr result = map(type, {x.quantized_values, parameter(x.scale)},
                        [](const Scalars& v) { return as(v[0], DType::Float32) * v[1]; });
  result->cheap = !result->fixed;
  result->dequantizes = true;
  result->name = x.node;
  return result;
}

ArrayPtr rearranged(const ArrayPtr& w, size_t axis, const Rearrangement& move,
                    const Rearrangement& move_scales) {
  const auto parts = as_quantized(w, axis);
  if (!parts) return move(w);
  return dequantized({move(parts->quantized_values),
                      move_scales(expand(parts->scale, {w->shape[axis]})), parts->node},
                     w->type);
}

ArrayPtr zero_padded_quantized(const ArrayPtr& x, const Sizes& pads) {
  auto parts = same(pads, Sizes(pads.size())) ? std::nullopt : as_quantized(x);
  if (!parts) return zero_padded(x, pads);
  parts->quantized_values = zero_padded(parts->quantized_values, pads);
  return dequantized(*parts, x->type);
}

std::optional<std::pair<ArrayPtr, ArrayPtr>> take_quantized_operands(Contraction& contraction,
                                                                     const ArrayPtr& x,
                                                                     const ArrayPtr& w,
                                                                     size_t channel_axis) {
  const Size channels = w->shape[channel_axis];
  // The most INT8 multiply-adds that a 32-bit accumulator is sure to hold.
  if (!w->fixed || w->size() / channels >= 1 << 17) return std::nullopt;
  const auto weights = as_quantized(w, channel_axis);
  const auto input = weights ? as_quantized(x) : std::nullopt;
  if (!weights || !input || input->quantized_values->type != weights->quantized_values->type)
    return std::nullopt;
  contraction.scale = expand(times(input->scale, weights->scale), {channels});
  contraction.origin = weights->node;
  return std::pair(input->quantized_values, weights->quantized_values);
}

ArrayPtr quantize_in_epilogue(const ArrayPtr& x, const ArrayPtr& output_scale, DType type) {
  return x->empty() ? nullptr : push_down(x, {expand(output_scale, x->shape)}, type);
}

ArrayPtr parameter(const ArrayPtr& x) {
  ArrayPtr result = stored_copy(cast_array(x, DType::Float32), row_major(x->shape.size()));
  result->copies = false;
  return result;
}

}  // namespace hone::compiler
