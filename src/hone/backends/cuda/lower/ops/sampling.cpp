// Operators that read between the elements: Resize and GridSample.

#include <algorithm>
#include <cmath>

#include <numeric>
#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/passes/merge_convolutions.hpp"

namespace hone::compiler {
namespace {

// Keys' cubic, for distances up to 1 and from 1 to 2.
Scalar cubic_near(const Scalar& d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
Scalar cubic_far(const Scalar& d, double a) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; }

Scalar single(const Size& size) { return as(number(size), DType::Float32); }

struct Stretch {
  size_t axis;
  Size from, to;
  Scalar scale;  // in FP32
};

std::vector<Stretch> stretches(const Op& op) {
  const Sizes& shape = op[0]->shape;
  const Shape named = op.node.get("axes", Shape());
  const std::vector<size_t> axes =
      named.empty() ? row_major(shape.size()) : axes_in(named, op[0]->rank());
  const Sizes sizes = op.sizes(3);
  Scalars scales = sizes.empty() ? op.values(2) : Scalars();
  require((sizes.empty() ? scales.size() : sizes.size()) == axes.size(),
          "there must be a scale or a size for each axis");
  for (size_t i = 0; i < sizes.size(); ++i)
    scales.push_back(single(sizes[i]) / single(shape[axes[i]]));
  const std::string policy = op.text("keep_aspect_ratio_policy", "stretch");
  if (!sizes.empty() && policy != "stretch")
    std::ranges::fill(scales, std::accumulate(scales.begin(), scales.end(), scales[0],
                                              policy == "not_larger" ? smaller : larger));

  std::vector<Stretch> result;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size& from = shape[axes[i]];
    const Scalar scale = as(scales[i], DType::Float32);
    if (scale.known == 1 && (sizes.empty() || surely(sizes[i] == from))) continue;
    const Scalar length = scale * single(from);
    const Size to =
        !sizes.empty() && policy == "stretch"
            ? sizes[i]
            : to_size(sizes.empty() ? length : as(length, DType::Float64) + 0.5).value();
    require(to >= 0 && to <= INT32_MAX && (0 <= scale).known != 0, "a scale is out of range");
    result.push_back({axes[i], from, to, scale});
  }
  return result;
}

// In FP32, as ONNX Runtime has it: with the nearest element, a tie can go either way.
Scalar source_position(const std::string& mode, const Stretch& s, const Scalar& i) {
  const Scalar from = single(s.from);
  const Scalar to = single(s.to);
  if (mode == "asymmetric") return i / s.scale;
  if (mode == "align_corners") return select(equal(to, 1), 0, i * (from - 1) / (to - 1));
  if (mode == "tf_half_pixel_for_nn") return (i + 0.5) / s.scale;
  // The product is rounded on its own, and not fused with the sum.
  const Scalar shift =
      mode == "half_pixel_symmetric"
          ? as(as(from / 2, DType::Float64) * (1 - to / (s.scale * from)), DType::Float32)
          : Scalar(0, DType::Float32);
  const Scalar x = shift + (i + 0.5) / s.scale - 0.5;
  return mode == "pytorch_half_pixel" ? select(equal(to, 1), 0, x) : x;
}

Scalar nearest(const std::string& mode, const Scalar& x) {
  if (mode == "floor" || mode == "ceil") return call(mode, {x});
  return mode == "round_prefer_ceil" ? call("floor", {x + 0.5}) : call("ceil", {x - 0.5});
}

// For each result along the axis, the elements that it is made of and their weights; no weights for
// a copy. They follow from the sizes, so they are worked out once for each shape.
struct Taps {
  ArrayPtr places, weights;
};

Taps find_taps(const Op& op, const Stretch& s) {
  const std::string mode = op.text("mode", "nearest");
  const std::string transformation = op.text("coordinate_transformation_mode", "half_pixel");
  const Scalar narrowing = as(op.flag("antialias") ? smaller(s.scale, 1) : 1, DType::Float64);
  const int64_t reach =
      to_size(call("ceil", {(mode == "cubic" ? 2 : 1) / narrowing})).value().pinned();
  const Sizes table{s.to, mode == "nearest" ? 1 : 2 * reach};

  const ArrayPtr centres = map(DType::Float32, {positions(table, 0)}, [=](const Scalars& v) {
    const Scalar i = as(v[0], DType::Float32);
    const Scalar unchanged = equal(s.scale, 1) && equal(number(s.from), number(s.to));
    return select(unchanged, i, source_position(transformation, s, i));
  });
  const ArrayPtr places = map(
      DType::Float32, {centres, positions(table, 1)},
      [=, rounding = op.text("nearest_mode", "round_prefer_floor")](const Scalars& v) {
        return mode == "nearest" ? nearest(rounding, v[0])
                                 : call("floor", {v[0]}) + v[1] + static_cast<double>(1 - reach);
      });
  const ArrayPtr whole_places = stored_copy(cast_array(places, DType::Int32), row_major(2));
  if (mode == "nearest") return {whole_places};

  const ArrayPtr weights =
      map(DType::Float64, {places, centres},
          [=, a = op.real("cubic_coeff_a", -0.75F),
           exclude = op.flag("exclude_outside")](const Scalars& v) {
            const Scalar d = call("magnitude", {as(v[0], DType::Float64) - v[1]}) * narrowing;
            const Scalar weight =
                mode == "cubic" ? select(d <= 1, cubic_near(d, a), cubic_far(smaller(d, 2), a))
                                : larger(1 - d, 0);
            return exclude ? select(0 <= v[0] && v[0] < number(s.from), weight, 0) : weight;
          });
  const ArrayPtr shares = map(DType::Float32, {weights, reduce(weights, Reducer::Sum, {1})},
                              [](const Scalars& v) { return v[0] / v[1]; });
  return {whole_places, stored_copy(shares, row_major(2))};
}

// Whether it repeats each pixel of an image across and down.
bool doubles(const Op& op, const std::vector<Stretch>& all) {
  const auto is_twice = [](const Stretch& s) {
    return s.axis >= 2 && s.scale.known == 2 && surely(s.to == 2 * s.from);
  };
  return op[0]->rank() == 4 && !op[0]->empty() && repeats_when_doubling(op.node) &&
         all.size() == 2 && all[0].axis != all[1].axis && std::ranges::all_of(all, is_twice);
}

ArrayPtr doubled(const ArrayPtr& x) {
  ArrayPtr result =
      view(x, {x->shape[0], x->shape[1], 2 * x->shape[2], 2 * x->shape[3]},
           [](const Coordinates& at) { return Coordinates{at[0], at[1], at[2] / 2, at[3] / 2}; });
  result->order = x->order;
  return result;
}

// With tables of taps, one kernel serves every mode.
Results resize(const Op& op) {
  ArrayPtr x = settled(op[0]);
  const std::vector<Stretch> all = stretches(op);
  if (doubles(op, all)) return doubled(x);
  for (const Stretch& s : all) {
    require(s.from > 0 || s.to == 0, "an empty axis cannot be stretched");
    Sizes shape = x->shape;
    shape[s.axis] = s.to;
    if (s.to == 0) {
      x = filled(shape, 0, x->type);
      continue;
    }
    const Taps taps = find_taps(op, s);
    if (taps.weights && !is_float(x->type)) throw unsupported("it interpolates integers");
    Arrays sources{x, taps.places, taps.weights};
    std::erase(sources, nullptr);
    const Order order = x->order;
    x = computed(x->type, shape, sources, [=](KernelWriter& writer, const Coordinates& at) {
      return writer.fold(Reducer::Sum, x->type, taps.places->shape[1], [&](const Index& tap) {
        Coordinates from = at;
        from[s.axis] = writer.index(writer.at(taps.places, {at[s.axis], tap}), s.from);
        const Scalar value = writer.at(x, from);
        return taps.weights ? value * writer.at(taps.weights, {at[s.axis], tap}) : value;
      });
    });
    x->order = order;
  }
  return x;
}

struct Sampling {
  std::string mode;
  std::string padding;
  bool corners;

