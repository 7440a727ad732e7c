#include "hone/backends/cuda/exec/staged_plans.hpp"

#include <algorithm>

#include "hone/backends/cuda/tune/tuning.hpp"
#include "hone/base/counters.hpp"
#include "hone/base/json.hpp"

namespace hone::cuda {

using compiler::Trace;

namespace {

std::shared_ptr<const Plan> first_to_serve(const auto& plans, const compiler::Staging& staging,
                                           const Trace& trace) {
  const auto found = std::ranges::find_if(
      plans, [&](const auto& plan) { return staging.match(plan->program(), trace).has_value(); });
  return found != plans.end() ? *found : nullptr;
}

}  // namespace

void StagedPlans::tune(const std::vector<Trace>& traces) {
  tuned_.clear();
  untuned_.clear();
  std::vector<Tunable> plans;
  for (auto& [program, samples] : staging_.cover(traces, target_)) {
    const auto plan = std::make_shared<Plan>(resources_, std::move(program));
    tuned_.push_back(plan);
    plans.push_back({plan.get(), samples});
  }
  cuda::tune(resources_, plans);
}

std::shared_ptr<const Plan> StagedPlans::find(const Trace& trace) const {
  return first_to_serve(tuned_, staging_, trace);
}

std::shared_ptr<const Plan> StagedPlans::select(const Trace& trace) {
  if (auto plan = find(trace)) return plan;
  {
    const std::scoped_lock lock(mutex_);
    if (auto plan = first_to_serve(untuned_, staging_, trace)) return plan;
  }
  compiler::Target target = target_;
  target.generic = true;
  std::shared_ptr<const Plan> plan =
      untuned_plan(resources_, staging_.compile(trace, target), /*libraries=*/false);
  if (!tuned_.empty()) add_to_counter(Counter::ProgramsCompiledInRuns);
  if (plan->program().is_probe) return plan;
  const std::scoped_lock lock(mutex_);
  untuned_.push_front(plan);
  if (untuned_.size() > kRemembered) untuned_.pop_back();
  return plan;
}

std::string to_text(const std::vector<Trace>& traces) {
  Json all = Json::array();
  for (const auto& [shapes, measured] : traces)
    all.push_back({{"shapes", shapes}, {"measured", measured}});
  return hone::to_text(all, -1);
}

std::vector<Trace> parse_traces(const std::string& text) {
  std::vector<Trace> traces;
  try {
    for (const Json& entry : Json::parse(text))
      traces.push_back(
          {entry.at("shapes").get<ShapeMap>(), entry.at("measured").get<compiler::Measured>()});
  } catch (const Json::exception&) {
    throw bad_input("the engine is damaged", "build it again");
  }
  return traces;
}

}  // namespace hone::cuda
