#include "hone/metrics/accuracy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "hone/base/convert.hpp"
#include "hone/graph/ops.hpp"
#include "hone/metrics/label_fit.hpp"
#include "hone/metrics/tasks/dense.hpp"
#include "hone/metrics/tasks/hint.hpp"
#include "hone/metrics/tasks/labelled.hpp"

namespace hone {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

// Fewer say too little for a task's metric to stand in for the tolerance.
constexpr size_t kFewestToDecide = 4;

// Drops the rows that only filled the batch.
void drop_padding(TensorMap& results, const Batch& batch) {
  for (auto& [name, tensor] : results) {
    if (tensor.rank() > 0 && std::cmp_equal(tensor.shape()[0], batch.filled))
      tensor = tensor.rows(0, std::ssize(batch.rows));
  }
}

Tensor chosen_queries(const Tensor& tensor, const std::vector<bool>& chosen) {
  const std::vector<float> all = to_floats(tensor);
  const auto width = static_cast<size_t>(tensor.shape().back());
  std::vector<float> kept;
  for (size_t i = 0; i < std::min(all.size(), chosen.size() * width); ++i) {
    if (chosen[i / width]) kept.push_back(all[i]);
  }
  return Tensor::floats({std::ssize(kept)}, kept);
}

}  // namespace

bool Accuracy::has_spectrum(const std::string& output) const {
  return std::ranges::any_of(
      differences, [&](const Difference& d) { return d.output == output && d.part == kSpectrum; });
}

double Accuracy::worst_rms_error() const {
  double worst = 0;
  for (const Difference& d : differences) {
    if (d.non_finite > 0) return kInfinite;
    if (d.part == kSpectrum || !has_spectrum(d.output))
      worst = std::max({worst, d.integer ? 0 : d.rms_error, d.mismatch});
  }
  return worst;
}

AccuracySummary summarize(const Accuracy& accuracy) {
  AccuracySummary summary{.worst_samples = accuracy.worst_samples};
  for (const Difference& d : accuracy.differences) {
    summary.differences.push_back(
        {d.output, d.part.empty() ? std::nullopt : std::optional(d.part), d.max_absolute,
         d.max_error, d.rms_error, d.cosine, d.non_finite,
         d.integer || d.mismatch > 0 ? std::optional(100 * d.mismatch) : std::nullopt});
  }
  for (const Answers& answers : accuracy.answers) {
    std::ranges::find(summary.differences, answers.output, &OutputDifference::output)
        ->changed_answers_percent =
        100 * static_cast<double>(answers.changed) / static_cast<double>(answers.count);
  }
  if (const auto& metric = accuracy.metric) {
    summary.metric = {to_string(metric->task),
                      metric->name,
                      metric->samples,
                      metric->reference,
                      metric->candidate,
                      metric->drop(),
                      {metric->drop_interval.low, metric->drop_interval.high},
                      metric->extras};
  }
  return summary;
}

Comparison::Comparison(std::vector<std::string> outputs, AccuracyOptions options)
    : outputs_(std::move(outputs)), options_(std::move(options)) {
  for (const std::string& name : outputs_) meters_.emplace_back(name, options_.row_axis);
}

void Comparison::add(const Batch& batch, TensorMap reference, TensorMap candidate) {
  drop_padding(reference, batch);
  drop_padding(candidate, batch);
  samples_ += batch.rows.size();
  const TaskHint& hint = options_.hint;
  if (hint.reorders) reorder_detections(reference, candidate);
  bool alike = !batch.rows.empty();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Tensor& expected = reference.at(outputs_[i]);
    const Tensor& actual = candidate.at(outputs_[i]);
    meters_[i].add(expected, actual);
    if (hint.task != Task::Audio || hint.output != outputs_[i]) {
      alike &= expected.shape() == actual.shape();
      continue;
    }
    alike &= expected.rank() > 0 && actual.rank() > 0 && expected.shape()[0] == actual.shape()[0];
    const auto [wanted, got] = aligned_spectra(expected, actual);
    if (!spectrum_) spectrum_.emplace(hint.output);
    spectrum_->add(wanted.reshaped({static_cast<int64_t>(wanted.size())}),
                   got.reshaped({static_cast<int64_t>(got.size())}));
  }
  if (options_.task == Task::Custom) {
    if (!metric_) metric_ = make_custom_metric(options_.scorer, outputs_);
    return metric_->add(batch.rows, reference, candidate);
  }
  if (!alike) return;
  if (!std::exchange(started_, true)) start(reference, batch.rows.size());
  add_answers(batch, reference, candidate);
  if (queries_) add_detections(*queries_, reference, candidate);
  // An output whose first axis follows the data can match the first batch by chance.
  const auto per_row = [&](const std::string& name) {
    return reference.at(name).shape()[0] == std::ssize(batch.rows);
  };
  if (metric_ && !std::ranges::all_of(metric_->outputs(), per_row)) metric_.reset();
  if (!metric_) return;
  metric_->note_inputs(batch.inputs);
  metric_->add(batch.rows, reference, candidate);
  if (options_.with_interval) worst_.add(*metric_, hint, batch, reference, candidate);
}

