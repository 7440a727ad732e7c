#include <algorithm>

#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/lower/convolution.hpp"
#include "hone/backends/cuda/lower/quantized.hpp"

namespace hone::compiler {
namespace {

// A number for each channel, for each of so many sets of channels in a row.
ArrayPtr repeated(const ArrayPtr& x, int64_t sets) {
  return x ? reshape(expand(x, {sets, x->size()}), {sets * x->size()}) : nullptr;
}

// Each element becomes a patch: a matmul whose columns are then spread over space.
ArrayPtr spread_patches(const ArrayPtr& x, const ArrayPtr& w, const ArrayPtr& bias,
                        const Window& window) {
  const Order last = channels_last(x->shape.size());
  const Size channels = w->shape[1];
  const int64_t taps = element_count(window.size);
  const ArrayPtr weights = rearranged(
      w, 1,
      [&](const ArrayPtr& all) {
        return reshape(transpose(all, last), {w->shape[0], taps * channels});
      },
      [&](const ArrayPtr& scales) { return repeated(scales, taps); });
  return view(plus_bias(matmul(transpose(x, last), weights), repeated(bias, taps), 0),
              result_shape(x, channels, window), [=](const Coordinates& at) {
                Coordinates from{at[0]};
                Index tap;
                for (size_t i = 0; i < window.size.size(); ++i) {
                  from.push_back(at[i + 2] / window.size[i]);
                  tap = tap * window.size[i] + at[i + 2] % window.size[i];
                }
                from.push_back(tap * channels + at[1]);
                return from;
              });
}

bool suits_phases(const ArrayPtr& x, const ArrayPtr& w, const Window& window) {
  return x->rank() <= 4 && w->fixed && element_count(window.dilations) == 1 &&
         is_constant(window.pads) &&
         std::ranges::all_of(window.pads, [](const Size& pad) { return pad >= 0; }) &&
         std::ranges::equal(window.size, window.strides, std::greater_equal());
}

// With steps of s, only every s-th tap meets a result, and which ones follows from its place modulo
// s: its phase. So this is a plain convolution that gives all phases as channels, which are then
// spread over space.
ArrayPtr convolve_phases(const ArrayPtr& x, const ArrayPtr& w, const ArrayPtr& bias,
                         const Window& window) {
  const size_t axes = window.size.size();
  const Size channels = w->shape[1];
  const int64_t phases = element_count(window.strides);
  Window plain{{}, Shape(axes, 1), Shape(axes, 1), Sizes(2 * axes)};
  Shape first_phase;
  for (size_t i = 0; i < axes; ++i) {
    const int64_t step = window.strides[i];
    const int64_t taps = plain.size.emplace_back(ceil_div(window.size[i], step));
    const int64_t skipped = std::min(window.pads[i].pinned() / step, taps - 1);
    first_phase.push_back(window.pads[i].pinned() - skipped * step);
    plain.pads[i] = taps - 1 - skipped;
    plain.pads[i + axes] =
        max_of(ceil_div(window.output[i] + first_phase[i], step) - x->shape[i + 2] + skipped, 0);
    plain.output.push_back(x->shape[i + 2] + plain.pads[i + axes] - skipped);
  }
  Sizes shape{phases * channels, w->shape[0]};
  shape.insert(shape.end(), plain.size.begin(), plain.size.end());
  const auto by_phase = [&](const ArrayPtr& all) {
    return computed(all->type, shape, {all}, [=](KernelWriter& writer, const Coordinates& at) {
      const Coordinates phase = unflatten(at[0] / channels, window.strides);
      Coordinates from{at[1], at[0] % channels};
      for (size_t i = 0; i < axes; ++i)
        from.push_back((Index(plain.size[i] - 1) - at[i + 2]) * window.strides[i] + phase[i]);
      return writer.at_if(writer.within(from, all->shape), all, from, 0);
    });
  };
  const ArrayPtr weights = rearranged(w, 1, by_phase, [&](const ArrayPtr& scales) {
    return along_first_axis(repeated(scales, phases), axes + 1);
  });
  const ArrayPtr y = convolve(x, weights, repeated(bias, phases), plain, 1);
  ArrayPtr result = view(y, result_shape(x, channels, window), [=](Coordinates at) {
    Index phase;
    for (size_t i = 0; i < axes; ++i) {
      const Index place = at[i + 2] + first_phase[i];
      phase = phase * window.strides[i] + place % window.strides[i];
      at[i + 2] = place / window.strides[i];
    }
    at[1] = phase * channels + at[1];
    return at;
  });
  result->order = y->order;
  return result;
}

}  // namespace

ArrayPtr convolve_transposed(const ArrayPtr& x, const ArrayPtr& w, const ArrayPtr& bias,
                             const Window& window, int64_t groups) {
  const size_t axes = window.size.size();
  const int64_t inputs = w->shape[0].pinned() / groups;
  const int64_t outputs = w->shape[1].pinned();
  const Sizes shape = result_shape(x, outputs * groups, window);
  if (x->empty() || element_count(shape) == 0)
    return plus_bias(filled(shape, 0, x->type), bias, axes);
  const Size places = element_count(between(x->shape, 2, axes + 2));
  if (groups == 1 && tiles(window) &&
      surely(element_count(window.output) == places * element_count(window.size)))
    return spread_patches(x, w, bias, window);

  if (groups == 1 && suits_phases(x, w, window)) return convolve_phases(x, w, bias, window);

  const Term pixel = [=](KernelWriter& writer, const Contraction& self, const Coordinates& at,
                         const Index& step) {
    const Coordinates tap = unflatten(step / inputs, window.size);
    Coordinates from{at[0], at[1] / outputs * inputs + step % inputs};
    Scalar hit(1, DType::Bool);
    for (size_t i = 0; i < axes; ++i) {
      const Index spread = at[i + 2] + window.pads[i] - tap[i] * window.dilations[i];
      hit = hit && writer.within(spread % window.strides[i], 1);
      from.push_back(spread / window.strides[i]);
    }
    const ArrayPtr& image = self.operands[0];
    return Access{image, from, hit && writer.within(from, image->shape)};
  };
  const Term weight = [=](KernelWriter&, const Contraction& self, const Coordinates& at,
                          const Index& step) {
    Coordinates from = unflatten(step / inputs, window.size);
    from.insert(from.begin(), {at[1] / outputs * inputs + step % inputs, at[1] % outputs});
    return Access{self.operands[1], from};
  };
  const int64_t length = element_count(window.size) * inputs;
  Contraction contraction{.call = {Call::Kind::TransposedConvolution},
                          .operands = {x, w},
                          .flops = flops_of(x, w, places),
                          .window = window,
                          .groups = groups,
                          .gemm = as_gemm(shape, groups, length, pixel, weight)};
  contraction.sum = [=](KernelWriter& writer, const Contraction& self, const Coordinates& at) {
    return writer.fold(Reducer::Sum, self.call.type, length, [&](const Index& step) {
      const Scalar value = load(writer, pixel(writer, self, at, step));
      return value * load(writer, weight(writer, self, at, step));
    });
  };
  return plus_bias(
      contraction_array(x->type, shape, channels_last(axes + 2), contraction, std::nullopt), bias,
      axes);
}

}  // namespace hone::compiler
