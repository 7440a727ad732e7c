#pragma once

// The table "results": a row for each engine that was to be timed. Rankings, gates, charts and
// merges work on it alone, whichever command made it.

#include <optional>
#include <string>
#include <vector>

#include "hone/report/report.hpp"
#include "hone/runtime/manifest.hpp"
#include "hone/timing/latency.hpp"

namespace hone {

enum class Status {
  Verified,
  Unverified,
  Inaccurate,
  TimingOnly,
  Skipped,
  Failed,
  Killed,
  OutOfMemory
};

std::string to_string(Status status);

/// What is unknown is absent or empty. docs/report.schema.json explains each field.
struct Result {
  using Figure = std::optional<double>;

  std::string name;
  std::string backend, backend_version, device, precision;
  std::optional<int64_t> batch, streams;
  std::string shapes;
  Status status = Status::Unverified;
  std::string reason;
  bool winner = false;
  bool pareto = false;
  /// Why a verified engine may not win.
  std::string over_limit;

  std::optional<int64_t> runs;
  Figure mean_ms, p50_ms, p99_ms, noise_percent, end_to_end_ms, samples_per_second;
  std::optional<int64_t> memory_bytes;
  Figure power_watts, energy_per_sample_joules, temperature_celsius, clock_mhz;
  /// Those of the build's check, in words.
  std::string limits;
  std::string metric;
  Figure score, drop, max_error, cosine;
  Figure build_seconds;
  std::string engine;
  std::vector<std::string> warnings;
  std::vector<double> percentiles_ms;

  bool timed() const { return p50_ms.has_value(); }
  /// Fills in what the engine's build has recorded.
  void add(const Manifest& manifest);
  void add(const Timing& timing, int64_t samples);
  void add(const Error& error);
};

using Results = std::vector<Result>;

Json to_json(const Result& result);
Json to_json(const Results& results);
/// Throws Error if a field has the wrong type.
Result result_from_json(const Json& row);
inline void read_json(const Json& row, Result& result) { result = result_from_json(row); }
/// Empty if the report has none.
Results results_of(const Report& report);

}  // namespace hone
