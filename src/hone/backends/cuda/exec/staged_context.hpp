#pragma once

#include "hone/backends/cuda/exec/engine.hpp"

namespace hone::cuda {

/// For an engine whose sizes depend on data. Its enqueue() waits for each measurement.
std::unique_ptr<Context> create_staged_context(const CudaEngine& engine,
                                               const ContextOptions& options);

/// Has such an engine make these runs, and leaves out those whose inputs the model does not take.
/// It adds the times of the parts on the host, at the first run that has each.
std::vector<compiler::Trace> trace_runs(const CudaEngine& engine,
                                        const std::vector<TensorMap>& runs,
                                        std::map<std::string, double>& host_milliseconds);

}  // namespace hone::cuda
