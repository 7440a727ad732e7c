#include <algorithm>
#include <utility>

#include "hone/backends/cuda/exec/plan_context.hpp"
#include "hone/backends/cuda/exec/size_table.hpp"
#include "hone/backends/cuda/exec/stage_launcher.hpp"
#include "hone/backends/cuda/exec/staged_context.hpp"
#include "hone/base/counters.hpp"

namespace hone::cuda {
namespace {

using Role = compiler::Buffer::Role;

// A plan as this context last bound it.
struct Bound {
  std::shared_ptr<const Plan> plan;
  BoundGraph graph;
  bool is_tuned = false;
  std::shared_ptr<SizeTable> sizes;  // only for a decoder's steps
};

class CudaContext final : public PlanContext {
 public:
  CudaContext(const CudaEngine& engine, const ContextOptions& options)
      : PlanContext(engine, options) {
    // Every graph is built now, so that runs only update them. Until then, a stand-in is the
    // caller's memory.
    engine.device().activate();
    const auto stream = engine.device().create_stream();
    const Buffer stand_in = engine.device().allocate(EngineResources::kAlignment);
    for (const auto& plan : engine.plans_of(options.profile)) {
      Point hints = plan->program().bucket->hints();
      if (plan->arena_bytes(hints) > engine.device().info().total_memory) continue;
      Placement placement =
          plan->place(std::move(hints), arena_.data(), [&](const compiler::Buffer& buffer, Point&) {
            return buffer.role == Role::Flags ? flags_for(plan->program()) : stand_in.data();
          });
      const auto sizes =
          engine.runs_steps() ? std::make_shared<SizeTable>(engine.resources()) : nullptr;
      placement.sizes = sizes ? &sizes->slots() : nullptr;
      bound_.push_back({plan, BoundGraph(*plan, 0, std::move(placement)), true, sizes});
      if (options.cuda_graph) bound_.back().graph.prepare(native(*stream));
    }
    stream->synchronize();
    if (StagedPlans* plans = engine.packed_plans(options.profile))
      packed_.emplace(*this, *plans, StageLauncher::Plans::Tuned);
  }

 private:
  std::optional<ShapeMap> plan_outputs(Stream& /*stream*/) override {
    const auto [plan, values] = owner_.select(options_.profile, input_shapes());
    Point point(values);
    ShapeMap shapes;
    for (const auto& [name, sizes] : plan->program().output_shapes)
      shapes[name] = shape_at(sizes, point);
    return shapes;
  }

  // It must hold whatever the shapes, or a program would work only at some.
  bool may_overwrite(const std::string& input, const std::string& output) const override {
    auto plans = owner_.plans_of(options_.profile);
    plans.push_back(owner_.select(options_.profile, input_shapes()).plan);
    if (packed_) std::ranges::copy(packed_->plans().tuned(), std::back_inserter(plans));
    return std::ranges::all_of(plans, [&](const auto& plan) {
      return compiler::may_overwrite(plan->program(), plan->memory(), input, output);
    });
  }

  void rebind(Stream& stream) override {
    may_skip_padding_ = packed_ && packed_->plans().find({input_shapes(), {}});
    is_bound_ = false;
    if (!may_skip_padding_) bind(stream);
  }

  void bind(Stream& stream) {
    const Selection selection = owner_.select(options_.profile, input_shapes());
    const Plan& plan = *selection.plan;
    Point point(selection.values);
    reserve(arena_, plan.arena_bytes(point), stream);
    Placement placement =
        plan.place(std::move(point), arena_.data(), [&](const compiler::Buffer& buffer, Point& at) {
          return locate(buffer, plan, at, stream);
        });

    const auto found = std::ranges::find(bound_, selection.plan, &Bound::plan);
    if (found == bound_.end()) {
      bound_.push_front({selection.plan, BoundGraph(plan, 0, std::move(placement))});
      per_shape_is_stale_ = true;
      forget_untuned_plans(stream);
    } else {
      // Another plan's run has written over the arena.
      per_shape_is_stale_ |= found != bound_.begin();
      bound_.splice(bound_.begin(), bound_, found);
      placement.sizes = bound_.front().graph.placement().sizes;
      per_shape_is_stale_ |= bound_.front().graph.update(std::move(placement));
    }
    is_bound_ = true;
  }

  void forget_untuned_plans(Stream& stream) {
    size_t count = 0;
    size_t bytes = 0;
    for (auto bound = bound_.begin(); bound != bound_.end();) {
      count += bound->is_tuned ? 0 : 1;
      bytes += bound->is_tuned ? 0 : bound->plan->own_bytes();
      if (bound->is_tuned || count == 1 ||
          (count <= CudaEngine::kRemembered && bytes <= CudaEngine::kRememberedBytes)) {
        ++bound;
        continue;
      }
      stream.synchronize();  // it may hold the last copy of a plan that is still running
      bound = bound_.erase(bound);
    }
  }

  const Plan& current_plan() const override {
    return has_skipped_padding_ ? packed_.value().plan() : *bound_.front().plan;
  }

  // That waits for the count of the tokens, which a stream that is being captured cannot do.
  bool run_without_padding(Stream& stream) {
    cudaStreamCaptureStatus capture{};
    check(cudaStreamIsCapturing(native(stream), &capture), "running");
    if (capture != cudaStreamCaptureStatusNone) return false;
    is_bound_ = false;  // the arena may move
    per_shape_is_stale_ = true;
    if (!packed_.value().run(stream, {input_shapes(), {}})) return false;
    add_to_counter(Counter::RunsWithoutPadding);
    return true;
  }

  void launch(Stream& stream) override {
    has_skipped_padding_ = may_skip_padding_ && run_without_padding(stream);
    if (has_skipped_padding_) return;
    if (!is_bound_) bind(stream);
    Bound& bound = bound_.front();
    if (bound.sizes) bound.sizes->write(bound.graph.placement().point, native(stream));
    if (per_shape_is_stale_) bound.plan->enqueue_per_shape(bound.graph.placement(), native(stream));
    per_shape_is_stale_ = false;
    bound.graph.launch(native(stream), options_.cuda_graph);
  }

  std::vector<LayerTime> time_layers(Stream& stream, int runs) override {
    return time_steps(
        current_plan(),
        has_skipped_padding_ ? packed_.value().placement() : bound_.front().graph.placement(),
        stream, runs);
  }

  std::list<Bound> bound_;  // the latest first
  std::optional<StageLauncher> packed_;
  bool is_bound_ = false;  // whether the first of bound_ is, to the current inputs and arena
  bool may_skip_padding_ = false, has_skipped_padding_ = false;
};

}  // namespace

std::unique_ptr<Context> CudaEngine::create_context(const ContextOptions& options) const {
  if (!staged_.empty()) return create_staged_context(*this, options);
  return std::make_unique<CudaContext>(*this, options);
}

}  // namespace hone::cuda
