#include "hone/precision/search/ranking.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hone {
namespace {

// Neighbouring parts, and the square of the error that they cause together.
struct Range {
  size_t first, count;
  double energy;
  bool tried;

  double urgency() const {
    return tried && count == 1 ? -1 : energy / std::sqrt(static_cast<double>(count));
  }
};

}  // namespace

std::vector<Harm> find_harms(Trials& trials, const std::vector<double>& guesses, size_t most_trials,
                             const TrialOf& trial) {
  const auto measure = [&](size_t first, size_t count) {
    return Range{first, count, std::pow(std::fmin(trial(first, count), kWorstError), 2), true};
  };
  std::vector<Range> ranges{measure(0, guesses.size())};
  Progress progress("Ranking layers", std::min(most_trials, 2 * guesses.size()));
  for (size_t done = 0; done < most_trials; ++done, progress.advance()) {
    Range& worst = *std::ranges::max_element(ranges, {}, &Range::urgency);
    if (worst.urgency() < 0 || trials.is_late()) break;
    const Range whole = worst;
    const Range half = worst = measure(whole.first, (whole.count + 1) / 2);
    if (whole.count > 1)
      ranges.push_back({whole.first + half.count, whole.count - half.count,
                        std::max(whole.energy - half.energy, whole.energy / 16), false});
  }
  std::vector<Harm> harms;
  std::ranges::sort(ranges, {}, &Range::first);
  for (const Range& range : ranges) {
    const auto own = std::span(guesses).subspan(range.first, range.count);
    const double guessed = std::accumulate(own.begin(), own.end(), 0.0);
    for (const double guess : own)
      harms.push_back({std::sqrt(range.energy * guess / guessed), range.tried && range.count == 1});
  }
  return harms;
}

}  // namespace hone
