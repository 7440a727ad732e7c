// Operators that sample an image at places which other tensors give: RoiAlign and DeformConv.

#include <algorithm>

#include "hone/backends/cuda/lower/convolution.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"

namespace hone::compiler {
namespace {

// Along one side of a bin. Only a region far larger than any image has more.
constexpr double kMostSamples = 1024;

// The neighbours of `point`, each times its share, and 0 for those outside. `from` holds the axes
// before the point's.
void add_corners(KernelWriter& writer, const ArrayPtr& image, const Scalars& point,
                 Coordinates from, const Scalar& share, const Scalar& inside, Scalars& corners) {
  const size_t axis = from.size();
  if (axis == image->shape.size())
    return corners.push_back(
        writer.name(select(inside, share * writer.at_if(inside, image, from, 0), 0)));
  const Scalar& x = point[axis - 2];
  const Scalar below = writer.name(call("floor", {x}));
  from.emplace_back();
  for (const auto& [place, weight] : {std::pair(below, below + 1 - x), {below + 1, x - below}}) {
    const Scalar exists = writer.name(inside && 0 <= place && place < number(image->shape[axis]));
    from.back() = writer.index(select(exists, place, 0), image->shape[axis]);
    add_corners(writer, image, point, from, writer.name(share * weight), exists, corners);
  }
}

Scalar interpolated(KernelWriter& writer, const ArrayPtr& image, const Scalars& point,
                    const Coordinates& from, Reducer reducer = Reducer::Sum) {
  Scalars corners;
  add_corners(writer, image, point, from, 1, {1, DType::Bool}, corners);
  Scalar all = corners[0];
  for (size_t i = 1; i < corners.size(); ++i) all = call(function_of(reducer), {all, corners[i]});
  return all;
}

struct Alignment {
  // One side of one bin of a region.
  struct Side {
    Scalar start, length, samples;
  };

  Side side(KernelWriter& writer, const Coordinates& at, size_t axis) const {
    const auto corner = [&](int64_t i) {
      return writer.at(regions, {at[0], i + (axis == 2 ? 1 : 0)}) * scale - (half_pixel ? 0.5 : 0);
    };
    const Scalar whole = corner(2) - corner(0);
    const Scalar length =
        writer.name((half_pixel ? whole : larger(whole, 1)) / static_cast<double>(bins[axis - 2]));
    const Scalar samples =
        ratio > 0 ? Scalar(ratio, length.type)
                  : select(is_nan(length), 0, smaller(call("ceil", {length}), kMostSamples));
    return {writer.name(corner(0) + writer.value(at[axis]) * length), length, writer.name(samples)};
  }

  Scalar operator()(KernelWriter& writer, const Coordinates& at) const {
    const Coordinates from{writer.index(writer.at(samples_of_regions, {at[0]}), image->shape[0]),
                           at[1]};
    const Side down = side(writer, at, 2);
    const Side across = side(writer, at, 3);
    const DType type = computed_as(image->type);
    const Scalar all = writer.fold_over(reducer, type, down.samples, [&](const Scalar& y) {
      return writer.fold_over(reducer, type, across.samples, [&](const Scalar& x) {
        // A point up to one pixel outside counts as on the edge.
        Scalar near(1, DType::Bool);
        Scalars point;
        for (const auto& [own, i] : {std::pair(down, y), {across, x}}) {
          const Scalar size = as(number(image->shape[2 + point.size()]), type);
          const Scalar place =
              writer.name(own.start + (as(i, type) + 0.5) * own.length / own.samples);
          near = near && -1 <= place && place <= size;
          point.push_back(writer.name(clamp(place, 0, size - 1)));
        }
        return select(near, interpolated(writer, image, point, from, reducer), 0);
      });
    });
    const Scalar count = down.samples * across.samples;
    return select(0 < down.samples && 0 < across.samples,
                  reducer == Reducer::Sum ? all / count : all, 0);
  }