// What a language model says at a padded position is of no use to anyone.
void Comparison::add_answers(const Batch& batch, const TensorMap& reference,
                             const TensorMap& candidate) {
  for (auto& [name, meter] : answers_) {
    const Shape& shape = reference.at(name).shape();
    if (name != options_.hint.output || options_.hint.mask.empty() || shape.size() != 3) {
      meter.add(reference.at(name), candidate.at(name));
      continue;
    }
    const std::vector<bool> real = real_positions(options_.hint, batch.inputs, shape);
    const Shape rows{std::ranges::count(real, true), shape[2]};
    meter.add(chosen_queries(reference.at(name), real).reshaped(rows),
              chosen_queries(candidate.at(name), real).reshaped(rows));
  }
}

void Comparison::reorder_detections(const TensorMap& reference, TensorMap& candidate) const {
  const auto decoder = BoxDecoder::recognize(outputs_, reference);
  if (!decoder) return;
  const std::vector<std::string> names = decoder->outputs();
  const auto holds_a_list = [&](const std::string& name) {
    const Shape& shape = reference.at(name).shape();
    return shape.size() == 3 && shape == candidate.at(name).shape() &&
           (decoder->has_queries() || shape[2] == 6);
  };
  if (std::ranges::all_of(names, holds_a_list)) match_detections(names, reference, candidate);
}

void Comparison::start(const TensorMap& reference, size_t rows) {
  metric_ =
      make_metric(options_.task, outputs_, reference, rows, options_.label_source(), options_.hint);
  if (metric_) metric_->with_interval = options_.with_interval;
  const auto detector = BoxDecoder::recognize(outputs_, reference);
  if (detector && detector->has_queries()) queries_ = detector;
  if (options_.task == Task::Tensor) return;
  for (const std::string& name : outputs_) {
    const Tensor& output = reference.at(name);
    const bool scores = metric_ && std::ranges::count(metric_->outputs(), name) > 0
                            ? metric_->task() == Task::Classification ||
                                  metric_->task() == Task::Tokens || metric_->task() == Task::Text
                            : looks_like_scores(name, output) ||
                                  (options_.heads.contains(name) && !is_named_as_embedding(name));
    if (scores && is_float(output.type())) answers_.try_emplace(name, name);
  }
}

// What a query gives when it finds nothing is arbitrary, and the least rounding can move it far.
void Comparison::add_detections(const BoxDecoder& decoder, const TensorMap& reference,
                                const TensorMap& candidate) {
  std::vector<bool> detects = decoder.confident_queries(reference);
  const std::vector<bool> also = decoder.confident_queries(candidate);
  for (size_t i = 0; i < detects.size(); ++i) detects[i] = detects[i] || also[i];
  for (const std::string& name : decoder.outputs()) {
    detections_.try_emplace(name, name)
        .first->second.add(chosen_queries(reference.at(name), detects),
                           chosen_queries(candidate.at(name), detects));
  }
}

Accuracy Comparison::result() const {
  Accuracy accuracy{.samples = samples_, .metric = metric_ ? metric_->result() : std::nullopt};
  accuracy.has_task = options_.task != Task::Tensor;
  if (auto& metric = accuracy.metric) {
    metric->labelled = !options_.labels.empty();
    metric->guessed =
        options_.task == Task::Auto && (!metric->labelled || samples_ < kFewestToTrustLabels);
    const TaskHint& hint = options_.hint;
    if (hint.plain && metric->typical && metric->task == hint.task && samples_ >= kFewestToDecide) {
      metric->guessed = false;
      accuracy.left_to_task = hint.output;
    }
    // The graph pointed to a task that the results do not bear out.
    if (hint.plain && !metric->typical && options_.task == Task::Auto && is_dense(metric->task) &&
        !metric->labelled)
      metric.reset();
  }
  if (accuracy.metric) accuracy.worst_samples = worst_.result();
  for (const auto& [name, meter] : answers_) {
    if (const Answers answers = meter.result(); answers.count > 0)
      accuracy.answers.push_back(answers);
  }
  for (const DifferenceMeter& meter : meters_) {
    std::vector<Difference> parts = meter.results();
    if (const auto used = detections_.find(parts[0].output); used != detections_.end()) {
      parts[0].mostly_unused = true;
      parts.push_back(used->second.results()[0]);
      parts.back().part = "detections";
    }
    if (spectrum_ && parts[0].output == options_.hint.output) {
      parts.push_back(spectrum_->results()[0]);
      parts.back().part = kSpectrum;
    }
    accuracy.differences.insert(accuracy.differences.end(), parts.begin(), parts.end());
  }
  return accuracy;
}

void read_graph(const Model& model, AccuracyOptions& options, const Path& path) {
  for (const Value* output : model.graph->outputs()) {
    if (is_head(*output)) options.heads.insert(output->name());
  }
  options.hint = find_task(model, options.task);
  if (options.hint.task == Task::Tokens || options.hint.task == Task::Text)
    options.hint.vocabulary = std::make_shared<Vocabulary>(find_vocabulary(model, path));
}

void check_labels(const AccuracyOptions& options, const std::vector<Row>& rows) {
  const LabelSource labels = options.label_source();
  const Task task = options.task == Task::Auto ? options.hint.task : options.task;
  if (labels.empty()) return;
  if (takes_dense_labels(task)) return check_dense_labels(task, labels, rows);
  holds_boxes(labels) ? BoxLabels(labels).check(rows) : Labels(labels).check(rows);
}

}  // namespace hone
