#include "hone/backends/cuda/tune/slow_layers.hpp"

#include "hone/backends/cuda/tune/graph_tuner.hpp"
#include "hone/backends/cuda/tune/roofline.hpp"
#include "hone/base/counters.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"

namespace hone::cuda {
namespace {

// The 8-bit steps that differ only in their buffers.
struct Kind {
  size_t step;
  std::set<std::string> origins;
};

// In floats, a layer moves twice the bytes, and needs a pass before it to decode its input. Only
// one that is slower than even that could be is worth the time to tune a second form.
bool could_gain(const Roofline& roofline, const Step& step, double milliseconds) {
  constexpr double kLaunches = 0.008;
  const double moving = roofline.time_to_move(step.bytes.pinned());
  const double multiplying = roofline.time_to_multiply(step.flops.pinned(), DType::Float16);
  return milliseconds > kLaunches + moving + std::max(2 * moving, multiplying);
}

// Returns the keys of the kinds that are faster in floats.
std::string try_kinds(EngineResources& resources, const Plan& plan,
                      const std::map<std::string, Kind>& kinds, const Replan& replan) {
  auto turn = take_turn_on_gpu();
  const Roofline& roofline = resources.roofline();
  Bench bench(resources);
  std::vector<std::shared_ptr<Plan>> trials;
  GraphTuner graph_tuner(resources, bench, plan);
  std::set<std::string> in_floats;
  std::string chosen;
  for (const auto& [key, kind] : kinds) {
    const Step& step = plan.program().steps[kind.step];
    if (!could_gain(roofline, step, graph_tuner.time_step(plan, kind.step))) continue;
    add_to_counter(Counter::LayersTriedInFloats);
    std::set<std::string> more = kind.origins;
    more.insert(in_floats.begin(), in_floats.end());
    turn.reset();  // tuning takes its own
    trials.push_back(replan(more));
    turn = take_turn_on_gpu();
    if (!graph_tuner.improved(*trials.back(), step.name + " in floats")) continue;
    log_info("'{}' is faster in floats than in {}, and runs so", step.name, to_string(step.type));
    add_to_counter(Counter::LayersMovedToFloats);
    in_floats = more;
    chosen += key + " ";
  }
  return chosen;
}

}  // namespace

std::set<std::string> find_slow_layers(EngineResources& resources, const Plan& plan,
                                       const Replan& replan) {
  const std::vector<Step>& steps = plan.program().steps;
  std::map<std::string, Kind> kinds;
  Hasher all;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].origins.empty()) continue;
    const auto& problem = steps[i].problem;
    const std::string key = problem ? key_of(steps[i], pinned(problem->extents), resources.search)
                                    : hash_bytes(steps[i].kernel.source);
    kinds.try_emplace(key, Kind{i})
        .first->second.origins.insert(steps[i].origins.begin(), steps[i].origins.end());
    all.add(key);
  }
  if (kinds.empty()) return {};
  const std::string chosen = resources.tuning_cache.find_or_make(
      "wide " + all.hex(), [&] { return try_kinds(resources, plan, kinds, replan); });
  std::set<std::string> in_floats;
  for (const auto& [key, kind] : kinds) {
    if (chosen.find(key) != std::string::npos)
      in_floats.insert(kind.origins.begin(), kind.origins.end());
  }
  return in_floats;
}

}  // namespace hone::cuda
