#include "hone/workflows/int8_cache.hpp"

#include <algorithm>
#include <set>

#include "hone/base/file.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/text.hpp"
#include "hone/data/calibration_cache.hpp"

namespace hone {
namespace {

constexpr std::string_view kFormat = "hone-calibration";
constexpr int kVersion = 1;
constexpr const char* kOtherModelFix =
    "give this model a cache path of its own, and --data to calibrate with";

// A cache records no model, so its tensor names have to tell.
void check_names(const CalibrationCache& cache, const Path& path, const Project& project,
                 const Model& prepared) {
  std::set<std::string> needed;
  for (const Site& site : find_sites(prepared)) {
    for (const Use& use : site.operands) needed.insert(use.node->input(use.index)->name());
  }
  std::vector<std::string> missing;
  std::ranges::copy_if(needed, std::back_inserter(missing),
                       [&](const auto& name) { return !cache.scales.contains(name); });
  if (missing.empty()) return;
  const std::string gap =
      fmt::format("no scale for {} of the {} tensors that '{}' needs: {}", missing.size(),
                  needed.size(), project.name(), quoted_list(missing, 3));
  if (2 * missing.size() >= needed.size()) {
    throw bad_input(fmt::format("the calibration cache '{}' belongs to another model; it has {}",
                                path.string(), gap),
                    kOtherModelFix);
  }
  log_warning("'{}' has {}; their readers are not quantised", path.string(), gap);
}

}  // namespace

Path companion_path(const Path& cache) { return with_suffix(cache, ".hone.json"); }

std::optional<CacheCompanion> read_companion(const Path& cache) {
  const Path path = companion_path(cache);
  if (!std::filesystem::exists(path)) return std::nullopt;
  const Json json =
      parse_document(read_file(path, "calibration file").view(), kFormat, kVersion, path.string());
  try {
    return CacheCompanion{json.at("model").at("name"), json.at("model").at("hash"),
                          json.at("cache_hash"), recipe_from_json(json.at("recipe"))};
  } catch (const Json::exception& error) {
    throw bad_input(fmt::format("'{}' is damaged: {}", path.string(), error.what()),
                    "restore it, or remove it and use the scales alone");
  }
}

bool read_int8_cache(const Path& path, const Project& project, const Model& prepared,
                     Recipe& recipe) {
  const CalibrationCache cache =
      parse_calibration_cache(read_file(path, "calibration cache").view(), path.string());
  const auto companion = read_companion(path);
  if (companion && companion->model_hash != project.hash()) {
    throw bad_input(fmt::format("the calibration cache '{}' belongs to another model, '{}' (hash "
                                "{:.8}), not to '{}' (hash {:.8})",
                                path.string(), companion->model_name, companion->model_hash,
                                project.name(), project.hash()),
                    kOtherModelFix);
  }
  if (!companion || companion->cache_hash != hash_bytes(to_text(cache))) {
    if (companion)
      log_warning("'{}' was changed after '{}' was written, so only its scales are used",
                  path.string(), companion_path(path).string());
    check_names(cache, path, project, prepared);
    recipe.scales = cache.scales;
    return false;
  }
  const Recipe& stored = companion->recipe;
  if (stored.precision != recipe.precision) {
    throw bad_input(fmt::format("the calibration cache '{}' was made for {}, not {}", path.string(),
                                to_string(stored.precision), to_string(recipe.precision)),
                    "keep one cache for each precision");
  }
  recipe.keep_fp32.insert(stored.keep_fp32.begin(), stored.keep_fp32.end());
  recipe.keep_fp16.insert(stored.keep_fp16.begin(), stored.keep_fp16.end());
  recipe.peaks = stored.peaks;
  recipe.scales = stored.scales;
  recipe.means = stored.means;
  recipe.factors = stored.factors;
  return true;
}

void write_int8_cache(const Path& path, const Project& project, const Recipe& recipe) {
  // These scales are for the model as the user has it. TensorRT's calibrators want one for every
  // tensor, so those that Hone does not quantise get their peak.
  CalibrationCache cache;
  for (const auto& [name, peak] : recipe.peaks.by_tensor) {
    if (peak > 0) cache.scales[name] = peak / 127;
  }
  for (const auto& [name, scale] : recipe.scales) cache.scales[name] = scale;
  for (const auto& [name, scale] : recipe.scales) cache.scales.erase(equalized_name(name));
  const std::string text = to_text(cache);
  Json json = new_document(kFormat, kVersion);
  json["model"] = {{"name", project.name()}, {"hash", project.hash()}};
  json["cache_hash"] = hash_bytes(text);
  json["recipe"] = to_json(recipe);
  AtomicFile file(path);
  file.write(text);
  file.finish();
  write_file(companion_path(path), to_text(json, -1) + "\n");
  file.commit();
}

}  // namespace hone
