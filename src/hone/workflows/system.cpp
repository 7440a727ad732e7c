// What this machine has: back ends, GPUs and cached engines.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/workflows/workflows.hpp"

namespace hone {
namespace {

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

Json totals(const Path& folder, const std::vector<CacheEntry>& entries) {
  uint64_t size = 0;
  for (const CacheEntry& entry : entries) size += entry.size;
  return {{"folder", folder.string()}, {"entries", entries.size()}, {"size_bytes", size}};
}

}  // namespace

Report devices(const BackendOptions& options) {
  Report report("devices");
  report["system"] = {{"hone_version", hone_version()}, {"cores", core_count()}};
  report["gpus"] = Json::array();
  try {
    for (const DeviceInfo& gpu : list_gpus()) {
      report["gpus"].push_back(
          {{"index", gpu.index},
           {"name", gpu.name},
           {"compute_capability",
            fmt::format("{}.{}", gpu.compute_capability / 10, gpu.compute_capability % 10)},
           {"memory_bytes", gpu.total_memory},
           {"cuda", gpu.cuda_version}});
    }
  } catch (const Error& error) {
    report["system"]["no_gpu"] = error.summary();
  }
  for (const std::string& name : backend_names()) {
    Json row = {{"name", name}, {"available", false}};
    try {
      const auto backend =
          open_backend({.name = name, .device = options.device, .build_only = true});
      row.update(
          Json{{"version", backend->info().version}, {"providers", backend->info().providers}});
      backend->check_runs();
      row["available"] = true;
      if (!report["system"].contains("default_backend")) report["system"]["default_backend"] = name;
    } catch (const Error& error) {
      row["reason"] = error.summary();
    }
    report["backends"].push_back(row);
  }
  return report;
}

Report list_cache(const Path& folder, bool must_be_whole) {
  const std::vector<CacheEntry> entries = EngineCache(folder).entries();
  Report report("cache");
  report["cache"] = totals(folder, entries);
  report["entries"] = entry_table(entries);
  const auto broken = std::ranges::count_if(
      entries, [](const CacheEntry& entry) { return !entry.problem.empty(); });
  if (must_be_whole && broken > 0) {
    report.miss = failure(fmt::format("{} of {} cache entries are broken", broken, entries.size()),
                          "remove them with 'hone cache prune'; they are also rebuilt when needed");
  }
  return report;
}

Report prune_cache(const Path& folder, const PruneRule& rule) {
  const EngineCache cache(folder);
  Report report("cache");
  report["removed"] = entry_table(cache.prune(rule));
  report["cache"] = totals(folder, cache.entries());
  return report;
}

}  // namespace hone
