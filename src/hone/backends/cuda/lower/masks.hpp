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

/// The bits of a tile's byte. Without any, a kernel applies the masks, which is always right; so
/// the zeros and ones that autotuning checks it on make a valid map.
inline constexpr int kHiddenTile = 2;
inline constexpr int kClearTile = 4;
/// The masks only hide keys from these queries, in all their tiles, and a bit for each key says it
/// all. A query that has all its keys hidden takes them all alike.
inline constexpr int kBinaryTile = 8;
/// The bits of so many keys are four words, one for each of the threads that share a row of scores.
inline constexpr int64_t kKeysOfFourWords = 128;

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

/// Gives attention its tile map and, if that may have binary tiles, the bits of its hidden keys.
/// They have the masks' axes. The layers of a model mostly have the same masks, and then share
/// both.
void summarize_masks(Contraction& attention, const std::vector<Mask>& masks);

}  // namespace hone::compiler
