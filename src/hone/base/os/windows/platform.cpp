#include "hone/base/os/platform.hpp"

#include <io.h>
#include <malloc.h>

#include <bit>

#include "hone/base/error.hpp"
#include "hone/base/log.hpp"
#include "hone/base/os/host.hpp"
#include "hone/base/os/windows/win32.hpp"

namespace hone {
namespace {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

}  // namespace

bool stderr_is_terminal() { return _isatty(_fileno(stderr)) != 0; }

size_t core_count() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  return GetProcessAffinityMask(GetCurrentProcess(), &own, &all) && own != 0 ? std::popcount(own)
                                                                             : 1;
}

Path library_folder() {
  static constexpr wchar_t kAnchor = 0;
  HMODULE module = nullptr;
  ensure(GetModuleHandleExW(
             GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
             &kAnchor, &module),
         "the library cannot find itself");
  return Path(file_of(module)).parent_path();
}

void release_free_memory() { _heapmin(); }

void keep_free_memory() {}  // its heap has no such setting

void lower_thread_priority() {
  SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL);
}

std::string system_name() { return "Windows"; }

Blob map_file(const Path& path) {
  const auto refuse = [&] {
    return bad_input(fmt::format("cannot read '{}': {}", path.string(), last_error_text()),
                     "check the path and the file's permissions");
  };
  const std::shared_ptr<void> file(
      CreateFileW(path.c_str(), GENERIC_READ, kShareAll, nullptr, OPEN_EXISTING, 0, nullptr),
      CloseHandle);
  LARGE_INTEGER size{};
  if (file.get() == INVALID_HANDLE_VALUE || !GetFileSizeEx(file.get(), &size)) throw refuse();
  if (size.QuadPart == 0) return {};
  const std::shared_ptr<void> mapping(
      CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr), CloseHandle);
  void* address = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0) : nullptr;
  if (address == nullptr) throw refuse();
  return {std::shared_ptr<void>(address, UnmapViewOfFile), address,
          static_cast<size_t>(size.QuadPart)};
}

// A new file takes its folder's access list.
void copy_ownership(const Path& /*from*/, const Path& /*to*/) {}

bool sync_file(std::FILE* file) { return std::fflush(file) == 0 && _commit(_fileno(file)) == 0; }

SharedLibrary::SharedLibrary(const Path& path) : path_(path), handle_(LoadLibraryW(path.c_str())) {
  if (handle_ == nullptr)
    throw Error(ErrorCode::Unavailable, {.cause = path.string() + ": " + last_error_text()});
}

void* SharedLibrary::find(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

// The file stays, as Windows would not let a waiter open one that is being removed.
FileLock::FileLock(const Path& path) : path_(path) {
  HANDLE file =
      CreateFileW(path.c_str(), GENERIC_WRITE, kShareAll, nullptr, OPEN_ALWAYS, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE)
    throw failure(fmt::format("cannot create '{}': {}", path.string(), last_error_text()));
  descriptor_ = to_number(file);
  OVERLAPPED start{};
  if (LockFileEx(file, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &start))
    return;
  log_info("Waiting for another process that is doing the same work");
  LockFileEx(file, LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, &start);
}

FileLock::~FileLock() { CloseHandle(to_handle(descriptor_)); }

}  // namespace hone
