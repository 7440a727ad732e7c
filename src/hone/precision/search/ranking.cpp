#include "hone/precision/search/ranking.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"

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

std::vector<Harm> harms_of_each(Trials& trials, const std::string& label, size_t parts,
                                const std::function<double(size_t part)>& trial) {
  std::vector<Harm> harms(parts);
  Progress progress(label, parts);
  for (size_t i = 0; i < parts && !trials.is_late(); ++i, progress.advance())
    harms[i] = {std::fmin(trial(i), kWorstError), true};
  return harms;
}

std::optional<std::vector<Harm>> harms_by_switches(Trials& trials, const Backend& backend,
                                                   const Recipe& wide, const Recipe& narrow,
                                                   const std::vector<Part>& parts) {
  const auto converted = [&](Recipe recipe) {
    recipe.half_io = false;
    recipe.merges_convolutions = false;  // a switch needs the same node on both sides
    return apply_recipe(trials.model(), recipe).model;
  };
  const auto model = with_switches(converted(wide), converted(narrow), parts);
  if (!model) return std::nullopt;
  Profile shapes = trials.shapes_of_few();
  shapes.merge(exact_profile({{kSwitches, {std::ssize(parts)}}}));
  const RunFunction run =
      runner(backend.compile(specialize(*model, {shapes}), {.profiles = {shapes}}));
  return harms_of_each(
      trials, "Ranking layers on " + backend.info().name, parts.size(), [&](size_t part) {
        std::vector<int64_t> on(parts.size());
        on[part] = 1;
        const Tensor switches = cast(Tensor::integers({std::ssize(parts)}, on), DType::Bool);
        return trials.worst_rms_error([&](TensorMap inputs) {
          inputs[kSwitches] = switches;
          return run(inputs);
        });
      });
}

std::optional<std::vector<Harm>> harms_on_gpu(Trials& trials, size_t cpu_trials, const Recipe& wide,
                                              const Recipe& narrow,
                                              const std::vector<Part>& parts) {
  // A count of FLOPs decides and no clock, so that the same command gives the same file.
  constexpr double kWorkOfABuild = 2e12;
  const Backend* gpu = trials.gpu();
  if (gpu == nullptr || gpu->info().opaque_engines ||
      cpu_trials <= trials.affordable_trials(kWorkOfABuild, 1))
    return std::nullopt;
  log_info("Ranking {} layers on {}", parts.size(), gpu->info().name);
  try {
    return harms_by_switches(trials, *gpu, wide, narrow, parts);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Interrupted) throw;
    log_warning("ranking on the CPU, as {} cannot: {}", gpu->info().name, error.summary());
    return std::nullopt;
  }
}

}  // namespace hone
