#pragma once

#include "hone/backends/cuda/exec/engine.hpp"

namespace hone::cuda {

/// The graph of one of a plan's stages, as a context last bound it. Most plans have just one.
class BoundGraph {
 public:
  /// The plan must outlive it.
  BoundGraph(const Plan& plan, size_t stage, Placement placement);

  /// Returns whether the shapes or the arena have changed.
  bool update(Placement next);
  /// Whether an update would have to bind most of the steps again.
  bool is_far_from(const Placement& next) const;
  void prepare(cudaStream_t stream) { graph_.prepare(stream); }
  void launch(cudaStream_t stream, bool as_graph);
  Placement& placement() { return placement_; }

 private:
  bool is_stale(size_t step, const Placement& next) const;

  const Plan* plan_;
  size_t stage_;
  Placement placement_;
  StepGraph graph_;
  bool is_current_ = true;  // false while an update is under way, and if one has failed
};

/// The memory of a context, whichever way it runs its plans.
class PlanContext : public Context {
 public:
  DeviceTensor output(const std::string& name) const override { return results_.at(name); }
  bool is_guarded() const override { return Context::is_guarded() || kernel_flags_.size > 0; }

 protected:
  PlanContext(const CudaEngine& engine, const ContextOptions& options);

  void* flags_for(const Program& program);
  /// The plan that was bound last.
  virtual const Plan& current_plan() const = 0;
  bool kernels_check(const Guard& guard) const override;
  Guards take_tripped() override;
  void reserve(Buffer& memory, size_t size, Stream& stream);
  /// The address of an input, an output or the flags.
  void* locate(const compiler::Buffer& buffer, const Plan& plan, Point& point, Stream& stream);
  std::vector<LayerTime> time_steps(const Plan& plan, Placement& placement, Stream& stream,
                                    int runs);

  const CudaEngine& owner_;
  Buffer arena_;
  bool per_shape_is_stale_ = true;

 private:
  friend class StageLauncher;

  Guards kernel_guards_;
  Buffer kernel_flags_;
  std::map<std::string, Buffer> own_outputs_;
  std::map<std::string, DeviceTensor> results_;
};

}  // namespace hone::cuda
