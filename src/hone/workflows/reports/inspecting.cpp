// The reports of the commands that describe a file or this machine.

#include <fmt/format.h>

#include <cmath>

#include "hone/base/os/host.hpp"
#include "hone/base/parallel.hpp"
#include "hone/runtime/blockers.hpp"
#include "hone/workflows/reports/reports.hpp"
#include "hone/workflows/reports/sections.hpp"

namespace hone {
namespace {

void add_folds(Report& report, const Folds& folds) {
  if (!folds.empty()) report["folded_preprocessing"] = to_json(folds);
}

Json engine_record(const EngineDetails& engine) {
  const EngineFile& file = engine.file;
  Json record = {{"path", engine.path.string()},
                 {"size_bytes", file.bytes.size()},
                 {"backend", file.backend()}};
  if (file.plan)
    record.update(
        Json{{"built_by", builder_of(file.plan->header)}, {"targets", file.plan->header.targets}});
  if (const auto& manifest = file.manifest) {
    record.update(Json{{"built_by", manifest->backend_version},
                       {"built_on", manifest->device},
                       {"created", manifest->created},
                       {"model", manifest->model_name},
                       {"precision", to_string(manifest->precision)},
                       {"profiling_verbosity", to_string(manifest->options.verbosity)},
                       {"anonymized", manifest->anonymized}});
  }
  record["status"] = file.manifest ? file.manifest->status() : "unverified";
  record["loads"] = !engine.load_error;
  if (const auto& error = engine.load_error) {
    record.update(Json{{"load_error", error->summary()}, {"fix", error->detail().fix}});
  } else {
    record["context_memory_bytes"] = or_null(engine.info.value().context_memory);
  }
  return record;
}

Json entry_table(const std::vector<CacheEntry>& entries) {
  Json table = Json::array();
  for (const CacheEntry& entry : entries) {
    Json row = {{"key", entry.path.stem().string()},
                {"size_bytes", entry.size},
                {"idle_days", std::round(10 * entry.idle_days) / 10}};
    if (const auto& manifest = entry.manifest) {
      row.update(Json{{"status", manifest->status()},
                      {"model", manifest->model_name},
                      {"precision", to_string(manifest->precision)},
                      {"backend", manifest->backend_version},
                      {"device", manifest->device}});
    } else {
      row["status"] = entry.problem.empty() ? entry.path.extension().string().substr(1) : "broken";
      row["problem"] = entry.problem;
    }
    table.push_back(row);
  }
  return table;
}

}  // namespace

Report to_report(const ModelDetails& model) {
  Report report("inspect");
  report["model"] = {{"path", model.path.string()},
                     {"producer", model.producer},
                     {"ir_version", model.ir_version},
                     {"opset", model.opset},
                     {"nodes", model.nodes},
                     {"parameters", model.parameters},
                     {"weight_bytes", model.weight_bytes},
                     {"hash", model.hash},
                     {"flops", or_null(model.flops)},
                     {"flops_note", model.flops_note}};
  report["inputs"] = tensor_table(model.inputs);
  report["outputs"] = tensor_table(model.outputs);
  add_folds(report, model.folds);
  report["operators"] = Json::array();
  for (const auto& [op, count] : model.operators)
    report["operators"].push_back({{"op", op}, {"count", count}});
  if (!model.support) return report;
  report["support"] = {{"backend", model.support->backend},
                       {"backend_version", model.support->backend_version},
                       {"unsupported_nodes", model.support->unsupported.size()}};
  report["unsupported"] = Json::array();
  for (const UnsupportedNode& node : model.support->unsupported)
    report["unsupported"].push_back(
        {{"node", node.name}, {"op", node.op}, {"reason", node.reason}});
  if (model.support->unsupported.empty()) return report;
  for (const BlockingOperator& group : group_by_operator(model.support->unsupported))
    report["blockers"].push_back({{"op", group.op},
                                  {"nodes", group.nodes},
                                  {"first", group.node},
                                  {"reason", group.reason}});
  report.appendix.insert("unsupported");
  report.miss = unsupported_error(model.support->backend, model.support->unsupported);
  return report;
}

Report to_report(const EngineDetails& engine) {
  const EngineFile& file = engine.file;
  Report report("inspect");
  report["engine"] = engine_record(engine);
  if (const auto& info = engine.info) {
    report["inputs"] = tensor_table(info->inputs);
    report["outputs"] = tensor_table(info->outputs);
    report["profiles"] = profile_table(info->profiles);
  }
  if (file.manifest) add_folds(report, file.manifest->folds);
  if (!engine.load_error) report["layers"] = Json::array();
  for (const Layer& layer : engine.layers)
    report["layers"].push_back(
        {{"type", layer.type}, {"precision", layer.precision}, {"name", layer.name}});
  if (file.manifest) report["verification"] = to_json(file.manifest->verification);
  const Json metadata =
      Json::parse(file.plan ? file.plan->metadata : "", nullptr, /*allow_exceptions=*/false);
  if (metadata.is_object()) report["ultralytics"] = metadata;
  return report;
}

Report to_report(const CalibrationDetails& calibration) {
  const CalibrationCache& cache = calibration.cache;
  Report report("inspect");
  report["calibration"] = {{"path", calibration.path.string()},
                           {"title", cache.title},
                           {"tensors", cache.scales.size()}};
  if (const auto& companion = calibration.companion) {
    const Recipe& recipe = companion->recipe;
    report["calibration"].update(
        Json{{"model", companion->model_name},
             {"model_hash", companion->model_hash},
             {"precision", to_string(recipe.precision)},
             {"equalized_regions", recipe.factors.size()},
             {"nodes_kept_wide", recipe.keep_fp16.size() + recipe.keep_fp32.size()}});
  }
  report["scales"] = Json::array();
  for (const auto& [name, scale] : cache.scales)
    report["scales"].push_back({{"scale", scale}, {"range", 127 * scale}, {"tensor", name}});
  return report;
}

Report to_report(const ExposureInfo& exposure) {
  Report report("inspect");
  for (const auto& [what, exposed, detail] : exposure.items)
    report["exposure"].push_back(
        {{"what", what}, {"exposed", or_null(exposed)}, {"detail", detail}});
  report["file"] = {{"path", exposure.path.string()}, {"remark", exposure.remark}};
  return report;
}

Report to_report(const DevicesResult& result) {
  Report report("devices");
  report["system"] = {{"hone_version", hone_version()}, {"cores", core_count()}};
  if (result.no_gpu) report["system"]["no_gpu"] = *result.no_gpu;
  const auto first =
      std::ranges::find_if(result.backends, [](const auto& b) { return !b.obstacle; });
  if (first != result.backends.end()) report["system"]["default_backend"] = first->name;
  report["gpus"] = Json::array();
  for (const DeviceInfo& gpu : result.gpus) {
    report["gpus"].push_back(
        {{"index", gpu.index},
         {"name", gpu.name},
         {"compute_capability",
          fmt::format("{}.{}", gpu.compute_capability / 10, gpu.compute_capability % 10)},
         {"memory_bytes", gpu.total_memory},
         {"cuda", gpu.cuda_version}});
  }
  for (const auto& [name, info, obstacle] : result.backends) {
    Json row = {{"name", name}, {"available", !obstacle}};
    if (info) row.update(Json{{"version", info->version}, {"providers", info->providers}});
    if (obstacle) row["reason"] = *obstacle;
    report["backends"].push_back(row);
  }
  return report;
}

Report to_report(const CacheResult& result) {
  uint64_t size = 0;
  for (const CacheEntry& entry : result.entries) size += entry.size;
  Report report("cache");
  if (result.removed) report["removed"] = entry_table(*result.removed);
  report["cache"] = {
      {"folder", result.folder.string()}, {"entries", result.entries.size()}, {"size_bytes", size}};
  if (!result.removed) report["entries"] = entry_table(result.entries);
  report.miss = result.miss;
  return report;
}

}  // namespace hone
