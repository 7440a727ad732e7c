#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hone/base/precision.hpp"
#include "hone/graph/model.hpp"
#include "hone/metrics/answers.hpp"
#include "hone/metrics/boxes.hpp"
#include "hone/metrics/difference.hpp"
#include "hone/metrics/metric.hpp"
#include "hone/metrics/worst_samples.hpp"
#include "hone/runtime/findings.hpp"
#include "hone/runtime/verification.hpp"

namespace hone {

struct AccuracyOptions {
  Task task = Task::Auto;
  Path labels;
  std::optional<int64_t> row_axis;
  /// For Task::Custom.
  Scorer scorer;
  /// The outputs that the graph shows to come from a softmax or a linear layer.
  std::set<std::string> heads;
  /// Labels in memory, which `labels` then only names.
  std::shared_ptr<const std::vector<double>> label_values;
  /// Whether the drop gets a confidence interval, and the worst samples are kept.
  bool with_interval = true;
  /// Even with no task, it says how values are paired: waveforms by their spectra too, and
  /// detections in any order.
  TaskHint hint;

  LabelSource label_source() const { return {labels, label_values}; }

  /// For a trial run: the same task, judged by agreement with the reference, and no interval.
  AccuracyOptions for_trials() const {
    return {task, {}, row_axis, scorer, heads, nullptr, false, hint};
  }
  /// No task: only the differences of the values.
  AccuracyOptions values_only() const {
    return {.task = Task::Tensor, .row_axis = row_axis, .hint = hint};
  }
};

struct Accuracy {
  size_t samples = 0;
  std::vector<Difference> differences;
  std::optional<MetricResult> metric;
  /// For each output that holds scores over its last axis.
  std::vector<Answers> answers;
  /// False if only the values were compared.
  bool has_task = false;
  /// The output that is judged by its task in place of the tolerance, if the task is plain.
  std::string left_to_task;
  std::vector<WorstSample> worst_samples;

  bool has_spectrum(const std::string& output) const;
  /// The largest rms error of any output or part; infinite if one has NaN. A waveform counts by its
  /// spectrum.
  double worst_rms_error() const;
};

/// Difference::part of a waveform's spectrum.
inline constexpr std::string_view kSpectrum = "spectrum";

/// What reports and manifests keep of it.
AccuracySummary summarize(const Accuracy& accuracy);

/// Compares a candidate's results with the reference's, run by run.
class Comparison {
 public:
  Comparison(std::vector<std::string> outputs, AccuracyOptions options);

  void add(const Batch& batch, TensorMap reference, TensorMap candidate);
  Accuracy result() const;

 private:
  void start(const TensorMap& reference, size_t rows);
  void add_detections(const BoxDecoder& decoder, const TensorMap& reference,
                      const TensorMap& candidate);

  void add_answers(const Batch& batch, const TensorMap& reference, const TensorMap& candidate);
  void reorder_detections(const TensorMap& reference, TensorMap& candidate) const;

  std::vector<std::string> outputs_;
  AccuracyOptions options_;
  std::vector<DifferenceMeter> meters_;
  std::map<std::string, AnswerMeter> answers_;
  std::unique_ptr<Metric> metric_;
  WorstSamples worst_;
  std::optional<BoxDecoder> queries_;
  std::map<std::string, DifferenceMeter> detections_;
  std::optional<DifferenceMeter> spectrum_;
  size_t samples_ = 0;
  bool started_ = false;
};

/// Sets what the reference's graph and the files beside `path` show: the heads and the hint.
void read_graph(const Model& model, AccuracyOptions& options, const Path& path = {});

/// Throws unless the labels, if there are any, pair with the rows of a data set.
void check_labels(const AccuracyOptions& options, const std::vector<Row>& rows);

}  // namespace hone
