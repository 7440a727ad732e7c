#include "hone/backends/cuda/exec/plan_context.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/backends/cuda/tune/roofline.hpp"

namespace hone::cuda {

using Role = compiler::Buffer::Role;

BoundGraph::BoundGraph(const Plan& plan, size_t stage, Placement placement)
    : plan_(&plan),
      stage_(stage),
      placement_(std::move(placement)),
      graph_(plan.graph(placement_, stage)) {}

// Only steps with a new size or address are.
bool BoundGraph::is_stale(size_t step, const Placement& next) const {
  const auto has_moved = [&](size_t buffer) {
    return next.buffers[buffer] != placement_.buffers[buffer];
  };
  const Step& own = plan_->program().steps[step];
  return next.arena != placement_.arena ||
         (plan_->varies(step) && next.point.dimensions() != placement_.point.dimensions()) ||
         std::ranges::any_of(own.reads, has_moved) || std::ranges::any_of(own.written(), has_moved);
}

bool BoundGraph::is_far_from(const Placement& next) const {
  const auto [first, end] = plan_->program().steps_of(stage_);
  size_t stale = 0;
  for (size_t i = first; i < end; ++i) stale += is_stale(i, next) ? 1 : 0;
  return 2 * stale > end - first;
}

bool BoundGraph::update(Placement next) {
  const bool all = !std::exchange(is_current_, false);
  const bool changed = all || next.arena != placement_.arena ||
                       next.point.dimensions() != placement_.point.dimensions();
  const auto [first, end] = plan_->program().steps_of(stage_);
  for (size_t i = first; i < end; ++i) {
    if (all || is_stale(i, next)) graph_.update(i - first, plan_->bind(i, next));
  }
  placement_ = std::move(next);
  is_current_ = true;
  return changed;
}

void BoundGraph::launch(cudaStream_t stream, bool as_graph) {
  if (as_graph) {
    graph_.launch(stream);
  } else {
    graph_.launch_one_by_one(stream);
  }
}

PlanContext::PlanContext(const CudaEngine& engine, const ContextOptions& options)
    : Context(engine.shared_from_this(), options),
      owner_(engine),
      arena_(engine.device().allocate(engine.info().context_memory.value_or(0))) {}

// In pinned memory, which kernels can write and the host can read without a copy.
void* PlanContext::flags_for(const Program& program) {
  if (!kernel_flags_.memory) {
    kernel_guards_ = program.guards;
    kernel_flags_ = owner_.device().allocate_pinned(kernel_guards_.size() * sizeof(uint32_t));
    std::fill_n(static_cast<uint32_t*>(kernel_flags_.data()), kernel_guards_.size(), 0);
  }
  return kernel_flags_.data();
}

bool PlanContext::kernels_check(const Guard& guard) const {
  return !guard.is_on_output() || current_plan().program().guarded_outputs.contains(guard.tensor);
}

Guards PlanContext::take_tripped() {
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
void PlanContext::reserve(Buffer& memory, size_t size, Stream& stream) {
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

void* PlanContext::locate(const compiler::Buffer& buffer, const Plan& plan, Point& point,
                          Stream& stream) {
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
  results_[buffer.name] = {shape_at(plan.program().output_shapes.at(buffer.name), point), address};
  return address;
}

// Each step is replayed several times in a graph of its own, which hides the cost of launching.
std::vector<LayerTime> PlanContext::time_steps(const Plan& plan, Placement& placement,
                                               Stream& stream, int runs) {
  Point& point = placement.point;
  const auto timer = stream.create_timer();
  const Roofline& roofline = owner_.resources().roofline();
  std::vector<LayerTime> times;
  for (const Step& step : plan.program().steps) {
    StepGraph repeated(std::vector(runs, plan.bind(times.size(), placement)));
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

}  // namespace hone::cuda
