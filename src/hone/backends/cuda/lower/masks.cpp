#include "hone/backends/cuda/lower/masks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "hone/backends/cuda/ir/views.hpp"

namespace hone::compiler {
namespace {

using V = const Scalars&;

// The mask that `link` applies, and which of its sources the scores are.
std::optional<std::pair<Mask, size_t>> mask_in(const Array& link, const Arrays& masks) {
  const auto is_mask = [&](size_t i) { return std::ranges::count(masks, link.sources[i]) > 0; };
  if (link.adds && is_mask(0) != is_mask(1))
    return std::pair(Mask{link.sources[is_mask(0) ? 0 : 1]}, is_mask(0) ? 1 : 0);
  if (!link.selects || !is_mask(0) || is_mask(1) == is_mask(2)) return std::nullopt;
  const size_t scores = is_mask(1) ? 2 : 1;
  const auto fill = uniform_value(link.sources[3 - scores]);
  if (!fill || !(*fill <= -kHiddenBy)) return std::nullopt;
  return std::pair(Mask{link.sources[0], static_cast<double>(*fill), scores == 1}, scores);
}

// `x` with one element along each axis that only repeats it.
ArrayPtr without_repeats(ArrayPtr x) {
  const auto strided = as_strided(x);
  for (size_t axis = 0; strided && axis < x->shape.size(); ++axis) {
    if (surely(strided->strides[axis] == 0)) x = slice(x, axis, 0, 1);
  }
  return x;
}

ArrayPtr in_rows(const ArrayPtr& x) {
  Array& own = *(x->broadcasts ? x->sources[0] : x);
  own.order = row_major(own.shape.size());
  return x;
}

ArrayPtr reduce_tiles(const ArrayPtr& x, Reducer reducer, size_t axis) {
  if (surely(x->shape[axis] == 1)) return x;
  Sizes shape = x->shape;
  shape[axis] = ceil_div(shape[axis], kMapTile);
  Sizes pads(8);
  pads[4 + axis] = shape[axis] * kMapTile - x->shape[axis];
  Sizes tiled = shape;
  tiled.insert(tiled.begin() + axis + 1, kMapTile);
  const ArrayPtr whole = pad(x, pads, filled({}, neutral(reducer, x->type), x->type));
  return reshape(reduce(reshape(in_rows(whole), tiled), reducer, {axis + 1}), shape);
}

ArrayPtr stored(const ArrayPtr& x) { return stored_copy(x, row_major(x->shape.size())); }

// For each query and tile of keys: 0 if no mask touches it, else the most that they add there.
ArrayPtr peaks_of(const std::vector<Mask>& masks) {
  Arrays arrays;
  for (const Mask& mask : masks) arrays.push_back(mask.array);
  const auto kept = [](const Mask& mask, const Scalar& x) { return mask.keeps ? x : !x; };
  const ArrayPtr bias = map(DType::Float32, arrays, [=](V v) {
    Scalar sum(0, DType::Float32);
    for (size_t i = masks.size(); i-- > 0;) {
      const auto& fill = masks[i].fill;
      sum = fill ? select(kept(masks[i], v[i]), sum, *fill) : sum + as(v[i], DType::Float32);
    }
    return sum;
  });
  const ArrayPtr touched = map(DType::Int32, arrays, [=](V v) {
    Scalar clear(1, DType::Bool);
    for (size_t i = 0; i < masks.size(); ++i)
      clear = clear && (masks[i].fill ? kept(masks[i], v[i]) : equal(v[i], 0));
    return as(!clear, DType::Int32);
  });
  return stored(map(DType::Float32,
                    {reduce_tiles(bias, Reducer::Max, 3), reduce_tiles(touched, Reducer::Max, 3)},
                    [](V v) { return select(equal(v[0], 0) && 0 < v[1], -1, v[0]); }));
}

// A query that the masks hide all keys from alike has no hidden tile.
ArrayPtr tile_map_of(const std::vector<Mask>& masks, bool can_be_clear) {
  const ArrayPtr peaks = peaks_of(masks);
  const ArrayPtr hidden = map(DType::Int32, {stored(reduce(peaks, Reducer::Max, {3})), peaks},
                              [](V v) { return as(kHiddenBy <= v[0] - v[1], DType::Int32); });
  const ArrayPtr clear =
      map(DType::Int32, {peaks}, [](V v) { return as(equal(v[0], 0), DType::Int32); });
  return stored(map(
      DType::UInt8, {reduce_tiles(hidden, Reducer::Min, 2), reduce_tiles(clear, Reducer::Min, 2)},
      [=](V v) { return v[0] * kHiddenTile + v[1] * (can_be_clear ? kClearTile : 0); }));
}

}  // namespace

ArrayPtr shared_tile_map(const std::vector<Mask>& masks, bool can_be_clear) {
  std::string key = fmt::format("tile map {}", can_be_clear);
  ArrayPtr owner;
  for (const auto& [array, fill, keeps] : masks) {
    const auto strided = as_strided(array);
    if (!strided) return tile_map_of(masks, can_be_clear);
    owner = strided->base;
    key +=
        fmt::format(", {} {} {} {} {} {}", fmt::ptr(owner.get()), to_string(array->shape),
                    to_string(strided->strides), strided->offset.text(), fill.value_or(0), keeps);
  }
  return derive(owner, key, [&] { return tile_map_of(masks, can_be_clear); });
}

std::optional<Masking> find_masking(const Contraction& attention, const ArrayPtr& logits) {
  std::vector<Mask> masks;  // the last to be applied first
  size_t operands = 0;
  ArrayPtr link = logits;
  for (;;) {
    if (link->reshapes || is_float_cast(link)) {
      link = link->sources[0];
      continue;
    }
    auto found = mask_in(*link, attention.masks);
    if (!found) break;
    auto& [mask, scores] = *found;
    mask.array = without_repeats(reshape(mask.array, attention.logits->shape));
    masks.push_back(mask);
    operands += link->sources.size() - 1;
    link = link->sources[scores];
  }
  if (masks.empty() || operands != attention.masks.size()) return std::nullopt;
  return Masking{link, masks};
}

}  // namespace hone::compiler
