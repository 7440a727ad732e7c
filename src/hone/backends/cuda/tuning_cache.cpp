#include "hone/backends/cuda/tuning_cache.hpp"

#include "hone/base/bytes.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"

namespace hone::compiler {
namespace {

// Magic, version (4 bytes), the hash of the rest (32 digits); then for each entry its machine, key
// and value, each after its length (8 bytes).
constexpr std::string_view kMagic = "HONETUN\n";
constexpr uint32_t kVersion = 1;
constexpr size_t kHeaderSize = 44;

void append(std::string& bytes, std::initializer_list<std::string_view> fields) {
  for (const std::string_view field : fields)
    bytes.append(bytes_of(uint64_t{field.size()})).append(field);
}

std::string with_header(const std::string& body) {
  return fmt::format("{}{}{}{}", kMagic, bytes_of(kVersion), hash_bytes(body), body);
}

}  // namespace

std::optional<std::string> TuningCache::find(const std::string& key) {
  if (auto value = look_up(key)) return value;
  missed_ = true;
  std::call_once(fell_back_, [&] { read_cache(fallback_); });
  return look_up(key);
}

std::optional<std::string> TuningCache::look_up(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto& own = entries_[machine_];
  const auto found = own.find(key);
  if (found == own.end()) return std::nullopt;
  used_.insert(key);
  return found->second;
}

void TuningCache::put(const std::string& key, std::string value) {
  const std::scoped_lock lock(mutex_);
  entries_[machine_][key] = std::move(value);
  used_.insert(key);
  changed_ = true;
}

std::string TuningCache::find_or_make(const std::string& key,
                                      const std::function<std::string()>& make) {
  {
    std::unique_lock lock(mutex_);
    made_.wait(lock, [&] { return making_.insert(key).second; });
  }
  const std::shared_ptr<void> turn(nullptr, [&](void*) {
    const std::scoped_lock lock(mutex_);
    making_.erase(key);
    made_.notify_all();
  });
  if (auto value = find(key)) return *value;
  std::string value = make();
  put(key, value);
  return value;
}

void TuningCache::merge(std::string_view bytes) {
  const auto damaged = [] { return bad_input("its tuning results are damaged", "build it again"); };
  if (bytes.size() < kHeaderSize || !bytes.starts_with(kMagic))
    throw bad_input("it holds no tuning results", "name another file");
  if (const auto version = read_number<uint32_t>(bytes, 8); version > kVersion)
    throw bad_input(
        fmt::format("it has format version {}, and this Hone reads up to {}", version, kVersion),
        "upgrade Hone");
  std::string_view rest = bytes.substr(kHeaderSize);
  if (hash_bytes(rest) != bytes.substr(12, 32)) throw damaged();
  const auto field = [&] {
    if (rest.size() < 8 || read_number<uint64_t>(rest, 0) > rest.size() - 8) throw damaged();
    std::string text(rest.substr(8, read_number<uint64_t>(rest, 0)));
    rest.remove_prefix(8 + text.size());
    return text;
  };
  const std::scoped_lock lock(mutex_);
  while (!rest.empty()) {
    auto& entries = entries_[field()];
    const std::string key = field();
    entries.emplace(key, field());
  }
}

std::string TuningCache::used_entries() {
  const std::scoped_lock lock(mutex_);
  std::string body;
  for (const std::string& key : used_) append(body, {machine_, key, entries_[machine_].at(key)});
  return with_header(body);
}

void TuningCache::forget_uses() {
  const std::scoped_lock lock(mutex_);
  used_.clear();
}

void TuningCache::read_cache(const Path& path) {
  try {
    if (std::filesystem::is_regular_file(path)) merge(map_file(path).view());
  } catch (const Error& error) {
    log_warning("the tuning cache '{}' is left out: {}", path.string(), error.summary());
  }
}

void TuningCache::write_cache(const Path& path) {
  if (path.empty() || !changed_) return;
  try {
    std::error_code ignored;
    std::filesystem::create_directories(path.parent_path(), ignored);
    const FileLock turn(with_suffix(path, ".lock"));
    // What others have added meanwhile stays, and a file that is not ours is not replaced.
    if (std::filesystem::is_regular_file(path) && std::filesystem::file_size(path) > 0)
      merge(map_file(path).view());
    const std::scoped_lock lock(mutex_);
    std::string body;
    for (const auto& [machine, entries] : entries_) {
      for (const auto& [key, value] : entries) append(body, {machine, key, value});
    }
    write_file(path, with_header(body));
    changed_ = false;
  } catch (const Error& error) {
    log_warning("the tuning cache '{}' was not saved: {}; delete it, or name another",
                path.string(), error.summary());
  }
}

}  // namespace hone::compiler