  ArrayPtr image, regions, samples_of_regions;
  Shape bins;
  double scale;
  int64_t ratio;
  bool half_pixel;
  Reducer reducer;
};

Results roi_align(const Op& op) {
  require(op[0]->rank() == 4 && op[1]->rank() == 2 && op[1]->shape[1] == 4 &&
              op[2]->size() == op[1]->shape[0],
          "the regions do not fit the images");
  // Half pixels are the default from opset 16 on, and unknown before.
  const bool half_pixel =
      op.text("coordinate_transformation_mode", op.opset >= 16 ? "half_pixel" : "") == "half_pixel";
  const Alignment alignment{settled(op[0]),
                            settled(op[1]),
                            reshape(op[2], {op[2]->size()}),
                            {op.integer("output_height", 1), op.integer("output_width", 1)},
                            op.real("spatial_scale", 1),
                            op.integer("sampling_ratio", 0),
                            half_pixel,
                            op.text("mode", "avg") == "avg" ? Reducer::Sum : Reducer::Max};
  const Sizes shape{op[1]->shape[0], op[0]->shape[1], alignment.bins[0], alignment.bins[1]};
  ArrayPtr result =
      computed(op[0]->type, shape,
               {alignment.image, alignment.regions, alignment.samples_of_regions}, alignment);
  result->order = channels_last(4);
  result->stored = true;
  return result;
}

// The sampled taps become channels, and the rest is a convolution with a filter of one tap.
Results deformed_convolution(const Op& op) {
  const ArrayPtr x = settled(op[0]);
  const Shape filter = pinned(op[1]->shape);
  require(x->rank() > 2 && op[1]->rank() == x->rank(), "the weights do not fit the input");
  const Window window = sliding_window(op, {filter.begin() + 2, filter.end()});
  const auto axes = std::ssize(window.size);
  const int64_t taps = element_count(window.size);
  const int64_t groups = op.integer("group", 1);
  const int64_t sets = op.integer("offset_group", 1);
  const int64_t channels = x->shape[1].pinned();
  const auto with_channels = [&](int64_t count) { return result_shape(x, count, window); };
  const ArrayPtr offsets = settled(op[2]);
  const ArrayPtr mask =
      op.optional(4) ? settled(op[4]) : filled(with_channels(sets * taps), 1, x->type);
  require(groups > 0 && sets > 0 && channels == filter[1] * groups && channels % sets == 0 &&
              filter[0] % groups == 0 && agree(offsets->shape, with_channels(sets * taps * axes)) &&
              agree(mask->shape, with_channels(sets * taps)),
          "the offsets, the mask or the weights do not fit the input");

  const ArrayPtr columns = computed(
      x->type, with_channels(channels * taps), {x, offsets, mask},
      [=](KernelWriter& writer, Coordinates at) {
        const Coordinates own = unflatten(at[1], {groups, taps, filter[1]});
        const Index channel = own[0] * filter[1] + own[2];
        const Index entry = channel / (channels / sets) * taps + own[1];
        const Coordinates tap = unflatten(own[1], window.size);
        Scalars point;
        for (int64_t i = 0; i < axes; ++i) {
          at[1] = entry * axes + i;
          point.push_back(writer.name(writer.at(offsets, at) +
                                      writer.value(at[i + 2] * window.strides[i] +
                                                   tap[i] * window.dilations[i] - window.pads[i])));
        }
        at[1] = entry;
        return writer.at(mask, at) * interpolated(writer, x, point, {at[0], channel});
      });
  Sizes shape(filter.size(), 1);
  shape[0] = filter[0];
  shape[1] = filter[1] * taps;
  const Shape ones(axes, 1);
  return convolve(columns, reshape(transpose(op[1], channels_last(filter.size())), shape),
                  op.optional(3), {ones, ones, ones, Sizes(2 * axes), window.output}, groups);
}

}  // namespace

Rules region_rules() { return {{"DeformConv", deformed_convolution}, {"RoiAlign", roi_align}}; }

}  // namespace hone::compiler
