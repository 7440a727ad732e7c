#include "hone/backends/cuda/tune/tuning.hpp"

#include <algorithm>
#include <utility>

#include "hone/backends/cuda/tune/autotune.hpp"
#include "hone/backends/cuda/tune/graph_tuner.hpp"
#include "hone/backends/cuda/tune/rungs.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/progress.hpp"

namespace hone::cuda {
namespace {

using Rungs = std::vector<std::vector<Rung>>;  // by step

// With their names in the tuning cache.
constexpr std::pair<const char*, bool LaunchOptions::*> kOptions[] = {
    {"early", &LaunchOptions::dependent_launch},
    {"spread", &LaunchOptions::spread},
    {"prefetch", &LaunchOptions::prefetch},
    {"branches", &LaunchOptions::branches}};

// In a bucket, work beyond these is not measured: it would take long, and fills the GPU whatever
// runs it.
constexpr int64_t kMostTunedFlops = 400'000'000'000;
constexpr int64_t kMostTunedBytes = int64_t{1} << 30;

class Tuner {
 public:
  Tuner(EngineResources& resources, const std::vector<Tunable>& plans)
      : resources_(resources), cache_(resources.tuning_cache), plans_(plans), rungs_(plans.size()) {
    parallel_for(plans.size(),
                 [&](size_t i) { rungs_[i] = find_rungs(plans[i], resources.search); });
  }

  void run() {
    solve_problems();
    const Stopwatch clock;
    for (size_t i = 0; i < plans_.size(); ++i) {
      plans_[i].plan->set_ladders(resources_, ladders_of(*plans_[i].plan, rungs_[i]));
      tune_graph(plans_[i], rungs_[i]);
    }
    log_debug("the graphs of {} plans took {:.1f} s", plans_.size(), clock.seconds());
    for (const std::string& key : fresh_) cache_.put("method " + key, finalists_.at(key)[0].save());
  }

 private:
  bool is_measured(const TuningProblem& problem) const {
    Point point(problem.values);
    const Step& step = *problem.step;
    return resources_.search.effort > 0 &&
           (step.flops.constant() ||
            (step.flops.at(point) <= kMostTunedFlops && step.bytes.at(point) <= kMostTunedBytes));
  }

  // Gives each key its finalists: the method in the cache, or else the fastest few.
  void solve_problems() {
    std::map<std::string, std::pair<double, TuningProblem>> nearest;
    for (size_t i = 0; i < plans_.size(); ++i) {
      const Plan* plan = plans_[i].plan;
      for (size_t step = 0; step < rungs_[i].size(); ++step) {
        for (const Rung& rung : rungs_[i][step]) {
          const std::pair next(rung.miss, TuningProblem{plan, &plan->program().steps[step],
                                                        rung.extents, rung.sample});
          auto& best = nearest.try_emplace(rung.key, next).first->second;
          if (next.first < best.first) best = next;
          finalists_[rung.key];
        }
      }
    }
    const std::vector all(nearest.begin(), nearest.end());
    parallel_for(all.size(), [&](size_t i) {
      resources_.device->activate();
      const TuningProblem& problem = all[i].second.second;
      const auto saved = cache_.find("method " + all[i].first);
      auto method = saved ? Method::restore(resources_.kernels, *problem.step, problem.rung,
                                            resources_.search, *saved)
                          : std::nullopt;
      if (!method && !is_measured(problem)) {
        method =
            Method::at_once(resources_.kernels, *problem.step, problem.rung, resources_.search);
        cache_.put("method " + all[i].first, method->save());
      }
      if (method) finalists_.at(all[i].first) = {*method};
    });

    std::vector<TuningProblem> problems;
    for (const auto& [key, best] : all) {
      if (!finalists_.at(key).empty()) continue;
      fresh_.push_back(key);
      problems.push_back(best.second);
    }
    if (problems.empty()) return;
    log_info("Tuning {} distinct problems", problems.size());
    auto results = autotune(resources_, bench_, problems);
    for (size_t i = 0; i < problems.size(); ++i) finalists_.at(fresh_[i]) = std::move(results[i]);
  }

  std::vector<Ladder> ladders_of(const Plan& plan, const Rungs& rungs) const {
    std::vector<Ladder> ladders(rungs.size());
    parallel_for(rungs.size(), [&](size_t i) {
      resources_.device->activate();
      const Step& step = plan.program().steps[i];
      Ladder& ladder = ladders[i];
      std::map<std::string, Method> by_label;  // neighbouring rungs often choose alike
      for (const Rung& rung : rungs[i]) {
        const Method& chosen = finalists_.at(rung.key)[0];
        if (!by_label.contains(chosen.label()))
          by_label.emplace(chosen.label(), chosen.for_step(resources_.kernels, step, rung.extents));
        ladder.emplace(rung.extents, by_label.at(chosen.label()));
      }
      // For a shape that no sample stood for, and that is past the limits of all those.
      const bool serves_all =
          !ladder.empty() &&
          (is_constant(step.problem->extents) || std::ranges::any_of(ladder, [](const auto& entry) {
             return !entry.second.has_limits();
           }));
      if (!serves_all)
        ladder.emplace(Shape(), Method::at_once(resources_.kernels, step,
                                                rungs[i].empty() ? Shape() : rungs[i][0].extents));
    });
    return ladders;
  }

