// A language model's scores for each token of its vocabulary, at each position.

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/metrics/answers.hpp"
#include "hone/metrics/tasks/dense.hpp"

namespace hone {
namespace {

// From logits, or from probabilities.
std::vector<float> log_probabilities(std::span<const float> scores) {
  std::vector<float> logs(scores.begin(), scores.end());
  if (is_distribution(scores)) {
    for (float& x : logs) x = std::log(std::max(x, 1e-8F));  // about the least that FP16 holds
  }
  const float peak = std::ranges::max(logs);
  double sum = 0;
  for (const float x : logs) sum += std::exp(x - peak);
  const auto shift = static_cast<float>(peak + std::log(sum));
  for (float& x : logs) x -= shift;
  return logs;
}

double divergence(const std::vector<float>& expected, const std::vector<float>& actual) {
  double sum = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (const float weight = std::exp(expected[i]); weight > 0)
      sum += double{weight} * (expected[i] - actual[i]);
  }
  return std::isnan(sum) ? INFINITY : std::max(sum, 0.0);
}

// It loses the share by which the reference's own text becomes less likely, token for token.
class Tokens final : public DenseMetric {
 public:
  explicit Tokens(const TaskHint& hint)
      : DenseMetric(Task::Tokens, "token likelihood", hint.output), hint_(hint) {}

  void note_inputs(const TensorMap& inputs) override { inputs_ = inputs; }

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t row) override {
    const auto length = static_cast<size_t>(expected.shape()[1]);
    const auto width = static_cast<size_t>(expected.shape()[2]);
    const std::vector<bool> real =
        real_positions(hint_, inputs_, {static_cast<int64_t>(row) + 1, expected.shape()[1]});
    const std::vector<int64_t> ids = ids_of(row, expected.shape()[1]);
    const std::vector<float> wanted = to_floats(expected);
    const std::vector<float> got = to_floats(actual);
    Loss loss;
    for (size_t i = 0; i < length; ++i) {
      if (!real[row * length + i]) continue;
      const auto a = log_probabilities(std::span(wanted).subspan(i * width, width));
      const auto b = log_probabilities(std::span(got).subspan(i * width, width));
      const double lost = divergence(a, b);
      loss = {loss.lost + lost, loss.whole + 1};
      worst_ = std::max(worst_, lost);
      agreeing_ +=
          std::ranges::max_element(a) - a.begin() == std::ranges::max_element(b) - b.begin() ? 1
                                                                                             : 0;
      if (i + 1 >= ids.size() || !real[row * length + i + 1]) continue;
      const auto own = static_cast<size_t>(ids[i]);
      const auto next = static_cast<size_t>(ids[i + 1]);
      if (own >= width || next >= width) continue;
      ++predictions_;
      own_surprise_ -= a[own];
      surprise_[0] -= a[next];
      surprise_[1] -= b[next];
    }
    all_ = {all_.lost + loss.lost, all_.whole + loss.whole};
    return {loss};
  }

  std::vector<int64_t> ids_of(size_t row, int64_t length) const {
    const auto ids = inputs_.find(hint_.ids);
    if (ids == inputs_.end() || ids->second.rank() != 2 || ids->second.shape()[1] != length)
      return {};
    return to_integers(ids->second.rows(static_cast<int64_t>(row), 1));
  }

  double share_lost(const Loss& sums, size_t /*index*/) const override {
    return 1 - std::exp(-sums.lost / sums.whole);
  }

  void complete(MetricResult& result) const override {
    result.extras = {{"top1_agreement", 100 * agreeing_ / all_.whole},
                     {"mean_kl", all_.lost / all_.whole},
                     {"worst_kl", worst_}};
    // A masked language model predicts the token at its own position, and has no perplexity.
    if (predictions_ > 0 && surprise_[0] < own_surprise_) {
      result.extras.emplace_back("reference_perplexity", std::exp(surprise_[0] / predictions_));
      result.extras.emplace_back("candidate_perplexity", std::exp(surprise_[1] / predictions_));
    }
    result.typical = true;
  }

  TaskHint hint_;
  TensorMap inputs_;
  Loss all_;
  double worst_ = 0;
  double agreeing_ = 0;
  double predictions_ = 0;
  double own_surprise_ = 0;
  double surprise_[2] = {};  // reference, candidate
};

}  // namespace

std::vector<bool> real_positions(const TaskHint& hint, const TensorMap& inputs,
                                 const Shape& scores) {
  std::vector<bool> real(scores[0] * scores[1], true);
  const auto found = inputs.find(hint.mask);
  if (found == inputs.end() || found->second.rank() != 2) return real;
  const Shape& shape = found->second.shape();
  if (shape[0] < scores[0] || shape[1] < scores[1]) return real;
  // The mask covers the past tokens first.
  const std::vector<float> mask = to_floats(found->second);
  for (int64_t i = 0; i < std::ssize(real); ++i)
    real[i] = mask[(i / scores[1] + 1) * shape[1] - scores[1] + i % scores[1]] != 0;
  return real;
}

std::unique_ptr<DenseMetric> make_token_metric(const TaskHint& hint) {
  return std::make_unique<Tokens>(hint);
}

}  // namespace hone
