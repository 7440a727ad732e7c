#pragma once

#include "hone/base/file.hpp"
#include "hone/provider/runner.hpp"
#include "hone/workflows/engine_series.hpp"

namespace hone::provider {

/// A fused node: its engines, and what builds more of them. Safe to run from several threads.
class Part final : public OrtNodeComputeInfo {
 public:
  Part(Wiring wiring, std::shared_ptr<Gpu> gpu, bool cuda_graph, const OrtLogger* logger);

  /// These two are for before the first run. That engine stays, whatever is built later.
  void pin(const std::shared_ptr<const Engine>& engine);
  void keep_building(EngineSeries series, std::unique_ptr<TemporaryFolder> its_files);

 private:
  void run(OrtKernelContext* kernel);
  std::shared_ptr<Runner> find(const ShapeMap& shapes);
  std::shared_ptr<Runner> build(const Request& request);
  TensorMap read_inputs(const Request& request) const;

  const Wiring wiring_;
  const std::shared_ptr<Gpu> gpu_;
  const bool cuda_graph_;
  const OrtLogger* logger_;
  std::shared_ptr<Runner> pinned_;

  std::mutex building_;
  std::optional<EngineSeries> series_;
  std::unique_ptr<TemporaryFolder> files_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Runner>> later_;  // the newest last
};

}  // namespace hone::provider
