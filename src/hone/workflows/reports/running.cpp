// The reports of the commands that run a model or an engine.

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/workflows/reports/reports.hpp"
#include "hone/workflows/reports/sections.hpp"

namespace hone {
namespace {

void add_range(Json& row, const Tensor& tensor) {
  std::vector<float> numbers = to_floats(tensor);
  const size_t non_finite =
      std::erase_if(numbers, [](float value) { return !std::isfinite(value); });
  if (!numbers.empty())
    row.update(Json{{"min", std::ranges::min(numbers)}, {"max", std::ranges::max(numbers)}});
  row["nan_count"] = non_finite;
}

Json relation_row(const SpeedComparison::Relation& relation) {
  const Ratio& ratio = relation.ratio;
  const char* side = (ratio.value > 1) == relation.more_is_better ? "better" : "worse";
  return {{"name", relation.name},
          {"against", relation.against},
          {"measure", relation.measure},
          {"value", relation.value},
          {"ratio", ratio.value},
          {"ratio_95_interval", ratio.noise ? Json{ratio.low(), ratio.high()} : Json()},
          {"verdict", ratio.is_clear() ? side : "too close to call"}};
}

}  // namespace

Report to_report(const RunResult& result) {
  Report report("run");
  report["subject"] = subject_record(result.subject);
  if (result.preprocessing) add_preprocessing(report.sections, *result.preprocessing);
  report["inputs"] = tensor_table(result.inputs);
  report["outputs"] = tensor_table(result.outputs);
  for (size_t i = 0; i < result.outputs.size(); ++i)
    add_range(report["outputs"][i], result.values.at(result.outputs[i].name));
  if (!result.path.empty()) report["output"] = {{"path", result.path.string()}};
  return report;
}

Report to_report(const GenerateResult& result) {
  Report report("generate");
  report["subject"] = subject_record(result.subject);
  report["speed"] = {{"first_token_ms", result.first_token_ms},
                     {"tokens_per_second", or_null(result.tokens_per_second)}};
  for (const char* table : {"texts", "tokens"}) report[table] = Json::array();
  for (const GenerateResult::Text& text : result.texts) {
    report["texts"].push_back({{"source", text.source},
                               {"tokens", text.tokens.size()},
                               {"ended", text.ended},
                               {"text", text.text}});
    report["tokens"].push_back({{"ids", text.tokens}});
  }
  report.appendix = {"tokens"};
  return report;
}

Report to_report(const AccuracyResult& result) {
  Report report("accuracy");
  report["reference"] = subject_record(result.reference);
  report["candidate"] = subject_record(result.candidate);
  report["data"] = {{"source", result.data}, {"samples", result.samples}};
  if (result.preprocessing) add_preprocessing(report.sections, *result.preprocessing);
  add_accuracy(report.sections, result.accuracy);
  report.miss = result.miss;
  add_worst_samples(report, result.accuracy);
  if (const auto& budget = result.budget) {
    report["budget"] = {{"met", budget->met},
                        {"reason", budget->reason},
                        {"limits", budget->limits},
                        {"uncertainty", or_null(budget->uncertainty)}};
  }
  if (result.first_wrong_node) report["first_wrong_node"] = to_json(*result.first_wrong_node);
  return report;
}

Report to_report(const SubjectTiming& result) {
  const Result& row = result.result;
  Report report("benchmark");
  report["subject"] = subject_record(result.subject);
  report["inputs"] = tensor_table(result.inputs);
  report["setup"] = {{"batch", or_null(row.batch)},
                     {"streams", or_null(row.streams)},
                     {"gpu_memory_bytes", result.on_gpu ? or_null(row.memory_bytes) : Json()},
                     {"context_memory_bytes", or_null(result.context_memory)}};
  report["timing"] = timing_table(result.timing, row.batch.value());
  if (const auto& mixed = result.mixed) {
    report["mixed_shapes"] = {
        phase_row("first_of_a_shape", mixed->first), phase_row("repeated_shape", mixed->repeated),
        phase_row("all", mixed->all), phase_row("stall_of_a_new_shape", mixed->stall)};
    report["mix"] = mix_record(*mixed);
  }
  if (result.tokens) report["generation"] = generation_record(*result.tokens);
  report.sections.update(to_json(result.layers));
  report["results"] = to_json(Results{row});
  report["system"] = to_json(result.system);
  report.appendix = {"system"};
  add_gate(report, result.gate);
  return report;
}

Report to_report(const SpeedComparison& result) {
  Report report("benchmark");
  report["subjects"] = Json::array();
  for (const auto& [path, row] : result.finishers) {
    report["subjects"].push_back({{"name", row.name},
                                  {"path", path.string()},
                                  {"precision", row.precision},
                                  {"shapes", row.shapes},
                                  {"device", row.device},
                                  {"backend_version", row.backend_version}});
  }
  report["results"] = to_json(result.results);
  report["ratios"] = Json::array();
  for (const auto& relation : result.relations) report["ratios"].push_back(relation_row(relation));
  report["verdict"] = {{"winner", or_null(result.winner)}, {"summary", result.summary}};
  report["system"] = to_json(result.system);
  report.appendix = {"system"};
  report.miss = result.miss;
  add_gate(report, result.gate);
  return report;
}

}  // namespace hone
