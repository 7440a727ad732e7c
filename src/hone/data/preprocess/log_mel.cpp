#include "hone/data/preprocess/log_mel.hpp"

#include <algorithm>
#include <cmath>

#include "hone/base/fourier.hpp"

namespace hone {
namespace {

// Slaney's scale: linear up to 1 kHz, which is 15 mels, then 27 mels for each factor of 6.4.
double hertz_of(double mel) {
  return mel < 15 ? mel * 1000 / 15 : 1000 * std::pow(6.4, (mel - 15) / 27);
}

// For each band, the weights of the bins: a triangle of area 1 between its neighbours' peaks.
std::vector<std::vector<float>> mel_filters(const MelOptions& options) {
  const double highest = 15 + 27 * std::log(8.0) / std::log(6.4);  // 8 kHz
  const auto peak = [&](int64_t i) {
    return hertz_of(highest * static_cast<double>(i) / static_cast<double>(options.bands + 1));
  };
  std::vector<std::vector<float>> filters(options.bands);
  for (int64_t band = 0; band < options.bands; ++band) {
    const double low = peak(band);
    const double middle = peak(band + 1);
    const double high = peak(band + 2);
    for (int64_t bin = 0; bin <= options.window / 2; ++bin) {
      const double hertz =
          static_cast<double>(bin * options.rate) / static_cast<double>(options.window);
      const double height =
          std::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
      filters[band].push_back(static_cast<float>(std::max(height, 0.0) * 2 / (high - low)));
    }
  }
  return filters;
}

}  // namespace

Tensor log_mel_spectrogram(const std::vector<float>& wave, const MelOptions& options) {
  const ShortTimeFourier fourier(options.window);
  const auto filters = mel_filters(options);
  const int64_t last = std::ssize(wave) - 1;
  const int64_t frames = std::ssize(wave) / options.hop;
  std::vector<float> levels(options.bands * frames);
  std::vector<float> window(options.window);
  for (int64_t frame = 0; frame < frames; ++frame) {
    // Windows are centred on the hops, and the wave is mirrored at its ends.
    for (int64_t i = 0; i < options.window; ++i)
      window[i] =
          wave[last - std::abs(last - std::abs(frame * options.hop + i - options.window / 2))];
    // Most of a padded wave is silence.
    const bool silent = std::ranges::count(window, 0.0F) == options.window;
    const std::vector<float> bins = silent ? std::vector<float>() : fourier.magnitudes(window);
    for (int64_t band = 0; band < options.bands; ++band) {
      float power = 0;
      for (size_t i = 0; i < bins.size(); ++i) power += filters[band][i] * bins[i] * bins[i];
      levels[band * frames + frame] = std::log10(std::max(power, 1e-10F));
    }
  }
  // It keeps the top 80 dB, and scales them to about -1 to 1.
  const float quietest = std::ranges::max(levels) - 8;
  for (float& level : levels) level = (std::max(level, quietest) + 4) / 4;
  return Tensor::floats({options.bands, frames}, levels);
}

}  // namespace hone
