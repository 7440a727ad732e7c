#pragma once

#include "hone/backends/cuda/exec/graph.hpp"
#include "hone/backends/cuda/exec/resources.hpp"
#include "hone/backends/cuda/passes/memory.hpp"

namespace hone::cuda {

/// How the steps follow each other. GraphTuner turns each of these on only where it measures
/// faster.
struct LaunchOptions {
  bool dependent_launch = false;  ///< See Binding::dependent_launch.
  bool prefetch = false;          ///< See Binding::ahead.
  bool branches = false;  ///< In a CUDA graph, steps wait only for those that they depend on.
  bool spread = false;    ///< Dependent launches with Binding::spread.
};

/// A step's methods by the rung of its problem; one with no problem has the empty rung. A shape
/// gets that of its own rung or else of the nearest, among those that take it.
using Ladder = std::map<Shape, Method>;

/// Where a plan's tensors lie at one shape.
struct Placement {
  Point point;
  void* arena = nullptr;
  /// By the program's numbers.
  std::vector<void*> buffers;
  compiler::SizeSlots* sizes = nullptr;  ///< See Binding.
};

/// A program with its weights on the GPU and methods for each step. Once it has those, it is safe
/// to use from several threads, and binding it to a shape only evaluates sizes.
class Plan {
 public:
  /// Uploads the weights and runs the preparation.
  Plan(EngineResources& resources, Program program);

  const Program& program() const { return program_; }
  /// Of the prepared buffers that it did not find in other plans.
  size_t own_bytes() const { return own_bytes_; }
  const std::vector<Ladder>& ladders() const { return ladders_; }
  /// Takes one for each step, and plans the memory. Each must hold a method with no limits.
  void set_ladders(EngineResources& resources, std::vector<Ladder> ladders);
  const Method& method_at(size_t step, Point& point) const;
  const compiler::MemoryPlan& memory() const { return memory_; }
  size_t arena_bytes(Point& point) const { return memory_.size.at(point); }
  /// Whether the step has to be bound again for another shape, even at the same addresses.
  bool varies(size_t step) const { return varies_[step]; }
  /// Null unless it is a weight or prepared.
  void* resident(size_t buffer) const { return resident_[buffer].get(); }

  /// Gives the address of an input, an output or the flags.
  using Locate = std::function<void*(const compiler::Buffer&, Point&)>;
  Placement place(Point point, void* arena, const Locate& outside) const;
  BoundStep bind(size_t step, Placement& placement) const;
  /// Of one stage, or else of all steps.
  StepGraph graph(Placement& placement, std::optional<size_t> stage = std::nullopt) const;
  /// Queues the steps that write the per-shape buffers.
  void enqueue_per_shape(Placement& placement, cudaStream_t stream) const;

  LaunchOptions launch_options;

 private:
  void plan_prefetches();

  Program program_;
  std::vector<std::shared_ptr<void>> resident_;
  size_t own_bytes_ = 0;
  std::vector<Method> per_shape_;
  std::vector<bool> varies_;
  std::vector<Ladder> ladders_;
  compiler::Sizes workspaces_;
  compiler::MemoryPlan memory_;
  std::vector<std::span<const char>> ahead_;  // by step
};

/// Method::at_once() for each step at the hints, made on all cores.
std::vector<Method> methods_at_once(EngineResources& resources, const Program& program,
                                    const std::vector<Step>& steps, bool libraries = false);

}  // namespace hone::cuda
