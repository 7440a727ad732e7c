#pragma once

#include "hone/backends/cuda/buckets/staging.hpp"

namespace hone::compiler {

/// A model that skips its padded tokens, as rewrite/padding.hpp describes. It runs in two stages,
/// and takes only large runs with much padding.
struct PackedModel {
  /// To tune for: the profile's batches at several lengths, with more or less padding.
  std::vector<Trace> typical_runs(const Profile& profile, const Dimensions& dimensions) const;

  Model model;
  std::string key;    ///< Of the count of real tokens.
  std::string input;  ///< One whose first axes are the batch and the tokens.
  int64_t least_tokens = 0;
};

/// An estimate of the work below which waiting for the count costs what skipping gains.
inline constexpr int64_t kLeastPackedFlops = 400'000'000'000;

/// Nothing unless it can be shown that the outputs do without the tokens that masks hide.
std::optional<PackedModel> without_padding(const Model& prepared, const Dimensions& dimensions,
                                           int64_t least_flops = kLeastPackedFlops);

}  // namespace hone::compiler
