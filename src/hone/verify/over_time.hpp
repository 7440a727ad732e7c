#pragma once

#include "hone/runtime/decoding/decoder.hpp"
#include "hone/verify/reference.hpp"

namespace hone {

/// Feeds a decoder's engine token by token, as generating does: on the past that it has made
/// itself, and through its step engine if it has one. The reference gets each text in one run,
/// unless that gives other logits than its own steps do, as in a model with no causal mask.
class OverTime {
 public:
  /// Steps that one profile of the step engine runs.
  struct Trial {
    int64_t rows, past, steps;
  };

  /// Whether the engine is one that a Decoder takes.
  static bool can_run(const Engine& engine);

  /// `form` is that of the reference. On the CPU, texts share up to `threads`.
  OverTime(const std::shared_ptr<const Engine>& engine, DecoderForm form, RunFunction reference,
           size_t threads = 1);

  /// At every position of some samples. Nothing if none is a text, or the engine takes no steps.
  std::optional<Accuracy> compare(const Samples& samples, const AccuracyOptions& options);

  /// None unless there is a step engine.
  std::vector<Trial> trials() const;
  /// The texts are made of the samples' tokens, and other inputs, such as an encoder's results, are
  /// the first sample's. Nothing if the engine cannot step through such texts, or the model refuses
  /// them.
  std::optional<Accuracy> compare(const Trial& trial, const Samples& samples,
                                  const AccuracyOptions& options);

 private:
  std::optional<TensorMap> first_run(const TokenRows& texts, const TensorMap& sample) const;
  int64_t steps_taken(const TokenRows& texts, const TensorMap& sample) const;
  Tensor reference_in_steps(const TokenRows& texts, const TensorMap& sample) const;
  bool looks_ahead(TokenRows texts, const TensorMap& sample) const;
  Tensor expected_logits(const TokenRows& texts, const TensorMap& sample);
  Tensor logits_from(Decoder& decoder, int64_t first, const TokenRows& texts,
                     const TensorMap& sample) const;

  std::shared_ptr<const Engine> engine_;
  Decoder decoder_;
  DecoderForm form_;
  RunFunction reference_;
  size_t threads_;
  std::optional<bool> looks_ahead_;
};

}  // namespace hone