  Scalar reflected(const Scalar& x, const Scalar& size) const {
    const double low = corners ? 0 : -0.5;
    const Scalar span = corners ? size - 1 : size;
    const Scalar turn = call("modulo", {call("magnitude", {x - low}), 2 * span});
    return select(equal(span, 0), {0, x.type}, low + span - call("magnitude", {turn - span}));
  }

  // The positions along one axis, with their weights.
  std::vector<std::pair<Scalar, Scalar>> taps(KernelWriter& writer, const Scalar& given,
                                              const Scalar& size) const {
    Scalar x = corners ? (given + 1) * 0.5 * (size - 1) : ((given + 1) * size - 1) * 0.5;
    const bool cubic = mode.ends_with("cubic");
    if (padding == "reflection" && !cubic) x = reflected(x, size);
    x = writer.name(x);
    if (mode == "nearest") return {{call("rint", {x}), 1}};
    const Scalar below = writer.name(call("floor", {x}));
    const Scalar t = writer.name(x - below);
    if (!cubic) return {{below, 1 - t}, {below + 1, t}};
    return {{below - 1, cubic_far(t + 1, -0.75)},
            {below, cubic_near(t, -0.75)},
            {below + 1, cubic_near(1 - t, -0.75)},
            {below + 2, cubic_far(2 - t, -0.75)}};
  }

