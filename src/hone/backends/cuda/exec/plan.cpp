#include "hone/backends/cuda/exec/plan.hpp"

#include <algorithm>

#include <cmath>
#include "hone/backends/cuda/exec/preparation.hpp"
#include "hone/base/bytes.hpp"
#include "hone/base/parallel.hpp"

namespace hone::cuda {
namespace {

using Role = compiler::Buffer::Role;

// About what memory delivers during one small step.
constexpr size_t kBytesAhead = 6 << 20;
constexpr size_t kStepsAhead = 4;

// How unlike two rungs are, on a log scale. The empty one stands for any, as a last resort.
double distance(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return 1e9;
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i)
    sum += std::abs(std::log(static_cast<double>(a[i] + 1) / static_cast<double>(b[i] + 1)));
  return sum;
}

}  // namespace

std::vector<Method> methods_at_once(EngineResources& resources, const Program& program,
                                    const std::vector<Step>& steps, bool libraries) {
  Point hints = program.bucket->hints();
  std::vector<Shape> rungs;
  std::vector<size_t>
      leaders;  // the first step of the same problem, whose library routine serves all
  std::map<std::string, size_t> firsts;
  for (const Step& step : steps) {
    const Shape& rung = rungs.emplace_back(step.problem ? step.problem->rung_at(hints) : Shape());
    const size_t own = leaders.size();
    leaders.push_back(
        step.problem ? firsts.try_emplace(key_of(step, rung, resources.search), own).first->second
                     : own);
  }
  std::vector<std::optional<Method>> made(steps.size());
  for (const bool leading : {true, false}) {
    parallel_for(steps.size(), [&](size_t i) {
      if ((leaders[i] == i) != leading) return;
      resources.device->activate();
      made[i] = leading
                    ? Method::at_once(resources.kernels, steps[i], rungs[i],
                                      libraries ? std::optional(resources.search) : std::nullopt)
                    : made[leaders[i]].value().for_step(resources.kernels, steps[i], rungs[i]);
    });
  }
  std::vector<Method> methods;
  for (const std::optional<Method>& method : made) methods.push_back(method.value());
  return methods;
}

Plan::Plan(EngineResources& resources, Program program)
    : program_(std::move(program)), resident_(program_.buffers.size()) {
  std::vector<const compiler::Buffer*> weights;
  for (const auto* list : {&program_.preparation, &program_.per_shape, &program_.steps}) {
    for (const Step& step : *list) {
      for (const size_t read : step.reads) {
        if (program_.buffers[read].role == Role::Weight) weights.push_back(&program_.buffers[read]);
      }
    }
  }
  const auto uploaded = resources.upload(weights);
  for (size_t i = 0; i < weights.size(); ++i)
    resident_[weights[i] - program_.buffers.data()] = uploaded[i];

  own_bytes_ = run_preparation(resources, program_, resident_);
  per_shape_ = methods_at_once(resources, program_, program_.per_shape);
  // The plain kernel takes every size that a candidate does.
  for (const Step& step : program_.steps)
    varies_.push_back(step.custom || !step.kernel.blocks.constant() ||
                      !is_constant(step.kernel.numbers) || !step.bytes.constant());
}

void Plan::set_ladders(EngineResources& resources, std::vector<Ladder> ladders) {
  const bool first = ladders_.empty();
  ladders_ = std::move(ladders);
  compiler::Sizes workspaces(ladders_.size());
  for (size_t i = 0; i < ladders_.size(); ++i) {
    for (const auto& [rung, method] : ladders_[i]) {
      method.record(resources.kernels, program_.steps[i], /*strict=*/false);
      // Only a step of constant sizes has a library's routine, and so one rung.
      if (!method.is_generated()) workspaces[i] = method.workspace(program_.steps[i]);
    }
  }
  if (first || !same(workspaces, workspaces_))
    memory_ = compiler::plan_memory(program_, workspaces);
  workspaces_ = workspaces;
  plan_prefetches();
}