  // Tries the options that are off, and returns the names of all that are then on.
  std::string choose_launch_options(Plan& plan, GraphTuner& graph_tuner) const {
    std::string chosen;
    for (const auto& [name, option] : kOptions) {
      if (option != &LaunchOptions::branches && !resources_.is_hopper_or_newer()) continue;
      if (!std::exchange(plan.launch_options.*option, true))
        plan.launch_options.*option =
            graph_tuner.improved(plan, name, option == &LaunchOptions::dependent_launch);
      if (plan.launch_options.*option) chosen += fmt::format("{} ", name);
    }
    return chosen;
  }

  // Tries each runner-up of the hints' rungs in the whole plan, and leaves the winner as the only
  // finalist.
  void choose_methods(Plan& plan, const Rungs& rungs, GraphTuner& graph_tuner) {
    std::map<std::string, std::vector<size_t>> steps;
    for (size_t i = 0; i < rungs.size(); ++i) {
      if (!rungs[i].empty() && finalists_.at(rungs[i][0].key).size() > 1)
        steps[rungs[i][0].key].push_back(i);
    }
    for (const auto& [key, users] : steps) {
      const auto use = [&](const Method& method) {
        std::vector<Ladder> ladders = plan.ladders();
        for (const size_t i : users) {
          const Shape& rung = rungs[i][0].extents;
          ladders[i].at(rung) = method.for_step(resources_.kernels, plan.program().steps[i], rung);
        }
        plan.set_ladders(resources_, std::move(ladders));
      };
      std::vector<Method>& methods = finalists_.at(key);
      // A layer that the model repeats is worth more trials.
      if (const size_t most = 4 + users.size(); methods.size() > most)
        methods.erase(methods.begin() + static_cast<ptrdiff_t>(most), methods.end());
      for (; methods.size() > 1; methods.erase(methods.begin() + 1)) {
        use(methods[1]);
        if (graph_tuner.improved(plan, methods[1].label())) std::swap(methods[0], methods[1]);
      }
      use(methods[0]);
    }
  }

  void tune_graph(const Tunable& tunable, const Rungs& rungs) {
    Plan& plan = *tunable.plan;
    Point hints(tunable.samples[0]);
    Hasher hasher;
    for (size_t i = 0; i < rungs.size(); ++i) {
      const Step& step = plan.program().steps[i];
      hasher.add(rungs[i].empty() ? fmt::format("{} {}", step.kind, step.bytes.at(hints))
                                  : rungs[i][0].key);
    }
    // A bucket of odd shapes, such as those with a size of 1, is not worth the time.
    constexpr size_t kFewestSamples = 8;
    const bool single = tunable.samples[0].empty();
    const bool measured = resources_.search.effort > 0 && !rungs.empty() &&
                          (single || (tunable.samples.size() >= kFewestSamples &&
                                      plan.arena_bytes(hints) <= kMostTunedBytes));
    if (!measured) {
      plan.launch_options.dependent_launch = resources_.is_hopper_or_newer();
      return;
    }
    const std::string chosen = cache_.find_or_make(
        fmt::format("launch {} {}", resources_.search.effort, hasher.hex()), [&] {
          const auto turn = take_turn_on_gpu();
          GraphTuner graph_tuner(resources_, bench_, plan, hints);
          std::string options = choose_launch_options(plan, graph_tuner);
          if (resources_.search.effort < 2) return options;
          choose_methods(plan, rungs, graph_tuner);
          // Only Hone's own kernels prefetch, and more of those may have come in.
          return choose_launch_options(plan, graph_tuner);
        });
    log_debug("launch options: '{}'", chosen);
    for (const auto& [name, option] : kOptions)
      plan.launch_options.*option = chosen.find(name) != std::string::npos;
  }

  EngineResources& resources_;
  compiler::TuningCache& cache_;
  const std::vector<Tunable>& plans_;
  std::vector<Rungs> rungs_;  // by plan
  Bench bench_{resources_};
  std::map<std::string, std::vector<Method>> finalists_;  // by key, the best first
  std::vector<std::string> fresh_;                        // the keys that were autotuned
};

}  // namespace

void tune(EngineResources& resources, const std::vector<Tunable>& plans) {
  Tuner(resources, plans).run();
}

std::shared_ptr<Plan> untuned_plan(EngineResources& resources, Program program, bool libraries) {
  auto plan = std::make_shared<Plan>(resources, std::move(program));
  std::vector<Ladder> ladders;
  for (const Method& method :
       methods_at_once(resources, plan->program(), plan->program().steps, libraries))
    ladders.push_back({{Shape(), method}});
  plan->set_ladders(resources, std::move(ladders));
  plan->launch_options.dependent_launch = resources.is_hopper_or_newer();
  return plan;
}

}  // namespace hone::cuda
