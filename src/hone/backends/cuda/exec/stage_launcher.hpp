#pragma once

#include "hone/backends/cuda/exec/plan_context.hpp"

namespace hone::cuda {

/// Runs plans stage by stage, in the memory of a context.
class StageLauncher final : public compiler::StageRunner {
 public:
  enum class Plans { Tuned, Any };

  /// The context and the plans must outlive it.
  StageLauncher(PlanContext& context, StagedPlans& plans, Plans wanted)
      : context_(context), plans_(plans), wanted_(wanted) {}

  /// False if only tuned plans are wanted, and none serves the run.
  bool run(Stream& stream, compiler::Trace start);

  const StagedPlans& plans() const { return plans_; }
  // Of the last run.
  const compiler::Trace& trace() const { return trace_; }
  const Plan& plan() const { return *bound_.front().plan; }
  Placement& placement() { return bound_.front().stages.back().last; }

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

  const Program* select(const compiler::Trace& trace) override;
  bool run_stage(size_t stage, const Shape& values) override;
  void await_stage() override;
  void* host_memory(size_t buffer, size_t bytes) override;
  void expect_values(const Program& program, size_t stage, const Placement& placement);

  PlanContext& context_;
  StagedPlans& plans_;
  Plans wanted_;
  std::list<Bound> bound_;           // the latest first
  std::map<size_t, Buffer> pinned_;  // by the current plan's numbers
  Stream* stream_ = nullptr;         // of the run under way
  std::span<int64_t> awaited_;       // what the stage under way measures
  compiler::Trace trace_;
};

}  // namespace hone::cuda
