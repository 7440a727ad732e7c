#include "hone/backends/cuda/ir/views.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"

namespace hone::compiler {
namespace {

// Runs of axes that hold the same elements before and after a reshape, as their ends.
std::vector<std::pair<size_t, size_t>> matching_runs(const Sizes& from, const Sizes& to) {
  std::vector<std::pair<size_t, size_t>> ends;
  const auto next_ends = [&](size_t first_a, size_t first_b) {
    Size left = 1;
    for (size_t a = first_a; a < from.size(); ++a) {
      left *= from[a];
      Size right = 1;
      for (size_t b = first_b; b < to.size() && right.hint() <= left.hint(); ++b) {
        right *= to[b];
        if (left.hint() == right.hint() && surely(left == right)) return std::pair(a + 1, b + 1);
      }
    }
    return std::pair(from.size(), to.size());
  };
  for (size_t a = 0, b = 0; a < from.size() && b < to.size();)
    std::tie(a, b) = ends.emplace_back(next_ends(a, b));
  return ends;
}

Coordinates part(const Coordinates& all, size_t begin, size_t end) {
  return {all.begin() + begin, all.begin() + end};
}

// The order that the view's strides suggest, so that what is computed from it reads in sequence.
void follow_strides(Array& array, const Shape& strides) {
  std::vector<int64_t> keys(strides.size());
  for (size_t axis = strides.size(); axis-- > 0;) {
    const int64_t inner = axis + 1 < strides.size() ? keys[axis + 1] : 0;
    keys[axis] = strides[axis] != 0 ? std::abs(strides[axis]) : inner;
  }
  array.order = row_major(strides.size());
  std::ranges::stable_sort(array.order, std::greater(), [&](size_t axis) { return keys[axis]; });
}

}  // namespace

Error misfit(const std::string& cause) { return bad_input(cause, "check the input shapes"); }

Sizes broadcast_shape(const Sizes& a, const Sizes& b) {
  Sizes shape = a.size() > b.size() ? a : b;
  const Sizes& other = a.size() > b.size() ? b : a;
  for (size_t i = 0; i < other.size(); ++i) {
    Size& size = shape[shape.size() - other.size() + i];
    if (surely(other[i] == 1)) continue;
    if (!surely(size == 1) && (size == other[i] || other[i] == 1)) continue;
    if (size != 1)
      throw misfit(fmt::format("{} and {} do not broadcast", to_string(a), to_string(b)));
    size = other[i];
  }
  return shape;
}

bool broadcasts_to(const Sizes& a, const Sizes& b) {
  return a.size() <= b.size() &&
         std::equal(a.rbegin(), a.rend(), b.rbegin(),
                    [](const Size& x, const Size& y) { return surely(x == 1) || surely(x == y); });
}

Sizes between(const Sizes& sizes, size_t begin, size_t end) {
  return {sizes.begin() + begin, sizes.begin() + end};
}

ArrayPtr view(const ArrayPtr& x, const Sizes& shape,
              const std::function<Coordinates(const Coordinates&)>& locate) {
  ArrayPtr result = computed(x->type, shape, {x}, [=](KernelWriter& writer, const Coordinates& at) {
    return writer.at(x, locate(at));
  });
  result->locate = locate;
  if (const auto strided = result->empty() ? std::nullopt : as_strided(result)) {
    follow_strides(*result, hints(strided->strides));
  } else {
    result->order = row_major(shape.size());
  }
  return result;
}

ArrayPtr same_view(const ArrayPtr& like, const ArrayPtr& source) {
  if (like->reshapes) return reshape(source, like->shape);
  if (like->broadcasts) return expand(source, like->shape);
  ArrayPtr result = view(source, like->shape, like->locate);
  result->undo = like->undo;
  return result;
}

ArrayPtr reshape(const ArrayPtr& x, const Sizes& shape) {
  if (same(shape, x->shape)) return x;
  if (element_count(shape) != x->size())
    throw misfit(fmt::format("{} cannot become {}", to_string(x->shape), to_string(shape)));
  if (x->empty()) return filled(shape, 0, x->type);
  if (x->reshapes) return reshape(x->sources[0], shape);
  const Sizes from = x->shape;
  ArrayPtr result = view(x, shape, [=, runs = matching_runs(from, shape)](const Coordinates& at) {
    Coordinates source(from.size());
    size_t a = 0;
    size_t b = 0;
    for (const auto& [a_end, b_end] : runs) {
      const Index position = flatten(part(at, b, b_end), between(shape, b, b_end));
      std::ranges::copy(unflatten(position, between(from, a, a_end)), source.begin() + a);
      std::tie(a, b) = std::pair(a_end, b_end);
    }
    return source;
  });
  result->reshapes = true;
  result->undo = [from](const ArrayPtr& y) { return reshape(y, from); };
  return result;
}

ArrayPtr transpose(const ArrayPtr& x, const std::vector<size_t>& permutation) {
  if (!std::ranges::is_permutation(permutation, row_major(x->shape.size())))
    throw misfit(fmt::format("the permutation does not fit {}", to_string(x->shape)));
  Sizes shape;
  Order inverse(permutation.size());
  for (const size_t axis : permutation) {
    inverse[axis] = shape.size();
    shape.push_back(x->shape[axis]);
  }
  ArrayPtr result = view(x, shape, [=](const Coordinates& at) {
    Coordinates source(at.size());
    for (size_t i = 0; i < at.size(); ++i) source[permutation[i]] = at[i];
    return source;
  });
  result->undo = [inverse](const ArrayPtr& y) { return transpose(y, inverse); };
  return result;
}

ArrayPtr transpose(const ArrayPtr& x) {
  Order axes = row_major(x->shape.size());
  if (axes.size() < 2) throw misfit(fmt::format("{} is no matrix", to_string(x->shape)));
  std::iter_swap(axes.end() - 1, axes.end() - 2);
  return transpose(x, axes);
}

ArrayPtr expand(const ArrayPtr& x, const Sizes& shape) {
  if (same(shape, x->shape)) return x;
  if (!agree(broadcast_shape(x->shape, shape), shape))
    throw misfit(fmt::format("{} does not broadcast to {}", to_string(x->shape), to_string(shape)));
  if (same(shape, x->shape)) return x;  // by the conditions that this has added
  if (x->broadcasts) return expand(x->sources[0], shape);
  ArrayPtr result = view(x, shape, [from = x->shape](const Coordinates& at) {
    Coordinates source = part(at, at.size() - from.size(), at.size());
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (surely(from[axis] == 1)) source[axis] = 0;
    }
    return source;
  });
  result->broadcasts = true;
  return result;
}

