// Segmentation masks, as [batch, class, height, width] or without the classes.

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/metrics/tasks/dense.hpp"

namespace hone {
namespace {

// Programs cut probabilities at more than one level, so a mask must hold at each.
constexpr float kLevels[] = {0.3F, 0.5F, 0.7F};

bool is_probability(float x) { return x >= 0 && x <= 1; }

class Mask final : public DenseMetric {
 public:
  explicit Mask(std::string output) : DenseMetric(Task::Mask, "mean IoU", std::move(output)) {}

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t /*row*/) override {
    std::vector<float> wanted = to_floats(expected);
    std::vector<float> got = to_floats(actual);
    const size_t classes = expected.rank() == 4 ? expected.shape()[1] : 1;
    const size_t pixels = wanted.size() / classes;
    if (!kind_) kind_ = kind_of(wanted, classes);
    if (kind_ == Kind::Logits) {
      for (auto* values : {&wanted, &got}) {
        for (float& x : *values) x = 1 / (1 + std::exp(-x));
      }
    }
    for (const float x : wanted) {
      sure_ += x > kLevels[2] ? 1 : 0;
      unsure_ += x > kLevels[0] && x <= kLevels[2] ? 1 : 0;
    }
    Losses losses(classes * (kind_ == Kind::Exclusive ? 1 : std::size(kLevels)));
    const auto count = [&](size_t index, bool in_wanted, bool in_got) {
      losses[index].whole += in_wanted || in_got ? 1 : 0;
      losses[index].lost += in_wanted != in_got ? 1 : 0;
    };
    for (size_t i = 0; kind_ != Kind::Exclusive && i < wanted.size(); ++i) {
      for (size_t level = 0; level < std::size(kLevels); ++level)
        count(level * classes + i / pixels, wanted[i] > kLevels[level], got[i] > kLevels[level]);
    }
    if (kind_ != Kind::Exclusive) return losses;
    const std::vector<int64_t> a = mask_classes(expected, expected);
    const std::vector<int64_t> b = mask_classes(actual, expected);
    for (size_t pixel = 0; pixel < pixels; ++pixel) {
      count(a[pixel], true, a[pixel] == b[pixel]);
      if (a[pixel] != b[pixel]) count(b[pixel], false, true);
    }
    return losses;
  }

  // The IoU of a few pixels is chance.
  bool counts(const Loss& sums, size_t /*index*/) const override { return sums.whole >= 256; }

  // Each class has a mask of its own, of probabilities or of logits, or each pixel has one class.
  enum class Kind { Probabilities, Logits, Exclusive };

  static Kind kind_of(const std::vector<float>& values, size_t classes) {
    if (!std::ranges::all_of(values, is_probability))
      return classes > 1 ? Kind::Exclusive : Kind::Logits;
    double sum = 0;
    for (size_t c = 0; c < classes; ++c) sum += values[c * (values.size() / classes)];
    return classes > 1 && std::abs(sum - 1) < 1e-3 ? Kind::Exclusive : Kind::Probabilities;
  }

  // A heat map, a matte or a picture behind a Sigmoid has many values half-way.
  void complete(MetricResult& result) const override { result.typical = sure_ > 4 * unsure_; }

  std::optional<Kind> kind_;
  size_t sure_ = 0;
  size_t unsure_ = 0;
};

}  // namespace

std::vector<int64_t> mask_classes(const Tensor& mask, const Tensor& expected) {
  const std::vector<float> scores = to_floats(mask);
  const size_t pixels = scores.size() / (mask.rank() == 4 ? mask.shape()[1] : 1);
  std::vector<int64_t> classes(pixels);
  if (pixels == scores.size()) {
    const float level = std::ranges::all_of(to_floats(expected), is_probability) ? 0.5F : 0;
    std::ranges::transform(scores, classes.begin(), [&](float x) { return x > level ? 1 : 0; });
  }
  for (size_t i = pixels; i < scores.size(); ++i) {
    int64_t& best = classes[i % pixels];
    if (scores[i] > scores[best * pixels + i % pixels]) best = static_cast<int64_t>(i / pixels);
  }
  return classes;
}

std::unique_ptr<DenseMetric> make_mask_metric(std::string output) {
  return std::make_unique<Mask>(std::move(output));
}

}  // namespace hone
