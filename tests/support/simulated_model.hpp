#pragma once

#include <list>

#include "hone/backends/cuda/buckets/packed_model.hpp"
#include "support/simulator.hpp"

namespace hone::test {

/// Any model in the simulator, also one whose sizes depend on data. It compiles programs as its
/// runs need them, as an engine does.
class SimulatedModel : private compiler::StageRunner {
 public:
  explicit SimulatedModel(const Model& model, const std::optional<Profile>& profile = std::nullopt,
                          compiler::Target target = {.effort = 0});

  SimulatedModel(const compiler::PackedModel& packed, const Profile& profile);

  /// Lets the nodes that have no kernel run in ONNX Runtime.
  void allow_host();
  /// Run 0 has frozen noise.
  TensorMap run(const TensorMap& inputs, int64_t number = 0, int64_t context = 0);

  // The same in steps, so that the host's compiler can take the kernels of many models at once.
  void start(const TensorMap& inputs, int64_t number = 0, int64_t context = 0);
  /// Nothing if the run needs a program that has no simulator yet.
  std::optional<TensorMap> resume();
  static void simulate_new_programs(const std::vector<SimulatedModel*>& models);

  /// Those that give the outputs, and so no probes.
  size_t whole_programs() const;
  /// That of the last run.
  const compiler::Program& program() const { return entries_.front().program; }
  const compiler::Trace& trace() const { return trace_; }
  const compiler::Staging& staging() const { return staging_; }

  Simulator::Way way = Simulator::Way::OwnKernels;

 private:
  struct Entry {
    compiler::Program program;
    std::shared_ptr<const Simulator> simulator;
  };
  struct NotSimulated {};

  const compiler::Program* select(const compiler::Trace& trace) override;
  bool run_stage(size_t stage, const Shape& values) override;
  void await_stage() override {}
  void* host_memory(size_t buffer, size_t bytes) override {
    return run_.value().memory_of(buffer, bytes);
  }

  Model prepared_;
  compiler::Staging staging_;
  compiler::Target target_;
  std::list<Entry> entries_;  // the current one first
  TensorMap inputs_;
  compiler::Trace trace_;
  std::optional<Simulator::Run> run_;
};

}  // namespace hone::test
