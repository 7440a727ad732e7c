#include "hone/workflows/build.hpp"
#include "hone/base/log.hpp"
#include "hone/workflows/engines/build_engine.hpp"
#include "hone/workflows/files/outputs.hpp"
#include "hone/workflows/files/shipping.hpp"

namespace hone {

BuildResult execute(const BuildRequest& request) {
  const auto& [job, output] = request;
  BackendOptions options = builder_backend(job);
  if (options.name == "auto" && !job.build.targets.empty()) options.name = "tensorrt";
  options.build_only = options.name != "auto";

  check_output(job, output, OutputKind::Engine);
  check_shipping(job, output);
  const auto backend = open_backend(options);
  Workload workload(
      job, {}, backend->info().serves_every_shape ? Workload::Guess::Usual : Workload::Guess::None);
  if (backend->info().serves_every_shape) workload.open_unbounded_axes();
  const Built built = build_engine(workload, job, *backend);
  if (!built.miss) ship_engine(built.file, built.names, job, output);

  return {built.miss ? Path() : output, built.manifest(), built.cached, built.miss};
}

}  // namespace hone
