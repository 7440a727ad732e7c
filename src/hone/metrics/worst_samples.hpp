#pragma once

#include <utility>
#include <vector>

#include "hone/metrics/metric.hpp"
#include "hone/runtime/findings.hpp"

namespace hone {

/// Keeps the few samples that lose most by a metric, with both answers in words and pictures.
class WorstSamples {
 public:
  /// The batch is the one that the metric was given last.
  void add(const Metric& metric, const TaskHint& hint, const Batch& batch,
           const TensorMap& reference, const TensorMap& candidate);
  /// The worst first.
  std::vector<WorstSample> result() const;

 private:
  std::vector<std::pair<double, WorstSample>> kept_;
};

}  // namespace hone
