#include "hone/base/os/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <utility>

#include "hone/base/error.hpp"

namespace hone {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> all;
  for (const auto& [name, value] : variables) all.push_back(fmt::format("{}={}", name, value));
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains({*entry, std::strcspn(*entry, "=")})) all.emplace_back(*entry);
  }
  return all;
}

}  // namespace

Child::Child(const std::vector<std::string>& command,
             const std::map<std::string, std::string>& variables) {
  std::vector<std::string> words = command;
  std::vector<std::string> settings = environment_with(variables);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw failure("cannot create a pipe: " + system_error_text());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  const int problem = posix_spawnp(&id_, words.at(0).c_str(), &actions, nullptr,
                                   pointers_to(words).data(), pointers_to(settings).data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (problem != 0) {
    close(ends[0]);
    throw failure(
        fmt::format("cannot start '{}': {}", command[0], std::generic_category().message(problem)));
  }
  pipe_ = ends[0];
}

Child::~Child() {
  kill();
  if (!end_) waitpid(id_, nullptr, 0);
  if (pipe_ >= 0) close(pipe_);
}

bool Child::receive(double seconds) {
  pollfd wanted{.fd = pipe_, .events = POLLIN};
  if (poll(&wanted, 1, static_cast<int>(1000 * seconds)) <= 0) return false;
  std::array<char, 4096> piece{};
  if (const ssize_t count = read(pipe_, piece.data(), piece.size()); count > 0) {
    unread_.append(piece.data(), count);
  } else {
    close(std::exchange(pipe_, -1));
  }
  return true;
}

std::optional<Child::End> Child::end() {
  int status = 0;
  if (!end_ && waitpid(id_, &status, WNOHANG) != 0)
    end_ = WIFSIGNALED(status) ? End{.signal = WTERMSIG(status)} : End{WEXITSTATUS(status)};
  return end_;
}

void Child::kill() {
  if (!end()) ::kill(id_, SIGKILL);
}

bool Child::End::was_killed() const { return signal == SIGKILL; }

std::string Child::End::describe() const {
  return signal == 0 ? fmt::format("status {}", status)
                     : fmt::format("signal {} ({})", signal, strsignal(signal));
}

// dlopen would find by its name only a library that has a soname.
bool has_loaded_library(const std::string& name) {
  std::string file = "lib" + name + ".so";
  const auto is_it = [](dl_phdr_info* loaded, size_t /*size*/, void* wanted) {
    return static_cast<int>(Path(loaded->dlpi_name).filename() ==
                            *static_cast<std::string*>(wanted));
  };
  return dl_iterate_phdr(is_it, &file) != 0;
}

void become_expendable() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::ofstream("/proc/self/oom_score_adj") << 1000;
}

}  // namespace hone
