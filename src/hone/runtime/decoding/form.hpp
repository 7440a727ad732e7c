#pragma once

#include "hone/runtime/state.hpp"

namespace hone {

/// A row for each text of a batch.
using TokenRows = std::vector<std::vector<int64_t>>;

/// What a decoder's inputs and outputs are for. The name of one that it lacks is empty.
struct DecoderForm {
  /// Nothing unless there are token ids, logits, and a past that grows from nothing or has slots.
  static std::optional<DecoderForm> find(const std::vector<TensorSpec>& inputs,
                                         const std::vector<TensorSpec>& outputs,
                                         const Model* graph = nullptr);

  /// Throws instead.
  static DecoderForm of(const std::vector<TensorSpec>& inputs,
                        const std::vector<TensorSpec>& outputs, const Model* graph);

  /// Whether padding, hidden by the mask, leaves a text's results as they are.
  bool can_pad() const { return !mask.empty() && !positions.empty() && !slots; }
  /// Whether a decoder gives the input its values, or else its caller, as with an encoder's
  /// results.
  bool makes(const std::string& input) const;
  /// The inputs of a run, but for the state. `tokens` are the new ones, and `visible` is 0 for each
  /// token so far, past or new, that is padding.
  TensorMap step_inputs(const TokenRows& tokens, const TokenRows& visible) const;
  /// The same for whole texts, with the state that they start from. Nothing if that is left open.
  std::optional<TensorMap> first_inputs(const TokenRows& texts) const;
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
  /// Of a cache of a fixed size: the tokens that it takes, and the inputs that give each row's
  /// count of them before a run and after it.
  std::optional<int64_t> slots;
  std::string starts, ends;
};

/// Throws for the half of an encoder-decoder model's decoder that cannot take the first step.
void refuse_split_decoder(const std::vector<TensorSpec>& inputs);

}  // namespace hone
