#include "hone/backends/cuda/lower/masks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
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

Arrays arrays_of(const std::vector<Mask>& masks) {
  Arrays arrays;
  for (const Mask& mask : masks) arrays.push_back(mask.array);
  return arrays;
}

Scalar is_kept(const Mask& mask, const Scalar& x) { return mask.keeps ? x : !x; }

// What the masks make of a score of 0.
ArrayPtr bias_of(const std::vector<Mask>& masks) {
  return map(DType::Float32, arrays_of(masks), [=](V v) {
    Scalar sum(0, DType::Float32);
    for (size_t i = masks.size(); i-- > 0;) {
      const auto& fill = masks[i].fill;
      sum = fill ? select(is_kept(masks[i], v[i]), sum, *fill) : sum + as(v[i], DType::Float32);
    }
    return sum;
  });
}

// 1 where a mask changes the score.
ArrayPtr touched_by(const std::vector<Mask>& masks) {
  return map(DType::Int32, arrays_of(masks), [=](V v) {
    Scalar clear(1, DType::Bool);
    for (size_t i = 0; i < masks.size(); ++i)
      clear = clear && (masks[i].fill ? is_kept(masks[i], v[i]) : equal(v[i], 0));
    return as(!clear, DType::Int32);
  });
}

ArrayPtr paired(const ArrayPtr& first, const ArrayPtr& second) {
  return stored(map(kPair, {first, second}, [](V v) { return pair_of(v[0], v[1]); }));
}

ArrayPtr part_of(const ArrayPtr& pairs, Scalar (*which)(const Scalar&)) {
  return map(DType::Float32, {pairs}, [=](V v) { return which(v[0]); });
}

// Two numbers for each query and tile of keys. The first is 0 if no mask touches it, else the most
// that they add there. The second is the least, or NaN if they change a score without hiding it.
ArrayPtr ranges_of(const std::vector<Mask>& masks) {
  const ArrayPtr bias = bias_of(masks);
  const ArrayPtr touched = touched_by(masks);
  const ArrayPtr hiding = map(DType::Float32, {bias, touched}, [](V v) {
    return select(equal(v[1], 0) || v[0] <= -kHiddenBy, v[0],
                  std::numeric_limits<double>::quiet_NaN());
  });
  const ArrayPtr peaks = map(
      DType::Float32, {reduce_tiles(bias, Reducer::Max, 3), reduce_tiles(touched, Reducer::Max, 3)},
      [](V v) { return select(equal(v[0], 0) && 0 < v[1], -1, v[0]); });
  return paired(peaks, reduce_tiles(hiding, Reducer::Min, 3));
}

// A query that the masks hide all keys from alike has no hidden tile, unless they do so with minus
// infinity, which leaves it no weights.
ArrayPtr tile_map_of(const std::vector<Mask>& masks, int states) {
  const ArrayPtr tiles = ranges_of(masks);
  const ArrayPtr rows = paired(reduce(part_of(tiles, first_of), Reducer::Max, {3}),
                               reduce(part_of(tiles, second_of), Reducer::Min, {3}));
  // From here on, 16 bits keep nothing of a score that the mask is added to.
  const bool only_fills = std::ranges::all_of(masks, [](const Mask& x) { return !!x.fill; });
  const double swallows = only_fills ? -kHiddenBy : -0x1p14;
  const auto where = [&](const Formula& holds) {
    const ArrayPtr each = map(
        DType::Int32, {part_of(tiles, first_of), part_of(rows, first_of), part_of(rows, second_of)},
        [=](V v) { return as(holds(v), DType::Int32); });
    return reduce_tiles(each, Reducer::Min, 2);
  };
  const Scalar nothing = lowest(DType::Float32);
  const ArrayPtr hidden =
      where([=](V v) { return kHiddenBy <= v[1] - v[0] || equal(v[1], nothing); });
  const ArrayPtr clear = where([](V v) { return equal(v[0], 0); });
  const ArrayPtr binary = where([=](V v) {
    const Scalar sees_some = -kHiddenBy < v[1] && !is_nan(v[2]);
    return sees_some || (equal(v[1], v[2]) && v[1] <= swallows && nothing < v[1]);
  });
  ArrayPtr result = stored(map(DType::UInt8, {hidden, clear, binary}, [=](V v) {
    return v[0] * kHiddenTile + v[1] * (states & kClearTile) + v[2] * (states & kBinaryTile);
  }));
  result->typical_byte = static_cast<uint8_t>(states);
  return result;
}

// As [batch, head, query, word, thread]. A thread has two neighbouring keys of every 8. One more
// word follows, for a tile that starts within the last.
ArrayPtr hidden_keys_of(const std::vector<Mask>& masks) {
  const ArrayPtr touched = touched_by(masks);
  const Size keys = touched->shape[3];
  Sizes shape = touched->shape;
  shape[3] = ceil_div(keys, kKeysOfFourWords) + 1;
  shape.emplace_back(4);
  return stored(
      computed(DType::UInt32, shape, {touched}, [=](KernelWriter& writer, const Coordinates& at) {
        Scalar word(0, DType::UInt32);
        for (int64_t bit = 0; bit < 32; ++bit) {
          const Index key = at[3] * kKeysOfFourWords + bit / 2 * 8 + at[4] * 2 + bit % 2;
          const Scalar hides =
              writer.at_if(writer.within(key, keys), touched, {at[0], at[1], at[2], key}, 0);
          word = writer.name(word + as(hides, DType::UInt32) * static_cast<double>(1U << bit));
        }
        return word;
      }));
}

ArrayPtr shared_by_layers(const std::vector<Mask>& masks, std::string key,
                          const std::function<ArrayPtr()>& make) {
  ArrayPtr owner;
  for (const auto& [array, fill, keeps] : masks) {
    const auto strided = as_strided(array);
    if (!strided) return make();
    owner = strided->base;
    key +=
        fmt::format(", {} {} {} {} {} {}", fmt::ptr(owner.get()), to_string(array->shape),
                    to_string(strided->strides), strided->offset.text(), fill.value_or(0), keeps);
  }
  return derive(owner, key, make);
}

}  // namespace

void summarize_masks(Contraction& attention, const std::vector<Mask>& masks) {
  const bool can_be_clear = attention.call.scale > 0;
  const auto varies_along = [&](size_t axis) {
    return std::ranges::any_of(masks,
                               [&](const Mask& x) { return !surely(x.array->shape[axis] == 1); });
  };
  // What differs from head to head is a bias, such as one for relative positions.
  const bool can_be_binary = can_be_clear && !varies_along(1) && varies_along(3);
  const int states = (can_be_clear ? kClearTile : 0) | (can_be_binary ? kBinaryTile : 0);
  attention.tile_map = shared_by_layers(masks, fmt::format("tile map {}", states),
                                        [&] { return tile_map_of(masks, states); });
  if (can_be_binary)
    attention.hidden_keys =
        shared_by_layers(masks, "hidden keys", [&] { return hidden_keys_of(masks); });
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
