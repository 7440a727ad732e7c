#include <algorithm>
#include <cmath>

#include "hone/data/image.hpp"

namespace hone {
namespace {

struct Taps {
  size_t first = 0;
  std::vector<float> weights;
};

// A triangle around each output pixel's centre, widened when shrinking so that no pixel is skipped.
Taps taps_for(size_t index, size_t from, size_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double reach = std::max(scale, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * scale;
  Taps taps{.first = static_cast<size_t>(std::max(std::round(centre - reach), 0.0))};
  const size_t end = std::min(static_cast<size_t>(std::round(centre + reach)), from);
  float total = 0;
  for (size_t i = taps.first; i < end; ++i) {
    const double distance = std::abs(static_cast<double>(i) + 0.5 - centre) / reach;
    total += taps.weights.emplace_back(static_cast<float>(std::max(1 - distance, 0.0)));
  }
  for (float& weight : taps.weights) weight /= total;
  return taps;
}

// Resamples the middle axis of [outer, from, inner].
std::vector<uint8_t> resample(const std::vector<uint8_t>& pixels, size_t outer, size_t from,
                              size_t inner, size_t to) {
  if (from == to) return pixels;
  std::vector<uint8_t> result(outer * to * inner);
  std::vector<float> sums(inner);
  for (size_t index = 0; index < to; ++index) {
    const Taps taps = taps_for(index, from, to);
    for (size_t o = 0; o < outer; ++o) {
      std::ranges::fill(sums, 0.5F);
      for (size_t t = 0; t < taps.weights.size(); ++t) {
        const uint8_t* line = &pixels[(o * from + taps.first + t) * inner];
        for (size_t i = 0; i < inner; ++i) sums[i] += taps.weights[t] * static_cast<float>(line[i]);
      }
      uint8_t* line = &result[(o * to + index) * inner];
      for (size_t i = 0; i < inner; ++i) line[i] = static_cast<uint8_t>(std::min(sums[i], 255.0F));
    }
  }
  return result;
}

}  // namespace

Image resize(const Image& image, size_t width, size_t height) {
  const auto narrowed = resample(image.pixels, image.height, image.width, 3, width);
  return {width, height, resample(narrowed, 1, image.height, 3 * width, height)};
}

}  // namespace hone
