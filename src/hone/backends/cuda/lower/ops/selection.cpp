// Operators that keep some elements, so that the data decide how many.

#include <bit>

#include "hone/backends/cuda/kernels/selection/emit.hpp"
#include "hone/backends/cuda/kernels/selection/suppression.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/backends/cuda/rewrite/padding.hpp"

namespace hone::compiler {
namespace {

ArrayPtr flat(const ArrayPtr& x) { return reshape(x, {x->size()}); }

// The elements of a vector at these positions.
ArrayPtr picked(const ArrayPtr& x, const ArrayPtr& places) {
  return flat(at_positions(reshape(x, {1, x->size()}), reshape(places, {1, places->size()})));
}

// For each element, how many up to and including it are not zero.
ArrayPtr ranks_of(const ArrayPtr& x) {
  return derive(x, "ranks", [&] {
    const ArrayPtr kept = map(DType::Int32, {flat(x)},
                              [](const Scalars& v) { return as(!equal(v[0], 0), DType::Int32); });
    return settled(running_sum(kept, 0));
  });
}

// The row-major positions of the elements that are not zero. In a long array each is found by
// bisection. They lie within `x` whatever the count.
ArrayPtr find_nonzero(const Op& op, const ArrayPtr& x) {
  const Size size = x->size();
  if (x->empty()) return filled({0}, 0, DType::Int32);
  if (size > INT32_MAX / 2) throw unsupported("it searches over a billion elements");
  const auto measured = [&](const ArrayPtr& total) {
    return op.measure().count(total, op.node.name(), size, ceil_div(size.hint(), 2));
  };
  if (size.high() <= kMostCompacted) {
    const ArrayPtr places = derive(x, "compacted", [&] { return compacted(flat(x)); });
    return slice(places, 0, 0, measured(slice(places, 0, size, 1)));
  }
  const ArrayPtr ranks = ranks_of(x);
  const Size count = measured(slice(ranks, 0, size - 1, 1));
  const auto longest = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::min<int64_t>(size.high(), INT32_MAX / 2))));
  return settled(
      computed(DType::Int32, {count}, {ranks}, [=](KernelWriter& writer, const Coordinates& at) {
        Scalar place(0, DType::Int32);
        for (int64_t step = longest; step > 0; step /= 2) {
          const Scalar further = writer.name(place + static_cast<double>(step));
          const Scalar inside = writer.name(further < number(size));
          const Scalar before = writer.at_if(inside, ranks, {writer.index(further - 1, size)}, 0);
          place = writer.name(select(inside && before <= writer.value(at[0]), further, place));
        }
        return place;
      }));
}

// Exporters repeat NonZero for each tensor that one mask selects from.
ArrayPtr nonzero_places(const Op& op, const ArrayPtr& x) {
  return derive(x, "nonzero", [&] { return find_nonzero(op, x); });
}

// The same for a vector whose zeros all come last.
ArrayPtr leading_places(const Op& op, const ArrayPtr& x) {
  const ArrayPtr ones =
      map(DType::Int32, {x}, [](const Scalars& v) { return as(!equal(v[0], 0), DType::Int32); });
  const Size count = op.measure().count(reduce(ones, Reducer::Sum, {0}), op.node.name(), x->size(),
                                        ceil_div(x->size().hint(), 2));
  return cast_array(positions({count}, 0), DType::Int32);
}

// As [axis, element].
ArrayPtr coordinates_of(const ArrayPtr& places, const Sizes& shape) {
  const Sizes result{std::ssize(shape), places->size()};
  if (places->empty()) return filled(result, 0, DType::Int64);
  return computed(DType::Int64, result, {places}, [=](KernelWriter& writer, const Coordinates& at) {
    const Coordinates all =
        unflatten(writer.index(writer.at(places, {at[1]}), element_count(shape)), shape);
    Scalar own = writer.value(all[0]);
    for (size_t axis = 1; axis < all.size(); ++axis)
      own = select(equal(writer.value(at[0]), static_cast<double>(axis)), writer.value(all[axis]),
                   own);
    return own;
  });
}

Results non_zero(const Op& op) {
  return coordinates_of(nonzero_places(op, op[0]), op[0]->rank() > 0 ? op[0]->shape : Sizes{1});
}

Results compress(const Op& op) {
  const bool has_axis = op.node.attributes.contains("axis");
  const ArrayPtr x = has_axis ? op[0] : flat(op[0]);
  const size_t axis = has_axis ? op.axis(0) : 0;
  require(op[1]->rank() == 1, "its condition must have one axis");
  const ArrayPtr places =
      nonzero_places(op, slice(op[1], 0, 0, min_of(op[1]->size(), x->shape[axis])));
  Sizes shape = x->shape;
  shape[axis] = places->size();
  return computed(x->type, shape, {x, places}, [=](KernelWriter& writer, Coordinates at) {
    at[axis] = writer.index(writer.at(places, {at[axis]}), x->shape[axis]);
    return writer.at(x, at);
  });
}

// Of a vector, from the least element up.
ArrayPtr order_of(const ArrayPtr& x) {
  return flat(sorted_positions(reshape(settled(x), {1, x->size()}), x->size(), false));
}

