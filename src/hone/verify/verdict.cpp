#include "hone/verify/verdict.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include "hone/base/option.hpp"

namespace hone {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();
constexpr double kDefaultDrop = 1;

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

// Where a task's metric stands in for the tolerance, an output may still not be far off as a whole.
constexpr double kRmsErrorBesideTask = 0.1;

// In points. Those of a task that can stand in for the tolerance are strict.
double default_drop(const MetricResult& metric, Precision precision, bool decides) {
  const auto by_precision = [&](double fine, double coarse) {
    return precision == Precision::Fp32 || precision == Precision::Fp16 ? fine : coarse;
  };
  switch (metric.task) {
    case Task::Tokens:
      return by_precision(0.1, 0.25);
    case Task::Text:
    case Task::Mask:
      return by_precision(0.5, 1);
    case Task::Audio:
      return by_precision(5, 10);
    case Task::Picture:
    case Task::Depth:
    case Task::Regression:
      return by_precision(1, 2);
    case Task::Embedding:
      return decides && !is_8bit(precision) ? by_precision(0.01, 0.1) : kDefaultDrop;
    default:
      return kDefaultDrop;
  }
}

double share_of(double used, double limit) {
  if (used <= 1e-9) return 0;
  return limit > 0 && !std::isnan(used) ? used / limit * (1 - 1e-9) : kInfinite;
}

double percent(size_t part, size_t whole) {
  return 100 * static_cast<double>(part) / static_cast<double>(std::max<size_t>(whole, 1));
}

// The share in percent that so many samples show at least. The default budget goes by this, as one
// changed answer among a few says little.
double least_percent(size_t part, size_t whole) {
  return part == 0 ? 0 : wilson_interval(part, whole).low;
}

std::string name_of(const Difference& d) {
  return d.part.empty() ? fmt::format("'{}'", d.output)
                        : fmt::format("'{}' ({})", d.output, d.part);
}

void consider(Verdict& verdict, double budget_used, const std::string& reason) {
  if (budget_used > verdict.budget_used || verdict.reason.empty()) verdict = {budget_used, reason};
}

// A decoder's present keys and values are good if the token scores that come of them are.
bool is_left_to_task(const Accuracy& accuracy, const std::string& output) {
  const bool is_present = output.starts_with("present.") || output.starts_with("present_");
  return output == accuracy.left_to_task || (is_present && accuracy.left_to_task == "logits");
}

class Policy {
 public:
  Policy(const Accuracy& accuracy, const Budget& budget, Precision precision)
      : accuracy_(accuracy),
        budget_(budget),
        precision_(precision),
        tolerance_(default_tolerance(precision)),
        by_default_(!budget.stated() && accuracy.has_task) {}

  Verdict verdict() {
    verdict_ = judge_numbers(accuracy_);
    for (const Difference& difference : accuracy_.differences) {
      // A waveform is judged by its samples or by its spectrum, and not by both.
      if (accuracy_.has_spectrum(difference.output) &&
          (difference.part == kSpectrum) != task_stands_for(difference.output))
        continue;
      judge_mismatch(difference);
      judge_values(difference);
    }
    for (const Answers& answers : accuracy_.answers) judge_answers(answers);
    if (const auto limit = drop_limit()) {
      const MetricResult& metric = accuracy_.metric.value();
      consider(verdict_, share_of(metric.drop(), *limit),
               fmt::format("{} drops by {:.{}f} points; the budget is {}", metric.name,
                           metric.drop(), *limit < 0.5 ? 4 : 2, *limit));
      // Labels may excuse much that differs from the model, which only a stated drop asks for.
      if (by_default_ && metric.labelled && is_dense(metric.task)) {
        consider(
            verdict_, share_of(metric.expected_disagreement, *limit),
            fmt::format("the agreement with the model drops by {:.2f} points; the budget is {}",
                        metric.expected_disagreement, *limit));
      }
    }
    return verdict_;
  }

  // Top-1 agreement is left to judge_answers(), which knows near ties.
  std::optional<double> drop_limit() const {
    const auto& metric = accuracy_.metric;
    if (!metric) return std::nullopt;
    const bool defaults = by_default_ && (metric->labelled || metric->task != Task::Classification);
    return defaults ? default_drop(*metric, precision_, !accuracy_.left_to_task.empty())
                    : budget_.max_drop;
  }

  // Only a drop that the user stated, in a task that is no guess, stands in for the tolerance.
  bool drop_stands_for(const std::string& output) const {
    return budget_.max_drop && reads(output) && !accuracy_.metric->guessed;
  }

  bool task_stands_for(const std::string& output) const {
    return is_left_to_task(accuracy_, output) && task_decides(accuracy_, budget_, precision_);
  }

  bool by_default() const { return by_default_; }

 private:
  bool reads(const std::string& output) const {
    return accuracy_.metric && std::ranges::count(accuracy_.metric->outputs, output) > 0;
  }

