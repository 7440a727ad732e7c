#include "hone/measure/accuracy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "hone/base/convert.hpp"

namespace hone {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

struct Tolerance {
  std::optional<double> max_error;
  std::optional<double> rms_error;
  double mismatch;
};

// 8-bit noise has long tails, so its worst element says little.
Tolerance default_tolerance(Precision precision) {
  if (is_8bit(precision)) return {std::nullopt, 0.2, 0.1};
  if (precision == Precision::Bf16) return {0.15, std::nullopt, 0.05};
  return precision == Precision::Fp16 ? Tolerance{0.02, std::nullopt, 0.02}
                                      : Tolerance{0.002, std::nullopt, 0.001};
}

double share_of(double used, double limit) {
  if (used <= 1e-9) return 0;
  return limit > 0 ? used / limit * (1 - 1e-9) : kInfinite;
}

void consider(Verdict& verdict, double strain, const std::string& reason) {
  if (strain > verdict.strain || verdict.reason.empty()) verdict = {strain, reason};
}

void judge_output(const Difference& d, const Budget& budget, Tolerance limits, bool covered,
                  Verdict& verdict) {
  const std::string what =
      d.part.empty() ? fmt::format("'{}'", d.output) : fmt::format("'{}' ({})", d.output, d.part);
  if (d.non_finite > 0)
    consider(verdict, kInfinite,
             fmt::format("{} has {} NaN or infinite values", what, d.non_finite));
  if (d.mismatch > 0) {
    consider(
        verdict, share_of(d.mismatch, limits.mismatch),
        fmt::format("{} differs in {:.3g}% of its {}; the limit is {:.3g}%", what, 100 * d.mismatch,
                    d.integer ? "values or shapes" : "shapes", 100 * limits.mismatch));
  }
  if (d.integer) return;
  if (d.mostly_unused && limits.max_error) limits = {.rms_error = limits.max_error};
  // A drop speaks only for the outputs that its metric reads.
  if (budget.min_cosine || budget.max_error || covered) limits = {budget.max_error};
  if (limits.max_error) {
    consider(verdict, share_of(d.max_error, *limits.max_error),
             fmt::format("{} has a max error of {:.3g}; the limit is {:.3g}", what, d.max_error,
                         *limits.max_error));
  }
  if (limits.rms_error) {
    consider(verdict, share_of(d.rms_error, *limits.rms_error),
             fmt::format("{} has an rms error of {:.3g}; the limit is {:.3g}", what, d.rms_error,
                         *limits.rms_error));
  }
  if (budget.min_cosine) {  // the root makes this grow with the noise, like the others
    consider(verdict, std::sqrt(share_of(1 - d.cosine, 1 - *budget.min_cosine)),
             fmt::format("{} has a cosine of {:.6f}; the limit is {}", what, d.cosine,
                         *budget.min_cosine));
  }
}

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

double Accuracy::damage() const {
  double worst = 0;
  for (const Difference& d : differences)
    worst = std::max(
        {worst, d.non_finite > 0 ? kInfinite : 0, d.integer ? 0 : d.rms_error, d.mismatch});
  return worst;
}

Comparison::Comparison(std::vector<std::string> outputs, AccuracyOptions options)
    : outputs_(std::move(outputs)), options_(std::move(options)) {
  for (const std::string& name : outputs_) meters_.emplace_back(name, options_.row_axis);
}

void Comparison::add(const Batch& batch, TensorMap reference, TensorMap candidate) {
  drop_padding(reference, batch);
  drop_padding(candidate, batch);
  samples_ += batch.rows.size();
  bool alike = !batch.rows.empty();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    meters_[i].add(reference.at(outputs_[i]), candidate.at(outputs_[i]));
    alike &= reference.at(outputs_[i]).shape() == candidate.at(outputs_[i]).shape();
  }
  if (options_.task == Task::Custom) {
    if (!metric_) metric_ = make_custom_metric(options_.scorer, outputs_);
    return metric_->add(batch.rows, reference, candidate);
  }
  if (!alike) return;
  if (!std::exchange(started_, true)) {
    metric_ = make_metric(options_.task, outputs_, reference, batch.rows.size(), options_.labels);
    queries_ = BoxDecoder::recognize(outputs_, reference);
    if (queries_ && !queries_->has_queries()) queries_.reset();
  }
  if (queries_) add_detections(*queries_, reference, candidate);
  // An output whose first axis follows the data can match the first batch by chance.
  const auto per_row = [&](const std::string& name) {
    return reference.at(name).shape()[0] == std::ssize(batch.rows);
  };
  if (metric_ && !std::ranges::all_of(metric_->outputs(), per_row)) metric_.reset();
  if (metric_) metric_->add(batch.rows, reference, candidate);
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
  for (const DifferenceMeter& meter : meters_) {
    std::vector<Difference> parts = meter.results();
    if (const auto used = detections_.find(parts[0].output); used != detections_.end()) {
      parts[0].mostly_unused = true;
      parts.push_back(used->second.results()[0]);
      parts.back().part = "detections";
    }
    accuracy.differences.insert(accuracy.differences.end(), parts.begin(), parts.end());
  }
  return accuracy;
}

Verdict judge(const Accuracy& accuracy, const Budget& budget, Precision precision,
              std::optional<double> drop) {
  Verdict verdict;
  const auto& metric = accuracy.metric;
  for (const Difference& difference : accuracy.differences) {
    const bool covered =
        budget.max_drop && metric && std::ranges::count(metric->outputs, difference.output) > 0;
    judge_output(difference, budget, default_tolerance(precision), covered, verdict);
  }
  if (!budget.max_drop || (!metric && !verdict.passed())) return verdict;
  if (!metric) {
    throw bad_input(
        "--max-drop needs classes, detections, scores or embeddings, and these samples gave none "
        "to measure",
        "name the --task, give more --data, or use --min-cosine or --max-error");
  }
  const double lost = drop.value_or(metric->drop());
  consider(verdict, share_of(lost, *budget.max_drop),
           fmt::format("{} drops by {:.2f} points; the budget is {}", metric->name, lost,
                       *budget.max_drop));
  return verdict;
}

std::string describe(const Budget& budget, Precision precision) {
  const Tolerance limits =
      budget.stated() ? Tolerance{budget.max_error} : default_tolerance(precision);
  std::vector<std::string> parts;
  if (budget.max_drop) parts.push_back(fmt::format("drop <= {} points", *budget.max_drop));
  if (budget.min_cosine) parts.push_back(fmt::format("cosine >= {}", *budget.min_cosine));
  if (limits.max_error) parts.push_back(fmt::format("max error <= {}", *limits.max_error));
  if (limits.rms_error) parts.push_back(fmt::format("rms error <= {}", *limits.rms_error));
  return fmt::format(
      "{}{}", fmt::join(parts, ", "),
      budget.stated() ? "" : fmt::format(" (the default for {})", to_string(precision)));
}

}  // namespace hone
