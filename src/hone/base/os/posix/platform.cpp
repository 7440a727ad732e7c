#include "hone/base/os/platform.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "hone/base/error.hpp"
#include "hone/base/log.hpp"
#include "hone/base/os/host.hpp"

namespace hone {

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

size_t core_count() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return 1;
  return CPU_COUNT(&cores);
}

Path library_folder() {
  static constexpr char kAnchor = 0;
  Dl_info info{};
  ensure(dladdr(&kAnchor, &info) != 0, "the library cannot find itself");
  return weakly_canonical(std::filesystem::absolute(info.dli_fname).parent_path());
}

void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void keep_free_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // the most that it takes
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
#endif
}

// On Linux, niceness belongs to a thread.
void lower_thread_priority() {
  constexpr int kStep = 5;
  const auto thread = static_cast<id_t>(gettid());
  setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + kStep);
}

std::string system_name() {
  utsname name{};
  uname(&name);
  return fmt::format("{} {} {}", name.sysname, name.release, name.machine);
}

Blob map_file(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  void* address = MAP_FAILED;
  if (descriptor >= 0 && fstat(descriptor, &status) == 0) {
    address = status.st_size == 0
                  ? nullptr
                  : mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  }
  const std::string reason = system_error_text();
  if (descriptor >= 0) close(descriptor);
  if (address == MAP_FAILED) {
    throw bad_input(fmt::format("cannot read '{}': {}", path.string(), reason),
                    "check the path and the file's permissions");
  }
  if (address == nullptr) return {};
  const auto size = static_cast<size_t>(status.st_size);
  return {std::shared_ptr<void>(address, [size](void* p) { munmap(p, size); }), address, size};
}

void copy_ownership(const Path& from, const Path& to) {
  struct stat old{};
  if (stat(from.c_str(), &old) != 0 || chown(to.c_str(), old.st_uid, old.st_gid) == 0) return;
  std::ignore = chown(to.c_str(), static_cast<uid_t>(-1), old.st_gid);
}

bool sync_file(std::FILE* file) { return std::fflush(file) == 0 && fsync(fileno(file)) == 0; }

SharedLibrary::SharedLibrary(const Path& path)
    : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw Error(ErrorCode::Unavailable, {.cause = dlerror()});
}

void* SharedLibrary::find(const char* name) const { return dlsym(handle_, name); }

FileLock::FileLock(const Path& path) : path_(path) {
  while (true) {
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) {
      throw failure(fmt::format("cannot create '{}': {}", path.string(), system_error_text()));
    }
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) return;  // no locks on this file system; writes stay atomic
      log_info("Waiting for another process that is doing the same work");
      flock(descriptor_, LOCK_EX);
    }
    // The last holder removes the file, so a lock counts only on the file that is there now.
    struct stat held{};
    if (fstat(descriptor_, &held) != 0 || held.st_nlink > 0) return;
    close(descriptor_);
  }
}

FileLock::~FileLock() {
  unlink(path_.c_str());
  close(descriptor_);
}

}  // namespace hone
