#include "support/simulated_steps.hpp"

#include <algorithm>

#include "hone/backends/cuda/buckets/cover.hpp"
#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/backends/cuda/rewrite/steps.hpp"
#include "hone/runtime/decoding/step_engine.hpp"
#include "hone/verify/reference.hpp"
#include "support/simulator.hpp"

namespace hone::test {
namespace {

std::optional<compiler::StepForm> form_of(const Model& model, const Profile& profile) {
  return compiler::step_form(compiler::prepare_for_lowering(model, false).model, {profile});
}

compiler::Cover cover_of(const Model& steps, const Profile& profile, compiler::Target target) {
  target.steps = true;
  return compiler::cover(steps, profile, compiler::dimensions_within(steps, profile), target);
}

class StepContext final : public Context {
 public:
  StepContext(const std::shared_ptr<const Engine>& engine, const ContextOptions& options,
              std::optional<size_t> candidate)
      : Context(engine, options),
        candidate_(candidate),
        cover_(cover_of(*engine->graph(), engine->info().profiles[options.profile],
                        {.effort = candidate ? 2 : 0})) {}

  DeviceTensor output(const std::string& name) const override {
    return {outputs_.at(name).shape(), outputs_.at(name).values<char>().data()};
  }

 private:
  void rebind(Stream& /*stream*/) override {}
  std::vector<LayerTime> time_layers(Stream& /*stream*/, int /*runs*/) override { return {}; }

  void launch(Stream& /*stream*/) override {
    TensorMap inputs;
    for (const TensorSpec& spec : engine_->info().inputs) {
      const auto& [shape, data] = inputs_.at(spec.name);
      inputs[spec.name] = {
          spec.type, shape,
          Blob(std::string(static_cast<const char*>(data), byte_size(spec.type, shape)))};
    }
    compiler::Point point(cover_.dimensions.values_if_related(input_shapes()).value());
    const auto part = std::ranges::find_if(cover_.parts, [&](const compiler::Cover::Part& own) {
      return own.program.bucket->holds(point);
    });
    ensure(part != cover_.parts.end(), "no program serves a step");
    const compiler::Program* program = &part->program;
    const Simulator& simulator =
        simulators_.try_emplace(program, std::vector{program}).first->second;
    outputs_ = simulator.run(*program, inputs,
                             candidate_ ? Simulator::Way::Candidates : Simulator::Way::OwnKernels,
                             candidate_.value_or(0), point.dimensions());
  }

  std::optional<size_t> candidate_;
  compiler::Cover cover_;
  std::map<const compiler::Program*, Simulator> simulators_;
  TensorMap outputs_;
};

class StepEngine final : public Engine {
 public:
  StepEngine(compiler::StepForm form, std::optional<size_t> candidate)
      : Engine(open_cpu()), model_(std::move(form.model)), candidate_(candidate) {
    info_ = {model_.inputs(), model_.outputs(), form.profiles};
  }

  std::vector<Layer> layers() const override { return {}; }
  const Model* graph() const override { return &model_; }
  std::unique_ptr<Context> create_context(const ContextOptions& options) const override {
    return std::make_unique<StepContext>(shared_from_this(), options, candidate_);
  }

 private:
  Model model_;
  std::optional<size_t> candidate_;
};

class DecoderEngine final : public Engine, public OffersSteps {
 public:
  DecoderEngine(const Model& model, const Profile& profile, std::optional<size_t> candidate)
      : Engine(open_cpu()), whole_(open_emulator()->compile(model, {.profiles = {profile}})) {
    info_ = whole_->info();
    if (auto form = form_of(model, profile))
      steps_ = std::make_shared<StepEngine>(std::move(*form), candidate);
  }

  std::vector<Layer> layers() const override { return {}; }
  std::shared_ptr<const Engine> step_engine() const override { return steps_; }
  std::unique_ptr<Context> create_context(const ContextOptions& options) const override {
    return whole_->create_context(options);
  }

 private:
  std::shared_ptr<Engine> whole_, steps_;
};

}  // namespace

std::shared_ptr<Engine> with_simulated_steps(const Model& model, const Profile& profile,
                                             std::optional<size_t> candidate) {
  return std::make_shared<DecoderEngine>(model, profile, candidate);
}

std::vector<compiler::Program> step_programs(const Model& model, const Profile& profile,
                                             const compiler::Target& target) {
  const compiler::StepForm form = form_of(model, profile).value();
  std::vector<compiler::Program> programs;
  for (auto& part : cover_of(form.model, form.profiles[0], target).parts)
    programs.push_back(std::move(part.program));
  return programs;
}

}  // namespace hone::test
