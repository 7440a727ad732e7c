#pragma once

// Every call into the operating system that the standard library lacks.

#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>

#include "hone/base/blob.hpp"

namespace hone {

using Path = std::filesystem::path;

/// The variable's value, unless it is unset or empty.
std::optional<std::string> environment(const char* name);
bool stderr_is_terminal();
/// The cores that this process may use.
size_t core_count();
/// Whether this CPU multiplies uint8 by int8 into 16-bit sums that saturate: x86 without VNNI.
bool cpu_saturates_int8();
/// The folder that holds Hone's own library.
Path library_folder();
/// The cause of the latest failed system call.
std::string system_error_text();
/// Gives memory that the allocator holds but does not use back to the system.
void release_free_memory();
/// Has the allocator hold on to it until then, as each page costs a fault to get again. That is the
/// whole process's setting, and so for a program of Hone's own.
void keep_free_memory();
/// Lets other threads go first when cores are scarce. It cannot be undone.
void lower_thread_priority();

Blob map_file(const Path& path);
/// Gives `to` the owner and group of `from`, as far as this process may.
void copy_ownership(const Path& from, const Path& to);
/// Forces a file's bytes to the disk.
bool sync_file(std::FILE* file);

/// A library that stays loaded until the process ends, as vendors' exit handlers require.
class SharedLibrary {
 public:
  /// Throws ErrorCode::Unavailable with the loader's reason.
  explicit SharedLibrary(const Path& path);

  template <typename Function>
  Function* symbol(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }
  bool has(const char* name) const;

 private:
  /// Null if it is missing.
  void* find(const char* name) const;
  void* address(const char* name) const;

  Path path_;
  void* handle_;
};

/// Excludes other holders, in this and other processes. A holder that dies releases it.
class FileLock {
 public:
  explicit FileLock(const Path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  Path path_;
  int descriptor_ = -1;
};

}  // namespace hone
