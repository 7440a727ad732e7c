#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/graph/ops.hpp"

namespace hone::compiler {
namespace {

ArrayPtr list(const Sizes& values) {
  if (is_constant(values))
    return constant_array(Tensor::integers({std::ssize(values)}, hints(values)));
  ArrayPtr result = computed(
      DType::Int64, {std::ssize(values)}, {}, [=](KernelWriter& writer, const Coordinates& at) {
        const Scalar place = writer.value(at[0]);
        Scalar value(values[0], DType::Int64);
        for (size_t i = 1; i < values.size(); ++i)
          value = select(equal(place, static_cast<double>(i)), {values[i], DType::Int64}, value);
        return value;
      });
  result->cheap = true;
  return result;
}

Results shape_of(const Op& op) {
  const auto [start, end] = yielded_axes(op.node, op[0]->rank());
  return list(between(op[0]->shape, start, end));
}

Results reshape_op(const Op& op) {
  Sizes shape = op.sizes(1);
  for (size_t axis = 0; axis < shape.size() && !op.flag("allowzero"); ++axis) {
    if (shape[axis] == 0)
      shape[axis] = op[0]->shape[axis_in(static_cast<int64_t>(axis), op[0]->rank())];
  }
  const auto is_open = [](const Size& size) -> bool { return size == -1; };
  if (const auto open = std::ranges::find_if(shape, is_open); open != shape.end()) {
    *open = 1;
    const Size rest = element_count(shape);
    *open = op[0]->size() / (rest > 0 ? rest : 1);
  }
  return reshape(op[0], shape);
}

Results flatten_op(const Op& op) {
  const Sizes& shape = op[0]->shape;
  const size_t axis = op.integer("axis", 1) == op[0]->rank() ? shape.size() : op.axis(1);
  return reshape(op[0], {count_between(shape, 0, axis), count_between(shape, axis, shape.size())});
}

Results squeeze(const Op& op) {
  const std::vector<size_t> axes = axes_in(op.integers("axes", 1), op[0]->rank());
  Sizes shape;
  for (size_t axis = 0; axis < op[0]->shape.size(); ++axis) {
    const Size& size = op[0]->shape[axis];
    if (axes.empty() ? bool(size != 1) : std::ranges::count(axes, axis) == 0) shape.push_back(size);
  }
  return reshape(op[0], shape);
}

Results unsqueeze(const Op& op) {
  const Shape given = op.integers("axes", 1);
  std::vector<size_t> axes = axes_in(given, op[0]->rank() + std::ssize(given));
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "an axis is named twice");
  Sizes shape = op[0]->shape;
  for (const size_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(op[0], shape);
}

Results transpose_op(const Op& op) {
  Order axes = row_major(op[0]->shape.size());
  std::ranges::reverse(axes);
  return transpose(op[0], op.node.attributes.contains("perm")
                              ? axes_in(op.node.get("perm", Shape()), op[0]->rank())
                              : axes);
}

Results slice_op(const Op& op) {
  const Sizes starts = op.sizes(1);
  const Sizes ends = op.sizes(2);
  const std::vector<size_t> axes =
      op.optional(3) ? axes_in(op.integers(3), op[0]->rank()) : row_major(starts.size());
  const Shape steps = op.optional(4) ? op.integers(4) : Shape(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() &&
              steps.size() == starts.size() && starts.size() <= op[0]->shape.size() &&
              std::ranges::count(steps, 0) == 0,
          "the starts, ends, axes and steps do not fit each other");
  ArrayPtr x = op[0];
  for (size_t i = 0; i < starts.size(); ++i) {
    const Size size = x->shape[axes[i]];
    if (size == 0) continue;
    const int64_t longest = std::min<int64_t>(size.high(), int64_t{1} << 40);
    const int64_t step = std::clamp(steps[i], -longest, longest);
    const Size last = step > 0 ? size : size - 1;
    const auto inside = [&](const Size& given, const Size& first) {
      // Exporters write a huge number for "to the end", which no size needs comparing with.
      if (surely(given >= longest)) return last;
      if (surely(given < -longest)) return first;
      const Size place = given < 0 ? given + size : given;
      return place < first ? first : (place > last ? last : place);
    };
    const Size start = inside(starts[i], 0);
    // A cap on the results, such as a detector's 300, is reached in one run and not in the next.
    constexpr int64_t kLeastCap = 100;
    const bool is_cap = op.measurer != nullptr && step > 0 && ends[i].constant() >= kLeastCap &&
                        ends[i].hint() < longest;
    const Size end = is_cap ? min_of(ends[i], size) : inside(ends[i], step > 0 ? 0 : -1);
    const Size span = step > 0 ? end - start : start - end;
    x = slice(x, axes[i], start, span > 0 ? ceil_div(span, std::abs(step)) : 0, step);
  }
  return x;
}

Results split(const Op& op) {
  const size_t axis = op.axis(0);
  const Size size = op[0]->shape[axis];
  const int64_t count = std::ssize(op.node.outputs());
  Sizes sizes =
      op.node.attributes.contains("split") ? Sizes(op.node.get("split", Shape())) : op.sizes(1);
  if (sizes.empty()) {
    sizes.assign(count, ceil_div(size, count));
    sizes.back() = size - (count - 1) * sizes[0];
  }
  require(std::ssize(sizes) == count &&
              std::ranges::all_of(sizes, [](const Size& part) -> bool { return part >= 0; }) &&
              std::accumulate(sizes.begin(), sizes.end(), Size()) == size,
          "the parts do not add up to the axis");
  Arrays parts;
  Size start;
  for (const Size& length : sizes)
    parts.push_back(slice(op[0], axis, std::exchange(start, start + length), length));
  return parts;
}

Results tile(const Op& op) {
  const Sizes from = op[0]->shape;
  Sizes shape = op.sizes(1);
  require(shape.size() == from.size(), "there must be one repeat for each axis");
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] *= from[axis];
  return view(op[0], shape, [=](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = at[axis] % (surely(from[axis] == 0) ? 1 : from[axis]);
    return at;
  });
}

Results pad_op(const Op& op) {
  const ArrayPtr& x = op[0];
  const size_t rank = x->shape.size();
  const Sizes given = op.sizes(1);
  const std::vector<size_t> axes =
      op.optional(3) ? axes_in(op.integers(3), x->rank()) : row_major(rank);
  require(given.size() == 2 * axes.size(), "there must be two pads for each axis");
  Sizes pads(2 * rank);
  for (size_t i = 0; i < given.size(); ++i)
    pads[axes[i % axes.size()] + i / axes.size() * rank] = given[i];
  const std::string mode = op.text("mode", "constant");
  if (mode == "constant")
    return pad(x, pads, op.optional(2) && !op[2]->empty() ? op[2] : filled({}, 0, x->type));

  Sizes shape = x->shape;
  for (size_t axis = 0; axis < rank; ++axis) shape[axis] += pads[axis] + pads[axis + rank];
  require(!x->empty() || element_count(shape) == 0, "an empty tensor has nothing to repeat");
  return computed(x->type, shape, {x}, [=](KernelWriter& writer, Coordinates at) {
    for (size_t axis = 0; axis < rank; ++axis) {
      const Size& size = x->shape[axis];
      Index& i = at[axis] = at[axis] - pads[axis];
      if (surely(i.low() >= 0) && surely(i.high() < size)) continue;
      if (mode == "wrap") {
        i = i % size;
      } else if (mode == "edge" || surely(size == 1)) {
        i = writer.index(writer.value(i), size);
      } else {
        const Scalar beyond_last = writer.value(i % max_of(2 * size - 2, 1) - (size - 1));
        i = writer.index(number(size - 1) - call("magnitude", {beyond_last}), size);
      }
    }
    return writer.at(x, at);
  });
}

Results depth_to_space(const Op& op) {
  const int64_t b = op.integer("blocksize", 0);
  require(op[0]->rank() == 4 && b > 0, "it needs 4 axes and a block size");
  const Sizes& s = op[0]->shape;
  const Size c = s[1] / (b * b);
  const ArrayPtr moved =
      op.text("mode", "DCR") == "DCR"
          ? transpose(reshape(op[0], {s[0], b, b, c, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(op[0], {s[0], c, b, b, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  ArrayPtr result = reshape(moved, {s[0], c, s[2] * b, s[3] * b});
  if (!result->empty() && !as_strided(result)) result->order = op[0]->order;
  return result;
}

Results space_to_depth(const Op& op) {
  const int64_t b = op.integer("blocksize", 0);
  require(op[0]->rank() == 4 && b > 0, "it needs 4 axes and a block size");
  const Sizes& s = op[0]->shape;
  return reshape(
      transpose(reshape(op[0], {s[0], s[1], s[2] / b, b, s[3] / b, b}), {0, 3, 5, 1, 2, 4}),
      {s[0], s[1] * b * b, s[2] / b, s[3] / b});
}

// The column minus the row of each element.
ArrayPtr diagonals(const Sizes& shape) {
  require(shape.size() >= 2, "it needs a matrix");
  return map(DType::Int64, {positions(shape, shape.size() - 1), positions(shape, shape.size() - 2)},
             [](const Scalars& v) { return v[0] - v[1]; });
}

Results triangle(const Op& op) {
  const ArrayPtr k = op.optional(1) ? reshape(op[1], {}) : filled({}, 0, DType::Int64);
  return map(op[0]->type, {op[0], diagonals(op[0]->shape), k},
             [upper = op.flag("upper", true)](const Scalars& v) {
               return select(upper ? v[2] <= v[1] : v[1] <= v[2], v[0], 0);
             });
}

Results eye(const Op& op) {
  return map(
      static_cast<DType>(op.integer("dtype", static_cast<int64_t>(op[0]->type))),
      {diagonals(op[0]->shape)},
      [k = static_cast<double>(op.integer("k", 0))](const Scalars& v) { return equal(v[0], k); });
}

Results range(const Op& op) {
  const auto scalar = [&](size_t i) {
    require(op[i]->size() == 1, "its limits must be scalars");
    return op.values(i)[0];
  };
  const Scalar start = scalar(0);
  const Scalar span = scalar(1) - start;
  const Number step = pinned(scalar(2)).value();
  require(step != 0, "its step is 0");
  const DType type = op[0]->type;
  const Size count =
      is_float(type) || span.known
          ? to_size(call("ceil", {as(span, DType::Float64) / static_cast<double>(step)})).value()
          : ceil_div(to_size(span).value() * (step > 0 ? 1 : -1),
                     static_cast<int64_t>(std::abs(step)));
  return map(type, {positions({count > 0 ? count : 0}, 0)},
             [=](const Scalars& v) { return start + as(v[0], type) * Scalar(step, type); });
}

Results dropout(const Op& op) {
  if (op.optional(2) && uniform_value(op[2]) != 0) throw unsupported("it may be in training mode");
  return Arrays{op[0], filled(op[0]->shape, 1, DType::Bool)};
}

}  // namespace

Rules movement_rules() {
  return {
      {"Concat", [](const Op& op) { return concat(op.inputs, op.axis(0)); }},
      {"ConstantOfShape",
       [](const Op& op) {
         return expand(reshape(constant_array(op.node.get("value", Tensor::floats({}, {0}))), {}),
                       op.sizes(0));
       }},
      {"DepthToSpace", depth_to_space},
      {"Dropout", dropout},
      {"Expand",
       [](const Op& op) { return expand(op[0], broadcast_shape(op[0]->shape, op.sizes(1))); }},
      {"EyeLike", eye},
      {"Flatten", flatten_op},
      {"Identity", [](const Op& op) { return op[0]; }},
      {"Pad", pad_op},
      {"Range", range},
      {"Reshape", reshape_op},
      {"Shape", shape_of},
      {"Size", [](const Op& op) { return reshape(list({op[0]->size()}), {}); }},
      {"Slice", slice_op},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose_op},
      {"Trilu", triangle},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace hone::compiler
