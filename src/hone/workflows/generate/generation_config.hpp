#pragma once

#include "hone/base/os/platform.hpp"
#include "hone/runtime/decoding/decoder.hpp"

namespace hone {

/// What Hugging Face's generation_config.json says of a model's tokens.
struct GenerationConfig {
  std::vector<int64_t> stop_tokens, suppressed, suppressed_first;
  /// How an encoder-decoder model's text starts: at each place, the tokens that it may choose
  /// among.
  TokenRows start;
};

/// From the file beside the model, or else its genai_config.json or config.json. Empty without any.
GenerationConfig read_generation_config(const Path& model);

}  // namespace hone
