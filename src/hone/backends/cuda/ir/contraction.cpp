#include "hone/backends/cuda/ir/contraction.hpp"

#include <algorithm>
#include <ranges>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/lower/quantized.hpp"

namespace hone::compiler {
namespace {

Scalar pooled(KernelWriter& writer, const Contraction& contraction, const Coordinates& at) {
  const auto whole = [&](const Coordinates& place) {
    return finish(writer, contraction, place, contraction.sum(writer, contraction, place));
  };
  if (!contraction.stem || !contraction.stem->pool) return whole(at);
  const Sizes& sums = contraction.stem->filter.output;
  return over_window(writer, *contraction.stem->pool, Reducer::Max, contraction.call.type, at,
                     [&](const Coordinates& place) {
                       return whole(nearest_inside(writer, place, {0, 0, sums[0], sums[1]}));
                     });
}

Scalar up_projection(KernelWriter& writer, const Contraction& gate, const Coordinates& at) {
  const UpProjection& up = gate.up.value();
  const Contraction plain{.call = gate.call, .operands = {gate.operands[0], up.weights}};
  Scalar sum = gate.sum(writer, plain, at);
  if (up.scale) sum = sum * writer.at(up.scale, {at.back()});
  return up.bias ? sum + writer.at(up.bias, {at.back()}) : sum;
}

Scalar quantized(KernelWriter& writer, DType type, const Contraction& contraction,
                 const Coordinates& at, Scalar result) {
  if (!is_8bit_operand(type) || !(contraction.scale || contraction.output_scale)) return result;
  const Index channel = contraction.call.kind == Call::Kind::Attention
                            ? at[1] * contraction.operands[2]->shape[3] + at[3]
                            : at[channel_axis(contraction, at.size())];
  return saturate(result * output_scale(writer, contraction, channel), type);
}

ArrayPtr extended(const Array& array, Contraction contraction) {
  contraction.factors.clear();
  return contraction_array(array.type, array.shape, array.order, std::move(contraction),
                           array.reduction);
}

bool takes_epilogue(const ArrayPtr& x) {
  return x->contraction && !is_8bit_operand(x->type) && !x->contraction->up &&
         x->contraction->call.kind != Call::Kind::Attention &&
         !(x->contraction->stem && x->contraction->stem->pool);
}

}  // namespace

Arrays Contraction::extras() const {
  Arrays all{scale,          bias,         residual,
             residual_scale, output_scale, low_weights,
             tile_map,       hidden_keys,  bands ? bands->weights : nullptr};
  if (up) all.insert(all.end(), {up->weights, up->scale, up->bias});
  std::erase(all, nullptr);
  return all;
}

size_t channel_axis(const Contraction& contraction, size_t rank) {
  return contraction.call.kind == Call::Kind::Matmul ? rank - 1 : 1;
}

bool is_uniform(const Array& array) {
  const Contraction& contraction = *array.contraction;
  return !contraction.scale && !contraction.up && array.type == contraction.call.type &&
         (!contraction.residual || contraction.residual->type == array.type);
}

bool suits_tiles(const Array& array, DType result) {
  const Contraction& contraction = *array.contraction;
  return (is_half(contraction.operands[0]->type) || contraction.scale) &&
         has_shape_for_tiles(array, result);
}

bool has_shape_for_tiles(const Array& array, DType result) {
  const Contraction& contraction = *array.contraction;
  const ArrayPtr& x = contraction.operands[0];
  const ArrayPtr& w = contraction.operands[1];
  const bool matrices = contraction.call.kind == Call::Kind::Matmul;
  const bool dense = matrices ? surely(w->shape[0] == 1)
                              : contraction.call.kind == Call::Kind::Convolution &&
                                    !contraction.stem && x->rank() <= 4 && !contraction.depthwise;
  if (!dense || !w->fixed || !is_constant(w->shape)) return false;
  const int64_t columns = w->shape[matrices ? 2 : 0].pinned();
  const auto fills_pieces = [](int64_t count, DType type) {
    return count * bit_width(type) % 128 == 0 && count < 1 << 22;
  };
  return fills_pieces(w->shape[1].pinned() * contraction.groups, x->type) &&
         fills_pieces(columns, result) &&
         (!contraction.residual || fills_pieces(columns, contraction.residual->type)) &&
         array.size() / columns < 1 << 29 && w->size() / columns < 1 << 29;
}

bool suits_tma(const Window& window) {
  const size_t axes = window.size.size();
  for (size_t i = 0; i < axes; ++i) {
    const int64_t reach = (window.size[i] - 1) * window.dilations[i];
    if (window.strides[i] > 8 ||
        std::max({reach, window.pads[i].high(), window.pads[i + axes].high()}) >= 128)
      return false;
  }
  return true;
}

std::optional<Size> pixel_pitch(const Strided& strided, const ArrayPtr& x) {
  Order axes = channels_last(x->shape.size());
  axes.pop_back();
  std::erase_if(axes, [&](size_t axis) { return surely(x->shape[axis] == 1); });
  const Size pitch = axes.empty() ? x->shape[1] : strided.strides[axes.back()];
  Size stride = pitch;
  for (const size_t axis : std::views::reverse(axes)) {
    if (!surely(strided.strides[axis] == stride)) return std::nullopt;
    stride *= x->shape[axis];
  }
  const auto is_aligned = [&](const Size& count) {
    return count.alignment() * bit_width(x->type) % 128 == 0;
  };
  return surely(strided.strides[1] == 1) && surely(pitch >= x->shape[1]) && is_aligned(pitch) &&
                 is_aligned(strided.offset)
             ? std::optional(pitch)
             : std::nullopt;
}

bool repeats_elements(const Strided& strided, const ArrayPtr& x) {
  return !std::ranges::equal(x->shape, strided.strides, [](const Size& size, const Size& stride) {
    return surely(size == 1) || surely(stride > 0);
  });
}

bool has_aligned_rows(const Strided& strided, const ArrayPtr& x) {
  const Size& pitch = strided.strides[1];
  return surely(strided.strides[2] == 1) && pitch.alignment() * bit_width(x->type) % 128 == 0 &&
         (surely(x->shape[1] == 1) || surely(pitch >= x->shape[2])) && pitch < 1 << 29;
}

ArrayPtr stored_copy(const ArrayPtr& x, const Order& order) {
  ArrayPtr copy =
      computed(x->type, x->shape, {x},
               [x](KernelWriter& writer, const Coordinates& at) { return writer.at(x, at); });
  copy->order = order;
  copy->stored = copy->copies = true;
  copy->name = x->name;
  return copy;
}

// A part of something that is computed is computed alone; storing the whole would be waste.
ArrayPtr place(const ArrayPtr& x, const Order& order,
               const std::function<bool(const Strided&)>& fits) {
  const auto strided = as_strided(x);
  const bool aligned = strided && strided->offset.alignment() * bit_width(x->type) % 128 == 0;
  if (aligned && fits(*strided) &&
      (strided->base->stored || strided->base->size().hint() <= x->size().hint())) {
    strided->base->stored = true;
    return x;
  }
  if (x->stored || x->locate)
    return derive(x, to_string(Shape(order.begin(), order.end())),
                  [&] { return stored_copy(x, order); });
  x->order = order;
  x->stored = true;
  return x;
}

ArrayPtr packed(const ArrayPtr& x, const Order& order) {
  return place(x, order,
               [&](const Strided& strided) { return is_packed(strided, x->shape, order); });
}

void adopt(Array& array, Contraction contraction) {
  array.sources = contraction.operands;
  for (const Arrays& more : {contraction.masks, contraction.extras()})
    array.sources.insert(array.sources.end(), more.begin(), more.end());
  array.contraction = std::make_shared<Contraction>(std::move(contraction));
  array.element = [self = array.contraction, type = array.type](KernelWriter& writer,
                                                                const Coordinates& at) {
    return quantized(writer, type, *self, at, pooled(writer, *self, at));
  };
}

ArrayPtr contraction_array(DType type, const Sizes& shape, const Order& order,
                           Contraction contraction, std::optional<Reduction> reduction) {
  contraction.call.type = contraction.operands[0]->type;
  Array parts{.type = type};
  adopt(parts, std::move(contraction));
  ArrayPtr array = computed(type, shape, parts.sources, parts.element);
  array->contraction = parts.contraction;
  array->order = order;
  array->reduction = reduction;
  array->stored = true;
  return array;
}

ArrayPtr with_addend(const ArrayPtr& contraction, const ArrayPtr& addend, bool residual_too) {
  if (!takes_epilogue(contraction) || contraction->contraction->residual ||
      addend->type != contraction->type || contraction->rank() == 0 ||
      !broadcasts_to(addend->shape, contraction->shape))
    return nullptr;
  Contraction next = *contraction->contraction;
  // What is added to a contraction of two activations is mostly a mask, which attention takes over.
  if (!next.factors.empty() && !next.factors[1]->fixed) return nullptr;
  const size_t axis = channel_axis(next, contraction->shape.size());
  const Size channels = contraction->shape[axis];
  const int64_t own_axis = static_cast<int64_t>(axis) - (contraction->rank() - addend->rank());
  const bool per_channel = surely(addend->size() == channels) && own_axis >= 0 &&
                           surely(addend->shape[own_axis] == channels);
  if (per_channel && addend->fixed && !next.bias && !next.activate) {
    next.bias = reshape(addend, {channels});
  } else if (residual_too && !next.stem && same(addend->shape, contraction->shape) &&
             !addend->broadcasts) {
    next.residual = addend;
    if (const auto quantized = as_quantized(addend);
        quantized && suits_tiles(*contraction, quantized->quantized_values->type))
      next.residual = quantized->quantized_values, next.residual_scale = quantized->scale;
    next.call.residual_last = next.activate != nullptr;
  } else {
    return nullptr;
  }
  return extended(*contraction, std::move(next));
}

ArrayPtr with_activation(const ArrayPtr& contraction, const Formula& formula, Activation activation,
                         float low, float high) {
  if (!takes_epilogue(contraction) || contraction->contraction->activate) return nullptr;
  Contraction next = *contraction->contraction;
  next.activate = formula;
  next.call.activation = activation;
  next.call.low = low;
  next.call.high = high;
  return extended(*contraction, std::move(next));
}

Scalar finish(KernelWriter& writer, const Contraction& contraction, const Terms& terms,
              Scalar sum) {
  const Scalar residual =
      contraction.residual_scale ? terms.residual * terms.residual_scale : terms.residual;
  if (contraction.scale) sum = sum * terms.scale;
  if (contraction.bias) sum = sum + terms.bias;
  if (contraction.residual && !contraction.call.residual_last) sum = sum + residual;
  if (contraction.activate) sum = contraction.activate({writer.name(sum)});
  if (contraction.up) return sum * residual;
  return contraction.call.residual_last ? sum + residual : sum;
}

Scalar finish(KernelWriter& writer, const Contraction& contraction, const Coordinates& at,
              Scalar sum) {
  const auto of = [&](const ArrayPtr& x, const Coordinates& place) {
    return x ? writer.at(x, place) : Scalar();
  };
  const Coordinates channel{at[channel_axis(contraction, at.size())]};
  return finish(
      writer, contraction,
      Terms{of(contraction.scale, channel), of(contraction.bias, channel),
            contraction.up ? up_projection(writer, contraction, at) : of(contraction.residual, at),
            of(contraction.residual_scale, {0})},
      std::move(sum));
}

Scalar finish_as(KernelWriter& writer, DType type, const Contraction& contraction,
                 const Coordinates& at, Scalar sum) {
  return quantized(writer, type, contraction, at, finish(writer, contraction, at, std::move(sum)));
}

Scalar output_scale(KernelWriter& writer, const Contraction& contraction, const Index& channel) {
  return contraction.output_scale
             ? writer.at(contraction.output_scale, {channel % contraction.output_scale->size()})
             : Scalar(1, DType::Float32);
}

}  // namespace hone::compiler
