#pragma once

#include "hone/runtime/session.hpp"

namespace hone {

/// A greedy text through Decoder::generate, on the host's clock. The times are medians.
struct TokenTiming {
  int64_t prompt_tokens = 0, new_tokens = 0;
  double first_token_ms = 0;
  /// Of each later one.
  double token_ms = 0;
  /// The bytes of weights that steps read in a second, over those that a plain copy reads and
  /// writes. Known on a GPU, for an engine that has its graph and no encoder.
  std::optional<double> bandwidth_percent;
};

/// Nothing unless the engine is a decoder whose profile lets a text grow. `inputs` are those of any
/// run: they give the batch, and the results of an encoder.
std::optional<TokenTiming> time_tokens(const std::shared_ptr<const Engine>& engine,
                                       const TensorMap& inputs);

}  // namespace hone
