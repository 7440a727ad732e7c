// Waveforms, compared by their spectra: the ear hears neither a drift of phase nor a syllable that
// starts a frame later, and either makes the samples themselves unrelated.

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/base/fourier.hpp"
#include "hone/metrics/tasks/dense.hpp"

namespace hone {
namespace {

constexpr size_t kWindow = 1024;
constexpr size_t kHop = 256;
constexpr size_t kBins = kWindow / 2 + 1;
// How many frames one waveform may run ahead of the other. What lies further off counts as error.
constexpr int64_t kMostShift = 8;

using Spectrum = std::vector<float>;

// With windows that are centred on every hop. Beyond its end, a waveform is silent.
std::vector<Spectrum> spectra_of(const std::vector<float>& wave, size_t frames) {
  const ShortTimeFourier fourier(kWindow);
  std::vector<Spectrum> all(frames);
  std::vector<float> piece(kWindow);
  for (size_t frame = 0; frame < frames; ++frame) {
    for (size_t i = 0; i < kWindow; ++i) {
      const size_t at = frame * kHop + i - kWindow / 2;  // wraps round before the start
      piece[i] = at < wave.size() ? wave[at] : 0;
    }
    all[frame] = fourier.magnitudes(piece);
  }
  return all;
}

double squared_distance(const Spectrum& a, const Spectrum& b) {
  double sum = 0;
  for (size_t i = 0; i < kBins; ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

// Dynamic time warping within a band: the pairs of frames, from the last to the first.
std::vector<std::pair<int64_t, int64_t>> warp(const std::vector<Spectrum>& a,
                                              const std::vector<Spectrum>& b) {
  const int64_t frames = std::ssize(a);
  std::vector<double> costs(frames * (2 * kMostShift + 1));
  const auto cost = [&](int64_t i, int64_t j) -> double& {
    return costs[i * (2 * kMostShift + 1) + j - i + kMostShift];
  };
  const auto before = [&](int64_t i, int64_t j) {
    std::pair best(std::max<int64_t>(i - 1, 0), std::max<int64_t>(j - 1, 0));
    for (const auto& [k, l] : {std::pair(i - 1, j), std::pair(i, j - 1)}) {
      if (k >= 0 && l >= 0 && std::abs(k - l) <= kMostShift &&
          cost(k, l) < cost(best.first, best.second))
        best = {k, l};
    }
    return best;
  };
  for (int64_t i = 0; i < frames; ++i) {
    for (int64_t j = std::max<int64_t>(i - kMostShift, 0); j < std::min(i + kMostShift + 1, frames);
         ++j) {
      const auto [k, l] = before(i, j);
      cost(i, j) = cost(k, l) + squared_distance(a[i], b[j]);
    }
  }
  std::vector<std::pair<int64_t, int64_t>> path{{frames - 1, frames - 1}};
  while (path.back().first > 0 || path.back().second > 0)
    path.push_back(before(path.back().first, path.back().second));
  return path;
}

// It loses the length of the spectra's difference over that of the reference's, which is known as
// spectral convergence.
class Audio final : public DenseMetric {
 public:
  explicit Audio(std::string output)
      : DenseMetric(Task::Audio, "spectral match", std::move(output)) {}

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t /*row*/) override {
    const auto [wanted, got] = aligned_spectra(expected, actual);
    const std::span<const float> a = wanted.values<float>();
    const std::span<const float> b = got.values<float>();
    Loss loss;
    for (size_t i = 0; i < a.size(); ++i)
      loss = {loss.lost + std::pow(double{a[i]} - b[i], 2), loss.whole + double{a[i]} * a[i]};
    shortest_ = std::min(shortest_, expected.size());
    return {loss};
  }

  double share_lost(const Loss& sums, size_t /*index*/) const override {
    return std::sqrt(sums.lost / sums.whole);
  }

  void complete(MetricResult& result) const override { result.typical = shortest_ >= 4 * kWindow; }

  size_t shortest_ = SIZE_MAX;
};

}  // namespace

std::pair<Tensor, Tensor> aligned_spectra(const Tensor& expected, const Tensor& actual) {
  const bool batched =
      expected.rank() > 1 && actual.rank() > 1 && expected.shape()[0] == actual.shape()[0];
  std::vector<float> sides[2];
  for (int64_t row = 0; row < (batched ? expected.shape()[0] : 1); ++row) {
    const std::vector<float> wanted = to_floats(batched ? expected.rows(row, 1) : expected);
    const std::vector<float> got = to_floats(batched ? actual.rows(row, 1) : actual);
    const size_t frames = std::max(wanted.size(), got.size()) / kHop + 1;
    const std::vector<Spectrum> a = spectra_of(wanted, frames);
    const std::vector<Spectrum> b = spectra_of(got, frames);
    for (const auto& [i, j] : warp(a, b)) {
      sides[0].insert(sides[0].end(), a[i].begin(), a[i].end());
      sides[1].insert(sides[1].end(), b[j].begin(), b[j].end());
    }
  }
  const Shape shape{static_cast<int64_t>(sides[0].size() / kBins), kBins};
  return {Tensor::floats(shape, sides[0]), Tensor::floats(shape, sides[1])};
}

std::unique_ptr<DenseMetric> make_audio_metric(std::string output) {
  return std::make_unique<Audio>(std::move(output));
}

}  // namespace hone
