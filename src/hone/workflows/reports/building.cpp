// The reports of the commands that write a model or an engine.

#include "hone/base/names.hpp"
#include "hone/workflows/files/shipping.hpp"
#include "hone/workflows/reports/reports.hpp"
#include "hone/workflows/reports/sections.hpp"

namespace hone {
namespace {

using Outcome = OptimizeCandidate::Outcome;

constexpr Named<Outcome> kOutcomes[] = {
    {"winner", Outcome::Winner},         {"slower", Outcome::Slower},
    {"inaccurate", Outcome::Inaccurate}, {"unverified", Outcome::Unverified},
    {"failed", Outcome::Failed},         {"skipped", Outcome::Skipped}};

void add_manifest(Report& report, const Manifest& manifest) {
  report["profiles"] = profile_table(manifest.options.profiles);
  report.sections.update(to_sections(manifest.findings, manifest.verification, manifest.folds));
  if (const auto& accuracy = manifest.findings.accuracy) add_worst_samples(report, *accuracy);
}

Json candidate_row(const OptimizeCandidate& candidate, bool has_mix, bool has_tokens) {
  const auto& timing = candidate.timing;
  const AccuracySummary accuracy =
      candidate.manifest ? candidate.manifest->findings.accuracy.value_or(AccuracySummary())
                         : AccuracySummary();
  Json row = {
      {"backend", candidate.backend},
      {"precision", to_string(candidate.precision)},
      {"result", name_of(kOutcomes, candidate.outcome)},
      {"p50_ms", timing ? Json(timing->compute.latency.p50) : Json()},
      {"p99_ms", timing ? Json(timing->compute.latency.p99) : Json()},
      {"drop", accuracy.metric ? Json(accuracy.metric->drop) : Json()},
      {"cosine", accuracy.differences.empty() ? Json() : Json(accuracy.differences[0].cosine)}};
  if (has_mix)
    row["mix_ms"] = candidate.mixed ? Json(candidate.mixed->repeated.latency.mean) : Json();
  if (has_tokens) {
    row["weights"] =
        candidate.weights == DType::Undefined ? Json() : Json(precision_name(candidate.weights));
    row["token_ms"] = candidate.tokens ? Json(candidate.tokens->token_ms) : Json();
  }
  row["reason"] = candidate.reason;
  return row;
}

// By a list of what may stay, so that a section which is added later does not leak.
Report public_part(const Report& whole) {
  Report report(whole.command);
  report.appendix = whole.appendix;
  for (const auto& [name, section] : whole.sections.items()) {
    if (is_one_of(name, {"candidates", "differences", "engine", "folded_preprocessing",
                         "generation", "metric", "mix", "output", "preprocessing", "profiles",
                         "results", "system", "timing", "verification", "winner"}))
      report[name] = section;
  }
  if (whole.miss)
    report.miss =
        Error(whole.miss->code(), {.cause = "the details are left out of an anonymised report"});
  return report;
}

}  // namespace

Report to_report(const BuildResult& result) {
  const Manifest& manifest = result.manifest;
  Report report("build");
  report["engine"] = {{"path", result.path.empty() ? Json() : Json(result.path.string())},
                      {"size_bytes", manifest.engine_size},
                      {"backend", manifest.backend},
                      {"backend_version", manifest.backend_version},
                      {"device", manifest.device},
                      {"precision", to_string(manifest.precision)},
                      {"cached", result.cached},
                      {"build_seconds", manifest.build_seconds}};
  report.miss = result.miss;
  add_manifest(report, manifest);
  return report;
}

Report to_report(const ConvertResult& result) {
  Report report("convert");
  report.sections = to_sections(result.findings, result.verification, result.folds);
  report.miss = result.miss;
  if (const auto& accuracy = result.findings.accuracy) add_worst_samples(report, *accuracy);
  if (!result.path.empty())
    report["output"] = {{"path", result.path.string()}, {"size_bytes", result.size_bytes}};
  return report;
}

Report to_report(const OptimizeResult& result) {
  Report report("optimize");
  report["candidates"] = Json::array();
  const auto mixed = std::ranges::find_if(
      result.candidates, [](const OptimizeCandidate& x) { return x.mixed.has_value(); });
  const bool has_tokens = std::ranges::any_of(
      result.candidates, [](const OptimizeCandidate& x) { return x.tokens.has_value(); });
  for (const OptimizeCandidate& candidate : result.candidates)
    report["candidates"].push_back(
        candidate_row(candidate, mixed != result.candidates.end(), has_tokens));
  if (mixed != result.candidates.end()) report["mix"] = mix_record(mixed->mixed.value());
  if (const auto& winner = result.winner) {
    const OptimizeCandidate& candidate = result.candidates.at(winner->candidate);
    const Manifest& manifest = candidate.manifest.value();
    add_manifest(report, manifest);
    report["timing"] = timing_table(candidate.timing.value(), result.batch);
    if (candidate.tokens) report["generation"] = generation_record(*candidate.tokens);
    report["winner"] = {{"backend", candidate.backend},
                        {"backend_version", manifest.backend_version},
                        {"device", manifest.device},
                        {"precision", to_string(candidate.precision)},
                        {"p50_ms", candidate.timing.value().compute.latency.p50},
                        {"engine", winner->engine.string()},
                        {"onnx", winner->onnx.string()},
                        {"report", winner->report.string()},
                        {"page", winner->page.string()}};
    report.sections.update(to_json(winner->layers));
  }
  report["results"] = to_json(result.results);
  report["system"] = to_json(result.system);
  report.appendix.insert({"layers", "layer_errors", "results", "notes", "system"});
  report.miss = result.miss;
  return report;
}

Report to_report(const ExportResult& result) {
  const TritonConfig& config = result.config;
  Report report("export");
  report["triton"] = {{"name", config.name},
                      {"backend", config.backend},
                      {"max_batch_size", config.max_batch},
                      {"preferred_batch_size", or_null(config.preferred_batch)},
                      {"no_batching", or_null(result.no_batching)},
                      {"config", result.config_path.string()},
                      {"model", result.model_folder.string()}};
  return report;
}

Report to_anonymous_report(BuildResult result) {
  result.manifest.verification = anonymous(result.manifest.verification);
  return public_part(to_report(result));
}

Report to_anonymous_report(ConvertResult result) {
  result.verification = anonymous(result.verification);
  return public_part(to_report(result));
}

Report to_anonymous_report(OptimizeResult result) {
  for (OptimizeCandidate& candidate : result.candidates) {
    if (candidate.outcome != Outcome::Slower && candidate.outcome != Outcome::Skipped)
      candidate.reason.clear();
    if (auto& manifest = candidate.manifest)
      manifest->verification = anonymous(manifest->verification);
  }
  for (Result& row : result.results) row.reason.clear();
  return public_part(to_report(result));
}

std::pair<Path, Path> winner_files_in(const Report& report) {
  const Json winner = report.sections.value("winner", Json::object());
  return {winner.value("engine", ""), winner.value("onnx", "")};
}

}  // namespace hone
