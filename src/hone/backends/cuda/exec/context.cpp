#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/backends/cuda/exec/engine.hpp"
#include "hone/backends/cuda/tune/roofline.hpp"

namespace hone::cuda {
namespace {

using Role = compiler::Buffer::Role;

// A plan as this context last bound it.
struct Bound {
  std::shared_ptr<const Plan> plan;
  Placement placement;
  StepGraph graph;
  bool is_tuned = false;
  /// False while an update is under way, and if one has failed.
  bool is_current = true;
};

class CudaContext final : public Context {
 public:
  CudaContext(const CudaEngine& engine, const ContextOptions& options)
      : Context(engine.shared_from_this(), options),
        owner_(engine),
        arena_(engine.device().allocate(engine.info().context_memory.value_or(0))) {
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
      StepGraph graph = plan->graph(placement);
      if (options.cuda_graph) graph.prepare(native(*stream));
      bound_.push_back({plan, std::move(placement), std::move(graph), true});
    }
    stream->synchronize();
  }

  DeviceTensor output(const std::string& name) const override { return results_.at(name); }

  bool is_guarded() const override { return Context::is_guarded() || kernel_flags_.size > 0; }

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
    return std::ranges::all_of(plans, [&](const auto& plan) {
      return compiler::may_overwrite(plan->program(), plan->memory(), input, output);
    });
  }

  void rebind(Stream& stream) override {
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
      StepGraph graph = plan.graph(placement);
      bound_.push_front({selection.plan, std::move(placement), std::move(graph)});
      per_shape_is_stale_ = true;
      forget_untuned_plans(stream);
      return;
    }
    // Another plan's run has written over the arena.
    per_shape_is_stale_ |= found != bound_.begin();
    bound_.splice(bound_.begin(), bound_, found);
    update(bound_.front(), std::move(placement));
  }

  // Only steps with a new size or address are bound again.
  void update(Bound& bound, Placement next) {
    const Placement last = std::exchange(bound.placement, std::move(next));
    Placement& placement = bound.placement;
    const bool all = !std::exchange(bound.is_current, false) || last.arena != placement.arena;
    const bool resized = last.point.dimensions() != placement.point.dimensions();
    per_shape_is_stale_ |= all || resized;
    const auto has_moved = [&](size_t buffer) {
      return last.buffers[buffer] != placement.buffers[buffer];
    };
    const std::vector<Step>& steps = bound.plan->program().steps;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (all || (resized && bound.plan->varies(i)) ||
          std::ranges::any_of(steps[i].reads, has_moved) ||
          std::ranges::any_of(steps[i].written(), has_moved))
        bound.graph.update(i, bound.plan->bind(i, placement));
    }
    bound.is_current = true;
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

  // In pinned memory, which kernels can write and the host can read without a copy.
  void* flags_for(const Program& program) {
    if (!kernel_flags_.memory) {
      kernel_guards_ = program.guards;
      kernel_flags_ = owner_.device().allocate_pinned(kernel_guards_.size() * sizeof(uint32_t));
      std::fill_n(static_cast<uint32_t*>(kernel_flags_.data()), kernel_guards_.size(), 0);
    }
    return kernel_flags_.data();
  }

  bool kernels_check(const Guard& guard) const override {
    return !guard.is_on_output() ||
           bound_.front().plan->program().guarded_outputs.contains(guard.tensor);
  }

  Guards take_tripped() override {
    Guards tripped;
    for (size_t i = 0; i < kernel_guards_.size(); ++i) {
      volatile uint32_t& flag = static_cast<uint32_t*>(kernel_flags_.data())[i];
      if (flag == 0) continue;
      flag = 0;
      tripped.push_back(kernel_guards_[i]);
      per_shape_is_stale_ = true;  // if one of those steps tripped it, it must in the next run too
    }
    return tripped;
  }

  // It at least doubles, as growing waits for the GPU. Where that much is not to be had, it takes
  // what it needs.
  void reserve(Buffer& memory, size_t size, Stream& stream) {
    if (memory.memory && memory.size >= size) return;
    stream.synchronize();
    const size_t doubled = 2 * std::exchange(memory, {}).size;
    per_shape_is_stale_ = true;
    try {
      memory = owner_.device().allocate(std::max(size, doubled));
    } catch (const Error&) {
      memory = owner_.device().allocate(size);
    }
  }

  void* locate(const compiler::Buffer& buffer, const Plan& plan, Point& point, Stream& stream) {
    const auto bytes = static_cast<size_t>(buffer.bytes().at(point));
    if (buffer.role == Role::Flags) return flags_for(plan.program());
    const bool is_input = buffer.role == Role::Input;
    void* address = is_input ? const_cast<void*>(inputs_.at(buffer.name).data)
                             : caller_memory(buffer.name, bytes);
    if (reinterpret_cast<uintptr_t>(address) % 16 != 0)
      throw bad_input(fmt::format("the memory of '{}' is not aligned", buffer.name),
                      "align it to 16 bytes");
    if (is_input) return address;
    if (address == nullptr) {
      Buffer& own = own_outputs_[buffer.name];
      check_overlap(buffer.name, own.data(), own.size);  // the caller may have fed it back
      reserve(own, std::max(bytes, owner_.output_reserve(buffer.name)), stream);
      address = own.data();
    }
    results_[buffer.name] = {shape_at(plan.program().output_shapes.at(buffer.name), point),
                             address};
    return address;
  }

  void launch(Stream& stream) override {
    Bound& bound = bound_.front();
    if (per_shape_is_stale_) bound.plan->enqueue_per_shape(bound.placement, native(stream));
    per_shape_is_stale_ = false;
    if (options_.cuda_graph) {
      bound.graph.launch(native(stream));
    } else {
      bound.graph.launch_one_by_one(native(stream));
    }
  }

  // Each step is replayed several times in a graph of its own, which hides the cost of launching.
  std::vector<LayerTime> time_layers(Stream& stream, int runs) override {
    Bound& bound = bound_.front();
    Point& point = bound.placement.point;
    const auto timer = stream.create_timer();
    const Roofline& roofline = owner_.resources().roofline();
    std::vector<LayerTime> times;
    for (const Step& step : bound.plan->program().steps) {
      StepGraph repeated(std::vector(runs, bound.plan->bind(times.size(), bound.placement)));
      repeated.launch(native(stream));
      timer->start();
      repeated.launch(native(stream));
      timer->stop();
      times.push_back({step.name, timer->milliseconds(),
                       runs * roofline.time_to_move(step.bytes.at(point)),
                       runs * roofline.time_to_multiply(step.flops.at(point), step.type)});
    }
    // A step that adds to its result in place has now done so many times.
    launch(stream);
    stream.synchronize();
    return times;
  }

  const CudaEngine& owner_;
  Buffer arena_;
  Guards kernel_guards_;
  Buffer kernel_flags_;
  std::map<std::string, Buffer> own_outputs_;
  std::map<std::string, DeviceTensor> results_;
  std::list<Bound> bound_;  // the latest first
  bool per_shape_is_stale_ = true;
};

}  // namespace

std::unique_ptr<Context> CudaEngine::create_context(const ContextOptions& options) const {
  return std::make_unique<CudaContext>(*this, options);
}

}  // namespace hone::cuda
