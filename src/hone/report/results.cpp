#include "hone/report/results.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/base/names.hpp"
#include "hone/timing/noise.hpp"

namespace hone {
namespace {

constexpr Named<Status> kStatuses[] = {
    {"verified", Status::Verified},     {"unverified", Status::Unverified},
    {"inaccurate", Status::Inaccurate}, {"timing only", Status::TimingOnly},
    {"skipped", Status::Skipped},       {"failed", Status::Failed},
    {"killed", Status::Killed},         {"out of memory", Status::OutOfMemory}};

template <typename Row, typename Visit>
void each_field(Row& r, const Visit& visit) {
  visit("name", r.name);
  visit("backend", r.backend);
  visit("backend_version", r.backend_version);
  visit("device", r.device);
  visit("precision", r.precision);
  visit("batch", r.batch);
  visit("streams", r.streams);
  visit("shapes", r.shapes);
  visit("status", r.status);
  visit("reason", r.reason);
  visit("winner", r.winner);
  visit("pareto", r.pareto);
  visit("over_limit", r.over_limit);
  visit("runs", r.runs);
  visit("mean_ms", r.mean_ms);
  visit("p50_ms", r.p50_ms);
  visit("p99_ms", r.p99_ms);
  visit("noise_percent", r.noise_percent);
  visit("end_to_end_ms", r.end_to_end_ms);
  visit("samples_per_second", r.samples_per_second);
  visit("memory_bytes", r.memory_bytes);
  visit("power_watts", r.power_watts);
  visit("energy_per_sample_joules", r.energy_per_sample_joules);
  visit("temperature_celsius", r.temperature_celsius);
  visit("clock_mhz", r.clock_mhz);
  visit("metric", r.metric);
  visit("score", r.score);
  visit("drop", r.drop);
  visit("max_error", r.max_error);
  visit("cosine", r.cosine);
  visit("build_seconds", r.build_seconds);
  visit("engine", r.engine);
  visit("warnings", r.warnings);
  visit("percentiles_ms", r.percentiles_ms);
  visit("limits", r.limits);
}

Json written(Status status) { return to_string(status); }
Json written(const std::string& text) { return text.empty() ? Json() : Json(text); }
template <typename T>
Json written(const std::optional<T>& value) {
  return or_null(value);
}
template <typename T>
Json written(const T& value) {
  return value;
}

void read(const Json& json, Status& status) {
  status = parse_name(kStatuses, json.get<std::string>(), "status");
}
template <typename T>
void read(const Json& json, std::optional<T>& value) {
  value = json.get<T>();
}
template <typename T>
void read(const Json& json, T& value) {
  json.get_to(value);
}

Result::Figure if_finite(double value) {
  return std::isfinite(value) ? Result::Figure(value) : std::nullopt;
}

// The worst of all outputs. One that is not finite leaves the figure unknown.
Result::Figure worst(const std::vector<OutputDifference>& differences,
                     double OutputDifference::* figure, double sign) {
  Result::Figure found;
  for (const OutputDifference& difference : differences) {
    const double value = difference.*figure;
    if (!std::isfinite(value)) return std::nullopt;
    if (!found || sign * value > sign * *found) found = value;
  }
  return found;
}

}  // namespace

std::string to_string(Status status) { return name_of(kStatuses, status); }

void Result::add(const Manifest& manifest) {
  precision = to_string(manifest.precision);
  build_seconds = manifest.build_seconds;
  const Verification& verification = manifest.verification;
  status = verification.verified() ? Status::Verified : Status::Unverified;
  if (verification.status == Verification::Status::Failed) status = Status::Inaccurate;
  if (verification.timing_only) status = Status::TimingOnly;
  if (status != Status::Verified) reason = verification.reason;
  limits = verification.limits;
  const auto& found = manifest.findings.accuracy;
  if (!found) return;
  max_error = worst(found->differences, &OutputDifference::max_error, 1);
  cosine = worst(found->differences, &OutputDifference::cosine, -1);
  if (!found->metric) return;
  metric = found->metric->name;
  score = if_finite(found->metric->candidate);
  drop = if_finite(found->metric->drop);
}

void Result::add(const Timing& timing, int64_t samples) {
  const Distribution& latency = timing.compute.latency;
  std::vector<double> medians;
  for (const Phase& part : timing.compute.parts) medians.push_back(part.latency.p50);
  batch = samples;
  runs = latency.count;
  mean_ms = latency.mean;
  p50_ms = latency.p50;
  p99_ms = latency.p99;
  if (const auto noise = noise_of(medians)) noise_percent = 100 * *noise;
  end_to_end_ms = timing.end_to_end.latency.p50;
  samples_per_second = timing.compute.batches_per_second * static_cast<double>(samples);
  percentiles_ms = latency.percentiles;
}

void Result::add(const Error& error) {
  reason = error.summary();
  status = error.code() == ErrorCode::Inaccurate ? Status::Inaccurate : Status::Failed;
  // As CUDA, TensorRT, cuDNN, cuBLAS, ONNX Runtime and the C++ library put it.
  if (contains_any(lowercase(reason), {"out of memory", "outofmemory", "insufficient memory",
                                       "alloc_failed", "failed to allocate", "bad_alloc"}))
    status = Status::OutOfMemory;
}

Json to_json(const Result& result) {
  Json row;
  each_field(result, [&](const char* key, const auto& field) { row[key] = written(field); });
  return row;
}

Json to_json(const Results& results) {
  Json table = Json::array();
  for (const Result& result : results) table.push_back(to_json(result));
  return table;
}

Result result_from_json(const Json& row) {
  const auto damaged = [](const std::string& how) {
    return bad_input("a row of the results is damaged: " + how,
                     "restore the file, or make it again");
  };
  Result result;
  each_field(result, [&](const char* key, auto& field) {
    try {
      if (const Json value = row.value(key, Json()); !value.is_null()) read(value, field);
    } catch (const Json::exception&) {
      throw damaged(fmt::format("its {} has the wrong type", key));
    }
  });
  if (result.name.empty()) throw damaged("it has no name");
  if (result.timed() && !(result.p50_ms > 0 && result.p99_ms > 0 && result.samples_per_second > 0))
    throw damaged(fmt::format("the times of '{}' are not all above 0", result.name));
  return result;
}

Results results_of(const Report& report) {
  Results results;
  for (const Json& row : report.sections.value("results", Json::array()))
    results.push_back(result_from_json(row));
  return results;
}

}  // namespace hone
