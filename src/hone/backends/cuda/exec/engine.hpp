#pragma once

#include <list>

#include "hone/backends/cuda/buckets/cover.hpp"
#include "hone/backends/cuda/buckets/packed_model.hpp"
#include "hone/backends/cuda/exec/plan.hpp"
#include "hone/backends/cuda/exec/staged_plans.hpp"
#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/backends/cuda/rewrite/steps.hpp"
#include "hone/runtime/backend.hpp"
#include "hone/runtime/decoding/step_engine.hpp"

namespace hone::cuda {

/// A plan, and the values that its dimensions have for certain shapes.
struct Selection {
  std::shared_ptr<const Plan> plan;
  Shape values;
};

class CudaEngine final : public Engine, public OffersSteps {
 public:
  /// It can run at once, by compiling an untuned plan for each shape that it meets.
  CudaEngine(const Model& model, const BuildOptions& options,
             const std::shared_ptr<Device>& device);

  /// The step engine of one that has these resources.
  CudaEngine(compiler::StepForm form, const std::shared_ptr<EngineResources>& resources);

  EngineResources& resources() const { return resources_; }
  std::shared_ptr<const Engine> step_engine() const override { return steps_; }
  bool runs_steps() const { return target_.steps; }
  /// Makes plans for all shapes of the profiles.
  /// Where sizes depend on data, it runs the `examples`. With none, it takes the sizes in the
  /// tuning cache.
  void tune(const std::function<std::vector<TensorMap>()>& examples = {});
  void drop_plans();
  /// Says which nodes run on the CPU, which quantised contractions do not run in 8 bits at the opt
  /// shape, and which shapes a run would have to compile for.
  void report_shortfalls() const;
  /// Examples for a model that has no data: one run at each profile's opt shapes.
  std::vector<TensorMap> seeded_runs() const;
  const std::vector<UnsupportedNode>& nodes_on_cpu() const { return refused_; }
  /// Notes that it has chosen kernels which the engine's check has not seen.
  void mark_retuned() { info_.retuned = true; }

  /// Only for a model that runs in stages, which has no other plans.
  StagedPlans& staged_plans(size_t profile) const { return *staged_.at(profile); }
  /// Those that skip padded tokens in a large run, or null.
  StagedPlans* packed_plans(size_t profile) const {
    return profile < packed_plans_.size() ? packed_plans_[profile].get() : nullptr;
  }
  Selection select(size_t profile, const ShapeMap& shapes) const;
  /// Those that tune() has made for the profile.
  std::vector<std::shared_ptr<const Plan>> plans_of(size_t profile) const;
  /// The bytes of the largest form of an output, if a context can afford to set those aside; else
  /// 0.
  size_t output_reserve(const std::string& name) const;

  std::vector<Layer> layers() const override;
  const Model* graph() const override { return &model_; }
  std::unique_ptr<Context> create_context(const ContextOptions& options) const override;

  /// How many untuned plans an engine keeps, and a context the graphs of.
  static constexpr size_t kRemembered = 256;
  /// And how much memory those plans may have to themselves.
  static constexpr size_t kRememberedBytes = size_t{256} << 20;

 private:
  /// The plans of a profile's buckets. The cover keeps their samples, and they its programs.
  struct Buckets {
    compiler::Cover cover;
    std::vector<std::shared_ptr<Plan>> plans;
  };

  std::vector<std::set<std::string>> tune_single_shapes();
  void tune_buckets(const std::vector<std::set<std::string>>& in_floats);
  void tune_stages(const std::function<std::vector<TensorMap>()>& examples);
  void tune_without_padding();
  void tune_steps();
  void set_reserves();
  std::shared_ptr<const Plan> typical_plan() const;
  std::shared_ptr<const Plan> untuned_plan_for(const ShapeMap& shapes) const;

  std::shared_ptr<EngineResources> shared_resources_;
  EngineResources& resources_ = *shared_resources_;
  compiler::Target target_ = resources_.target;
  Model model_;
  compiler::Prepared prepared_;
  std::map<ShapeMap, std::shared_ptr<Plan>> tuned_;
  std::vector<Dimensions> dimensions_;                // by profile
  std::vector<Buckets> buckets_;                      // likewise
  std::vector<std::unique_ptr<StagedPlans>> staged_;  // likewise
  std::optional<compiler::PackedModel> packed_;
  std::vector<std::unique_ptr<StagedPlans>> packed_plans_;  // by profile
  std::shared_ptr<CudaEngine> steps_;
  std::vector<UnsupportedNode> refused_;  // for the host to run
  std::map<std::string, double> host_milliseconds_;
  std::map<std::string, size_t> output_reserves_;
  mutable std::mutex mutex_;
  mutable std::list<std::pair<ShapeMap, std::shared_ptr<const Plan>>> recent_;  // the latest first
};

}  // namespace hone::cuda