  // Whether enough queries detect something for their values to show a fault.
  bool has_detections(const std::string& output) const {
    constexpr size_t kFewestValues = 16;
    return std::ranges::any_of(accuracy_.differences, [&](const Difference& d) {
      return d.output == output && d.part == "detections" && d.compared >= kFewestValues;
    });
  }

  void judge_mismatch(const Difference& d) {
    if (d.mismatch == 0 || (d.integer && drop_stands_for(d.output))) return;
    const auto hold = [&](double measured, double limit) {
      consider(verdict_, share_of(measured, limit),
               fmt::format("{} differs in {:.3g}% of its {}; the limit is {:.3g}%", name_of(d),
                           100 * d.mismatch, d.integer ? "values or shapes" : "shapes", limit));
    };
    const bool drops = d.integer && budget_.max_drop;
    hold(100 * d.mismatch, drops ? *budget_.max_drop : 100 * tolerance_.mismatch);
    // Near ties cannot be told here, so the default drop counts as the disagreement that causes it.
    if (d.integer && by_default_)
      hold(least_percent(d.unequal, d.compared), kDefaultDrop * kDisagreementPerDrop);
  }

  void judge_values(const Difference& d) {
    Tolerance limits = tolerance_;
    if (d.mostly_unused && limits.max_error)
      limits = {.rms_error = std::max(has_detections(d.output) && precision_ != Precision::Fp32
                                          ? kRmsErrorBesideTask
                                          : 0,
                                      *limits.max_error)};
    // Among many detections, one whose edge is unsure moves far under any rounding.
    if (d.part == "detections" && precision_ == Precision::Fp16 && has_detections(d.output))
      limits = {.max_error = 0.05, .rms_error = 0.01};
    if (task_stands_for(d.output) && limits.max_error)
      limits = {.rms_error = std::max(kRmsErrorBesideTask, *limits.max_error)};
    if (d.integer || budget_.min_cosine || budget_.max_error || drop_stands_for(d.output))
      limits = {budget_.max_error};
    if (limits.max_error) {
      consider(verdict_, share_of(d.max_error, *limits.max_error),
               fmt::format("{} has a max error of {:.3g}; the limit is {:.3g}", name_of(d),
                           d.max_error, *limits.max_error));
    }
    if (limits.rms_error) {
      consider(verdict_, share_of(d.rms_error, *limits.rms_error),
               fmt::format("{} has an rms error of {:.3g}; the limit is {:.3g}", name_of(d),
                           d.rms_error, *limits.rms_error));
    }
    if (budget_.min_cosine) {  // the root makes this grow with the noise, like the others
      consider(verdict_, std::sqrt(share_of(1 - d.cosine, 1 - *budget_.min_cosine)),
               fmt::format("{} has a cosine of {:.6f}; the limit is {}", name_of(d), d.cosine,
                           *budget_.min_cosine));
    }
  }

  void judge_answers(const Answers& a) {
    if (budget_.max_drop && !reads(a.output)) {
      consider(
          verdict_, share_of(percent(a.changed, a.count), *budget_.max_drop),
          fmt::format("'{}' has another best entry at {:.3g}% of its positions; the budget is {}",
                      a.output, percent(a.changed, a.count), *budget_.max_drop));
    } else if (by_default_ && a.overturned > 0) {
      consider(
          verdict_, share_of(least_percent(a.overturned, a.count), kDefaultDrop),
          fmt::format("'{}' has another best entry at {} of {} positions, and {} of those were "
                      "no near tie; the limit for such is {}%",
                      a.output, a.changed, a.count, a.overturned, kDefaultDrop));
    }
  }

  const Accuracy& accuracy_;
  const Budget& budget_;
  Precision precision_;
  Tolerance tolerance_;
  bool by_default_;
  Verdict verdict_;
};

bool has_answers(const Accuracy& accuracy) {
  return !accuracy.answers.empty() ||
         std::ranges::any_of(accuracy.differences, &Difference::integer);
}

Accuracy values_of(Accuracy accuracy) {
  accuracy.has_task = false;
  accuracy.metric.reset();
  accuracy.answers.clear();
  // Without the metric the tolerance holds, though for a waveform it is of no use.
  if (!accuracy.has_spectrum(accuracy.left_to_task)) accuracy.left_to_task.clear();
  return accuracy;
}

}  // namespace

Verdict judge_numbers(const Accuracy& accuracy) {
  Verdict verdict;
  for (const Difference& d : accuracy.differences) {
    if (d.non_finite > 0)
      consider(verdict, kInfinite,
               fmt::format("{} has {} NaN or infinite values", name_of(d), d.non_finite));
  }
  return verdict;
}

