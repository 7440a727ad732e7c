#include "hone/backends/cuda/passes/layouts.hpp"

#include <algorithm>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/lower/quantized.hpp"

namespace hone::compiler {
namespace {

// Each part takes a TMA descriptor among a kernel's arguments, and whole loads of these bytes,
// or in 8 bits of half as many.
constexpr size_t kMostParts = 8;
constexpr int64_t kPartBytes = 64;

// One of the two axes is contiguous, and the other steps over whole runs of it.
ArrayPtr place_matrix(const ArrayPtr& x, const Order& order) {
  if (x->fixed && surely(x->shape[0] == 1)) return packed(x, order);
  return place(x, order, [&](const Strided& strided) {
    const auto runs = [&](size_t inner, size_t outer) {
      return (surely(x->shape[inner] == 1) || surely(strided.strides[inner] == 1)) &&
             (surely(x->shape[outer] == 1) || surely(strided.strides[outer] >= x->shape[inner]));
    };
    return surely(strided.strides[0] >= 0) && (runs(1, 2) || runs(2, 1));
  });
}

// Whether it only combines tensors that are each far smaller, such as a bias for each head and a
// mask for each sample.
bool combines_small_tensors(const Array& x) {
  const auto is_small = [&](const ArrayPtr& source) {
    return source->broadcasts && 4 * source->sources[0]->size().hint() <= x.size().hint();
  };
  return !x.stored && !x.fixed && (x.adds || x.selects) && std::ranges::all_of(x.sources, is_small);
}

// Whether it only gives a number for true and another for false, in more bytes than those take.
bool spells_out_condition(const Array& x) {
  return x.selects && uniform_value(x.sources[1]) && uniform_value(x.sources[2]);
}

// Kernels read a mask along its keys. One that is not in memory yet can be put there so. With
// `seldom`, they mostly read its summary instead.
void place_mask(const ArrayPtr& mask, bool seldom) {
  const ArrayPtr own = mask->broadcasts ? mask->sources[0] : mask;
  if (!own->stored && (is_float_cast(own) || combines_small_tensors(*own) ||
                       (seldom && spells_out_condition(*own)))) {
    own->cheap = true;
    for (const ArrayPtr& source : own->sources) place_mask(source, seldom);
    return;
  }
  const auto strided = as_strided(own);
  if (strided && !strided->base->stored && !strided->base->cheap && own->rank() > 1 &&
      strided->strides.back().hint() > 1) {
    own->order = row_major(own->shape.size());
    own->stored = true;
  }
  settled(mask);
}

void place_attention(Contraction& attention) {
  const bool needs_tma = has_wide_heads(attention);
  for (ArrayPtr& x : attention.operands) {
    x = place(x, {0, 2, 1, 3}, [&](const Strided& strided) {
      const auto is_aligned = [](const Size& stride) {
        return surely(stride >= 0) && stride.alignment() % 8 == 0;
      };
      return surely(strided.strides[3] == 1) &&
             std::all_of(strided.strides.begin(), strided.strides.end() - 1, is_aligned) &&
             (!needs_tma || !repeats_elements(strided, x));
    });
  }
  for (const ArrayPtr& mask : attention.masks) place_mask(mask, attention.hidden_keys != nullptr);
}

void add_parts(const ArrayPtr& x, Arrays& parts) {
  if (x->concat_axis != 1 || x->stored) return parts.push_back(x);
  for (const ArrayPtr& part : x->sources) add_parts(part, parts);
}

// The tensors that the TMA can load an image's channels from where they are, if that saves a copy:
// the parts of a Concat, or what a Split has left.
Arrays place_parts(const ArrayPtr& x) {
  Arrays parts;
  add_parts(x, parts);
  const auto is_ready = [](const ArrayPtr& part) {
    const auto strided = as_strided(part);
    return strided && strided->base->stored && pixel_pitch(*strided, part);
  };
  const Order order = channels_last(x->shape.size());
  if (parts.size() == 1)
    return is_ready(x) && !is_packed(as_strided(x).value(), x->shape, order) ? parts : Arrays();

  const auto fills_loads = [](const ArrayPtr& part) {
    return part->shape[1].constant() &&
           part->shape[1].hint() * std::max(bit_width(part->type), 16) % (8 * kPartBytes) == 0;
  };
  const auto takes_a_step = [&](const ArrayPtr& part) { return !is_ready(part) && !part->shared; };
  if (parts.size() > kMostParts || !std::ranges::all_of(parts, fills_loads) ||
      std::ranges::count_if(parts, takes_a_step) > 1)
    return {};
  for (ArrayPtr& part : parts)
    part = place(part, order,
                 [&](const Strided& strided) { return pixel_pitch(strided, part).has_value(); });
  return parts;
}

// A band has the fewest groups that fill whole pieces of 16 bytes, and a tile's 32 columns.
Bands bands_of(const ArrayPtr& w, int64_t groups) {
  const int64_t inputs = w->shape[1].pinned();
  const int64_t outputs = w->shape[0].pinned() / groups;
  const int64_t size = bit_width(w->type) / 8;
  int64_t count = 1;
  while (count < groups &&
         (count * inputs * size % 16 != 0 || count * outputs % 16 != 0 || count * outputs < 32))
    ++count;
  Sizes shape = w->shape;
  const int64_t span = tma_span(count * inputs * size);
  shape[1] = ceil_div(count * inputs * size, span) * span / size;
  const ArrayPtr spread = computed(w->type, shape, {w}, [=](KernelWriter& writer, Coordinates at) {
    at[1] = at[1] - at[0] / outputs % count * inputs;
    return writer.at_if(writer.within(at[1], inputs), w, at, 0);
  });
  return {count * inputs, count * outputs, stored_copy(spread, channels_last(shape.size()))};
}

void place_convolution(const Array& array, Contraction& convolution, const Target& target) {
  Arrays& operands = convolution.operands;
  const Order order = channels_last(array.shape.size());
  if (target.has_tma_and_wgmma() && convolution.groups == 1 && suits_tiles(array, array.type) &&
      suits_tma(convolution.window) && !operands[0]->fixed)
    convolution.parts = place_parts(operands[0]);
  if (!convolution.parts.empty()) {
    operands[0] = concat(convolution.parts, 1);
  } else if (!convolution.stem) {
    operands[0] = packed(operands[0], order);
  }
  operands[1] = packed(operands[1], order);
}

// With few rows, the time goes into reading the weights, which their low parts would double.
bool suits_split_operands(const Array& array, const Contraction& placed, const Target& target) {
  const ArrayPtr& x = placed.operands[0];
  const Size rows = array.size() / array.shape[channel_axis(placed, array.shape.size())];
  return target.has_tma_and_wgmma() && !target.tf32 && array.type == DType::Float32 &&
         is_uniform(array) && has_shape_for_tiles(array, array.type) && suits_tma(placed.window) &&
         !surely(rows < 32) &&
         (placed.call.kind != Call::Kind::Matmul || has_aligned_rows(as_strided(x).value(), x));
}

ArrayPtr low_parts(const ArrayPtr& weights, const Order& order) {
  ArrayPtr low =
      map(DType::Float32, {weights}, [](const Scalars& v) { return call("tf32_rest", v); });
  return stored_copy(low, order);
}

}  // namespace

void place_operands(Array& array, const Target& target) {
  Contraction contraction = *array.contraction;
  Arrays& operands = contraction.operands;
  const bool matrices = contraction.call.kind == Call::Kind::Matmul;
  if (matrices) {
    const ArrayPtr x = operands[0];
    const auto as_rows = [&](const Strided& strided) { return has_aligned_rows(strided, x); };
    operands = {is_uniform(array) ? place_matrix(x, {0, 1, 2}) : place(x, {0, 1, 2}, as_rows),
                place_matrix(operands[1], {0, 2, 1})};
  } else if (contraction.call.kind == Call::Kind::Attention) {
    if (!contraction.computes_operands) place_attention(contraction);
  } else {
    place_convolution(array, contraction, target);
  }
  const bool splits = array.rank() > 0 && suits_split_operands(array, contraction, target);
  if (contraction.groups > 1 && (splits || suits_tiles(array, array.type)))
    contraction.bands = bands_of(operands[1], contraction.groups);
  if (splits) {
    contraction.low_weights = low_parts(
        contraction.tiled_weights(), matrices ? Order{0, 2, 1} : channels_last(array.shape.size()));
  }
  for (ArrayPtr* factor :
       {&contraction.scale, &contraction.residual_scale, &contraction.output_scale}) {
    if (*factor) *factor = parameter(*factor);
  }
  if (contraction.bias)
    contraction.bias =
        contraction.scale ? parameter(contraction.bias) : packed(contraction.bias, {0});
  if (auto& up = contraction.up) {
    up->weights = place_matrix(up->weights, {0, 2, 1});
    for (ArrayPtr* term : {&up->scale, &up->bias}) {
      if (*term) *term = parameter(*term);
    }
  }
  if (contraction.residual) contraction.residual = packed(contraction.residual, array.order);
  adopt(array, std::move(contraction));
}

}  // namespace hone::compiler
