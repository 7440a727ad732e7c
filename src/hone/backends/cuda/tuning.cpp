#include "hone/backends/cuda/tuning.hpp"

#include <algorithm>

#include "hone/backends/cuda/race.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/progress.hpp"

namespace hone::cuda {
namespace {

using Finalists = std::map<std::string, std::vector<Method>>;

bool is_hopper_or_newer(const Workshop& workshop) {
  return workshop.device->info().compute_capability >= 90;
}

// Times the whole plan. Alone, a step finds its weights in the cache and overlaps with no other.
class Rehearsal {
 public:
  Rehearsal(Workshop& workshop, Bench& bench, Plan& plan)
      : workshop_(workshop), bench_(bench), plan_(plan) {
    current_ = record();
    runs_ = std::clamp(static_cast<int>(4 / bench_.median(current_, 1)), 3, 15);
  }

  // Whether the plan as it is now beats the best so far, which it then becomes.
  bool improved(const std::string& change) {
    Stream::Replay next = record();
    // Each is timed twice, in turns, as the clock drifts with the GPU's heat.
    for (int round = 0; round < 2; ++round) {
      const double with = bench_.median(next, runs_);
      const double without = bench_.median(current_, runs_);
      log_debug("the model takes {:.4f} ms with {}, and {:.4f} without", with, change, without);
      if (with > 0.998 * without) return false;
    }
    current_ = std::move(next);
    return true;
  }

 private:
  Stream::Replay record() {
    if (arenas_.empty() || arenas_.back().size < plan_.memory().size)
      arenas_.push_back(workshop_.device->allocate(plan_.memory().size));
    const auto outside = [&](const compiler::Buffer& buffer) {
      Buffer& memory = tensors_[&buffer];
      if (!memory.memory) memory = bench_.noise(buffer);
      return memory.data();
    };
    void* arena = arenas_.back().data();
    return plan_.record(bench_.stream(), plan_.addresses(arena, outside), arena);
  }

  Workshop& workshop_;
  Bench& bench_;
  Plan& plan_;
  std::vector<Buffer> arenas_;  // an older graph may still use an older one
  std::map<const compiler::Buffer*, Buffer> tensors_;
  Stream::Replay current_;
  int runs_ = 0;
};

constexpr std::pair<const char*, bool Style::*> kOptions[] = {
    {"early", &Style::early}, {"prefetch", &Style::prefetch}, {"branches", &Style::branches}};

// Returns the names of the options that it leaves on.
std::string choose_style(Workshop& workshop, Plan& plan, Rehearsal& rehearsal) {
  std::string chosen;
  for (const auto& [name, option] : kOptions) {
    if (option != &Style::branches && !is_hopper_or_newer(workshop)) continue;
    plan.style.*option = true;
    plan.style.*option = rehearsal.improved(name);
    if (plan.style.*option) chosen += fmt::format("{} ", name);
  }
  return chosen;
}

// Tries each runner-up in the whole plan, and leaves the winner as the only finalist.
void choose_methods(Plan& plan, const std::vector<std::string>& keys, Finalists& finalists,
                    Rehearsal& rehearsal) {
  for (auto& [key, methods] : finalists) {
    if (std::ranges::count(keys, key) == 0) continue;
    const auto use = [&](const Method& method) {
      std::vector<Method> all = plan.methods();
      for (size_t i = 0; i < all.size(); ++i) {
        if (keys[i] == key) all[i] = method;
      }
      plan.set_methods(std::move(all));
    };
    for (; methods.size() > 1; methods.erase(methods.begin() + 1)) {
      use(methods[1]);
      if (rehearsal.improved(methods[1].label())) std::swap(methods[0], methods[1]);
    }
    use(methods[0]);
  }
}

}  // namespace

size_t tune(Workshop& workshop, const std::vector<std::shared_ptr<Plan>>& plans) {
  compiler::Store& store = workshop.store;
  Finalists finalists;
  std::vector<Heat> heats;
  for (const auto& plan : plans) {
    for (const Step& step : plan->program().steps) {
      const std::string key = key_of(step, workshop.search);
      if (is_tunable(step) && !store.find("method " + key) && finalists.try_emplace(key).second)
        heats.push_back({plan.get(), &step});
    }
  }
  Bench bench(workshop);
  if (!heats.empty()) {
    log_info("Tuning {} distinct layers", heats.size());
    auto results = race(workshop, bench, heats);
    for (size_t i = 0; i < heats.size(); ++i)
      finalists[key_of(*heats[i].step, workshop.search)] = std::move(results[i]);
  }
  const Stopwatch clock;
  for (const auto& plan : plans) {
    const std::vector<Step>& steps = plan->program().steps;
    plan->set_methods(methods_for(workshop, steps, [&](const Step& step) {
      if (!is_tunable(step)) return Method::generated(workshop.kernels, step);
      const std::string key = key_of(step, workshop.search);
      if (const auto found = finalists.find(key); found != finalists.end()) return found->second[0];
      return Method::restore(workshop.kernels, step, workshop.search,
                             store.find("method " + key).value());
    }));
    std::vector<std::string> keys;
    Hasher all;
    for (const Step& step : steps) all.add(keys.emplace_back(key_of(step, workshop.search)));
    const std::string style = store.find_or_make("style " + all.hex(), [&] {
      if (steps.empty()) return std::string();
      Rehearsal rehearsal(workshop, bench, *plan);
      std::string chosen = choose_style(workshop, *plan, rehearsal);
      if (workshop.search.effort >= 2) choose_methods(*plan, keys, finalists, rehearsal);
      return chosen;
    });
    log_debug("launch style: '{}', after {:.1f} s", style, clock.seconds());
    for (const auto& [name, option] : kOptions)
      plan->style.*option = style.find(name) != std::string::npos;
  }
  for (const auto& [key, methods] : finalists) store.put("method " + key, methods[0].save());
  return heats.size();
}

std::shared_ptr<Plan> untuned_plan(Workshop& workshop, Program program) {
  auto plan = std::make_shared<Plan>(workshop, std::move(program));
  plan->set_methods(methods_for(workshop, plan->program().steps, [&](const Step& step) {
    return Method::at_once(workshop.kernels, step, workshop.search);
  }));
  plan->style.early = is_hopper_or_newer(workshop);
  return plan;
}

}  // namespace hone::cuda
