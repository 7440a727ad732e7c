#include "hone/backends/cuda/lower/convolution.hpp"

#include <algorithm>
#include <utility>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/lower/quantized.hpp"

namespace hone::compiler {
namespace {

// `x` with the window's padding, which the window then lacks.
ArrayPtr take_padding(const ArrayPtr& x, Window& window) {
  const size_t axes = window.size.size();
  Sizes pads(2 * axes + 4);
  for (size_t i = 0; i < 2 * axes; ++i)
    pads[i + (i < axes ? 2 : 4)] = std::exchange(window.pads[i], 0);
  return zero_padded_quantized(x, pads);
}

ArrayPtr with_channels(const ArrayPtr& x, int64_t channels) {
  Sizes pads(2 * x->shape.size());
  pads[x->shape.size() + 1] = channels - x->shape[1];
  return zero_padded(x, pads);
}

// A few channels would be padded to whole loads for each tap. As patches they are padded once, and
// the copy is far smaller than the results.
bool suits_patches(const ArrayPtr& x, const ArrayPtr& w, const Window& window) {
  if (x->shape[1] % 8 != 0 && tiles(window)) return true;
  const int64_t taps = element_count(window.size);
  return w->fixed && is_half(x->type) && x->shape[1] <= 4 && taps > 1 &&
         w->shape[0] >= 4 * taps * x->shape[1];
}

// Each patch becomes the channels of one pixel, and the filter a single tap.
ArrayPtr convolve_patches(ArrayPtr x, const ArrayPtr& w, const ArrayPtr& bias, Window window) {
  x = take_padding(x, window);
  const size_t axes = window.size.size();
  Sizes shape = w->shape;
  shape[0] = x->shape[0];
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  const ArrayPtr patches = view(x, shape, [=](const Coordinates& at) {
    Coordinates from{at[0], at[1]};
    for (size_t i = 0; i < axes; ++i)
      from.push_back(at[axes + 2 + i] * window.strides[i] + at[2 + i] * window.dilations[i]);
    return from;
  });
  // The tiled kernels take up to two axes.
  const Sizes places = axes <= 2 ? window.output : Sizes{element_count(window.output)};
  const Shape ones(places.size(), 1);
  const Window tap{ones, ones, ones, Sizes(2 * ones.size()), places};
  const Size depth = w->size() / w->shape[0];
  Sizes filters{w->shape[0], depth};
  filters.insert(filters.end(), ones.begin(), ones.end());
  return reshape(
      convolve(reshape(patches, result_shape(x, depth, tap)), reshape(w, filters), bias, tap, 1),
      result_shape(x, w->shape[0], window));
}

// Tiled kernels write 16 bytes at once, so a few results, such as colours, are part of a multiple
// of 8.
ArrayPtr convolve_to_whole_pieces(const ArrayPtr& x, const ArrayPtr& w, const ArrayPtr& bias,
                                  const Window& window) {
  const auto lengthened = [](const ArrayPtr& y) {
    Sizes pads(2 * y->shape.size());
    pads[y->shape.size()] = 8 - y->shape[0] % 8;
    return zero_padded(y, pads);
  };
  const ArrayPtr weights = rearranged(w, 0, lengthened, [&](const ArrayPtr& scales) {
    return along_first_axis(lengthened(scales), w->shape.size() - 1);
  });
  return slice(convolve(x, weights, bias ? lengthened(bias) : nullptr, window, 1), 1, 0,
               w->shape[0]);
}

// What stem.cuh can hold in registers and shared memory.
bool suits_stem(const ArrayPtr& x, const ArrayPtr& w, const Window& window) {
  const int64_t channels = w->shape[0].pinned();
  return is_half(x->type) && x->rank() == 4 && x->shape[1] <= 4 && w->fixed && channels <= 128 &&
         channels % (channels > 32 ? 32 : 8) == 0 && std::ranges::max(window.size) <= 7 &&
         std::ranges::max(window.strides) <= 2 && element_count(window.dilations) == 1;
}

// The kernel reads each pixel little more than once, so it can afford a few pointwise steps, such
// as those that normalise an image.
bool is_light(const ArrayPtr& x, int steps = 8) {
  const auto light = [&](const ArrayPtr& source) {
    return is_light(source, steps - (x->locate ? 0 : 1));
  };
  return x->stored || x->fixed ||
         ((x->locate || (x->formula && steps > 0)) && std::ranges::all_of(x->sources, light));
}

ArrayPtr convolve_stem(ArrayPtr x, const ArrayPtr& w, Window window) {
  if (!is_constant(window.pads)) x = take_padding(x, window);
  Contraction contraction{.call = {Call::Kind::Convolution},
                          .operands = {is_light(x) ? x : settled(x), with_channels(w, 4)},
                          .flops = flops_of(x, w, element_count(window.output))};
  contraction.stem = {window};
  contraction.sum = [window](KernelWriter& writer, const Contraction& self, const Coordinates& at) {
    const ArrayPtr& image = self.operands[0];
    return over_window(writer, window, Reducer::Sum, image->type, at, [&](Coordinates from) {
      const auto tap = [&](size_t i) {
        return from[i + 2] - at[i + 2] * window.strides[i] + window.pads[i];
      };
      return writer.fold(Reducer::Sum, image->type, image->shape[1], [&](const Index& channel) {
        from[1] = channel;
        return writer.at_if(writer.within(from, image->shape), image, from, 0) *
               writer.at(self.operands[1], {at[1], channel, tap(0), tap(1)});
      });
    });
  };
  return contraction_array(x->type, result_shape(x, w->shape[0], window), channels_last(4),
                           contraction, std::nullopt);
}

}  // namespace

Sizes result_shape(const ArrayPtr& x, const Size& channels, const Window& window) {
  Sizes shape{x->shape[0], channels};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  return shape;
}

bool tiles(const Window& window) {
  return window.size == window.strides && element_count(window.size) > 1 &&
         element_count(window.dilations) == 1 && same(window.pads, Sizes(window.pads.size()));
}

ArrayPtr plus_bias(const ArrayPtr& x, const ArrayPtr& bias, size_t trailing_axes) {
  if (!bias) return x;
  const ArrayPtr addend = along_first_axis(bias, trailing_axes);
  if (ArrayPtr fused = with_addend(x, addend, false)) return fused;
  return map(x->type, {x, addend}, [](const Scalars& v) { return v[0] + v[1]; });
}

Size flops_of(const ArrayPtr& x, const ArrayPtr& w, const Size& places) {
  return 2 * w->size() * x->shape[0] * places;
}

Scalar load(KernelWriter& writer, const Access& x) {
  return writer.at_if(x.wanted, x.array, x.at, 0);
}

GemmView as_gemm(const Sizes& shape, int64_t groups, int64_t length, const Term& pixel,
                 const Term& weight) {
  Sizes places = shape;
  places.erase(places.begin() + 1);
  const Size outputs = shape[1] / groups;
  const auto place = [=](const Index& group, const Index& row, const Index& column) {
    Coordinates at = unflatten(row, places);
    at.insert(at.begin() + 1, group * outputs + column);
    return at;
  };
  return {
      .batches = groups,
      .rows = element_count(places),
      .columns = outputs,
      .depth = length,
      .left = [=](KernelWriter& writer, const Contraction& self, const Index& group,
                  const Index& row,
                  const Index& step) { return pixel(writer, self, place(group, row, 0), step); },
      .right =
          [=](KernelWriter& writer, const Contraction& self, const Index& group,
              const Index& column,
              const Index& step) { return weight(writer, self, place(group, 0, column), step); },
      .place = place};
}

Scalar over_window(KernelWriter& writer, const Window& window, Reducer reducer, DType type,
                   Coordinates at, const Tap& tap, size_t axis) {
  if (axis == window.size.size()) return tap(at);
  const Index first = at[axis + 2] * window.strides[axis] - window.pads[axis];
  return writer.fold(reducer, type, window.size[axis], [&](const Index& step) {
    at[axis + 2] = first + step * window.dilations[axis];
    return over_window(writer, window, reducer, type, at, tap, axis + 1);
  });
}

Coordinates nearest_inside(KernelWriter& writer, Coordinates at, const Sizes& shape) {
  for (size_t i = 2; i < at.size(); ++i) {
    if (!surely(at[i].low() >= 0) || !surely(at[i].high() < shape[i]))
      at[i] = writer.index(writer.value(at[i]), shape[i]);
  }
  return at;
}

ArrayPtr with_max_pool(const ArrayPtr& contraction, const Window& pool) {
  Contraction next = *contraction->contraction;
  if (!next.stem || next.output_scale || next.stem->pool || std::ranges::max(pool.size) > 3 ||
      std::ranges::max(pool.strides) > 2 || element_count(pool.dilations) > 1 ||
      !is_constant(pool.pads) || pool.pads[0] >= pool.size[0] || pool.pads[1] >= pool.size[1])
    return nullptr;
  next.stem->pool = pool;
  return contraction_array(contraction->type,
                           result_shape(contraction, contraction->shape[1], pool),
                           contraction->order, next, std::nullopt);
}

ArrayPtr convolve(ArrayPtr x, ArrayPtr w, const ArrayPtr& bias, Window window, int64_t groups) {
  const size_t axes = window.size.size();
  const Sizes shape = result_shape(x, w->shape[0], window);
  if (x->empty() || element_count(shape) == 0)
    return plus_bias(filled(shape, 0, x->type), bias, axes);
  const bool one_pixel = surely(element_count(between(x->shape, 2, axes + 2)) == 1);
  if (groups == 1 && !one_pixel && suits_stem(x, w, window))
    return plus_bias(convolve_stem(x, w, window), bias, axes);
  if (groups == 1 && suits_patches(x, w, window)) return convolve_patches(x, w, bias, window);
  if (groups == 1 && axes <= 2 && is_half(x->type) && w->fixed && element_count(window.size) > 1 &&
      w->shape[0].pinned() % 8 != 0 && w->shape[1].pinned() >= 32)
    return convolve_to_whole_pieces(x, w, bias, window);

  const DType type = x->type;
  Contraction contraction{.call = {Call::Kind::Convolution},
                          .flops = flops_of(x, w, element_count(window.output)),
                          .groups = groups,
                          .depthwise = w->shape[1] == 1 && groups > 1};
  const bool tiled = ((groups == 1 && !one_pixel) || x->shape[1] % 16 == 0) && axes <= 2 &&
                     shape[1] * bit_width(type) % 128 == 0;
  if (const auto quantized_values = tiled || contraction.depthwise
                                        ? take_quantized_operands(contraction, x, w, 0)
                                        : std::nullopt)
    std::tie(x, w) = *quantized_values;
  // Tensor cores read 16 bytes of channels at once, or 8 in the kernels for a network's stem. For
  // images of one pixel, as in squeeze-and-excitation, a step to pad them costs more than it saves.
  if (const int64_t piece = contraction.scale ? 16 : 8;
      groups == 1 && x->shape[1] % piece != 0 && !one_pixel) {
    const int64_t wanted =
        x->shape[1] <= 4 && piece == 8 ? 4 : ceil_div(x->shape[1].pinned(), piece) * piece;
    x = with_channels(x, wanted);
    w = with_channels(w, wanted);
  }
  const int64_t inputs = w->shape[1].pinned();
  // Few of cuDNN's kernels pad one side more than the other.
  if (inputs > 1 && !contraction.scale && is_constant(x->shape) &&
      !same(between(window.pads, 0, axes), between(window.pads, axes, 2 * axes)))
    x = take_padding(x, window);
  contraction.window = window;
  contraction.operands = {x, w};
  // A depthwise kernel reads neighbouring channels together, and wants its weights so too.
  Order taps_first = row_major(axes + 2);
  std::rotate(taps_first.begin(), taps_first.begin() + 1, taps_first.end());
  const ArrayPtr depthwise = contraction.depthwise ? stored_copy(w, taps_first) : nullptr;
  if (depthwise) contraction.operands.push_back(depthwise);
  const int64_t length = element_count(window.size) * inputs;
  const Term pixel = [=, outputs = shape[1] / groups](KernelWriter& writer, const Contraction& self,
                                                      const Coordinates& at, const Index& step) {
    const Coordinates tap = unflatten(step / inputs, window.size);
    Coordinates from{at[0], at[1] / outputs * inputs + step % inputs};
    for (size_t i = 0; i < axes; ++i)
      from.push_back(at[i + 2] * window.strides[i] + tap[i] * window.dilations[i] - window.pads[i]);
    const ArrayPtr& image = self.operands[0];
    return Access{image, from, writer.within(from, image->shape)};
  };
  const Term weight = [=](KernelWriter&, const Contraction& self, const Coordinates& at,
                          const Index& step) {
    Coordinates from = unflatten(step / inputs, window.size);
    from.insert(from.begin(), {at[1], step % inputs});
    return Access{self.operands.back(), from};
  };
  if (!depthwise) contraction.gemm = as_gemm(shape, groups, length, pixel, weight);
  contraction.sum = [=](KernelWriter& writer, const Contraction& self, const Coordinates& at) {
    const auto term = [&](const Index& step) {
      const Scalar value = as(load(writer, pixel(writer, self, at, step)), self.sum_type());
      return value * load(writer, weight(writer, self, at, step));
    };
    if (!depthwise) return writer.reduce(Reducer::Sum, self.sum_type(), length, term);
    const int64_t width = window.size.back();
    return writer.fold(Reducer::Sum, self.sum_type(), length / width, [&](const Index& row) {
      return writer.fold(Reducer::Sum, self.sum_type(), width,
                         [&](const Index& i) { return term(row * width + i); });
    });
  };
  const auto reduction = depthwise ? std::nullopt : std::optional(Reduction{length, inputs});
  return plus_bias(contraction_array(type, shape, channels_last(axes + 2), contraction, reduction),
                   bias, axes);
}

}  // namespace hone::compiler
