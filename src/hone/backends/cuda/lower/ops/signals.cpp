// DFT and STFT, as matmuls with a table of sines and cosines. The table grows with the square of
// the length, hence the limit.

#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/backends/cuda/rewrite/rewrites.hpp"

namespace hone::compiler {
namespace {

// `x` is [..., sample, real or both parts], and the result [..., bin, both parts]. It is computed
// in FP32 or wider. A real signal is multiplied by `responses`, if there are any: see
// settle_phases().
ArrayPtr transform(const ArrayPtr& x, const Size& length, bool one_sided, bool inverse,
                   const ArrayPtr& responses = nullptr) {
  require(length > 0 && (x->shape.back() == 1 || x->shape.back() == 2),
          "it needs a length, and real or complex numbers");
  if (length > kLongestTransform)
    throw unsupported(fmt::format("its transform is longer than {}", kLongestTransform));
  const DType type = computed_as(x->type);
  const size_t axis = x->shape.size() - 2;
  const Size samples = min_of(length, x->shape[axis]);
  const Sizes shape{samples, x->shape.back(), one_sided ? length / 2 + 1 : length, 2};
  ArrayPtr table = computed(type, shape, {}, [=](KernelWriter& writer, const Coordinates& at) {
    const auto real = [&](const Index& i) { return as(writer.value(i), DType::Float64); };
    const Scalar turns = call("modulo", {real(at[0]) * real(at[2]), real(length)}) / real(length);
    // Each imaginary part is a quarter of a turn further.
    const Scalar angle =
        2 * std::numbers::pi * ((inverse ? turns : -turns) + (real(at[1]) - real(at[3])) / 4);
    // A real signal's first and middle bins must have no imaginary part, or their phase could
    // flip.
    const Scalar cosine = writer.name(call("cos", {angle}));
    const Scalar factor = select(call("magnitude", {cosine}) < 1e-12, 0, cosine);
    return inverse ? factor / real(length) : factor;
  });
  if (responses && shape[1] == 1) table = cast_array(slice(responses, 1, 0, shape[2]), type);
  Sizes rows = between(x->shape, 0, axis);
  rows.push_back(samples * shape[1]);
  const ArrayPtr y = matmul(reshape(cast_array(slice(x, axis, 0, samples), type), rows),
                            reshape(table, {rows.back(), 2 * shape[2]}));
  rows.back() = shape[2];
  rows.emplace_back(2);
  return reshape(y, rows);
}

Results fourier(const Op& op) {
  const Shape given = op.integers(2);
  // The axis was an attribute before opset 20, with another default.
  const int64_t named = !given.empty() ? given[0] : op.integer("axis", op.opset >= 20 ? -2 : 1);
  const size_t axis = axis_in(named, op[0]->rank());
  require(axis + 1 < op[0]->shape.size(), "the last axis holds the parts of its numbers");
  if (op.flag("inverse") && op.flag("onesided"))
    throw unsupported("it inverts a one-sided transform");
  Order swapped = row_major(op[0]->shape.size());
  std::swap(swapped[axis], swapped.end()[-2]);
  const Sizes length = op.sizes(1);
  const ArrayPtr y =
      transform(transpose(op[0], swapped), length.empty() ? op[0]->shape[axis] : length[0],
                op.flag("onesided"), op.flag("inverse"));
  return cast_array(transpose(y, swapped), op[0]->type);
}

Results short_time_fourier(const Op& op) {
  const ArrayPtr signal =
      op[0]->rank() == 2 ? reshape(op[0], {op[0]->shape[0], op[0]->shape[1], 1}) : op[0];
  const Sizes given = op.sizes(3);
  require(signal->rank() == 3 && op[1]->size() == 1 && (!given.empty() || op.optional(2)),
          "it needs a signal, a step, and a window or its length");
  const Size step = op.sizes(1)[0];
  const Size length = given.empty() ? op[2]->size() : given[0];
  require(step > 0 && length <= signal->shape[1], "the frames do not fit the signal");
  ArrayPtr frames =
      view(settled(signal),
           {signal->shape[0], (signal->shape[1] - length) / step + 1, length, signal->shape[2]},
           [=](const Coordinates& at) { return Coordinates{at[0], at[1] * step + at[2], at[3]}; });
  if (op.optional(2))
    frames = map(computed_as(frames->type), {frames, reshape(op[2], {length, 1})},
                 [](const Scalars& v) { return v[0] * v[1]; });
  const ArrayPtr responses =
      op.node.attributes.contains(kTransformTable)
          ? constant_array(op.node.get(kTransformTable, Tensor()), op.node.name() + "/table")
          : nullptr;
  return cast_array(transform(frames, length, op.flag("onesided", true), false, responses),
                    op[0]->type);
}

}  // namespace

Rules signal_rules() { return {{"DFT", fourier}, {"STFT", short_time_fourier}}; }

}  // namespace hone::compiler
