#pragma once

#include <deque>

#include "hone/runtime/decoding/form.hpp"
#include "hone/runtime/decoding/sampler.hpp"

namespace hone {

/// Runs a decoder's step engine on a state. Each step hands its token to the next on the device, so
/// the host can queue one before it has seen the last. Until they are taken, steps leave the state
/// as it was.
class Stepper {
 public:
  /// How steps choose their tokens.
  struct Choice {
    Sampling sampling;
    std::vector<int64_t> suppressed;
    /// For each row, the uniform numbers of the steps to come.
    std::vector<std::vector<float>> draws;
  };

  Stepper(std::shared_ptr<const Engine> steps, DecoderForm form);
  ~Stepper();

  /// Prepares for up to `count` steps, the first on these tokens, and returns how many it can do.
  /// That is 0 if the engine has no profile for this batch and length.
  int64_t start(State& state, const std::vector<int64_t>& tokens, int64_t count,
                const Choice& choice);
  void enqueue();
  /// Waits for the first step that is not taken yet, and returns the tokens that it chose.
  std::vector<int64_t> await();
  /// Counts that step's input into the state. `visible` is 0 for a row in which it was padding.
  void take(State& state, const std::vector<int64_t>& visible);
  /// Waits for all steps, and throws if one has tripped a guard.
  void finish();
  /// Of the last step, as [batch, vocabulary].
  Tensor logits();

 private:
  struct Input {
    Tensor values;
    Buffer memory;
  };

  ShapeMap shapes_for(const State& state, int64_t rows, int64_t length, int64_t room) const;
  void give(const std::string& name, const Tensor& values);
  void give_inputs(const State& state, const std::vector<int64_t>& tokens, const Choice& choice);
  int64_t* chosen_after(int64_t length) const;

  std::shared_ptr<const Engine> engine_;
  DecoderForm form_;
  std::unique_ptr<Stream> stream_;
  std::map<size_t, std::unique_ptr<Context>> contexts_;  // by profile
  Context* context_ = nullptr;
  std::map<std::string, Input> inputs_;
  /// From the fresh keys and values, by their offsets, to the first place of each past.
  std::vector<std::pair<size_t, RowCopy>> appends_;
  Buffer chosen_;  // pinned, for two steps
  std::deque<std::shared_ptr<const Event>> ends_;
  int64_t rows_ = 0, capacity_ = 0;
  int64_t length_ = 0;  // with the steps that are queued
};

}  // namespace hone
