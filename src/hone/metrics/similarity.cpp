// Metrics for outputs that are no classes: single scores and embeddings.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include <fmt/format.h>
#include "hone/base/convert.hpp"
#include "hone/data/labels/labels.hpp"
#include "hone/metrics/label_fit.hpp"
#include "hone/metrics/metric.hpp"

namespace hone {
namespace {

// Equal values share the mean of their ranks.
std::vector<double> ranks_of(const std::vector<double>& values) {
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  for (const double value : values) {
    const auto equal = std::ranges::equal_range(sorted, value);
    ranks.push_back(static_cast<double>(equal.begin() - sorted.begin()) +
                    static_cast<double>(equal.size()) / 2);
  }
  return ranks;
}

double weighted_mean(const std::vector<double>& values, const std::vector<int>& counts) {
  return std::inner_product(values.begin(), values.end(), counts.begin(), 0.0) /
         static_cast<double>(values.size());
}

// Pearson's correlation, in points.
double correlation(const std::vector<double>& a, const std::vector<double>& b,
                   const std::vector<int>& counts) {
  const double mean_a = weighted_mean(a, counts);
  const double mean_b = weighted_mean(b, counts);
  double aa = 0;
  double bb = 0;
  double ab = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    aa += counts[i] * (a[i] - mean_a) * (a[i] - mean_a);
    bb += counts[i] * (b[i] - mean_b) * (b[i] - mean_b);
    ab += counts[i] * (a[i] - mean_a) * (b[i] - mean_b);
  }
  if (aa == 0 || bb == 0) return aa == bb ? 100 : 0;
  return 100 * ab / std::sqrt(aa * bb);
}

class Score final : public Metric {
 public:
  Score(std::string output, const LabelSource& labels)
      : output_(std::move(output)), path_(labels.path) {
    if (!labels.empty()) labels_.emplace(labels);
  }

  Task task() const override { return Task::Score; }

  std::vector<std::string> outputs() const override { return {output_}; }

  void add(const std::vector<Row>& rows, const TensorMap& reference,
           const TensorMap& candidate) override {
    for (const float score : to_floats(reference.at(output_)))
      expected_.push_back(std::isnan(score) ? 0 : score);
    for (const float score : to_floats(candidate.at(output_)))
      actual_.push_back(std::isnan(score) ? 0 : score);
    row_losses.clear();
    for (size_t i = expected_.size() - rows.size(); i < expected_.size(); ++i)
      row_losses.push_back(std::abs(expected_[i] - actual_[i]));
    for (size_t i = 0; labels_ && i < rows.size(); ++i) truth_.push_back(labels_->of(rows[i]));
  }

  std::optional<MetricResult> result() const override {
    if (expected_.size() < 3) return std::nullopt;
    const auto expected = ranks_of(expected_);
    const auto actual = ranks_of(actual_);
    const auto truth = labels_ ? ranks_of(truth_) : expected;
    const std::vector<int> once(expected.size(), 1);
    const auto drop = [&](const std::vector<int>& counts) {
      return correlation(truth, expected, counts) - correlation(truth, actual, counts);
    };
    // Twice the spread that chance gives a correlation.
    const double fit = correlation(truth, expected, once);
    if (labels_ && once.size() >= kFewestToTrustLabels &&
        std::abs(fit) < 200 / std::sqrt(static_cast<double>(once.size())))
      throw labels_at_chance(path_, fmt::format("its rank correlation is {:.1f} of 100", fit));
    return MetricResult{
        .task = Task::Score,
        .name = labels_ ? "rank correlation with the labels" : "rank correlation",
        .outputs = {output_},
        .samples = expected.size(),
        .reference = correlation(truth, expected, once),
        .candidate = correlation(truth, actual, once),
        .drop_interval = with_interval ? bootstrap(expected.size(), drop) : Interval(),
        .expected_disagreement = 100 - correlation(expected, actual, once)};
  }

 private:
  std::string output_;
  Path path_;
  std::optional<Labels> labels_;
  std::vector<double> expected_;
  std::vector<double> actual_;
  std::vector<double> truth_;
};

double cosine(std::span<const float> a, std::span<const float> b) {
  const auto dot = [](auto x, auto y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  const double lengths = std::sqrt(dot(a, a) * dot(b, b));
  if (lengths == 0) return std::ranges::equal(a, b) ? 1 : 0;
  return std::isfinite(lengths) ? std::min(dot(a, b) / lengths, 1.0) : 0;
}

class Embedding final : public Metric {
 public:
  explicit Embedding(std::string output) : output_(std::move(output)) {}

  Task task() const override { return Task::Embedding; }

  std::vector<std::string> outputs() const override { return {output_}; }

  // A sample with a vector for each token scores their mean.
  void add(const std::vector<Row>& rows, const TensorMap& reference,
           const TensorMap& candidate) override {
    const Tensor& output = reference.at(output_);
    const std::vector<float> expected = to_floats(output);
    const std::vector<float> actual = to_floats(candidate.at(output_));
    const size_t per_row = expected.size() / rows.size();
    const size_t width = output.rank() == 3 ? output.shape().back() : per_row;
    for (size_t start = 0; start < expected.size(); start += width) {
      if (start % per_row == 0) points_.push_back(0);
      const double share = static_cast<double>(width) / static_cast<double>(per_row);
      points_.back() += 100 * share *
                        cosine(std::span(expected).subspan(start, width),
                               std::span(actual).subspan(start, width));
    }
    row_losses.assign(points_.end() - std::ssize(rows), points_.end());
    for (double& points : row_losses) points = 100 - points;
  }

  std::optional<MetricResult> result() const override {
    if (points_.empty()) return std::nullopt;
    const auto drop = [&](const std::vector<int>& counts) {
      return std::max(100 - weighted_mean(points_, counts), 0.0);
    };
    const double lost = drop(std::vector<int>(points_.size(), 1));
    return MetricResult{
        .task = Task::Embedding,
        .name = "mean cosine",
        .outputs = {output_},
        .samples = points_.size(),
        .candidate = 100 - lost,
        .drop_interval = with_interval ? bootstrap(points_.size(), drop) : Interval(),
        .expected_disagreement = lost,
        .extras = {{"worst_sample", std::ranges::min(points_)}},
        .typical = true};
  }

 private:
  std::string output_;
  std::vector<double> points_;
};

}  // namespace

std::unique_ptr<Metric> make_score_metric(std::string output, const LabelSource& labels) {
  return std::make_unique<Score>(std::move(output), labels);
}

std::unique_ptr<Metric> make_embedding_metric(std::string output) {
  return std::make_unique<Embedding>(std::move(output));
}

}  // namespace hone
