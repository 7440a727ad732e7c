#pragma once

#include <list>

#include "hone/backends/cuda/buckets/staging.hpp"
#include "hone/backends/cuda/exec/plan.hpp"

namespace hone::cuda {

/// The plans of one profile of a model whose sizes depend on data. Once tuned, it is safe to use
/// from several threads.
class StagedPlans {
 public:
  /// The resources and the model must outlive it.
  StagedPlans(EngineResources& resources, const Model& prepared,
              const std::optional<Profile>& profile, compiler::Target target)
      : resources_(resources), target_(std::move(target)), staging_(prepared, profile) {}

  const compiler::Staging& staging() const { return staging_; }
  /// Replaces all plans with tuned ones for these whole runs and their like.
  void tune(const std::vector<compiler::Trace>& traces);
  const std::vector<std::shared_ptr<const Plan>>& tuned() const { return tuned_; }
  /// The plan of the first of those runs, or null.
  std::shared_ptr<const Plan> typical() const { return tuned_.empty() ? nullptr : tuned_[0]; }
  /// A tuned plan that serves the trace, or null.
  std::shared_ptr<const Plan> find(const compiler::Trace& trace) const;
  /// The same, but compiles an untuned plan if there is none.
  std::shared_ptr<const Plan> select(const compiler::Trace& trace);

  /// How many of those it keeps, and a context the graphs of.
  static constexpr size_t kRemembered = 64;

 private:
  EngineResources& resources_;
  compiler::Target target_;
  compiler::Staging staging_;
  std::vector<std::shared_ptr<const Plan>> tuned_;
  std::mutex mutex_;
  std::list<std::shared_ptr<const Plan>> untuned_;  // the latest first
};

/// As the tuning cache holds them.
std::string to_text(const std::vector<compiler::Trace>& traces);
std::vector<compiler::Trace> parse_traces(const std::string& text);

}  // namespace hone::cuda
