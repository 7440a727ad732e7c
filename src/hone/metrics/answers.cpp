#include "hone/metrics/answers.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "hone/base/convert.hpp"
#include "hone/base/text.hpp"

namespace hone {
namespace {

// Two scores are a near tie if they differ by less than this share of the best score's usual lead.
constexpr double kNearTie = 0.02;
// Scores from here down only mask their entries.
constexpr float kMasked = -1e4F;

size_t best_of(std::span<const float> row) { return std::ranges::max_element(row) - row.begin(); }

}  // namespace

bool is_distribution(std::span<const float> row) {
  return std::ranges::min(row) >= 0 &&
         std::abs(std::accumulate(row.begin(), row.end(), 0.0) - 1) < 1e-2;
}

bool looks_like_scores(const std::string& name, const Tensor& output) {
  if (!is_float(output.type()) || output.rank() < 2 || output.size() == 0 ||
      output.shape().back() < 2)
    return false;
  // With more axes, it is a map whose classes come before its height and width.
  if (output.rank() <= 3 && contains_any(lowercase(name), {"logit", "prob"})) return true;
  const std::vector<float> values = to_floats(output);
  const auto width = static_cast<size_t>(output.shape().back());
  for (size_t start = 0; start < values.size(); start += width) {
    if (!is_distribution(std::span(values).subspan(start, width))) return false;
  }
  return true;
}

void AnswerMeter::add(const Tensor& expected, const Tensor& actual) {
  Shape shape = expected.shape();
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  if (shape.size() < 2 || expected.shape() != actual.shape()) return;
  const std::vector<float> wanted = to_floats(expected);
  const std::vector<float> got = to_floats(actual);
  const auto width = static_cast<size_t>(shape.back());
  for (size_t start = 0; start < wanted.size(); start += width) {
    std::vector<float> row(&wanted[start], &wanted[start] + width);
    // Probabilities are compared as the logits that they came from.
    if (is_distribution(row)) {
      for (float& score : row) score = std::log(std::max(score, 1e-30F));
    }
    const float best = row[best_of(row)];
    const double margin = double{best} - row[best_of(std::span(got).subspan(start, width))];
    if (std::erase_if(row, [](float score) { return !std::isfinite(score) || score <= kMasked; }) ==
            width ||
        !std::isfinite(best))
      continue;
    const auto median = row.begin() + (std::ssize(row) - 1) / 2;
    std::ranges::nth_element(row, median);
    ++count_;
    leads_ += double{best} - *median;
    if (margin > 0) margins_.push_back(margin);
  }
}

Answers AnswerMeter::result() const {
  const double tie = kNearTie * leads_ / static_cast<double>(std::max<size_t>(count_, 1));
  const auto overturned =
      std::ranges::count_if(margins_, [&](double margin) { return margin > tie; });
  return {output_, count_, margins_.size(), static_cast<size_t>(overturned)};
}

}  // namespace hone
