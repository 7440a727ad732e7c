// Operators in which each result depends on a whole axis in order. Both take several passes.

#include <algorithm>
#include <bit>

#include "hone/backends/cuda/kernels/selection/emit.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"

namespace hone::compiler {
namespace {

// A pass that does more with each element than it must is quicker than several that do little, up
// to about this many comparisons or additions.
constexpr int64_t kWorkOfAPass = 16 << 20;

// A bound on the length of the rows, which sets the passes that a bucket's programs make. It is at
// most 16 times too large, unless one pass serves more, and so spares a program.
int64_t bound_on(const Size& rows, const Size& size) {
  int64_t bound = 16;
  while (rows.high() <= kWorkOfAPass / (256 * bound * bound)) bound *= 16;
  while (size > bound) bound *= 16;
  return std::min(bound, size.high());
}

// Whether `a` may come before `b`. NaN counts as the largest value.
Scalar may_lead(const Scalar& a, const Scalar& b, bool largest) {
  return largest ? b <= a || is_nan(a) : a <= b || is_nan(b);
}

// Of equal elements, the earlier one does.
Scalar precedes(bool largest, const Scalar& a, const Scalar& b, const Scalar& place_of_a,
                const Scalar& place_of_b) {
  return select(place_of_a < place_of_b, may_lead(a, b, largest), !may_lead(b, a, largest));
}

// Sorts runs of `members` by counting, for each element, those that come before it. The result is
// as Merge takes it.
ArrayPtr counted_runs(const ArrayPtr& values, const Size& members, const Size& k, bool largest) {
  const Size rows = values->shape[0];
  const Size size = values->shape[1];
  const Size runs = ceil_div(size, members);
  const auto sum_over_run = [&](const Size& count, const Arrays& sources, const Element& term) {
    const ArrayPtr terms = computed(DType::Int32, {rows, runs, count, members}, sources, term);
    terms->order = row_major(4);
    return reshape(reduce(terms, Reducer::Sum, {3}), {rows, runs, count});
  };
  const ArrayPtr ranks =
      settled(sum_over_run(members, {values}, [=](KernelWriter& writer, const Coordinates& at) {
        const auto value_at = [&](const Index& member) {
          const Index place = at[1] * members + member;
          return writer.at_if(writer.within(place, size), values, {at[0], place}, 0);
        };
        const Scalar own = value_at(at[2]);
        const Scalar other = value_at(at[3]);
        const Scalar leads =
            precedes(largest, other, own, writer.value(at[3]), writer.value(at[2]));
        return as(writer.within(at[1] * members + at[3], size) && leads, DType::Int32);
      }));
  const ArrayPtr from_one =
      sum_over_run(min_of(members, k), {ranks}, [=](KernelWriter& writer, const Coordinates& at) {
        const Index place = at[1] * members + at[3];
        return as(select(writer.within(place, size) &&
                             equal(writer.at(ranks, {at[0], at[1], at[3]}), writer.value(at[2])),
                         writer.value(place + 1), 0),
                  DType::Int32);
      });
  return stored_copy(map(DType::Int32, {from_one}, [](const Scalars& v) { return v[0] - 1; }),
                     row_major(3));
}

Results cumulative_sum(const Op& op) {
  require(op[1]->size() == 1, "it needs one axis");
  const size_t axis = axis_in(op.integers(1)[0], op[0]->rank());
  return cast_array(running_sum(op[0], axis, op.flag("reverse"), op.flag("exclusive")),
                    op[0]->type);
}

// A merge sort of positions, which keeps only the best k of each run. `runs` is [row, run, rank],
// with -1 where a run is short.
class Merge {
 public:
  Merge(ArrayPtr values, ArrayPtr runs, bool largest)
      : values_(std::move(values)), runs_(std::move(runs)), largest_(largest) {}

  // Finds by bisection how many of the elements in front of this one come from the left run.
  Scalar operator()(KernelWriter& writer, const Coordinates& at) const {
    const Size length = runs_->shape[2];
    const Scalar rank = writer.value(at[2]);
    const auto entry = [&](int64_t side, const Scalar& i) {
      const Coordinates from{at[0], at[1] * 2 + side, writer.index(i, length)};
      return writer.at_if(writer.within(from[1], runs_->shape[1]) && i < number(length), runs_,
                          from, -1);
    };
    const Scalar most = smaller(rank, number(length));
    Scalar taken = writer.name(larger(rank - number(length), 0));
    for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length.high())));
         step > 0; step /= 2) {
      const Scalar more = writer.name(taken + static_cast<double>(step));
      taken = writer.name(
          select(more <= most && leads(writer, at[0], entry(0, more - 1), entry(1, rank - more)),
                 more, taken));
    }
    const Scalar left = entry(0, taken);
    const Scalar right = entry(1, writer.name(rank - taken));
    return select(leads(writer, at[0], left, right), left, right);
  }

 private:
  // The left one wins a tie.
  Scalar leads(KernelWriter& writer, const Index& row, const Scalar& left,
               const Scalar& right) const {
    const Scalar a = writer.at(values_, {row, writer.index(left, values_->shape[1])});
    const Scalar b = writer.at(values_, {row, writer.index(right, values_->shape[1])});
    return right < 0 || (0 <= left && may_lead(a, b, largest_));
  }

  ArrayPtr values_;
  ArrayPtr runs_;
  bool largest_;
};

