#pragma once

#include <vector>

#include "hone/base/tensor.hpp"

namespace hone {

struct MelOptions {
  int rate = 0;
  int64_t bands = 0;
  int64_t window = 0;
  int64_t hop = 0;
};

/// Whisper's features, as [bands, one frame for each hop]. The wave is longer than a window.
Tensor log_mel_spectrogram(const std::vector<float>& wave, const MelOptions& options);

}  // namespace hone
