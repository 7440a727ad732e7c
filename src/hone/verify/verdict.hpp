#pragma once

// The one policy by which results pass or fail. docs/reference/accuracy.md states it.

#include <optional>
#include <string>

#include "hone/metrics/accuracy.hpp"

namespace hone {

/// Against labels, changed answers are nearly as often gained as lost, so a drop of one point goes
/// with about this many points of disagreement.
inline constexpr double kDisagreementPerDrop = 3;

struct Verdict {
  /// The largest share of a limit that is used up; above 1 the check fails.
  double budget_used = 0;
  /// The figure that comes closest to its limit, or is furthest beyond it.
  std::string reason;

  bool passed() const { return budget_used <= 1; }
};

/// Holds the results against the precision's tolerance and the budget, which is the default one if
/// none is stated. Throws if the budget has a drop and the results have nothing that could drop.
Verdict judge(const Accuracy& accuracy, const Budget& budget, Precision precision);

/// For a few runs beside the samples that gave `usual`, as at another shape. They are too few for
/// a task's metric, and their errors count against the size of the usual results at least.
Verdict judge_beside(Accuracy runs, const Accuracy& usual, const Budget& budget,
                     Precision precision);

/// Only what fails under any budget: NaN or infinity that the reference lacks.
Verdict judge_numbers(const Accuracy& accuracy);

/// Whether judge() lets a task's metric stand in for the tolerance.
bool task_decides(const Accuracy& accuracy, const Budget& budget, Precision precision);

/// The limits that judge() applies to these results, in words.
std::string describe(const Accuracy& accuracy, const Budget& budget, Precision precision);

/// A warning if the samples are too few to show that the drop is within the budget.
std::optional<std::string> sampling_caveat(const Accuracy& accuracy, const Budget& budget,
                                           Precision precision);

}  // namespace hone
