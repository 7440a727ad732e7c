#include "hone/backends/cuda/exec/staged_context.hpp"

#include <random>

#include "hone/backends/cuda/exec/stage_launcher.hpp"
#include "hone/base/log.hpp"
#include "hone/runtime/session.hpp"

namespace hone::cuda {
namespace {

using compiler::Trace;

class StagedContext final : public PlanContext {
 public:
  StagedContext(const CudaEngine& engine, const ContextOptions& options)
      : PlanContext(engine, options),
        launcher_(*this, engine.staged_plans(options.profile), StageLauncher::Plans::Any) {}

  const StageLauncher& launcher() const { return launcher_; }

 private:
  void rebind(Stream& /*stream*/) override {}  // each stage is bound as the run gets to it

  void launch(Stream& stream) override {
    runs_ = runs_ % INT32_MAX + 1;
    launcher_.run(
        stream,
        {input_shapes(), {{compiler::kDrawKey, {options_.frozen_noise ? 0 : runs_, own_number_}}}});
  }

  const Plan& current_plan() const override { return launcher_.plan(); }

  std::vector<LayerTime> time_layers(Stream& stream, int runs) override {
    return time_steps(current_plan(), launcher_.placement(), stream, runs);
  }

  StageLauncher launcher_;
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
    const auto& launcher = dynamic_cast<const StagedContext&>(session.context()).launcher();
    traces.push_back(launcher.trace());
    host_milliseconds.insert(launcher.host_milliseconds().begin(),
                             launcher.host_milliseconds().end());
  }
  return traces;
}

}  // namespace hone::cuda
