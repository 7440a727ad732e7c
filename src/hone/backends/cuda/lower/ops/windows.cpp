// Operators that slide a window: convolutions and pools.

#include <algorithm>

#include "hone/backends/cuda/lower/ops/op.hpp"

namespace hone::compiler {
namespace {

int64_t extent(const Window& window, size_t axis) {
  return (window.size[axis] - 1) * window.dilations[axis] + 1;
}

Window given_window(const Op& op, const Shape& size) {
  const size_t axes = size.size();
  Window window{size, op.node.get("strides", Shape(axes, 1)),
                op.node.get("dilations", Shape(axes, 1)),
                Sizes(op.node.get("pads", Shape(2 * axes)))};
  require(axes > 0 && op[0]->shape.size() == axes + 2 && window.strides.size() == axes &&
              window.dilations.size() == axes && window.pads.size() == 2 * axes,
          "the window does not fit the rank of the input");
  for (const Shape* sizes : {&window.size, &window.strides, &window.dilations})
    require(std::ranges::min(*sizes) > 0, "the window has a size or a step below 1");
  return window;
}

void split_padding(Window& window, size_t axis, const Size& total, bool more_after) {
  const Size lesser = total / 2;
  window.pads[axis] = more_after ? lesser : total - lesser;
  window.pads[axis + window.size.size()] = total - window.pads[axis];
}

}  // namespace

Window sliding_window(const Op& op, const Shape& size) {
  Window window = given_window(op, size);
  const std::string mode = op.text("auto_pad", "NOTSET");
  for (size_t i = 0; i < size.size(); ++i) {
    const Size length = op[0]->shape[i + 2];
    const int64_t stride = window.strides[i];
    if (mode.starts_with("SAME")) {
      require(length > 0, "the window is larger than the input");
      const Size& count = window.output.emplace_back(ceil_div(length, stride));
      const Size total = (count - 1) * stride + extent(window, i) - length;
      // It is always below the extent; saying so gives the padding a tight range.
      split_padding(window, i, max_of(min_of(total, extent(window, i) - 1), 0),
                    mode == "SAME_UPPER");
      continue;
    }
    const Size room = length + window.pads[i] + window.pads[i + size.size()] - extent(window, i);
    const bool ceil = op.flag("ceil_mode") && mode != "VALID";
    require(room + (ceil ? stride - 1 : 0) >= 0, "the window is larger than the input");
    // Rounding up must not start a window in the padding after the input.
    window.output.push_back(
        ceil ? min_of(ceil_div(room, stride) + 1, ceil_div(length + window.pads[i], stride))
             : room / stride + 1);
  }
  return window;
}

namespace {

Shape filter_size(const Op& op) {
  require(op[1]->rank() > 2 && op.integer("group", 1) > 0 &&
              op[1]->shape[0] % op.integer("group", 1) == 0,
          "the weights do not fit the groups");
  const Shape shape = pinned(op[1]->shape);
  return {shape.begin() + 2, shape.end()};
}

Results convolution(const Op& op) {
  const Window window = sliding_window(op, filter_size(op));
  const int64_t groups = op.integer("group", 1);
  require(op[0]->shape[1] == op[1]->shape[1] * groups,
          "the input and the weights differ in channels");
  return convolve(op[0], op[1], op.optional(2), window, groups);
}

Results transposed_convolution(const Op& op) {
  Window window = given_window(op, filter_size(op));
  const size_t axes = window.size.size();
  const std::string mode = op.text("auto_pad", "NOTSET");
  const Shape extra = op.node.get("output_padding", Shape(axes));
  const Shape wanted = op.node.get("output_shape", Shape());
  require(op[0]->shape[1] == op[1]->shape[0] && extra.size() == axes &&
              (wanted.empty() || wanted.size() >= axes),
          "the input, the weights and the output's shape do not fit each other");
  for (size_t i = 0; i < axes; ++i) {
    const Size length = op[0]->shape[i + 2];
    const Size full = (length - 1) * window.strides[i] + extra[i] + extent(window, i);
    Size count = full - window.pads[i] - window.pads[i + axes];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      count = wanted.empty() ? length * window.strides[i] : wanted[wanted.size() - axes + i];
      split_padding(window, i, max_of(full - count, 0), mode == "SAME_UPPER");
    }
    window.output.push_back(count);
  }
  return convolve_transposed(op[0], op[1], op.optional(2), window, op.integer("group", 1));
}

ArrayPtr pooled(
    const Op& op,
    const std::function<Scalar(KernelWriter&, const Window&, const Coordinates&)>& element) {
  const Window window = sliding_window(op, op.node.get("kernel_shape", Shape()));
  Sizes shape = op[0]->shape;
  std::ranges::copy(window.output, shape.begin() + 2);
  return computed(
      op[0]->type, shape, {settled(op[0])},
      [=](KernelWriter& writer, const Coordinates& at) { return element(writer, window, at); });
}

Results max_pool(const Op& op) {
  if (op.wants(1)) throw unsupported("it gives the positions of its maxima");
  return pooled(op, [x = op[0]](KernelWriter& writer, const Window& window, const Coordinates& at) {
    return over_window(writer, window, Reducer::Max, x->type, at, [&](const Coordinates& from) {
      if (element_count(window.dilations) > 1)
        return writer.at_if(writer.within(from, x->shape), x, from, lowest(x->type));
      return writer.at(x, nearest_inside(writer, from, x->shape));
    });
  });
}

Results average_pool(const Op& op) {
  return pooled(op, [x = op[0], with_pads = op.flag("count_include_pad")](
                        KernelWriter& writer, const Window& window, const Coordinates& at) {
    const auto total = [&](const Tap& tap) {
      return over_window(writer, window, Reducer::Sum, x->type, at, tap);
    };
    const Scalar count = total([&](Coordinates from) {
      Sizes shape = x->shape;
      for (size_t i = 0; with_pads && i < window.size.size(); ++i) {
        from[i + 2] = from[i + 2] + window.pads[i];
        shape[i + 2] += window.pads[i] + window.pads[i + window.size.size()];
      }
      return writer.within(from, shape);
    });
    return total([&](const Coordinates& from) {
             return writer.at_if(writer.within(from, x->shape), x, from, 0);
           }) *
           writer.name(1 / count);
  });
}

Results response_norm(const Op& op) {
  const ArrayPtr x = settled(op[0]);
  const int64_t size = op.integer("size", 0);
  require(x->rank() >= 2 && size > 0, "it needs channels and a size");
  const double alpha = op.real("alpha", 1e-4F) / static_cast<double>(size);
  return computed(
      x->type, x->shape, {x},
      [=, beta = op.real("beta", 0.75F), bias = op.real("bias", 1)](KernelWriter& writer,
                                                                    const Coordinates& at) {
        const Scalar squares = writer.fold(Reducer::Sum, x->type, size, [&](const Index& step) {
          Coordinates from = at;
          from[1] = at[1] + step - (size - 1) / 2;
          const Scalar value = writer.at_if(writer.within(from, x->shape), x, from, 0);
          return value * value;
        });
        return writer.at(x, at) * call("pow", {bias + alpha * squares, -beta});
      });
}

}  // namespace

Rules window_rules() {
  return {{"AveragePool", average_pool},
          {"Conv", convolution},
          {"ConvTranspose", transposed_convolution},
          {"LRN", response_norm},
          {"MaxPool", max_pool}};
}

}  // namespace hone::compiler