// Equal elements are neighbours once they are sorted, and the first of each run is their first
// occurrence.
Results unique(const Op& op) {
  if (op.node.attributes.contains("axis") && op[0]->rank() > 1)
    throw unsupported("it compares slices along an axis");
  const ArrayPtr x = settled(flat(op[0]));
  const Size size = x->size();
  const ArrayPtr none = filled({0}, 0, DType::Int64);
  if (x->empty()) return Arrays{x, none, none, none};
  const ArrayPtr order = order_of(x);
  const ArrayPtr sorted = settled(picked(x, order));
  const ArrayPtr starts_run =
      computed(DType::Bool, {size}, {sorted}, [=](KernelWriter& writer, const Coordinates& at) {
        const Scalar has_before = writer.within(at[0] - 1, size);
        return !has_before ||
               !equal(writer.at_if(has_before, sorted, {at[0] - 1}, 0), writer.at(sorted, at));
      });
  const ArrayPtr starts = nonzero_places(op, starts_run);
  const ArrayPtr ends = pad(slice(starts, 0, 1, max_of(starts->size() - 1, 0)),
                            {0, min_of(starts->size(), 1)}, filled({}, number(size), DType::Int32));
  ArrayPtr firsts = picked(order, starts);
  ArrayPtr counts = map(DType::Int32, {ends, starts}, [](const Scalars& v) { return v[0] - v[1]; });
  ArrayPtr runs =
      picked(map(DType::Int32, {ranks_of(starts_run)}, [](const Scalars& v) { return v[0] - 1; }),
             order_of(order));
  if (!op.flag("sorted", true)) {
    const ArrayPtr by_occurrence = order_of(firsts);
    firsts = picked(firsts, by_occurrence);
    counts = picked(counts, by_occurrence);
    runs = picked(order_of(by_occurrence), runs);
  }
  return Arrays{picked(x, firsts), cast_array(firsts, DType::Int64), cast_array(runs, DType::Int64),
                cast_array(counts, DType::Int64)};
}

Results suppress(const Op& op) {
  const ArrayPtr& boxes = op[0];
  const ArrayPtr& scores = op[1];
  require(boxes->rank() == 3 && scores->rank() == 3 && boxes->shape[2] == 4 &&
              boxes->shape[0] == scores->shape[0] && boxes->shape[1] == scores->shape[2],
          "the boxes and the scores do not fit each other");
  const Size count = boxes->shape[1];
  const Sizes wanted = op.sizes(2);
  if (scores->empty() || wanted.empty() || wanted[0] <= 0) return filled({0, 3}, 0, DType::Int64);

  const auto threshold = [&](size_t i) {
    return op.optional(i) && !op[i]->empty() ? reshape(op[i], {}) : nullptr;
  };
  const ArrayPtr rows = reshape(settled(scores), {scores->size() / count, count});
  const ArrayPtr numbers = map(rows->type, {rows}, [](const Scalars& v) {
    return select(is_nan(v[0]), lowest(v[0].type), v[0]);
  });
  numbers->cheap = true;
  const ArrayPtr kept = suppress_overlaps({.boxes = settled(boxes),
                                           .scores = numbers,
                                           .order = sorted_positions(numbers, count, true),
                                           .most = min_of(wanted[0], count),
                                           .most_overlap = threshold(3),
                                           .least_score = threshold(4),
                                           .has_centres = op.flag("center_point_box")});
  const ArrayPtr places =
      surely(kept->shape[0] == 1) ? leading_places(op, flat(kept)) : nonzero_places(op, kept);
  const ArrayPtr samples_and_classes =
      slice(coordinates_of(places, {scores->shape[0], scores->shape[1], kept->shape[1]}), 0, 0, 2);
  const ArrayPtr indices =
      map(DType::Int64, {picked(kept, places)}, [](const Scalars& v) { return v[0] - 1; });
  return transpose(concat({samples_and_classes, reshape(indices, {1, places->size()})}, 0));
}

// Moving the rows about has a cost too, so at least a quarter of them must be padding.
Results real_rows(const Op& op) {
  const Size rows = op[0]->size();
  require(rows >= op.integer("least", 0), "there are too few tokens to be worth packing");
  const ArrayPtr places = nonzero_places(op, op[0]);
  require(places->size() > 0 && 4 * places->size() <= 3 * rows, "there is too little padding");
  return places;
}

Results pack_rows(const Op& op) {
  require(op[0]->shape[0] == op[2]->shape[0] && op[0]->shape[1] == op[2]->shape[1],
          "its tokens are not those of the masks");
  const ArrayPtr x = reshape(settled(op[0]), {op[2]->size(), op[0]->shape[2]});
  const ArrayPtr& places = op[1];
  const ArrayPtr rows = computed(
      x->type, {1, places->size(), x->shape[1]}, {x, places},
      [=](KernelWriter& writer, const Coordinates& at) {
        return writer.at(x, {writer.index(writer.at(places, {at[1]}), x->shape[0]), at[2]});
      });
  rows->order = row_major(3);
  return rows;
}

Results unpack_rows(const Op& op) {
  const ArrayPtr rows = settled(op[0]);
  const ArrayPtr ranks = reshape(ranks_of(op[1]), op[1]->shape);
  const ArrayPtr whole =
      computed(rows->type, {ranks->shape[0], ranks->shape[1], rows->shape[2]}, {rows, ranks},
               [=](KernelWriter& writer, const Coordinates& at) {
                 const Scalar row = writer.at(ranks, {at[0], at[1]}) - 1;
                 return writer.at(rows, {0, writer.index(row, rows->shape[1]), at[2]});
               });
  whole->order = row_major(3);
  whole->stored = true;  // so that attention reads its parts in place
  return whole;
}

}  // namespace

Rules selection_rules() {
  return {{"Compress", compress},    {"NonMaxSuppression", suppress}, {"NonZero", non_zero},
          {"Unique", unique},        {kPackRows, pack_rows},          {kRealRows, real_rows},
          {kUnpackRows, unpack_rows}};
}

}  // namespace hone::compiler