Verdict judge(const Accuracy& accuracy, const Budget& budget, Precision precision) {
  Verdict verdict = Policy(accuracy, budget, precision).verdict();
  if (budget.max_drop && !accuracy.metric && !has_answers(accuracy) && verdict.passed()) {
    throw bad_input(fmt::format("{} needs classes, detections, scores or embeddings, and these "
                                "samples gave none to measure",
                                "max_drop"_option),
                    fmt::format("name the {}, give more {}, or use {} or {}", "task"_option,
                                "data"_option, "min_cosine"_option, "max_error"_option));
  }
  return verdict;
}

Verdict judge_beside(Accuracy runs, const Accuracy& usual, const Budget& budget,
                     Precision precision) {
  const bool has_task = task_decides(usual, budget, precision) && !is_8bit(precision) &&
                        !usual.has_spectrum(usual.left_to_task);
  std::vector<Difference> judged;
  std::vector<Difference> judged_by_task;
  for (Difference d : runs.differences) {
    const auto known = std::ranges::find_if(usual.differences, [&](const Difference& other) {
      return other.output == d.output && other.part == d.part;
    });
    if (known == usual.differences.end()) continue;
    if (d.reference_peak < known->reference_peak)
      d.max_error = d.max_absolute / known->reference_peak;
    if (d.reference_rms < known->reference_rms) d.rms_error = d.rms_absolute / known->reference_rms;
    if (d.unequal == 1 && precision != Precision::Fp32) d.mismatch = 0;  // it may be a near tie
    (has_task && is_left_to_task(usual, d.output) ? judged_by_task : judged).push_back(d);
  }
  runs.left_to_task = usual.left_to_task;
  const Budget values{.min_cosine = budget.min_cosine, .max_error = budget.max_error};
  // The error of one run in 8 bits scatters widely, and a stated drop can allow any error.
  const double usual_strain = judge(values_of(usual), values, precision).budget_used;
  const bool follows = std::isfinite(usual_strain) && (is_8bit(precision) || usual_strain > 1);
  const auto within = [&](const std::vector<Difference>& differences, double least_factor) {
    runs.differences = differences;
    Verdict verdict = judge(values_of(runs), values, precision);
    verdict.budget_used /= std::max(follows ? 2 * usual_strain : 0, least_factor);
    return verdict;
  };
  // The samples do not hold such an output to the tolerance, so these runs look for gross faults.
  constexpr double kTaskFactor = 4;
  Verdict others = within(judged, 1);
  if (judged_by_task.empty()) return others;
  const Verdict own = within(judged_by_task, kTaskFactor);
  return judged.empty() || own.budget_used > others.budget_used ? own : others;
}

// FP32 has no rounding to forgive, except that a vocoder's phase drifts even there. A stated limit
// on the values is meant as it is.
bool task_decides(const Accuracy& accuracy, const Budget& budget, Precision precision) {
  return !accuracy.left_to_task.empty() &&
         (precision != Precision::Fp32 || accuracy.has_spectrum(accuracy.left_to_task)) &&
         !budget.min_cosine && !budget.max_error;
}

std::string describe(const Accuracy& accuracy, const Budget& budget, Precision precision) {
  const Policy policy(accuracy, budget, precision);
  const bool tolerates =
      !budget.min_cosine && !budget.max_error &&
      std::ranges::any_of(accuracy.differences, [&](const Difference& d) {
        return !policy.drop_stands_for(d.output) && !policy.task_stands_for(d.output);
      });
  const Tolerance limits = tolerates ? default_tolerance(precision) : Tolerance{budget.max_error};
  std::vector<std::string> parts;
  if (const auto drop = budget.max_drop ? budget.max_drop : policy.drop_limit())
    parts.push_back(fmt::format("drop <= {} points", *drop));
  if (policy.by_default() && !accuracy.answers.empty())
    parts.push_back(fmt::format("overturned answers <= {}%", kDefaultDrop));
  if (!budget.max_drop && task_decides(accuracy, budget, precision))
    parts.push_back(fmt::format("'{}' judged by its task", accuracy.left_to_task));
  if (budget.min_cosine) parts.push_back(fmt::format("cosine >= {}", *budget.min_cosine));
  if (limits.max_error) parts.push_back(fmt::format("max error <= {}", *limits.max_error));
  if (limits.rms_error) parts.push_back(fmt::format("rms error <= {}", *limits.rms_error));
  return fmt::format("{}{}", fmt::join(parts, ", "),
                     tolerates ? fmt::format(" (the default for {})", to_string(precision)) : "");
}

std::optional<std::string> sampling_caveat(const Accuracy& accuracy, const Budget& budget,
                                           Precision precision) {
  const auto limit = Policy(accuracy, budget, precision).drop_limit();
  const auto& metric = accuracy.metric;
  if (!limit || metric->drop() > *limit || metric->drop_interval.high <= *limit)
    return std::nullopt;
  return fmt::format(
      "{} samples cannot prove this budget: the true drop may be up to {:.2g} points",
      metric->samples, metric->drop_interval.high);
}

}  // namespace hone
