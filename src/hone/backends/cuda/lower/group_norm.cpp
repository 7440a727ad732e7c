// One kernel takes the mean and the squared deviations of each channel in short runs of pixels, so
// that all SMs read whole pixels. A small one merges those for each group, by Chan's formula. What
// is left is pointwise, and fuses with what follows.

#include "hone/backends/cuda/lower/group_norm.hpp"

#include <algorithm>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/views.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kRunOfPixels = 256;
constexpr DType kReal = DType::Float32;

struct Runs {
  explicit Runs(const Size& all) : pixels(all), length(std::min(kRunOfPixels, all.high())) {}

  Size count() const { return ceil_div(pixels, length); }
  bool are_even() const { return pixels.alignment() % length == 0; }
  Scalar length_of(KernelWriter& writer, const Index& run) const {
    const Scalar whole(length, kReal);
    return are_even() ? whole
                      : smaller(as(writer.value(Index(pixels) - run * length), kReal), whole);
  }

  Size pixels;
  int64_t length;
};

// As [batch, run, channel].
ArrayPtr moments_of_runs(const ArrayPtr& x, const Runs& runs) {
  const ArrayPtr flat = reshape(x, {x->shape[0], x->shape[1], runs.pixels});
  ArrayPtr moments = computed(
      kPair, {x->shape[0], runs.count(), x->shape[1]}, {flat},
      [=](KernelWriter& writer, const Coordinates& at) {
        const auto total = [&](const std::function<Scalar(const Scalar&)>& term) {
          return writer.reduce(Reducer::Sum, kReal, runs.length, [&](const Index& step) {
            const Index pixel = at[1] * runs.length + step;
            const Scalar exists =
                runs.are_even() ? Scalar(1, DType::Bool) : writer.within(pixel, runs.pixels);
            return select(exists, term(writer.at_if(exists, flat, {at[0], at[2], pixel}, 0)), 0);
          });
        };
        const Scalar sum = total([](const Scalar& value) { return value; });
        const Scalar mean = writer.name(sum / runs.length_of(writer, at[1]));
        return pair_of(mean,
                       total([&](const Scalar& value) { return (value - mean) * (value - mean); }));
      });
  moments->order = row_major(3);
  moments->reduction = {runs.length};
  moments->stored = true;
  return moments;
}

// As [batch, channel]: the mean of its group, and its gain over the group's deviation.
ArrayPtr merge_runs(const ArrayPtr& moments, const Runs& runs, int64_t members,
                    const ArrayPtr& gain, double epsilon) {
  const Size length = runs.count() * members;
  ArrayPtr merged = computed(
      kPair, {moments->shape[0], moments->shape[2]}, {moments, gain},
      [=](KernelWriter& writer, const Coordinates& at) {
        const auto average = [&](const std::function<Scalar(const Scalar&, const Scalar&)>& term) {
          const Scalar total = writer.reduce(Reducer::Sum, kReal, length, [&](const Index& step) {
            const Index run = step / members;
            return term(
                writer.at(moments, {at[0], run, at[1] / members * members + step % members}),
                runs.length_of(writer, run));
          });
          return writer.name(total / as(number(runs.pixels * members), kReal));
        };
        const Scalar mean =
            average([](const Scalar& pair, const Scalar& count) { return count * first_of(pair); });
        const Scalar variance = average([&](const Scalar& pair, const Scalar& count) {
          const Scalar gap = writer.name(first_of(pair) - mean);
          return second_of(pair) + count * gap * gap;
        });
        return pair_of(mean, writer.at(gain, {at[1]}) * call("rsqrt", {variance + epsilon}));
      });
  merged->reduction = {length, members};
  merged->stored = true;
  return merged;
}

}  // namespace

bool has_channels_last(const ArrayPtr& x) {
  return x->rank() > 2 && !x->empty() && x->order.back() == 1 && x->shape[1].constant() > 1 &&
         computed_as(x->type) == kReal;
}

ArrayPtr normalize_groups(const ArrayPtr& x, int64_t groups, const ArrayPtr& gain,
                          const ArrayPtr& bias, double epsilon) {
  const int64_t channels = x->shape[1].pinned();
  const auto by_channel = [&](const ArrayPtr& values) {
    const Size count = values->size();
    return reshape(expand(reshape(values, {count, 1}), {count, channels / count}), {channels});
  };
  const Runs runs(element_count(between(x->shape, 2, x->shape.size())));
  const ArrayPtr merged =
      merge_runs(moments_of_runs(x, runs), runs, channels / groups, by_channel(gain), epsilon);
  Sizes shape(x->shape.size(), 1);
  shape[1] = channels;
  const ArrayPtr shifts = reshape(by_channel(bias), shape);
  shape[0] = x->shape[0];
  return map(x->type, {x, reshape(merged, shape), shifts},
             [](const Scalars& v) { return (v[0] - first_of(v[1])) * second_of(v[1]) + v[2]; });
}

}  // namespace hone::compiler
