#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "hone/base/convert.hpp"
#include "hone/data/labels/labels.hpp"
#include "hone/metrics/label_fit.hpp"
#include "hone/metrics/metric.hpp"

namespace hone {
namespace {

// NaN ranks last, so that it can never count as right.
std::vector<float> scores_of(const Tensor& output, size_t row) {
  std::vector<float> scores = to_floats(output.rows(static_cast<int64_t>(row), 1));
  std::ranges::replace_if(
      scores, [](float score) { return std::isnan(score); }, std::numeric_limits<float>::lowest());
  return scores;
}

// How many classes come before `label`; of equal scores the first wins.
size_t rank_of(const std::vector<float>& scores, size_t label) {
  size_t rank = 0;
  for (size_t i = 0; i < scores.size(); ++i)
    rank += scores[i] > scores[label] || (scores[i] == scores[label] && i < label) ? 1 : 0;
  return rank;
}

// Agresti and Min's interval for a difference of paired shares.
Interval paired_interval(size_t lost, size_t won, size_t samples) {
  const double n = static_cast<double>(samples) + 2;
  const double b = static_cast<double>(lost) + 0.5;
  const double c = static_cast<double>(won) + 0.5;
  const double reach = 1.96 * std::sqrt(b + c - (b - c) * (b - c) / n) / n;
  return {100 * ((b - c) / n - reach), 100 * ((b - c) / n + reach)};
}

class ClassIds final : public Metric {
 public:
  ClassIds(std::string output, const LabelSource& labels)
      : output_(std::move(output)), path_(labels.path), labels_(labels) {}

  Task task() const override { return Task::Classification; }
  std::vector<std::string> outputs() const override { return {output_}; }

  void add(const std::vector<Row>& rows, const TensorMap& reference,
           const TensorMap& candidate) override {
    const std::vector<int64_t> expected = to_integers(reference.at(output_));
    const std::vector<int64_t> actual = to_integers(candidate.at(output_));
    for (size_t i = 0; i < rows.size(); ++i, ++samples_) {
      const auto label = static_cast<int64_t>(labels_.of(rows[i]));
      fit_.add(labels_, rows[i], expected[i]);
      right_ += expected[i] == label ? 1 : 0;
      if (expected[i] == actual[i]) continue;
      lost_ += expected[i] == label ? 1 : 0;
      won_ += actual[i] == label ? 1 : 0;
    }
  }

  std::optional<MetricResult> result() const override {
    if (samples_ == 0) return std::nullopt;
    fit_.check(path_, 0);
    const double point = 100 / static_cast<double>(samples_);
    return MetricResult{.task = Task::Classification,
                        .name = "top-1",
                        .outputs = {output_},
                        .samples = samples_,
                        .reference = point * static_cast<double>(right_),
                        .candidate = point * static_cast<double>(right_ - lost_ + won_),
                        .drop_interval = paired_interval(lost_, won_, samples_)};
  }

 private:
  std::string output_;
  Path path_;
  Labels labels_;
  LabelFit fit_;
  size_t samples_ = 0;
  size_t right_ = 0;
  size_t lost_ = 0;
  size_t won_ = 0;
};

class Classification final : public Metric {
 public:
  Classification(std::string output, const LabelSource& labels)
      : output_(std::move(output)), path_(labels.path) {
    if (!labels.empty()) labels_.emplace(labels);
  }

  Task task() const override { return Task::Classification; }

  std::vector<std::string> outputs() const override { return {output_}; }

  void add(const std::vector<Row>& rows, const TensorMap& reference,
           const TensorMap& candidate) override {
    row_losses.clear();
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::vector<float> expected = scores_of(reference.at(output_), i);
      const std::vector<float> actual = scores_of(candidate.at(output_), i);
      const size_t first = std::ranges::max_element(expected) - expected.begin();
      size_t second = first == 0 ? 1 : 0;
      for (size_t c = 0; c < expected.size(); ++c)
        second = c != first && expected[c] > expected[second] ? c : second;
      margins_.push_back(double{expected[first]} - expected[second]);
      shifts_.push_back(std::abs(double{actual[first]} - actual[second] - margins_.back()));
      const bool flips = rank_of(actual, first) > 0;
      flips_ += flips ? 1 : 0;
      // A changed answer is worse the surer the reference was, and a kept one the nearer it came.
      const double share =
          shifts_.back() > 0 ? shifts_.back() / (shifts_.back() + margins_.back()) : 0;
      row_losses.push_back(flips ? 1 + margins_.back() : share);
      if (!labels_) continue;
      labels_->check_classes(classes_ = expected.size());
      count_hits(rows[i], labels_->of(rows[i]), expected, actual);
      fit_.add(*labels_, rows[i], static_cast<int64_t>(first));
    }
  }

