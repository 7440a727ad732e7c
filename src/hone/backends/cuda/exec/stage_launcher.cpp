#include "hone/backends/cuda/exec/stage_launcher.hpp"

#include <algorithm>
#include <atomic>

#include "hone/base/progress.hpp"

namespace hone::cuda {
namespace {

using compiler::Trace;
using Role = compiler::Buffer::Role;

constexpr int64_t kNotMeasured = INT64_MIN;  // no kernel writes that
constexpr double kLongestPoll = 2e-3;        // in seconds

}  // namespace

bool StageLauncher::run(Stream& stream, Trace start) {
  stream_ = &stream;
  trace_ = std::move(start);
  return run_stages(plans_.staging(), trace_);
}

// The plan of the last run is the best guess.
const Program* StageLauncher::select(const Trace& trace) {
  const auto found = std::ranges::find_if(bound_, [&](const Bound& bound) {
    const Program& program = bound.plan->program();
    return !program.is_probe && plans_.staging().match(program, trace);
  });
  // The last plan may still be running. Another would share its pinned memory, or drop it.
  if (found != bound_.begin()) stream_->synchronize();
  if (found != bound_.end()) {
    bound_.splice(bound_.begin(), bound_, found);
    return &plan().program();
  }
  auto next = wanted_ == Plans::Tuned ? plans_.find(trace) : plans_.select(trace);
  if (!next) return nullptr;
  std::erase_if(bound_, [](const Bound& bound) { return bound.plan->program().is_probe; });
  if (bound_.size() == StagedPlans::kRemembered) bound_.pop_back();
  return &bound_.emplace_front(Bound{std::move(next)}).plan->program();
}

// Values arrive in pinned memory some microseconds before the driver tells that the stage is
// done.
void StageLauncher::await_stage() {
  for (const Stopwatch clock; !awaited_.empty() && clock.seconds() < kLongestPoll;) {
    if (std::ranges::none_of(awaited_, [](int64_t& value) {
          return std::atomic_ref(value).load(std::memory_order_acquire) == kNotMeasured;
        }))
      return;
  }
  stream_->synchronize();
}

void StageLauncher::expect_values(const Program& program, size_t stage,
                                  const Placement& placement) {
  awaited_ = {};
  if (stage == program.measurements.size()) return;
  const compiler::Measurement& measurement = program.measurements[stage];
  if (measurement.part || !measurement.buffer) return;
  awaited_ = {static_cast<int64_t*>(placement.buffers[*measurement.buffer]),
              measurement.values.size()};
  std::ranges::fill(awaited_, kNotMeasured);
}

// Pinned, so that kernels and the host share it without a copy.
void* StageLauncher::host_memory(size_t buffer, size_t bytes) {
  Buffer& memory = pinned_[buffer];
  if (!memory.memory || memory.size < bytes) {
    stream_->synchronize();
    memory = context_.owner_.device().allocate_pinned(2 * bytes + EngineResources::kAlignment);
  }
  return memory.data();
}

bool StageLauncher::run_stage(size_t stage, const Shape& values) {
  Bound& bound = bound_.front();
  const Plan& plan = *bound.plan;
  Point point(values);
  if (const auto bytes = static_cast<size_t>(plan.memory().stage_sizes[stage].at(point));
      bytes > context_.arena_.size) {
    context_.reserve(context_.arena_, bytes, *stream_);
    if (stage > 0) return false;
  }
  Placement placement = plan.place(std::move(point), context_.arena_.data(),
                                   [&](const compiler::Buffer& buffer, Point& at) -> void* {
                                     if (buffer.stage > stage) return nullptr;
                                     if (buffer.role != Role::Host)
                                       return context_.locate(buffer, plan, at, *stream_);
                                     return host_memory(&buffer - plan.program().buffers.data(),
                                                        buffer.bytes().at(at));
                                   });
  expect_values(plan.program(), stage, placement);
  if (stage == bound.stages.size()) bound.stages.push_back({{plan, stage, placement}, placement});
  auto& [graph, last] = bound.stages[stage];
  const bool repeats = last.buffers == placement.buffers && last.point.dimensions() == values;
  last = std::move(placement);
  // The GPU is idle now. Updating a node takes as long as launching its kernel, which starts at
  // once.
  if (repeats || !graph.is_far_from(last)) {
    graph.update(last);
    graph.launch(native(*stream_), context_.options_.cuda_graph);
  } else {
    const auto [first, end] = plan.program().steps_of(stage);
    for (size_t step = first; step < end; ++step) plan.bind(step, last).run(native(*stream_));
  }
  return true;
}

}  // namespace hone::cuda
