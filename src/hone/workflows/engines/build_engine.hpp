#pragma once

// From a job to a loaded engine, through the cache.

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "hone/passes/anonymize.hpp"
#include "hone/precision/conversion.hpp"
#include "hone/runtime/engine_file.hpp"
#include "hone/verify/workload.hpp"

namespace hone {

class SharedBuilds;

struct Built {
  EngineFile file;
  /// Null if nothing needed it loaded, or if it cannot be loaded here.
  std::shared_ptr<Engine> engine;
  bool cached = false;
  std::optional<Error> miss;
  /// If the job anonymises. The manifest here is still whole.
  NameMap names;

  const Manifest& manifest() const { return file.manifest.value(); }
};

/// Converts, builds and verifies, or finds that done in the cache.
Built build_engine(Workload& workload, const Job& job, const Backend& backend);
Built build_engine(Workload& workload, const Job& job, const Backend& backend,
                   SharedBuilds& shared);
/// Holds the engine to its limits on the inputs of a real run, which are those of the workload's
/// model. If it misses them, returns one that has learned from that run, or throws.
std::optional<Built> rebuild_if_wrong(Workload& workload, const Job& job, const Backend& backend,
                                      const Built& built, const TensorMap& inputs);

/// Changes with everything that can change the engine or its verdict.
std::string build_key(const Workload& workload, const Job& job, const BackendInfo& backend);
/// The graph that an engine was built from.
Model converted_model(const Model& source, const Manifest& manifest);

/// The graph that an engine holds. A TensorRT plan has none.
Model graph_in(const EngineFile& file);

/// The options for a back end that is to load what the job itself builds. The host code in a
/// version-compatible plan is then this TensorRT's own, and is trusted.
BackendOptions builder_backend(const Job& job);

}  // namespace hone
