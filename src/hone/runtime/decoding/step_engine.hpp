#pragma once

// A back end may give a decoder's engine a second one, for runs of one token on a past that stays
// where it is. That has the decoder's inputs and its logits, with these differences:
//
// - Each past that grows, and the mask, has room for further tokens behind those that count.
// - Positions are given less the past's length, and so are the same in every step.
// - There is no choice of a branch, and there are no presents.

#include "hone/runtime/engine.hpp"

namespace hone {

/// An input of no elements, as [0, length of the past, room behind it].
inline constexpr const char* kStepExtent = "hone.extent";
/// What chooses the next token: a bool for each that is ruled out; the temperature, top-k and
/// top-p; and as [batch, length and room], the uniform number for the step after each length.
inline constexpr const char* kStepSuppressed = "hone.suppressed";
inline constexpr const char* kStepSampling = "hone.sampling";
inline constexpr const char* kStepDraws = "hone.draws";
/// The next token of each row, or -1 where its logits are not finite.
inline constexpr const char* kStepTokens = "hone.tokens";
/// The new token's keys and values, in one row, in the order of the inputs.
inline constexpr const char* kStepFresh = "hone.fresh";

/// A second base of an Engine that may have one.
class OffersSteps {
 public:
  virtual ~OffersSteps();

  /// Null for a model that has no such form.
  virtual std::shared_ptr<const Engine> step_engine() const = 0;
};

/// Null unless the engine offers one.
std::shared_ptr<const Engine> step_engine_of(const Engine& engine);

}  // namespace hone