  std::optional<MetricResult> result() const override {
    const size_t n = margins_.size();
    if (n == 0) return std::nullopt;
    const auto points = [&](size_t count) {
      return 100.0 * static_cast<double>(count) / static_cast<double>(n);
    };
    MetricResult result{.task = Task::Classification,
                        .name = "top-1 agreement",
                        .outputs = {output_},
                        .samples = n,
                        .candidate = points(n - flips_),
                        .drop_interval = wilson_interval(flips_, n),
                        .expected_disagreement = expected_flips(),
                        .extras = {{"top1_agreement", points(n - flips_)}}};
    if (!labels_) return result;
    fit_.check(path_, classes_);
    result.name = "top-1";
    result.reference = points(top1_[0]);
    result.candidate = points(top1_[1]);
    result.drop_interval = paired_interval(lost_, lost_ + top1_[1] - top1_[0], n);
    result.extras.insert(result.extras.end(), {{"reference_top1", result.reference},
                                               {"candidate_top1", result.candidate},
                                               {"reference_top5", points(top5_[0])},
                                               {"candidate_top5", points(top5_[1])}});
    return result;
  }

 private:
  void count_hits(const Row& row, double label, const std::vector<float>& expected,
                  const std::vector<float>& actual) {
    if (label < 0 || label >= static_cast<double>(expected.size()) || label != std::floor(label)) {
      throw bad_input(fmt::format("the sample '{}' has the label {}, and the model has {} classes",
                                  row.name, label, expected.size()),
                      "count classes from 0");
    }
    const std::array ranks = {rank_of(expected, static_cast<size_t>(label)),
                              rank_of(actual, static_cast<size_t>(label))};
    for (const size_t side : {0, 1}) {
      top1_[side] += ranks[side] == 0 ? 1 : 0;
      top5_[side] += ranks[side] < 5 ? 1 : 0;
    }
    lost_ += ranks[0] == 0 && ranks[1] > 0 ? 1 : 0;
  }

  // A count of flips is too coarse to steer by. This asks how often noise of the size seen would
  // overturn the margins seen: each sample's own noise, or any other's, whichever is worse.
  double expected_flips() const {
    std::vector<double> sorted = shifts_;
    std::ranges::sort(sorted);
    const auto n = static_cast<double>(sorted.size());
    double own = 0;
    double shared = 0;
    for (size_t i = 0; i < margins_.size(); ++i) {
      if (shifts_[i] > 0) own += std::erfc(margins_[i] / shifts_[i] / std::numbers::sqrt2) / 2;
      shared +=
          static_cast<double>(sorted.end() - std::ranges::upper_bound(sorted, margins_[i])) / n / 2;
    }
    // Beyond what chance explains, flips are no noise but a fault.
    const auto flips = static_cast<double>(flips_);
    return 100 * std::max({own, shared, flips - 2 * std::sqrt(flips)}) / n;
  }

  std::string output_;
  Path path_;
  std::optional<Labels> labels_;
  LabelFit fit_;
  size_t classes_ = 0;
  std::vector<double> margins_;
  std::vector<double> shifts_;
  size_t flips_ = 0;
  size_t lost_ = 0;
  std::array<size_t, 2> top1_{};  // reference, candidate
  std::array<size_t, 2> top5_{};
};

}  // namespace

std::unique_ptr<Metric> make_class_id_metric(std::string output, const LabelSource& labels) {
  return std::make_unique<ClassIds>(std::move(output), labels);
}

std::unique_ptr<Metric> make_classification_metric(std::string output, const LabelSource& labels) {
  return std::make_unique<Classification>(std::move(output), labels);
}

}  // namespace hone
