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
  return zero_padded(x, pads);
}

ArrayPtr with_channels(const ArrayPtr& x, int64_t channels) {
  Sizes pads(2 * x->shape.size());
  pads[x->shape.size() + 1] = channels - x->shape[1];
  return zero_padded(x, pads);
}

// Each patch becomes a row, and the convolution a matmul.
ArrayPtr convolve_patches(const ArrayPtr& x, const ArrayPtr& w, const ArrayPtr& bias,
                          const Window& window) {
  const size_t axes = window.size.size();
  Sizes rows{x->shape[0]};
  rows.insert(rows.end(), window.output.begin(), window.output.end());
  Sizes shape = rows;
  shape.insert(shape.end(), w->shape.begin() + 1, w->shape.end());
  const ArrayPtr patches = view(x, shape, [=](const Coordinates& at) {
    Coordinates from{at[0], at[axes + 1]};
    for (size_t i = 0; i < axes; ++i) from.push_back(at[i + 1] * window.size[i] + at[axes + 2 + i]);
    return from;
  });
  rows.push_back(w->size() / w->shape[0]);
  // The patches are copied anyway, so rows of whole pieces of 16 bytes cost nothing.
  const auto lengthened = [](const ArrayPtr& matrix) {
    Sizes pads(2 * matrix->shape.size());
    pads.back() = (8 - matrix->shape.back() % 8) % 8;
    return zero_padded(matrix, pads);
  };
  const ArrayPtr y = matmul(lengthened(reshape(patches, rows)),
                            transpose(lengthened(reshape(w, {w->shape[0], rows.back()}))));
  Order to_first = row_major(axes + 2);
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  return transpose(plus_bias(y, bias, 0), to_first);
}

// With few pixels, the time goes into reading the weights, which convolve_doubled() has more of.
bool suits_doubling(const ArrayPtr& x, const ArrayPtr& w, const Window& window) {
  return x->doubles && is_half(x->type) && w->fixed && window.size == Shape{3, 3} &&
         element_count(window.strides) == 1 && element_count(window.dilations) == 1 &&
         same(window.pads, Sizes(4, 1)) && w->shape[0].pinned() % 8 == 0 &&
         w->shape[1].pinned() % 8 == 0 && (x->size() / x->shape[1]).hint() >= 4096;
}

// A 3x3 window over an image with doubled pixels sees just 2x2 of `x`. Which taps fall on the same
// one depends on the result's place in its own square of four, so each place gets its own weights.
ArrayPtr convolve_doubled(const ArrayPtr& x, const ArrayPtr& w, const ArrayPtr& bias) {
  const Size channels = w->shape[0];
  const ArrayPtr merged = computed(
      w->type, {4 * channels, w->shape[1], 2, 2}, {w},
      [=](KernelWriter& writer, const Coordinates& at) {
        const Index place = at[0] / channels;
        return writer.fold(Reducer::Sum, w->type, 9, [&](const Index& tap) {
          const Scalar falls = writer.within(
              {(tap / 3 + 1 - place / 2) / 2 - at[2], (tap % 3 + 1 - place % 2) / 2 - at[3]},
              {1, 1});
          return select(falls, writer.at(w, {at[0] % channels, at[1], tap / 3, tap % 3}), 0);
        });
      });
  const ArrayPtr y =
      convolve(x, merged, bias ? reshape(expand(bias, {4, channels}), {4 * channels}) : nullptr,
               {{2, 2}, {1, 1}, {1, 1}, Sizes(4, 1), {x->shape[2] + 1, x->shape[3] + 1}}, 1);
  ArrayPtr result = view(y, {x->shape[0], channels, 2 * x->shape[2], 2 * x->shape[3]},
                         [=](const Coordinates& at) {
                           return Coordinates{at[0], (at[2] % 2 * 2 + at[3] % 2) * channels + at[1],
                                              (at[2] + 1) / 2, (at[3] + 1) / 2};
                         });
  result->order = y->order;
  return result;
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
  return slice(convolve(x, lengthened(w), bias ? lengthened(bias) : nullptr, window, 1), 1, 0,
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
  Sizes shape(trailing_axes + 1, 1);
  shape[0] = bias->size();
  const ArrayPtr addend = reshape(bias, shape);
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
  if (groups == 1 && suits_stem(x, w, window))
    return plus_bias(convolve_stem(x, w, window), bias, axes);
  if (groups == 1 && x->shape[1] % 8 != 0 && tiles(window))
    return convolve_patches(x, w, bias, window);
  if (groups == 1 && suits_doubling(x, w, window)) return convolve_doubled(x->sources[0], w, bias);
  if (groups == 1 && axes <= 2 && is_half(x->type) && w->fixed && element_count(window.size) > 1 &&
      w->shape[0].pinned() % 8 != 0 && w->shape[1].pinned() >= 32)
    return convolve_to_whole_pieces(x, w, bias, window);

  const DType type = x->type;
  Contraction contraction{.call = {Call::Kind::Convolution},
                          .flops = flops_of(x, w, element_count(window.output)),
                          .groups = groups,
                          .depthwise = w->shape[1] == 1 && groups > 1};
  const bool one_pixel = surely(element_count(between(x->shape, 2, axes + 2)) == 1);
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

ArrayPtr sum_of_convolutions(const ArrayPtr& a, const ArrayPtr& b) {
  const auto is_bare = [](const ArrayPtr& x) {
    const Contraction& own = *x->contraction;
    return own.call.kind == Call::Kind::Convolution && !own.stem && is_uniform(*x) &&
           !own.activate && !own.residual && own.operands[1]->fixed;
  };
  if (!is_bare(a) || !is_bare(b) || !same(a->shape, b->shape)) return nullptr;
  const bool is_first_larger = element_count(a->contraction->window.size) > 1;
  const Contraction& large = *(is_first_larger ? a : b)->contraction;
  const Contraction& small = *(is_first_larger ? b : a)->contraction;
  const Window& window = large.window;
  const size_t axes = window.size.size();
  if (large.operands[0] != small.operands[0] || large.groups != small.groups ||
      element_count(small.window.size) > 1 || window.strides != small.window.strides ||
      !same(small.window.pads, Sizes(2 * axes)))
    return nullptr;
  Sizes around(2 * axes + 4);
  for (size_t i = 0; i < axes; ++i) {
    if (window.size[i] % 2 == 0 ||
        !surely(window.pads[i] == window.size[i] / 2 * window.dilations[i]))
      return nullptr;
    around[i + 2] = around[i + axes + 4] = window.size[i] / 2;
  }
  const auto sum = [](const ArrayPtr& x, const ArrayPtr& y) {
    return x && y ? map(x->type, {x, y}, [](const Scalars& v) { return v[0] + v[1]; })
                  : (x ? x : y);
  };
  return convolve(large.operands[0], sum(large.operands[1], zero_padded(small.operands[1], around)),
                  sum(large.bias, small.bias), window, large.groups);
}

}  // namespace hone::compiler
