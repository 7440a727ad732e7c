#include "hone/backends/cuda/exec/staged_context.hpp"

#include <algorithm>
#include <atomic>
#include <random>

#include "hone/backends/cuda/exec/plan_context.hpp"
#include "hone/base/log.hpp"
#include "hone/base/progress.hpp"
#include "hone/runtime/session.hpp"

namespace hone::cuda {
namespace {

using compiler::Trace;
using Role = compiler::Buffer::Role;

constexpr int64_t kNotMeasured = INT64_MIN;  // no kernel writes that
constexpr double kLongestPoll = 2e-3;        // in seconds

class StagedContext final : public PlanContext, public compiler::StageRunner {
 public:
  StagedContext(const CudaEngine& engine, const ContextOptions& options)
      : PlanContext(engine, options), plans_(engine.staged_plans(options.profile)) {}

  const Trace& trace() const { return trace_; }

 private:
  struct Stage {
    BoundGraph graph;
    Placement last;  // the graph's may be older
  };

  // With the stages that have run so far.
  struct Bound {
    std::shared_ptr<const Plan> plan;
    std::vector<Stage> stages;
  };

  void rebind(Stream& /*stream*/) override {}  // each stage is bound as the run gets to it

  void launch(Stream& stream) override {
    stream_ = &stream;
    runs_ = runs_ % INT32_MAX + 1;
    trace_ = {input_shapes(),
              {{compiler::kDrawKey, {options_.frozen_noise ? 0 : runs_, own_number_}}}};
    run_stages(plans_.staging(), trace_);
  }

  // The plan of the last run is the best guess.
  const Program& select(const Trace& trace) override {
    const auto found = std::ranges::find_if(bound_, [&](const Bound& bound) {
      const Program& program = bound.plan->program();
      return !program.is_probe && plans_.staging().match(program, trace);
    });
    // The last plan may still be running. Another would share its pinned memory, or drop it.
    if (found != bound_.begin()) stream_->synchronize();
    if (found != bound_.end()) {
      bound_.splice(bound_.begin(), bound_, found);
      return bound_.front().plan->program();
    }
    std::shared_ptr<const Plan> plan = plans_.select(trace);
    std::erase_if(bound_, [](const Bound& bound) { return bound.plan->program().is_probe; });
    if (bound_.size() == StagedPlans::kRemembered) bound_.pop_back();
    return bound_.emplace_front(Bound{std::move(plan)}).plan->program();
  }

  // Values arrive in pinned memory some microseconds before the driver tells that the stage is
  // done.
  void await_stage() override {
    for (const Stopwatch clock; !awaited_.empty() && clock.seconds() < kLongestPoll;) {
      if (std::ranges::none_of(awaited_, [](int64_t& value) {
            return std::atomic_ref(value).load(std::memory_order_acquire) == kNotMeasured;
          }))
        return;
    }
    stream_->synchronize();
  }

  void expect_values(const Program& program, size_t stage, const Placement& placement) {
    awaited_ = {};
    if (stage == program.measurements.size()) return;
    const compiler::Measurement& measurement = program.measurements[stage];
    if (measurement.part || !measurement.buffer) return;
    awaited_ = {static_cast<int64_t*>(placement.buffers[*measurement.buffer]),
                measurement.values.size()};
    std::ranges::fill(awaited_, kNotMeasured);
  }

  // Pinned, so that kernels and the host share it without a copy.
  void* host_memory(size_t buffer, size_t bytes) override {
    Buffer& memory = pinned_[buffer];
    if (!memory.memory || memory.size < bytes) {
      stream_->synchronize();
      memory = owner_.device().allocate_pinned(2 * bytes + EngineResources::kAlignment);
    }
    return memory.data();
  }

  bool run_stage(size_t stage, const Shape& values) override {
    Bound& bound = bound_.front();
    const Plan& plan = *bound.plan;
    Point point(values);
    if (const auto bytes = static_cast<size_t>(plan.memory().stage_sizes[stage].at(point));
        bytes > arena_.size) {
      reserve(arena_, bytes, *stream_);
      if (stage > 0) return false;
    }
    Placement placement = plan.place(
        std::move(point), arena_.data(), [&](const compiler::Buffer& buffer, Point& at) -> void* {
          if (buffer.stage > stage) return nullptr;
          if (buffer.role != Role::Host) return locate(buffer, plan, at, *stream_);
          return host_memory(&buffer - plan.program().buffers.data(), buffer.bytes().at(at));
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
      graph.launch(native(*stream_), options_.cuda_graph);
    } else {
      const auto [first, end] = plan.program().steps_of(stage);
      for (size_t step = first; step < end; ++step) plan.bind(step, last).run(native(*stream_));
    }
    return true;
  }

  const Plan& current_plan() const override { return *bound_.front().plan; }

  std::vector<LayerTime> time_layers(Stream& stream, int runs) override {
    return time_steps(current_plan(), bound_.front().stages.back().last, stream, runs);
  }

  StagedPlans& plans_;
  std::list<Bound> bound_;           // the latest first
  std::map<size_t, Buffer> pinned_;  // by the current plan's numbers
  Stream* stream_ = nullptr;         // of the run under way
  std::span<int64_t> awaited_;       // what the stage under way measures
  Trace trace_;
  int64_t runs_ = 0;
  const int64_t own_number_ = std::random_device()() >> 1;
};

}  // namespace

std::unique_ptr<Context> create_staged_context(const CudaEngine& engine,
                                               const ContextOptions& options) {
  return std::make_unique<StagedContext>(engine, options);
}

std::vector<Trace> trace_runs(const CudaEngine& engine, const std::vector<TensorMap>& runs,
                              std::map<std::string, double>& host_milliseconds) {
  Session session(engine.shared_from_this(), /*cuda_graph=*/false, /*guarded=*/false,
                  /*frozen_noise=*/true);
  std::vector<Trace> traces;
  for (const TensorMap& inputs : runs) {
    try {
      session.run(inputs);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::BadInput) throw;
      log_debug("the engine is not tuned for an example: {}", error.summary());
      continue;
    }
    const auto& context = dynamic_cast<const StagedContext&>(session.context());
    traces.push_back(context.trace());
    host_milliseconds.insert(context.host_milliseconds().begin(),
                             context.host_milliseconds().end());
  }
  return traces;
}

}  // namespace hone::cuda
