#pragma once

// Measures of a model's task, for a reference and a candidate on the same samples.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hone/data/samples.hpp"
#include "hone/data/vocabulary.hpp"

namespace hone {

enum class Task {
  Auto,
  Tensor,
  Classification,
  Detection,
  Score,
  Embedding,
  Custom,
  // These are dense: a sample's answer has many parts.
  Tokens,
  Text,
  Mask,
  Picture,
  Depth,
  Audio,
  Regression
};

inline bool is_dense(Task task) { return task >= Task::Tokens; }

std::string to_string(Task task);
Task parse_task(std::string_view name);

/// What a model's graph shows of its task; see tasks/hint.hpp.
struct TaskHint {
  Task task = Task::Auto;
  /// The one that holds the answer. Empty if the graph shows nothing.
  std::string output;
  /// Whether the graph's structure shows it, and not just a name.
  bool plain = false;
  /// For tokens: the inputs with the text and with its padding mask, if there are such.
  std::string ids, mask;
  /// Whether the graph sorts, so that detections may come in another order.
  bool reorders = false;
  /// For tokens and text, if the model's files give one.
  std::shared_ptr<const Vocabulary> vocabulary;
};

struct Interval {
  double low = 0;
  double high = 0;
};

/// All figures are in points, from 0 to 100.
struct MetricResult {
  Task task = Task::Tensor;
  std::string name;
  /// The outputs that the metric reads.
  std::vector<std::string> outputs;
  size_t samples = 0;
  /// Without labels the reference is the truth, and scores 100.
  double reference = 100;
  double candidate = 100;
  /// Holds the true drop with 95% confidence.
  Interval drop_interval;
  /// What the candidate would lose against the reference itself on more samples of this kind.
  double expected_disagreement = 0;
  /// Further figures by name, such as top1_agreement.
  std::vector<std::pair<std::string, double>> extras;

  /// Whether it is measured against labels.
  bool labelled = false;
  /// Whether neither the user nor labels that fit the model vouch for the task.
  bool guessed = false;
  /// Whether the reference's results look as that task's do.
  bool typical = false;

  double drop() const { return reference - candidate; }
};

class Metric {
 public:
  virtual ~Metric() = default;
  virtual Task task() const = 0;
  virtual std::vector<std::string> outputs() const = 0;
  /// Those of the run that is added next.
  virtual void note_inputs(const TensorMap& /*inputs*/) {}
  /// The first axis of each output has one entry per row.
  virtual void add(const std::vector<Row>& rows, const TensorMap& reference,
                   const TensorMap& candidate) = 0;
  /// Nothing if the samples give the metric nothing to measure. Throws if the labels do not belong
  /// to the reference.
  virtual std::optional<MetricResult> result() const = 0;

  /// Whether result() gives MetricResult::drop_interval, which can cost more than all the rest.
  bool with_interval = true;
  /// How far each row of the latest add() is from the reference: in points, or for classes and
  /// scores in a measure that only orders them. Empty if the metric cannot tell.
  std::vector<double> row_losses;
};

/// Whether an output's name says that it holds features, and no answer.
bool is_named_as_embedding(const std::string& output);

/// The metric for `task`, or with Task::Auto the one that suits the reference's first results.
/// Null for Task::Tensor. Throws if the task does not fit the outputs. `labels` may be empty.
std::unique_ptr<Metric> make_metric(Task task, const std::vector<std::string>& outputs,
                                    const TensorMap& reference, size_t rows,
                                    const LabelSource& labels, const TaskHint& hint = {});

/// A user's own measure of the task, in points, of which more is better. It gets each sample's
/// outputs, with a batch axis of 1, and the samples' places in the data.
using Scorer =
    std::function<double(const std::vector<TensorMap>& outputs, const std::vector<size_t>& places)>;
std::unique_ptr<Metric> make_custom_metric(Scorer scorer, std::vector<std::string> outputs);

// The parts of make_metric().

std::unique_ptr<Metric> make_classification_metric(std::string output, const LabelSource& labels);
/// For an output that holds each sample's class itself.
std::unique_ptr<Metric> make_class_id_metric(std::string output, const LabelSource& labels);
std::unique_ptr<Metric> make_score_metric(std::string output, const LabelSource& labels);
std::unique_ptr<Metric> make_embedding_metric(std::string output);
/// Null unless the outputs have a known detector layout.
std::unique_ptr<Metric> make_detection_metric(const std::vector<std::string>& outputs,
                                              const TensorMap& reference,
                                              const LabelSource& labels);

/// The 95% interval of `statistic` over seeded resamplings. It gets how often each sample was
/// drawn.
Interval bootstrap(size_t samples, const std::function<double(const std::vector<int>&)>& statistic);
/// The 95% interval for a share, in points.
Interval wilson_interval(size_t hits, size_t samples);

}  // namespace hone
