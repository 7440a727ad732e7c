#include "hone/workflows/reports/sections.hpp"

namespace hone {

Json tensor_table(const std::vector<TensorSpec>& specs) {
  Json table = Json::array();
  for (const TensorSpec& spec : specs) {
    Json shape = spec.dims ? Json::array() : Json();
    for (const Dim& dim : spec.dims.value_or(Dims()))
      shape.push_back(dim.name.empty() ? Json(dim.size) : Json(dim.name));
    table.push_back({{"name", spec.name}, {"type", to_string(spec.type)}, {"shape", shape}});
  }
  return table;
}

Json profile_table(const std::vector<Profile>& profiles) {
  Json table = Json::array();
  for (size_t i = 0; i < profiles.size(); ++i) {
    for (const auto& [name, range] : profiles[i]) {
      table.push_back({{"profile", i},
                       {"input", name},
                       {"min_shape", range.min},
                       {"opt_shape", range.opt},
                       {"max_shape", range.max}});
    }
  }
  return table;
}

Json subject_record(const SubjectInfo& subject) {
  const auto& manifest = subject.manifest;
  const bool doubtful = manifest && !manifest->verification.verified();
  return {{"path", subject.path.string()},
          {"backend", subject.backend.name},
          {"backend_version", subject.backend.version},
          {"device", subject.device},
          {"precision", manifest ? Json(to_string(manifest->precision)) : Json()},
          {"status", manifest ? Json(manifest->status()) : Json()},
          {"reason", doubtful ? Json(manifest->verification.reason) : Json()},
          {"timing_only", manifest && manifest->verification.timing_only ? Json(true) : Json()},
          {"folded_inputs", subject.folded_inputs.empty() ? Json() : Json(subject.folded_inputs)}};
}

Json generation_record(const TokenTiming& tokens) {
  return {{"prompt_tokens", tokens.prompt_tokens},
          {"new_tokens", tokens.new_tokens},
          {"first_token_ms", tokens.first_token_ms},
          {"token_ms", tokens.token_ms},
          {"tokens_per_second", 1000 / tokens.token_ms},
          {"bandwidth_percent", or_null(tokens.bandwidth_percent)}};
}

Json mix_record(const MixedTiming& mixed) {
  return {{"runs", mixed.all.latency.count},
          {"distinct_shapes", mixed.distinct_shapes},
          {"smallest", shapes_text(mixed.smallest)},
          {"largest", shapes_text(mixed.largest)},
          {"memory_growth_bytes", std::max<int64_t>(mixed.memory_growth, 0)}};
}

void add_worst_samples(Report& report, const AccuracySummary& accuracy) {
  if (accuracy.worst_samples.empty()) return;
  report["worst_samples"] = to_json(accuracy.worst_samples);
  if (!report.miss) report.appendix.insert("worst_samples");
}

Json phase_row(const std::string& name, const Phase& phase) {
  const Distribution& t = phase.latency;
  return {{"phase", name},
          {"runs", t.count},
          {"min_ms", t.min},
          {"mean_ms", t.mean},
          {"deviation_ms", t.deviation},
          {"p50_ms", t.p50},
          {"p90_ms", t.p90},
          {"p95_ms", t.p95},
          {"p99_ms", t.p99},
          {"batches_per_second", phase.batches_per_second}};
}

Json timing_table(const Timing& timing, int64_t batch) {
  Json table = Json::array();
  for (const auto& [name, phase] :
       {std::pair{"compute", timing.compute}, {"end_to_end", timing.end_to_end}}) {
    table.push_back(phase_row(name, phase));
    table.back()["samples_per_second"] = phase.batches_per_second * static_cast<double>(batch);
  }
  return table;
}

}  // namespace hone
