// Tasks whose values are the answer: pictures, depth maps and regression. Each has its own idea of
// what an error is to be measured against.

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/metrics/tasks/dense.hpp"

namespace hone {
namespace {

// A point is an rms error of 1% of the range, which is a PSNR of 40 dB.
class Picture final : public DenseMetric {
 public:
  explicit Picture(std::string output)
      : DenseMetric(Task::Picture, "picture fidelity", std::move(output)) {}

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t /*row*/) override {
    const std::vector<float> wanted = to_floats(expected);
    const std::vector<float> got = to_floats(actual);
    Loss loss{.whole = static_cast<double>(wanted.size())};
    for (size_t i = 0; i < wanted.size(); ++i) {
      range_ = {std::min<double>(range_.low, wanted[i]), std::max<double>(range_.high, wanted[i])};
      loss.lost += std::pow(double{wanted[i]} - got[i], 2);
    }
    return {loss};
  }

  double share_lost(const Loss& sums, size_t /*index*/) const override {
    return std::sqrt(sums.lost / sums.whole) / (range_.high - range_.low);
  }

  void complete(MetricResult& result) const override {
    result.extras = {{"psnr_db", -20 * std::log10(std::max(result.drop() / 100, 1e-8))}};
  }

  Interval range_{INFINITY, -INFINITY};
};

// The mean relative error. Values near 0, as the sky has in a disparity map, count as a tenth of
// the mean.
class Depth final : public DenseMetric {
 public:
  explicit Depth(std::string output)
      : DenseMetric(Task::Depth, "depth accuracy", std::move(output)) {}

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t /*row*/) override {
    const std::vector<float> wanted = to_floats(expected);
    const std::vector<float> got = to_floats(actual);
    Loss loss{.whole = static_cast<double>(wanted.size())};
    double floor = 1e-30;
    for (const float x : wanted) floor += std::abs(x) / loss.whole / 10;
    for (size_t i = 0; i < wanted.size(); ++i)
      loss.lost +=
          std::abs(double{wanted[i]} - got[i]) / std::max<double>(std::abs(wanted[i]), floor);
    return {loss};
  }
};

// Each column's rms error over its standard deviation, so that a large offset hides nothing.
class Regression final : public DenseMetric {
 public:
  explicit Regression(std::string output)
      : DenseMetric(Task::Regression, "regression accuracy", std::move(output)) {}

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t /*row*/) override {
    const std::vector<float> wanted = to_floats(expected);
    const std::vector<float> got = to_floats(actual);
    Losses losses(expected.rank() > 1 ? expected.shape().back() : 1);
    columns_.resize(std::max(columns_.size(), losses.size()));
    for (size_t i = 0; i < wanted.size(); ++i) {
      Loss& loss = losses[i % losses.size()];
      loss = {loss.lost + std::pow(double{wanted[i]} - got[i], 2), loss.whole + 1};
      Spread& column = columns_[i % losses.size()];
      const double step = wanted[i] - column.mean;
      column.mean += step / ++column.count;
      column.squares += step * (wanted[i] - column.mean);
    }
    return losses;
  }

  // A column that never changes has only its size to go by.
  double share_lost(const Loss& sums, size_t index) const override {
    const Spread& column = columns_[index];
    const double deviation = std::sqrt(column.squares / column.count);
    return std::sqrt(sums.lost / sums.whole) / (deviation > 0 ? deviation : std::abs(column.mean));
  }

  // Welford's running sums.
  struct Spread {
    double count = 0;
    double mean = 0;
    double squares = 0;
  };
  std::vector<Spread> columns_;
};

}  // namespace

std::unique_ptr<DenseMetric> make_picture_metric(std::string output) {
  return std::make_unique<Picture>(std::move(output));
}

std::unique_ptr<DenseMetric> make_depth_metric(std::string output) {
  return std::make_unique<Depth>(std::move(output));
}

std::unique_ptr<DenseMetric> make_regression_metric(std::string output) {
  return std::make_unique<Regression>(std::move(output));
}

}  // namespace hone