  Scalar sample(KernelWriter& writer, const ArrayPtr& image, const Scalars& point, Coordinates from,
                const Scalar& inside) const {
    const size_t axis = from.size();
    if (axis == image->shape.size()) return writer.at_if(inside, image, from, 0);
    const Scalar size = as(number(image->shape[axis]), point[0].type);
    from.emplace_back();
    Scalar total;
    for (const auto& [position, weight] :
         taps(writer, point[image->shape.size() - 1 - axis], size)) {
      const Scalar x = writer.name(padding == "reflection" ? reflected(position, size) : position);
      from.back() = writer.index(select(is_nan(x), 0, x), image->shape[axis]);
      const Scalar wanted = padding == "zeros" ? writer.name(inside && 0 <= x && x < size) : inside;
      total = writer.name(total + writer.name(weight) * sample(writer, image, point, from, wanted));
    }
    return total;
  }
};

Results grid_sample(const Op& op) {
  const ArrayPtr image = settled(op[0]);
  const ArrayPtr& grid = op[1];
  require(grid->rank() == image->rank() && image->rank() > 2 &&
              grid->shape.back() == image->rank() - 2 && grid->shape[0] == image->shape[0],
          "the grid does not fit the input");
  if (!is_float(image->type)) throw unsupported("it interpolates integers");
  Sizes shape{image->shape[0], image->shape[1]};
  shape.insert(shape.end(), grid->shape.begin() + 1, grid->shape.end() - 1);
  const Sampling sampling{op.text("mode", "linear"), op.text("padding_mode", "zeros"),
                          op.flag("align_corners")};
  ArrayPtr result =
      computed(image->type, shape, {image, grid}, [=](KernelWriter& writer, const Coordinates& at) {
        Coordinates entry = at;
        entry.erase(entry.begin() + 1);
        entry.emplace_back();
        Scalars point;
        for (int64_t i = 0; i < image->rank() - 2; ++i) {
          entry.back() = i;
          point.push_back(writer.at(grid, entry));
        }
        return sampling.sample(writer, image, point, {at[0], at[1]}, {1, DType::Bool});
      });
  result->order = image->order;
  return result;
}

}  // namespace

Rules sampling_rules() { return {{"GridSample", grid_sample}, {"Resize", resize}}; }

}  // namespace hone::compiler
