#include "hone/runtime/cache.hpp"

#include <algorithm>

#include "hone/base/file.hpp"
#include "hone/base/log.hpp"

namespace hone {
namespace {

namespace fs = std::filesystem;
using Clock = fs::file_time_type::clock;

std::optional<EngineFile> read_entry(const Path& path) {
  if (!fs::exists(path)) return std::nullopt;
  EngineFile file = read_engine(path);
  // The key is in the file too, so an entry under a wrong name is never served.
  if (!file.manifest || file.manifest->cache_key != path.stem()) {
    throw failure(fmt::format("the engine '{}' belongs to another build", path.string()));
  }
  return file;
}

std::optional<CacheEntry> examine(const fs::directory_entry& file) {
  std::error_code gone;  // another process may prune at the same time
  CacheEntry entry{.path = file.path(), .size = file.file_size(gone)};
  entry.idle_days = std::chrono::duration<double, std::chrono::days::period>(
                        Clock::now() - file.last_write_time(gone))
                        .count();
  if (gone) return std::nullopt;
  const Path extension = entry.path.extension();
  if (extension == ".kernels" || extension == ".shapes") return entry;
  if (extension == AtomicFile::kSuffix && entry.idle_days > 1) {
    entry.problem = "left by an interrupted write";
    return entry;
  }
  if (extension != ".engine") return std::nullopt;
  try {
    entry.manifest = read_entry(entry.path).value_or(EngineFile()).manifest;
  } catch (const Error& error) {
    entry.problem = error.summary();
  }
  return entry;
}

}  // namespace

Path default_cache_folder() {
  if (const auto folder = environment("HONE_CACHE")) return *folder;
  if (const auto folder = environment("XDG_CACHE_HOME")) return Path(*folder) / "hone";
  if (const auto folder = environment("HOME")) return Path(*folder) / ".cache" / "hone";
  return {};
}

EngineFile EngineCache::get_or_build(const std::string& key,
                                     const std::function<EngineFile()>& build,
                                     const std::function<void(const EngineFile&)>& check) const {
  if (folder_.empty()) return build();
  const Path path = folder_ / "hone-engines" / (key + ".engine");
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  std::optional<FileLock> lock;
  try {
    lock.emplace(with_suffix(path, ".lock"));
  } catch (const Error& error) {
    log_debug("{}", error.summary());  // a read-only cache can still be read
  }
  try {
    if (auto stored = read_entry(path)) {
      check(*stored);
      fs::last_write_time(path, Clock::now(), ignored);
      return *stored;
    }
  } catch (const Error& error) {
    log_warning("building again, since the cached copy is of no use: {}", error.summary());
  }
  EngineFile file = build();
  if (!file.manifest || file.manifest->status() == "failed") return file;
  file.manifest->cache_key = key;
  try {
    write_container(path, file);
  } catch (const Error& error) {
    log_warning(
        "the engine was not cached: {}; choose another folder with --cache, or pass --no-cache",
        error.summary());
  }
  return file;
}

std::vector<CacheEntry> EngineCache::entries() const {
  std::vector<CacheEntry> entries;
  std::error_code missing;
  for (const auto& file : fs::directory_iterator(folder_ / "hone-engines", missing)) {
    if (auto entry = examine(file)) entries.push_back(std::move(*entry));
  }
  std::ranges::sort(entries, {}, &CacheEntry::idle_days);
  return entries;
}

std::vector<CacheEntry> EngineCache::prune(const PruneRule& rule) const {
  std::vector<CacheEntry> removed;
  uint64_t total = 0;
  for (CacheEntry& entry : entries()) {
    if (entry.problem.empty()) total += entry.size;
    if (rule.everything || !entry.problem.empty() ||
        (rule.idle_days && entry.idle_days >= *rule.idle_days) ||
        (rule.total_size && total > *rule.total_size)) {
      fs::remove(entry.path);
      removed.push_back(std::move(entry));
    }
  }
  return removed;
}

Path EngineCache::kernel_cache(const std::string& name) const {
  return folder_.empty() ? Path() : folder_ / "hone-engines" / (name + ".kernels");
}

Path EngineCache::shape_record(const std::string& name) const {
  return kernel_cache(name).replace_extension(folder_.empty() ? "" : ".shapes");
}

}  // namespace hone