ArrayPtr slice(const ArrayPtr& x, size_t axis, const Size& start, const Size& count, int64_t step) {
  Sizes shape = x->shape;
  if (surely(start == 0) && step == 1 && surely(count == shape[axis])) return x;
  shape[axis] = count;
  ArrayPtr result = view(x, shape, [=](Coordinates at) {
    at[axis] = at[axis] * (surely(count <= 1) ? 0 : step) + start;
    return at;
  });
  if (!result->empty() && !as_strided(result)) result->order = x->order;
  return result;
}

ArrayPtr along_first_axis(const ArrayPtr& x, size_t trailing_axes) {
  Sizes shape(trailing_axes + 1, 1);
  shape[0] = x->size();
  return reshape(x, shape);
}

ArrayPtr concat(const Arrays& parts, size_t axis) {
  Sizes shape = parts[0]->shape;
  shape[axis] = 0;
  Arrays filled_parts;
  for (const ArrayPtr& next : parts) {
    Sizes expected = shape;
    if (next->rank() == parts[0]->rank()) expected[axis] = next->shape[axis];
    if (!agree(next->shape, expected))
      throw misfit(fmt::format("{} and {} cannot be joined", to_string(parts[0]->shape),
                               to_string(next->shape)));
    shape[axis] += next->shape[axis];
    if (next->shape[axis] > 0) filled_parts.push_back(next);
  }
  if (filled_parts.size() == 1) return filled_parts[0];
  ArrayPtr result =
      computed(parts[0]->type, shape, filled_parts, [=](KernelWriter& writer, Coordinates at) {
        if (const auto loaded = writer.load_from_parts(filled_parts, axis, at)) return *loaded;
        Scalar value;
        for (const ArrayPtr& next : filled_parts) {
          value = writer.at_if(writer.within(at[axis], next->shape[axis]), next, at, value);
          at[axis] = at[axis] - next->shape[axis];
        }
        return value;
      });
  result->concat_axis = axis;
  return result;
}

ArrayPtr pad(const ArrayPtr& x, const Sizes& pads, const ArrayPtr& value) {
  if (same(pads, Sizes(pads.size()))) return x;
  Sizes shape = x->shape;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] += pads[axis] + pads[axis + shape.size()];
  const ArrayPtr scalar = reshape(value, {});
  return computed(x->type, shape, {x, scalar}, [=](KernelWriter& writer, Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] - pads[axis];
    return writer.at_if(writer.within(at, x->shape), x, at, writer.at(scalar, {}));
  });
}

std::optional<Strided> as_strided(const ArrayPtr& x) {
  Coordinates at;
  for (size_t axis = 0; axis < x->shape.size(); ++axis)
    at.push_back(Index::variable(std::to_string(axis), x->shape[axis]));
  Strided strided{x, 0, Sizes(at.size())};
  for (; strided.base->locate && !strided.base->stored; strided.base = strided.base->sources[0])
    at = strided.base->locate(at);
  const Index position = strided.base->offset(at);
  strided.offset = position.offset();
  for (const auto& [atom, factor] : position.terms()) {
    if (atom->kind != Atom::Kind::Variable) return std::nullopt;
    strided.strides[std::stoul(atom->key)] = factor;
  }
  return strided;
}

bool is_packed(const Strided& strided, const Sizes& shape, const Order& order) {
  const Sizes packed = strides_of(shape, order);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!surely(shape[axis] <= 1) && !surely(strided.strides[axis] == packed[axis])) return false;
  }
  return true;
}

}  // namespace hone::compiler
