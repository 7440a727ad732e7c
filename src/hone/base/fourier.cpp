#include "hone/base/fourier.hpp"

#include <numbers>

namespace hone {

ShortTimeFourier::ShortTimeFourier(size_t length) {
  const double step = -2 * std::numbers::pi / static_cast<double>(length);
  for (size_t i = 0; i < length; ++i)
    turns_.emplace_back(std::polar(1.0, step * static_cast<double>(i)));
}

std::vector<float> ShortTimeFourier::magnitudes(std::vector<float> window) const {
  for (size_t i = 0; i < turns_.size(); ++i) window.at(i) *= (1 - turns_[i].real()) / 2;
  std::vector<std::complex<float>> bins(turns_.size());
  transform(window.data(), 1, bins);
  std::vector<float> found(bins.size() / 2 + 1);
  for (size_t i = 0; i < found.size(); ++i) found[i] = std::abs(bins[i]);
  return found;
}

// Of every `stride`-th value: by Cooley and Tukey's halving, down to plain sums of an odd length.
void ShortTimeFourier::transform(const float* values, size_t stride,
                                 std::span<std::complex<float>> out) const {
  if (out.size() % 2 == 1) {
    for (size_t k = 0; k < out.size(); ++k) {
      out[k] = 0;
      for (size_t i = 0; i < out.size(); ++i)
        out[k] += turns_[k * i % out.size() * stride] * values[i * stride];
    }
    return;
  }
  const size_t half = out.size() / 2;
  transform(values, 2 * stride, out.first(half));
  transform(values + stride, 2 * stride, out.last(half));
  for (size_t i = 0; i < half; ++i) {
    const std::complex<float> odd = turns_[i * stride] * out[half + i];
    out[half + i] = out[i] - odd;
    out[i] += odd;
  }
}

}  // namespace hone
