#pragma once

#include <functional>

#include "hone/runtime/decoding/stepper.hpp"

namespace hone {

struct GenerateOptions {
  /// For each prompt, with the token that stops it.
  int64_t max_tokens = 128;
  Sampling sampling;
  std::vector<int64_t> stop_tokens;
  /// Tokens that are never chosen, and those that are not chosen first.
  std::vector<int64_t> suppressed, suppressed_first;
  /// Gets each token with its prompt's place. False ends that text.
  std::function<bool(size_t prompt, int64_t token)> on_token;
};

/// Runs an engine whose past keys and values are inputs. Use it from one thread at a time; any
/// number of states may take turns on it.
class Decoder {
 public:
  /// Throws if the engine is no such decoder. Where its back end has no step engine, and the model
  /// allows, the past is padded to a multiple of `granule` tokens, so that as many steps run at one
  /// shape. By default that is 64 on a GPU, and 1 on the CPU.
  explicit Decoder(const std::shared_ptr<const Engine>& engine,
                   std::optional<int64_t> granule = std::nullopt);

  /// Adds the tokens to the state, and returns the logits of the next as [batch, vocabulary], in
  /// FP32. Rows may differ in length where the model's mask hides padding in front. Throws if the
  /// cache is full, and leaves the state as it was.
  Tensor step(State& state, const TokenRows& tokens);
  /// The tokens that follow each prompt, with the one that stopped it. The state then holds all
  /// but the last of each.
  TokenRows generate(State& state, const TokenRows& prompts, const GenerateOptions& options);
  /// The same from new states, for any number of prompts of any lengths.
  TokenRows generate(const TokenRows& prompts, const GenerateOptions& options);

  /// The most tokens that a run may come after. None if the engine sets no bound.
  std::optional<int64_t> capacity() const;

 private:
  /// What padding in front of a text does to its logits.
  enum class Padding { Hidden, Harmful, Untried };

  class Texts;

  std::optional<int64_t> most_of(const std::string& input, size_t axis) const;
  /// `to_come` is how many steps may follow, for which the cache gets room at once.
  Tensor step(State& state, const TokenRows& tokens, int64_t to_come);
  void run(State& state, const TokenRows& tokens, const TokenRows& visible);
  void run_as_it_is(State& state, const TokenRows& tokens, const TokenRows& visible);
  int64_t slack_for(const State& state);
  Padding padding();
  Padding try_padding();
  /// Whether a step engine, if there is one, may go on from the state.
  bool may_step(const State& state, size_t rows) const;
  bool run_on_device(State& state, Texts& texts);
  TokenRows continue_texts(State& state, TokenRows next, const GenerateOptions& options,
                           size_t first_prompt);

  DecoderForm form_;
  StatefulSession session_;
  std::unique_ptr<Stepper> stepper_;
  int64_t granule_;
  std::optional<Padding> padding_;
};

}  // namespace hone
