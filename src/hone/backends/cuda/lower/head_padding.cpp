#include "hone/backends/cuda/lower/head_padding.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/lower/quantized.hpp"

namespace hone::compiler {
namespace {

// `x` with each run of `width` along its last axis padded to `padded`.
ArrayPtr spread(const ArrayPtr& x, int64_t width, int64_t padded) {
  Sizes shape = x->shape;
  shape.back() = shape.back() / width * padded;
  const ArrayPtr runs = reshape(x, {x->size() / width, width});
  return reshape(zero_padded(runs, {0, 0, 0, padded - width}), shape);
}

bool is_projection(const Array& x) {
  const auto& contraction = x.contraction;
  return contraction && contraction->call.kind == Call::Kind::Matmul && !is_8bit_operand(x.type) &&
         !contraction->activate && !contraction->up && !contraction->residual &&
         contraction->operands[1]->fixed && surely(contraction->operands[1]->shape[0] == 1);
}

// The projection without its bias, and with each head's columns padded.
ArrayPtr with_padded_columns(const Array& array, int64_t width, int64_t padded) {
  const Contraction& projection = *array.contraction;
  const ArrayPtr weights = spread(projection.operands[1], width, padded);
  if (!projection.scale) return matmul(projection.operands[0], weights);
  return matmul(dequantized({projection.operands[0], filled({1}, 1, DType::Float32)}, array.type),
                dequantized({weights, spread(projection.scale, width, padded), projection.origin},
                            array.type));
}

// The heads with their padding, if `a` is those side by side with it cut off; else null.
ArrayPtr with_their_padding(const ArrayPtr& a) {
  ArrayPtr whole = a;
  while (whole->locate) whole = whole->sources[0];
  if (!whole->contraction || whole->contraction->call.kind != Call::Kind::Attention ||
      !is_constant({whole->shape[1], a->shape.back()}))
    return nullptr;
  const int64_t heads = whole->shape[1].pinned();
  const int64_t padded = whole->shape[3].pinned();
  const int64_t width = a->shape.back().pinned() / heads;
  const Size rows = whole->shape[0] * whole->shape[2];
  if (width >= padded || !surely(a->shape.back() == heads * width) ||
      !surely(a->size() == rows * heads * width))
    return nullptr;
  const auto strided = as_strided(reshape(a, {rows, heads, width}));
  if (!strided || !surely(strided->offset == 0) ||
      !is_packed(*strided, {rows, heads, padded}, row_major(3)))
    return nullptr;
  return whole;
}

}  // namespace

ArrayPtr with_whole_pieces(const ArrayPtr& x) {
  const int64_t width = x->shape[3].pinned();
  const int64_t padded = ceil_div(width, 8) * 8;
  if (width == padded) return x;
  const auto strided = as_strided(x);
  const auto is_whole = [&](const Size& step) { return step.alignment() % width == 0; };
  if (!strided || !is_projection(*strided->base) || !is_whole(strided->base->shape.back()) ||
      !is_whole(strided->offset) || !surely(strided->strides[3] == 1) ||
      !std::all_of(strided->strides.begin(), strided->strides.end() - 1, is_whole))
    return zero_padded(x, {0, 0, 0, 0, 0, 0, 0, padded - width});

  const ArrayPtr wider = derive(strided->base, fmt::format("heads of {}", width), [&] {
    const Contraction& projection = *strided->base->contraction;
    ArrayPtr y = with_padded_columns(*strided->base, width, padded);
    if (projection.bias) y = with_addend(y, spread(projection.bias, width, padded), false);
    y->name = strided->base->name;
    return y;
  });
  return view(reshape(wider, {wider->size()}), {x->shape[0], x->shape[1], x->shape[2], padded},
              [=](const Coordinates& at) {
                Index head = strided->offset / width;
                for (size_t axis = 0; axis < 3; ++axis)
                  head = head + at[axis] * (strided->strides[axis] / width);
                return Coordinates{head * padded + at[3]};
              });
}

ArrayPtr multiply_padded_heads(const ArrayPtr& a, const ArrayPtr& weights) {
  if (!weights->fixed || weights->rank() != 2) return nullptr;
  auto left = as_quantized(a);
  auto right = left ? as_quantized(weights, 1) : std::nullopt;
  const ArrayPtr whole = with_their_padding(right ? left->quantized_values : a);
  if (!whole) return nullptr;
  const int64_t heads = whole->shape[1].pinned();
  const int64_t padded = whole->shape[3].pinned();
  Sizes shape = a->shape;
  shape.back() = heads * padded;
  const ArrayPtr rows = reshape(transpose(whole, {0, 2, 1, 3}), shape);
  const auto with_padded_rows = [&](const ArrayPtr& x) {
    return transpose(spread(transpose(x), a->shape.back().pinned() / heads, padded));
  };
  if (!right) return matmul(rows, with_padded_rows(weights));
  left->quantized_values = rows;
  right->quantized_values = with_padded_rows(right->quantized_values);
  return matmul(dequantized(*left, a->type), dequantized(*right, a->type));
}

}  // namespace hone::compiler
