#pragma once

// The edge at which typed results become reports, and saved reports become typed again. No other
// part of the workflows knows a report's keys; docs/report.schema.json lists them.

#include "hone/passes/anonymize.hpp"
#include "hone/report/report.hpp"
#include "hone/workflows/accuracy.hpp"
#include "hone/workflows/benchmark/benchmark.hpp"
#include "hone/workflows/build.hpp"
#include "hone/workflows/cache.hpp"
#include "hone/workflows/convert.hpp"
#include "hone/workflows/devices.hpp"
#include "hone/workflows/export/triton.hpp"
#include "hone/workflows/generate/generate.hpp"
#include "hone/workflows/inspect.hpp"
#include "hone/workflows/optimize.hpp"
#include "hone/workflows/reopen.hpp"
#include "hone/workflows/run.hpp"
#include "hone/workflows/sweep/sweep.hpp"

namespace hone {

Report to_report(const BuildResult& result);
Report to_report(const ConvertResult& result);
Report to_report(const OptimizeResult& result);
Report to_report(const ExportResult& result);
Report to_report(const RunResult& result);
Report to_report(const GenerateResult& result);
Report to_report(const AccuracyResult& result);
Report to_report(const SubjectTiming& result);
Report to_report(const SpeedComparison& result);
Report to_report(const SweepResult& result);
Report to_report(const ReopenResult& result);
Report to_report(const ModelDetails& model);
Report to_report(const EngineDetails& engine);
Report to_report(const CalibrationDetails& calibration);
Report to_report(const ExposureInfo& exposure);
Report to_report(const DevicesResult& result);
Report to_report(const CacheResult& result);

template <typename... Results>
Report to_report(const std::variant<Results...>& result) {
  return std::visit([](const auto& held) { return to_report(held); }, result);
}

// These leave out whatever names the model, its data or its inner nodes.
Report to_anonymous_report(BuildResult result);
Report to_anonymous_report(ConvertResult result);
Report to_anonymous_report(OptimizeResult result);

/// Puts real names in place of made-up ones, and warns of those that the map lacks.
void restore_names(Report& report, const NameMap& names);

/// Nothing unless it is a sweep's. Throws Error if it is damaged.
std::optional<SweepResult> sweep_in(const Report& report);
/// The engine and the ONNX file that a report of `optimize` names, or empty paths.
std::pair<Path, Path> winner_files_in(const Report& report);
/// Takes an earlier gate's table and miss out of the report.
void drop_gate(Report& report);

}  // namespace hone
