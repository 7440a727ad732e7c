#pragma once

// Which of many parts of a model cause its error, in fewer trials than there are parts.

#include "hone/precision/search/switches.hpp"
#include "hone/precision/search/trials.hpp"

namespace hone {

/// The rms error that narrowing a part causes.
struct Harm {
  double error = 0;
  /// Whether a trial had it alone. Else it is its share of a trial with its neighbours.
  bool measured = false;
};

/// The error when only `count` parts from `first` on are narrowed.
using TrialOf = std::function<double(size_t first, size_t count)>;

/// Errors above this, and NaN, count as this.
inline constexpr double kWorstError = 1e6;

/// Squared errors add up, so it halves the range of parts that harms most, up to `most_trials`
/// times. Within a range that stays whole, the `guesses` share out its error.
std::vector<Harm> find_harms(Trials& trials, const std::vector<double>& guesses, size_t most_trials,
                             const TrialOf& trial);

/// A trial of each part alone. Those that there was no time for do no harm.
std::vector<Harm> harms_of_each(Trials& trials, const std::string& label, size_t parts,
                                const std::function<double(size_t part)>& trial);

/// The same in one engine of that back end. `wide` and `narrow` have none
/// and all of the parts narrow. Nothing where the graph cannot have switches.
std::optional<std::vector<Harm>> harms_by_switches(Trials& trials, const Backend& backend,
                                                   const Recipe& wide, const Recipe& narrow,
                                                   const std::vector<Part>& parts);
/// The same on the GPU, if there is one and `cpu_trials` would take longer than building there.
std::optional<std::vector<Harm>> harms_on_gpu(Trials& trials, size_t cpu_trials, const Recipe& wide,
                                              const Recipe& narrow, const std::vector<Part>& parts);

}  // namespace hone
