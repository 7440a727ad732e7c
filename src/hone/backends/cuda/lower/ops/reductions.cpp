// Reductions, and the norms and softmax that are made of them.

#include <algorithm>

#include "hone/backends/cuda/lower/group_norm.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"

namespace hone::compiler {
namespace {

using Axes = std::vector<size_t>;
using V = const Scalars&;

Axes axes_from(size_t first, const ArrayPtr& x) {
  Axes axes = row_major(x->shape.size());
  axes.erase(axes.begin(), axes.begin() + std::min(first, axes.size()));
  return axes;
}

// In the type that sums are kept in.
ArrayPtr wide(const Arrays& sources, const Formula& formula) {
  return map(computed_as(sources[0]->type), sources, formula);
}
ArrayPtr wide(const ArrayPtr& x, const char* function) {
  return wide({x}, [function](V v) { return call(function, v); });
}
ArrayPtr squared(const ArrayPtr& x) {
  return wide({x}, [](V v) { return v[0] * v[0]; });
}
ArrayPtr minus(const ArrayPtr& a, const ArrayPtr& b) {
  return wide({a, b}, [](V v) { return v[0] - v[1]; });
}
ArrayPtr sum(const ArrayPtr& x, const Axes& axes) { return reduce(x, Reducer::Sum, axes); }

ArrayPtr mean(const ArrayPtr& x, const Axes& axes) {
  const ArrayPtr total = sum(x, axes);
  const Size count = total->empty() ? 1 : x->size() / total->size();
  return wide({total}, [=](V v) {
    return is_float(v[0].type) && count.constant() ? v[0] * (1 / number(count))
                                                   : v[0] / number(count);
  });
}

// For functions that only floats have.
ArrayPtr real(const ArrayPtr& x) { return is_float(x->type) ? x : cast_array(x, DType::Float64); }

ArrayPtr log_sum_exp(const ArrayPtr& given, const Axes& axes) {
  const ArrayPtr x = real(given);
  const ArrayPtr peak =
      wide({reduce(x, Reducer::Max, axes)}, [](V v) { return select(is_nan(v[0] * 0), 0, v[0]); });
  return wide({sum(wide(minus(x, peak), "exp"), axes), peak},
              [](V v) { return call("log", {v[0]}) + v[1]; });
}

ArrayPtr with_kept_axes(const Op& op, const ArrayPtr& reduced, const Axes& axes) {
  Sizes shape;
  for (size_t axis = 0; axis < reduced->shape.size(); ++axis) {
    if (op.flag("keepdims", true) || std::ranges::count(axes, axis) == 0)
      shape.push_back(reduced->shape[axis]);
  }
  return reshape(reduced, shape);
}

Rule reduction(const std::function<ArrayPtr(const ArrayPtr&, const Axes&)>& f) {
  return [f](const Op& op) {
    Axes axes = axes_in(op.integers("axes", 1), op[0]->rank());
    if (axes.empty() && !op.flag("noop_with_empty_axes")) axes = axes_from(0, op[0]);
    return with_kept_axes(op, cast_array(f(op[0], axes), op[0]->type), axes);
  };
}

Rule reduction(Reducer reducer) {
  return reduction(
      [reducer](const ArrayPtr& x, const Axes& axes) { return reduce(x, reducer, axes); });
}

// `x` is stored, so that both passes see the same bits.
ArrayPtr extreme_position(const ArrayPtr& x, size_t axis, Reducer reducer, bool last) {
  const Scalar elsewhere = last ? lowest(DType::Int64) : highest(DType::Int64);
  const ArrayPtr hits =
      map(DType::Int64, {x, reduce(settled(x), reducer, {axis}), positions(x->shape, axis)},
          [=](V v) { return select(equal(v[0], v[1]) || is_nan(v[0]), v[2], elsewhere); });
  return reduce(hits, last ? Reducer::Max : Reducer::Min, {axis});
}

Rule arg_extreme(Reducer reducer) {
  return [reducer](const Op& op) {
    const size_t axis = op.axis(0);
    return with_kept_axes(op, extreme_position(op[0], axis, reducer, op.flag("select_last_index")),
                          {axis});
  };
}

Results hardmax(const Op& op) {
  const size_t axis = op.axis(-1);
  return map(op[0]->type,
             {extreme_position(op[0], axis, Reducer::Max, false), positions(op[0]->shape, axis)},
             [](V v) { return equal(v[0], v[1]); });
}

Results log_softmax(const Op& op) {
  const Axes axes{op.axis(-1)};
  const ArrayPtr shifted = minus(op[0], reduce(op[0], Reducer::Max, axes));
  return map(op[0]->type, {shifted, sum(wide(shifted, "exp"), axes)},
             [](V v) { return v[0] - call("log", {v[1]}); });
}

ArrayPtr inverse_root(const ArrayPtr& x, const Op& op) {
  return wide(
      {x}, [epsilon = op.real("epsilon", 1e-5F)](V v) { return call("rsqrt", {v[0] + epsilon}); });
}

ArrayPtr affine(DType type, const ArrayPtr& x, const ArrayPtr& factor, const ArrayPtr& gain,
                const ArrayPtr& bias) {
  if (!bias) return map(type, {x, factor, gain}, [](V v) { return v[0] * v[1] * v[2]; });
  return map(type, {x, factor, gain, bias}, [](V v) { return v[0] * v[1] * v[2] + v[3]; });
}

// The result, the mean, and one over the deviation.
Arrays standardize(const Op& op, const ArrayPtr& x, const Axes& axes, const ArrayPtr& gain,
                   const ArrayPtr& bias) {
  const ArrayPtr centre = mean(x, axes);
  const ArrayPtr centred = minus(x, centre);
  const ArrayPtr factor = inverse_root(mean(squared(centred), axes), op);
  return {affine(x->type, centred, factor, gain, bias), centre, factor};
}

ArrayPtr per_channel(const ArrayPtr& values, const ArrayPtr& x) {
  require(x->rank() >= 2, "it needs a channel axis");
  Sizes shape(x->shape.size() - 1, 1);
  shape[0] = x->shape[1];
  return reshape(values, shape);
}

Results batch_norm(const Op& op) {
  if (op.flag("training_mode") || op.wants(1)) throw unsupported("it is in training mode");
  const auto channel = [&](size_t i) { return per_channel(op[i], op[0]); };
  const ArrayPtr factor = inverse_root(channel(4), op);
  if (!is_half(op[0]->type))
    return affine(op[0]->type, minus(op[0], channel(3)), factor, channel(1), channel(2));
  // FP32 has the digits to take the mean from the bias instead, which leaves two numbers to load.
  const ArrayPtr gain = wide({factor, channel(1)}, [](V v) { return v[0] * v[1]; });
  const ArrayPtr bias =
      wide({channel(2), channel(3), gain}, [](V v) { return v[0] - v[1] * v[2]; });
  return map(op[0]->type, {op[0], gain, bias}, [](V v) { return v[0] * v[1] + v[2]; });
}

// `x` before the Reshape that it has come through, if there is one.
ArrayPtr unreshaped(const ArrayPtr& x) {
  if (is_float_cast(x)) return cast_array(unreshaped(x->sources[0]), x->type);
  return x->reshapes ? x->sources[0] : x;
}

Results instance_norm(const Op& op) {
  const ArrayPtr gain = per_channel(op[1], op[0]);
  const ArrayPtr bias = per_channel(op[2], op[0]);
  // PyTorch writes a group norm as an instance norm of a tensor with one channel for each group.
  const int64_t groups = op[0]->shape[1].constant().value_or(0);
  for (const ArrayPtr& x : {op[0], unreshaped(op[0])}) {
    if (groups > 0 && has_channels_last(x) && surely(x->shape[0] == op[0]->shape[0]) &&
        x->shape[1].pinned() % groups == 0)
      return reshape(normalize_groups(x, groups, gain, bias, op.real("epsilon", 1e-5F)),
                     op[0]->shape);
  }
  return standardize(op, op[0], axes_from(2, op[0]), gain, bias)[0];
}

Results group_norm(const Op& op) {
  const int64_t groups = op.integer("num_groups", 0);
  require(op[0]->rank() >= 2 && groups > 0, "it needs channels and groups");
  Sizes shape = op[0]->shape;
  shape[1] = shape[1] / groups;
  shape.insert(shape.begin() + 1, groups);
  // Before opset 21 there is one gain for each group.
  Sizes gains(shape.size() - 1, 1);
  gains[0] = groups;
  gains[1] = op[1]->size() / groups;
  const ArrayPtr x = reshape(op[0], shape);
  const ArrayPtr gain = reshape(op[1], gains);
  const ArrayPtr bias = reshape(op[2], gains);
  require(gains[1] == 1 || gains[1] == shape[2], "it needs a scale for each channel or group");
  if (has_channels_last(op[0]))
    return normalize_groups(op[0], groups, gain, bias, op.real("epsilon", 1e-5F));
  return reshape(standardize(op, x, axes_from(2, x), gain, bias)[0], op[0]->shape);
}

ArrayPtr lp_norm(const ArrayPtr& x, const Axes& axes, int64_t p) {
  return p == 1 ? sum(wide(x, "magnitude"), axes) : wide(real(sum(squared(x), axes)), "sqrt");
}

Results lp_normalize(const Op& op) {
  return map(op[0]->type, {op[0], lp_norm(op[0], {op.axis(-1)}, op.integer("p", 2))},
             [](V v) { return select(equal(v[1], 0), 0, v[0] / v[1]); });
}

}  // namespace

ArrayPtr softmax(const ArrayPtr& x, size_t axis, bool hidden_is_zero) {
  ArrayPtr peak = reduce(x, Reducer::Max, {axis});
  if (hidden_is_zero) peak = wide({peak}, [](V v) { return finite_peak(v[0]); });
  const ArrayPtr weights = wide(minus(x, peak), "exp");
  const ArrayPtr share = wide({sum(weights, {axis})}, [=](V v) {
    return hidden_is_zero ? select(equal(v[0], 0), 0, 1 / v[0]) : 1 / v[0];
  });
  ArrayPtr result = map(x->type, {weights, share}, [](V v) { return v[0] * v[1]; });
  if (axis + 1 == x->shape.size()) result->logits = x;
  result->zeroes_nan = hidden_is_zero;
  return result;
}

Rules reduction_rules() {
  return {
      {"ArgMax", arg_extreme(Reducer::Max)},
      {"ArgMin", arg_extreme(Reducer::Min)},
      {"BatchNormalization", batch_norm},
      {"GlobalAveragePool",
       [](const Op& op) { return cast_array(mean(op[0], axes_from(2, op[0])), op[0]->type); }},
      {"GlobalMaxPool",
       [](const Op& op) {
         return cast_array(reduce(op[0], Reducer::Max, axes_from(2, op[0])), op[0]->type);
       }},
      {"GroupNormalization", group_norm},
      {"Hardmax", hardmax},
      {"InstanceNormalization", instance_norm},
      {"LayerNormalization",
       [](const Op& op) {
         return standardize(op, op[0], axes_from(op.axis(-1), op[0]), op[1], op.optional(2));
       }},
      {"LogSoftmax", log_softmax},
      {"LpNormalization", lp_normalize},
      {"RMSNormalization",
       [](const Op& op) {
         const ArrayPtr factor =
             inverse_root(mean(squared(op[0]), axes_from(op.axis(-1), op[0])), op);
         return affine(op[1]->type, op[0], factor, op[1], nullptr);
       }},
      {"ReduceL1",
       reduction([](const ArrayPtr& x, const Axes& axes) { return lp_norm(x, axes, 1); })},
      {"ReduceL2",
       reduction([](const ArrayPtr& x, const Axes& axes) { return lp_norm(x, axes, 2); })},
      {"ReduceLogSum", reduction([](const ArrayPtr& x, const Axes& axes) {
         return wide(real(sum(x, axes)), "log");
       })},
      {"ReduceLogSumExp", reduction(log_sum_exp)},
      {"ReduceMax", reduction(Reducer::Max)},
      {"ReduceMean", reduction(mean)},
      {"ReduceMin", reduction(Reducer::Min)},
      {"ReduceProd", reduction(Reducer::Product)},
      {"ReduceSum", reduction(Reducer::Sum)},
      {"ReduceSumSquare",
       reduction([](const ArrayPtr& x, const Axes& axes) { return sum(squared(x), axes); })},
      {"Softmax", [](const Op& op) { return softmax(op[0], op.axis(-1)); }},
  };
}

}  // namespace hone::compiler
