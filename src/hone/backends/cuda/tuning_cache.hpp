#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include <atomic>
#include "hone/base/os/platform.hpp"

namespace hone::compiler {

/// Cubins and the results of autotuning, for one GPU and one set of libraries. An engine file holds
/// the entries that it used, and the file on disk all. Safe to use from several threads.
class TuningCache {
 public:
  explicit TuningCache(std::string machine) : machine_(std::move(machine)) {}

  std::optional<std::string> find(const std::string& key);
  void put(const std::string& key, std::string value);
  /// If several threads ask for one key, only one makes it.
  std::string find_or_make(const std::string& key, const std::function<std::string()>& make);

  /// Entries of other machines are kept, and never found. Throws if the bytes are damaged.
  void merge(std::string_view bytes);
  /// The entries that were found or put since forget_uses().
  std::string used_entries();
  void forget_uses();

  /// A cache that cannot be read or written costs a warning. An empty path does nothing.
  void read_cache(const Path& path);
  void write_cache(const Path& path);
  /// Has read_cache() wait until an entry is missing.
  void fall_back_on(const Path& path) { fallback_ = path; }
  bool has_missed() const { return missed_; }

 private:
  using Entries = std::map<std::string, std::map<std::string, std::string>>;  // by machine and key

  std::optional<std::string> look_up(const std::string& key);

  std::string machine_;
  std::mutex mutex_;
  std::condition_variable made_;
  Entries entries_;
  std::set<std::string> making_;
  std::set<std::string> used_;
  bool changed_ = false;
  Path fallback_;
  std::once_flag fell_back_;
  std::atomic<bool> missed_ = false;
};

}  // namespace hone::compiler
