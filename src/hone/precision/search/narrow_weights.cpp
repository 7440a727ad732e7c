// Which matmuls get weights in fewer bits, and with what scales.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "hone/metrics/statistics.hpp"
#include "hone/precision/calibrate/probe.hpp"
#include "hone/precision/search/trials.hpp"

namespace hone {

void measure_energies(Workload& workload, const Model& prepared, Recipe& recipe) {
  constexpr size_t kSamples = 64;
  std::set<std::string> inputs;
  for (const Node* node : find_block_sites(prepared)) {
    if (node->graph().parent() == nullptr) inputs.insert(node->input(0)->name());
  }
  if (inputs.empty()) return;
  const std::vector names(inputs.begin(), inputs.end());
  std::vector<ChannelStatistics> channels(names.size());
  Probe(workload, prepared, names)
      .stream("Measuring channels", workload.data_split().calibration.spread(kSamples),
              [&](size_t i, const Tensor& values, const Batch&) { channels[i].add(values, -1); });
  for (size_t i = 0; i < names.size(); ++i) {
    std::vector<float> energies;
    for (const double squares : channels[i].squares)
      energies.push_back(static_cast<float>(squares / channels[i].count));
    if (std::ranges::all_of(energies, [](float x) { return std::isfinite(x); }))
      recipe.weights.energies[names[i]] = std::move(energies);
  }
}

void keep_weights_wide(Trials& trials, Recipe& recipe) {
  // Emulating FP16 is slow, and its error is lost beside that of the weights.
  Recipe bare = recipe;
  bare.precision = Precision::Fp32;
  bare.half_io = false;
  if (trials.budget_used(bare) <= trials.aim()) return;
  // Those come first that add the most noise for the bytes that they save.
  std::vector<std::tuple<double, double, std::string>> ranked;
  for (const Node* node : find_block_sites(trials.model())) {
    const double noise = quantize_blocks(*node, recipe.weights).noise;
    ranked.emplace_back(noise / std::sqrt(node->constant(1)->size()), noise, node->name());
  }
  std::ranges::sort(ranked, std::greater());
  const auto widened = [&](size_t count) {
    Recipe result = bare;
    for (const auto& [rank, noise, name] : std::span(ranked).first(count))
      result.keep_fp16.emplace(name,
                               fmt::format("narrow weights would add an error of about {:.2g} "
                                           "to its results",
                                           std::sqrt(noise)));
    return result;
  };
  if (ranked.size() > 1)
    recipe.keep_fp16 = widened(trials.fewest(ranked.size() - 1, widened)).keep_fp16;
}

}  // namespace hone
