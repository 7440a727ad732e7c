#pragma once

#include "hone/runtime/decoding/decoder.hpp"
#include "hone/workflows/engines/subject.hpp"

namespace hone {

struct GenerateRequest {
  /// Its subject is the decoder.
  Job job;
  std::vector<std::string> prompts;
  /// Files of sounds, pictures or texts for the encoder, or of prompts.
  std::vector<Path> inputs;
  /// Empty: the one beside the decoder, if it needs one.
  Path encoder;
  int64_t max_tokens = 128;
  /// Its seed is the job's.
  Sampling sampling;
};

struct GenerateResult {
  struct Text {
    std::string source, text;
    std::vector<int64_t> tokens;
    /// Whether the model ended it, and not the limit.
    bool ended = false;
  };

  SubjectInfo subject;
  std::vector<Text> texts;
  /// On the host's clock, for the first text and with its encoder.
  double first_token_ms = 0;
  /// Of all texts, after each one's first. Absent if there were none.
  std::optional<double> tokens_per_second;
};

/// Continues each prompt, or decodes each input of an encoder-decoder model.
GenerateResult execute(const GenerateRequest& request);

}  // namespace hone
