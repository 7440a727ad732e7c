#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/precision.hpp"
#include "hone/measure/boxes.hpp"
#include "hone/measure/difference.hpp"
#include "hone/measure/metric.hpp"

namespace hone {

struct AccuracyOptions {
  Task task = Task::Auto;
  Path labels;
  std::optional<int64_t> row_axis;
  /// For Task::Custom.
  Scorer scorer;

  /// The same task, judged by agreement with the reference where it had labels.
  AccuracyOptions unlabelled() const { return {task, {}, row_axis, scorer}; }
  /// No task: only the differences of the values.
  AccuracyOptions values_only() const { return {.task = Task::Tensor, .row_axis = row_axis}; }
};

struct Accuracy {
  size_t samples = 0;
  std::vector<Difference> differences;
  std::optional<MetricResult> metric;

  /// The largest rms error of any output or part; infinite if one has NaN.
  double damage() const;
};

/// Compares a candidate's results with the reference's, run by run.
class Comparison {
 public:
  Comparison(std::vector<std::string> outputs, AccuracyOptions options);

  void add(const Batch& batch, TensorMap reference, TensorMap candidate);
  Accuracy result() const;

 private:
  void add_detections(const BoxDecoder& decoder, const TensorMap& reference,
                      const TensorMap& candidate);

  std::vector<std::string> outputs_;
  AccuracyOptions options_;
  std::vector<DifferenceMeter> meters_;
  std::unique_ptr<Metric> metric_;
  std::optional<BoxDecoder> queries_;
  std::map<std::string, DifferenceMeter> detections_;
  size_t samples_ = 0;
  bool started_ = false;
};

/// What a user will accept. With nothing set, the defaults of the precision apply.
struct Budget {
  std::optional<double> max_drop;  ///< In points of the task's metric.
  std::optional<double> min_cosine;
  std::optional<double> max_error;

  bool stated() const { return max_drop || min_cosine || max_error; }
};

struct Verdict {
  /// The largest share of a limit that is used up; above 1 the check fails.
  double strain = 0;
  /// The figure that comes closest to its limit, or is furthest beyond it.
  std::string reason;

  bool passed() const { return strain <= 1; }
};

/// Holds the results against the budget. `drop` replaces the metric's own drop where a forecast is
/// wanted. Throws if the budget has a drop and the results have no metric.
Verdict judge(const Accuracy& accuracy, const Budget& budget, Precision precision,
              std::optional<double> drop = std::nullopt);
/// The limits that judge() applies, in words.
std::string describe(const Budget& budget, Precision precision);

}  // namespace hone
