#pragma once

#include "hone/runtime/state.hpp"

namespace hone {

/// A row for each text of a batch.
using TokenRows = std::vector<std::vector<int64_t>>;

/// What a decoder's inputs and outputs are for. The name of one that it lacks is empty.
struct DecoderForm {
  /// Nothing unless there are token ids, logits, and a past that grows from nothing.
  static std::optional<DecoderForm> find(const std::vector<TensorSpec>& inputs,
                                         const std::vector<TensorSpec>& outputs,
                                         const Model* graph = nullptr);

  /// Throws instead.
  static DecoderForm of(const std::vector<TensorSpec>& inputs,
                        const std::vector<TensorSpec>& outputs, const Model* graph);

  /// Whether padding, hidden by the mask, leaves a text's results as they are.
  bool can_pad() const { return !mask.empty() && !positions.empty(); }
  /// The inputs of a run, but for the state. `tokens` are the new ones, and `visible` is 0 for each
  /// token so far, past or new, that is padding.
  TensorMap step_inputs(const TokenRows& tokens, const TokenRows& visible) const;
  /// For runs of up to `new_tokens` after up to `past`, and tuned for one. Of the batch, `batch` is
  /// both the most and the usual.
  Profile profile(int64_t batch, int64_t new_tokens, int64_t past) const;

  std::vector<TensorSpec> inputs;
  std::vector<StatePair> pairs;
  std::string ids, logits;
  std::string mask, types;
  /// The first counts a row's own tokens, and the second places in the cache.
  std::string positions, cache_positions;
  /// Chooses the branch of a merged decoder.
  std::string uses_past;
};

/// Throws for the half of an encoder-decoder model's decoder that cannot take the first step.
void refuse_split_decoder(const std::vector<TensorSpec>& inputs);

}  // namespace hone