const Method& Plan::method_at(size_t step, Point& point) const {
  const Ladder& ladder = ladders_[step];
  if (ladder.size() == 1) return ladder.begin()->second;
  const Shape rung = program_.steps[step].problem.value().rung_at(point);
  if (const auto own = ladder.find(rung); own != ladder.end() && own->second.takes(point))
    return own->second;
  return std::ranges::min_element(ladder, {},
                                  [&](const auto& entry) {
                                    return std::pair(!entry.second.takes(point),
                                                     distance(rung, entry.first));
                                  })
      ->second;
}

// Each kernel of ours takes the next weights that lie side by side and are not under way yet.
void Plan::plan_prefetches() {
  ahead_.assign(ladders_.size(), {});
  size_t next = 0;  // the first step whose weights no kernel has taken
  for (size_t step = 0; step < ladders_.size(); ++step) {
    if (!ladders_[step].begin()->second.is_generated()) continue;
    std::span<const char>& range = ahead_[step];
    for (next = std::max(next, step + 1); next < ladders_.size() && next <= step + kStepsAhead;
         ++next) {
      std::span<const char> wider = range;
      for (const size_t read : program_.steps[next].reads) {
        if (program_.buffers[read].role != Role::Weight) continue;
        const char* first = static_cast<const char*>(resident(read));
        const size_t size =
            round_up(program_.buffers[read].bytes().pinned(), EngineResources::kAlignment);
        if (wider.empty())
          wider = {first, size};
        else if (first == wider.data() + wider.size())
          wider = {wider.data(), wider.size() + size};
      }
      if (wider.size() > kBytesAhead) break;
      range = wider;
    }
  }
}

Placement Plan::place(Point point, void* arena, const Locate& outside) const {
  Placement placement{std::move(point), arena};
  placement.buffers =
      compiler::buffer_addresses(program_, memory_, placement.point, arena, [&](size_t i) {
        const compiler::Buffer& buffer = program_.buffers[i];
        return buffer.role == Role::Weight || buffer.role == Role::Prepared
                   ? resident(i)
                   : outside(buffer, placement.point);
      });
  return placement;
}

BoundStep Plan::bind(size_t step, Placement& placement) const {
  Point& point = placement.point;
  BoundStep bound =
      method_at(step, point)
          .bind(program_.steps[step],
                {point, placement.buffers,
                 static_cast<char*>(placement.arena) + memory_.workspaces[step].at(point),
                 launch_options.dependent_launch || launch_options.spread,
                 launch_options.prefetch ? ahead_[step] : std::span<const char>(), placement.sizes,
                 launch_options.spread});
  // Kernels load their weights early, and per-shape buffers count as such.
  const bool has_fresh_weights =
      (step == 0 && !program_.per_shape.empty()) || program_.steps[step].reads_fresh_constants;
  if (has_fresh_weights && !bound.launches.empty()) bound.launches[0].dependent = false;
  return bound;
}

StepGraph Plan::graph(Placement& placement, std::optional<size_t> stage) const {
  const auto [first, end] =
      stage ? program_.steps_of(*stage) : std::pair<size_t, size_t>(0, ladders_.size());
  std::vector<BoundStep> steps;
  StepGraph::Waits waits;
  for (size_t step = first; step < end; ++step) {
    steps.push_back(bind(step, placement));
    if (!launch_options.branches) continue;
    std::vector<size_t>& own = waits.emplace_back();
    for (const size_t other : memory_.waits[step]) {
      if (other >= first) own.push_back(other - first);
    }
  }
  return StepGraph(std::move(steps), std::move(waits));
}

void Plan::enqueue_per_shape(Placement& placement, cudaStream_t stream) const {
  for (size_t i = 0; i < per_shape_.size(); ++i)
    per_shape_[i].bind(program_.per_shape[i], {placement.point, placement.buffers}).run(stream);
}

}  // namespace hone::cuda
