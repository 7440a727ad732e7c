// Operators that take positions from a tensor. One outside its axis trips a guard, and is clamped
// so that the kernel stays within its buffers.

#include <algorithm>

#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/base/names.hpp"

namespace hone::compiler {
namespace {

using Place = std::function<Coordinates(KernelWriter&, const Coordinates&)>;

// Reads a node's positions.
class Positions {
 public:
  explicit Positions(const Op& op)
      : indices_(op[1]), guard_site_(op.guard_site), taken_(op.taken) {}

  // A negative one counts from the end.
  Index at(KernelWriter& writer, const Coordinates& at, const Size& size) const {
    const Scalar given = writer.at(indices_, at);
    const Scalar end = number(size);
    const Scalar position = writer.name(select(given < 0, given + end, given));
    const Scalar outside = position < 0 || !(position < end);
    if (guard_site_)
      writer.trip_if(*guard_site_, taken_ ? writer.at(taken_, {}) && outside : outside);
    return writer.index(position, size);
  }

 private:
  ArrayPtr indices_;
  std::optional<GuardSite> guard_site_;
  ArrayPtr taken_;
};

Arrays sources_of(const Op& op) {
  Arrays sources = op.inputs;
  if (op.taken) sources.push_back(op.taken);
  return sources;
}

ArrayPtr gathered(const Op& op, const Sizes& shape, const Place& place) {
  const ArrayPtr& x = op[0];
  ArrayPtr result = computed(
      x->type, shape, sources_of(op),
      [=](KernelWriter& writer, const Coordinates& at) { return writer.at(x, place(writer, at)); });
  if (result->size().hint() > x->size().hint() && !x->fixed) settled(x);
  result->gathers = true;
  return result;
}

// A table of positions, read by a range, limits the length of a sequence. The last index tells so
// before anything runs, and so shows which shapes the model takes.
void check_last_index(const Op& op, const Size& size) {
  const ArrayPtr& indices = op[1];
  if (!indices->fixed || indices->empty() || op.taken) return;
  Coordinates last;
  for (const Size& length : indices->shape) last.emplace_back(length - 1);
  const Scalar value = KernelWriter::for_folding(/*may_pin=*/false).at(indices, last);
  if (const auto index = to_size(value); index && *index >= size)
    throw misfit(fmt::format("'{}' holds an index outside an axis of {}", op.node.input(1)->name(),
                             size.text()));
}

Results gather(const Op& op) {
  const ArrayPtr& x = op[0];
  const ArrayPtr& indices = op[1];
  const size_t axis = op.axis(0);
  const Size size = x->shape[axis];
  Sizes shape = x->shape;
  shape.insert(shape.erase(shape.begin() + axis), indices->shape.begin(), indices->shape.end());
  if (const auto only = indices->is_single() ? uniform_value(indices) : std::nullopt) {
    const Size index = to_size({*only, DType::Int64}).value();
    require(index >= -size && index < size, "the position lies outside the axis");
    return reshape(slice(x, axis, index < 0 ? index + size : index, 1), shape);
  }
  check_last_index(op, size);
  return gathered(op, shape, [=, read = Positions(op)](KernelWriter& writer, Coordinates at) {
    const auto first = at.begin() + axis;
    const Index i = read.at(writer, {first, first + indices->rank()}, size);
    at.insert(at.erase(first, first + indices->rank()), i);
    return at;
  });
}

Place along_axis(const Op& op) {
  const size_t axis = op.axis(0);
  const ArrayPtr& indices = op[1];
  require(indices->rank() == op[0]->rank(), "data and positions differ in rank");
  for (size_t i = 0; i < indices->shape.size(); ++i)
    require(i == axis || indices->shape[i] <= op[0]->shape[i],
            "the positions are larger than the data");
  return
      [=, size = op[0]->shape[axis], read = Positions(op)](KernelWriter& writer, Coordinates at) {
        at[axis] = read.at(writer, at, size);
        return at;
      };
}

// The last axis of the positions names the axes of the data that follow `batch` shared ones.
std::pair<Sizes, Place> by_tuples(const Op& op, int64_t batch) {
  const Sizes data = op[0]->shape;
  const ArrayPtr& indices = op[1];
  const int64_t outer = indices->rank() - 1;
  require(batch >= 0 && outer >= batch && batch + indices->shape.back() <= op[0]->rank() &&
              std::equal(data.begin(), data.begin() + batch, indices->shape.begin()),
          "the positions do not fit the data");
  const int64_t named = indices->shape.back().pinned();
  Sizes shape(indices->shape.begin(), indices->shape.end() - 1);
  shape.insert(shape.end(), data.begin() + batch + named, data.end());
  return {shape, [=, read = Positions(op)](KernelWriter& writer, const Coordinates& at) {
            Coordinates from(at.begin(), at.begin() + batch);
            Coordinates tuple(at.begin(), at.begin() + outer);
            tuple.emplace_back();
            for (int64_t i = 0; i < named; ++i) {
              tuple.back() = i;
              from.push_back(read.at(writer, tuple, data[batch + i]));
            }
            from.insert(from.end(), at.begin() + outer, at.end());
            return from;
          }};
}

ArrayPtr scattered(const Op& op, const Sizes& shape, const Place& place) {
  constexpr Named<Reducer> kReducers[] = {{"add", Reducer::Sum},
                                          {"mul", Reducer::Product},
                                          {"max", Reducer::Max},
                                          {"min", Reducer::Min}};
  require(agree(op[2]->shape, shape), "the updates do not fit the positions");
  const ArrayPtr& x = op[0];
  if (op[2]->empty() || x->empty()) return x;
  ArrayPtr result =
      computed(x->type, x->shape, sources_of(op),
               [x](KernelWriter& writer, const Coordinates& at) { return writer.at(x, at); });
  const std::string reduction = op.text("reduction", "none");
  result->scatter = {op[2], place,
                     reduction == "none"
                         ? std::nullopt
                         : std::optional(parse_name(kReducers, reduction, "reduction"))};
  result->stored = true;
  return result;
}

Results one_hot(const Op& op) {
  require(op[1]->size() == 1 && op[2]->size() == 2, "it needs one depth and two values");
  const Size depth = op.sizes(1)[0];
  Sizes shape = op[0]->shape;
  const size_t axis = axis_in(op.integer("axis", -1), op[0]->rank() + 1);
  shape.insert(shape.begin() + axis, 1);
  const ArrayPtr wanted = reshape(cast_array(op[0], DType::Int64), shape);
  shape[axis] = depth;
  const ArrayPtr values = reshape(op[2], {2});
  return map(values->type,
             {wanted, positions(shape, axis), slice(values, 0, 0, 1), slice(values, 0, 1, 1)},
             [=](const Scalars& v) {
               return select(equal(v[0], v[1]) || equal(v[0] + number(depth), v[1]), v[3], v[2]);
             });
}

}  // namespace

Rules indexing_rules() {
  return {
      {"Gather", gather},
      {"GatherElements", [](const Op& op) { return gathered(op, op[1]->shape, along_axis(op)); }},
      {"GatherND",
       [](const Op& op) {
         const auto [shape, place] = by_tuples(op, op.integer("batch_dims", 0));
         return gathered(op, shape, place);
       }},
      {"OneHot", one_hot},
      {"ScatterElements", [](const Op& op) { return scattered(op, op[1]->shape, along_axis(op)); }},
      {"ScatterND",
       [](const Op& op) {
         const auto [shape, place] = by_tuples(op, 0);
         return scattered(op, shape, place);
       }},
  };
}

}  // namespace hone::compiler
