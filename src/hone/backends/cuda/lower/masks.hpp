#pragma once

// What attention's masks do to whole tiles of scores, so that a kernel can leave out those that are
// hidden, and need not load the masks of those that are clear.

#include "hone/backends/cuda/ir/contraction.hpp"

namespace hone::compiler {

/// A tile map has a byte for each square of so many queries and keys.
inline constexpr int64_t kMapTile = 64;
/// A key is hidden from a query if the masks put it this far below another. Its weight is then 0,
/// unless the scores differ by as much, which 16 bits cannot hold to the nearest 1. Models mask
/// with -10,000 or less.
inline constexpr double kHiddenBy = 9000;

/// The bits of a tile's byte. Without either, a kernel applies the masks, which is always right; so
/// the zeros and ones that autotuning feeds it make a valid map.
inline constexpr int kHiddenTile = 2;
inline constexpr int kClearTile = 4;

/// A bias or, with a `fill`, a condition: scores become that unless it equals `keeps`. The array is
/// [batch, head, query, key], with 1 for an axis that it does not vary along.
struct Mask {
  ArrayPtr array;
  std::optional<double> fill;
  bool keeps = true;
};

/// The chain from the scores to the softmax: the part that is no mask, and the masks from the last
/// applied.
struct Masking {
  ArrayPtr unmasked;
  std::vector<Mask> masks;
};

/// `logits` are the softmax's, as the model shapes them. Nothing unless the chain ends with all of
/// attention's masks, each added or choosing between the scores and a low number.
std::optional<Masking> find_masking(const Contraction& attention, const ArrayPtr& logits);

/// It has the masks' axes. The layers of a model mostly have the same masks, and then share their
/// map.
ArrayPtr shared_tile_map(const std::vector<Mask>& masks, bool can_be_clear);

}  // namespace hone::compiler
