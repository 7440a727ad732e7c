#pragma once

#include <complex>
#include <span>
#include <vector>

namespace hone {

/// The spectra of windows of one length, each under a periodic Hann taper. Fastest for a length
/// with many factors of 2.
class ShortTimeFourier {
 public:
  explicit ShortTimeFourier(size_t length);

  /// Of the frequencies from 0 to half the sample rate.
  std::vector<float> magnitudes(std::vector<float> window) const;

 private:
  void transform(const float* values, size_t stride, std::span<std::complex<float>> out) const;

  std::vector<std::complex<float>> turns_;
};

}  // namespace hone