Results top_k(const Op& op) {
  const size_t axis = op.axis(-1);
  const Size size = op[0]->shape[axis];
  require(op[1]->size() == 1, "it needs one k");
  const Size k = op.sizes(1)[0];
  require(k >= 0 && k <= size && size <= INT32_MAX, "k does not fit the axis");
  Order swapped = row_major(op[0]->shape.size());
  std::swap(swapped[axis], swapped.back());
  const ArrayPtr moved = transpose(settled(op[0]), swapped);
  Sizes shape = moved->shape;
  shape.back() = k;
  const Size rows = count_between(shape, 0, shape.size() - 1);
  const ArrayPtr values = reshape(moved, {rows, size});
  const ArrayPtr places = sorted_positions(values, k, op.flag("largest", true));
  return Arrays{transpose(reshape(at_positions(values, places), shape), swapped),
                transpose(reshape(cast_array(places, DType::Int64), shape), swapped)};
}

}  // namespace

// Each pass sums several totals of the pass before.
ArrayPtr running_sum(ArrayPtr x, size_t axis, bool reverse, bool exclusive) {
  const Size size = x->shape[axis];
  const int64_t direction = reverse ? 1 : -1;
  const int64_t radix = x->size().hint() <= kWorkOfAPass / 1024 ? 128 : 16;
  int64_t skip = exclusive ? 1 : 0;
  // A last pass that only some shapes need is made for all, which spares a program.
  const auto is_needed = [&](int64_t reach) {
    return reach < size.high() && (size.high() <= reach * radix || reach < size);
  };
  for (int64_t reach = 1; reach == 1 || is_needed(reach); reach *= radix, skip = 0) {
    const int64_t terms = std::min(ceil_div(size.high(), reach), radix);
    const bool is_shared = terms > 16;
    x = computed(computed_as(x->type), x->shape, {settled(x)},
                 [=](KernelWriter& writer, const Coordinates& at) {
                   const auto term = [&](const Index& step) {
                     Coordinates from = at;
                     from[axis] = at[axis] + (step * reach + skip) * direction;
                     return writer.at_if(writer.within(from[axis], size), x, from, 0);
                   };
                   const DType type = computed_as(x->type);
                   return is_shared ? writer.reduce(Reducer::Sum, type, terms, term)
                                    : writer.fold(Reducer::Sum, type, terms, term);
                 });
    if (is_shared) x->reduction = {terms, terms};
  }
  return x;
}

ArrayPtr sorted_positions(const ArrayPtr& values, const Size& k, bool largest) {
  const Size rows = values->shape[0];
  const int64_t bound = bound_on(rows, values->shape[1]);
  int64_t length = 1;
  while (length < bound && rows.high() <= kWorkOfAPass / bound / (2 * length)) length *= 2;
  if (length >= bound && bound >= 32 && !values->empty() && k > 0)
    return ranked_positions(values, k, std::bind_front(precedes, largest));
  if (length < 8) length = 1;
  ArrayPtr runs = length > 1 ? counted_runs(values, length, k, largest)
                             : cast_array(positions({rows, values->shape[1], 1}, 1), DType::Int32);
  for (; length < bound; length *= 2) {
    runs = computed(DType::Int32,
                    {rows, ceil_div(values->shape[1], 2 * length), min_of(2 * length, k)},
                    {runs, values}, Merge(values, runs, largest));
    runs->order = row_major(3);
    runs->stored = true;
  }
  return view(runs, {rows, k}, [](const Coordinates& at) { return Coordinates{at[0], 0, at[1]}; });
}

ArrayPtr at_positions(const ArrayPtr& values, const ArrayPtr& places) {
  return computed(values->type, places->shape, {values, places},
                  [=](KernelWriter& writer, const Coordinates& at) {
                    return writer.at(
                        values, {at[0], writer.index(writer.at(places, at), values->shape[1])});
                  });
}

Rules sorting_rules() { return {{"CumSum", cumulative_sum}, {"TopK", top_k}}; }

}  // namespace hone::compiler
