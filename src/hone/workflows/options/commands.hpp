#pragma once

// The options of each command, bound to its request.

#include "hone/workflows/options/option.hpp"

namespace hone {

Options options_of(struct OptimizeRequest& request);
Options options_of(struct ConvertRequest& request);
Options options_of(struct BuildRequest& request);
Options options_of(struct RunRequest& request);
Options options_of(struct GenerateRequest& request);
Options options_of(struct InspectRequest& request);
Options options_of(struct BenchmarkRequest& request);
Options options_of(struct SweepRequest& request);
Options options_of(struct ReopenRequest& request);
Options options_of(struct ExportRequest& request);
Options options_of(struct AccuracyRequest& request);
Options options_of(struct DevicesRequest& request);
Options options_of(struct CacheRequest& request);

}  // namespace hone
