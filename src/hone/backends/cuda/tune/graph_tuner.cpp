#include "hone/backends/cuda/tune/graph_tuner.hpp"

#include <algorithm>

#include "hone/base/log.hpp"

namespace hone::cuda {

GraphTuner::GraphTuner(EngineResources& resources, Bench& bench, const Plan& first,
                       const Point& point)
    : resources_(resources),
      bench_(bench),
      values_(point.dimensions()),
      current_(trial_of(first)),
      runs_(std::clamp(static_cast<int>(4 / time(current_, 1)), kFewestRuns, 15)) {}

bool GraphTuner::improved(const Plan& plan, const std::string& change, bool mostly_helps) {
  Trial next = trial_of(plan);
  // They take turns, as the clock drifts with the GPU's power. Long plans get few runs, and drift
  // most.
  const int rounds = runs_ > kFewestRuns ? 2 : 4;
  bool wins = !mostly_helps;
  for (int round = 0; round < rounds && wins != mostly_helps; ++round) {
    const double with = time(next, runs_);
    const double without = time(current_, runs_);
    log_debug("the model takes {:.4f} ms with {}, and {:.4f} without", with, change, without);
    wins = with < (mostly_helps ? 1.002 : 0.998) * without;
  }
  if (!wins) return false;
  if (has_race(plan)) {
    log_warning("the results change from run to run with {}, so the engine does without it",
                change);
    return false;
  }
  current_ = std::move(next);
  return true;
}

bool GraphTuner::has_race(const Plan& plan) {
  struct Output {
    Buffer actual, expected;
  };
  Trial trial = trial_of(plan);
  std::vector<Output> outputs;
  for (const compiler::Buffer& buffer : plan.program().buffers) {
    const int64_t bytes = buffer.bytes().at(trial.placement.point);
    if (buffer.role == compiler::Buffer::Role::Output && bytes > 0)
      outputs.push_back({tensors_.at(&buffer), resources_.device->allocate(bytes)});
  }
  // Else a step that reads too soon might find the right values of the run before.
  const auto poison = [&] {
    bench_.poison(arenas_.back());
    for (const Output& output : outputs) bench_.poison(output.actual);
    plan.enqueue_per_shape(trial.placement, bench_.native());
  };
  const auto step_by_step = [&] {
    poison();
    for (size_t step = 0; step < plan.ladders().size(); ++step) {
      bench_.stream().synchronize();
      plan.bind(step, trial.placement).run(bench_.native());
    }
  };
  const auto differs = [&](const Output& output) {
    return !bench_.equal(output.actual, output.expected);
  };

  step_by_step();
  for (const Output& output : outputs)
    bench_.stream().copy(output.expected.data(), output.actual.data(), output.expected.size);
  // Some results vary even so, such as those of a scatter with repeated positions.
  step_by_step();
  std::erase_if(outputs, differs);

  for (int run = 0; run < runs_; ++run) {
    poison();
    trial.graph.launch(bench_.native());
    if (std::ranges::any_of(outputs, differs)) return true;
  }
  bench_.stream().synchronize();
  return false;
}

double GraphTuner::time_step(const Plan& plan, size_t step) {
  constexpr int kRepeats = 4;
  Placement placement = place(plan);
  return bench_.time_repeated(plan.bind(step, placement), kRepeats);
}

Placement GraphTuner::place(const Plan& plan) {
  Point point(values_);
  if (arenas_.empty() || arenas_.back().size < plan.arena_bytes(point))
    arenas_.push_back(resources_.device->allocate(plan.arena_bytes(point)));
  return plan.place(point, arenas_.back().data(), [&](const compiler::Buffer& buffer, Point& at) {
    Buffer& memory = tensors_[&buffer];
    if (memory.memory) return memory.data();
    const Shape shape = shape_at(buffer.shape, at);
    const Elements elements{buffer.type, element_count(shape)};
    // Attention takes as long as its mask has it, and noise is like no mask.
    const bool may_be_mask =
        !is_float(buffer.type) && shape.size() == 2 && elements.count > 0 && shape[1] < 1 << 30;
    memory = may_be_mask ? bench_.padded_rows(elements, static_cast<int32_t>(shape[1]))
                         : bench_.noise(elements);
    if (buffer.typical_byte) bench_.fill(memory, *buffer.typical_byte);
    return memory.data();
  });
}

GraphTuner::Trial GraphTuner::trial_of(const Plan& plan) {
  Placement placement = place(plan);
  StepGraph graph = plan.graph(placement);
  return {plan.ladders(), &plan, std::move(placement), std::move(graph)};
}

double GraphTuner::time(Trial& trial, int runs) {
  trial.plan->enqueue_per_shape(trial.placement, bench_.native());
  return bench_.median([&] { trial.graph.launch(bench_.native()); }, runs);
}

}  // namespace hone::cuda
