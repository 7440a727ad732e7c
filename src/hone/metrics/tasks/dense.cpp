#include "hone/metrics/tasks/dense.hpp"

#include <algorithm>
#include <cmath>

namespace hone {

void DenseMetric::add(const std::vector<Row>& rows, const TensorMap& reference,
                      const TensorMap& candidate) {
  row_losses.clear();
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    samples_.push_back(
        measure(reference.at(output_).rows(row, 1), candidate.at(output_).rows(row, 1), row));
    row_losses.push_back(drop_of(samples_.back()).value_or(0));
  }
}

std::optional<double> DenseMetric::drop(const std::vector<int>& draws) const {
  Losses sums;
  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    sums.resize(std::max(sums.size(), samples_[sample].size()));
    for (size_t i = 0; draws[sample] > 0 && i < samples_[sample].size(); ++i) {
      sums[i].lost += draws[sample] * samples_[sample][i].lost;
      sums[i].whole += draws[sample] * samples_[sample][i].whole;
    }
  }
  return drop_of(sums);
}

std::optional<double> DenseMetric::drop_of(const Losses& sums) const {
  double total = 0;
  size_t counted = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    if (!counts(sums[i], i)) continue;
    const double share = sums[i].lost == 0 ? 0 : share_lost(sums[i], i);
    total += std::isnan(share) ? 1 : std::clamp(share, 0.0, 1.0);
    ++counted;
  }
  return counted > 0 ? std::optional(100 * total / static_cast<double>(counted)) : std::nullopt;
}

std::optional<MetricResult> DenseMetric::result() const {
  const auto lost = drop(std::vector<int>(samples_.size(), 1));
  if (!lost) return std::nullopt;
  const auto redrawn = [&](const std::vector<int>& draws) { return drop(draws).value_or(*lost); };
  MetricResult result{
      .task = task_,
      .name = name_,
      .outputs = {output_},
      .samples = samples_.size(),
      .candidate = 100 - *lost,
      .drop_interval = with_interval ? bootstrap(samples_.size(), redrawn) : Interval(),
      .expected_disagreement = *lost};
  complete(result);
  return result;
}

}  // namespace hone
