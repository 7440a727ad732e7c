#include "support/simulated_model.hpp"

#include <algorithm>

#include "hone/backends/cuda/lower/host_parts.hpp"
#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/backends/cuda/passes/pipeline.hpp"

namespace hone::test {

SimulatedModel::SimulatedModel(const Model& model, const std::optional<Profile>& profile,
                               compiler::Target target)
    : prepared_(compiler::prepare_for_lowering(model, false).model),
      staging_(prepared_, profile),
      target_(std::move(target)) {}

SimulatedModel::SimulatedModel(const compiler::PackedModel& packed, const Profile& profile)
    : prepared_(packed.model.clone()), staging_(prepared_, profile), target_({.effort = 0}) {}

TensorMap SimulatedModel::run(const TensorMap& inputs, int64_t number, int64_t context) {
  start(inputs, number, context);
  for (;;) {
    if (auto outputs = resume()) return *outputs;
    simulate_new_programs({this});
  }
}

void SimulatedModel::start(const TensorMap& inputs, int64_t number, int64_t context) {
  inputs_ = inputs;
  trace_ = {shapes_of(inputs), {{compiler::kDrawKey, {number, context}}}};
}

std::optional<TensorMap> SimulatedModel::resume() {
  try {
    run_stages(staging_, trace_);
  } catch (const NotSimulated&) {
    return std::nullopt;
  }
  return run_.value().outputs();
}

void SimulatedModel::simulate_new_programs(const std::vector<SimulatedModel*>& models) {
  std::vector<const compiler::Program*> programs;
  for (const SimulatedModel* model : models) programs.push_back(&model->entries_.front().program);
  const auto simulator = std::make_shared<const Simulator>(programs);
  for (SimulatedModel* model : models) model->entries_.front().simulator = simulator;
}

void SimulatedModel::allow_host() {
  target_.on_host = compiler::nodes_for_host(prepared_, compiler::find_unsupported(prepared_));
}

size_t SimulatedModel::whole_programs() const {
  return std::ranges::count_if(entries_,
                               [](const Entry& entry) { return !entry.program.is_probe; });
}

const compiler::Program* SimulatedModel::select(const compiler::Trace& trace) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    const compiler::Program& program = entry.program;
    const bool has_served =
        program.is_probe && trace.measured.contains(program.measurements.back().key);
    return !has_served && staging_.match(program, trace);
  });
  if (found == entries_.end()) {
    // An engine takes no measurement unless the graph shows that it may need one.
    entries_.push_front({compiler::runs_in_stages(prepared_) || !target_.on_host.empty()
                             ? staging_.compile(trace, target_)
                             : compiler::compile(prepared_, trace.shapes, target_)});
    throw NotSimulated();
  }
  entries_.splice(entries_.begin(), entries_, found);
  return &run_.emplace(found->program).program;
}

bool SimulatedModel::run_stage(size_t stage, const Shape& values) {
  entries_.front().simulator->run_stage(run_.value(), inputs_, stage, values, way);
  return true;
}

}  // namespace hone::test
