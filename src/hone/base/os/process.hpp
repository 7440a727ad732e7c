#pragma once

// Other processes, and signals to this one.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/os/platform.hpp"

namespace hone {

/// A running program, whose output and errors come through one pipe. Killed if it outlives this.
class Child {
 public:
  /// The program is looked for on the PATH. Throws if it cannot be started.
  explicit Child(const std::vector<std::string>& command,
                 const std::map<std::string, std::string>& variables = {});
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// The next line, unless none comes within `seconds`.
  std::optional<std::string> read_line(double seconds);

  struct End {
    int status = 0;
    /// The signal that ended it, or 0.
    int signal = 0;

    /// As the kernel ends a process for want of memory.
    bool was_killed() const;
    std::string describe() const;
  };
  /// Nothing while it runs.
  std::optional<End> end();
  void kill();

 private:
  /// Adds to `unread_`, or closes the pipe at its end. False if nothing happens within `seconds`.
  bool receive(double seconds);

  int id_ = -1;
  int pipe_ = -1;
  std::string unread_;
  std::optional<End> end_;
};

/// While one lives, Ctrl-C and a request to terminate are noted instead of ending the process.
class Interrupts {
 public:
  Interrupts();
  ~Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;

  static bool noted();

 private:
  std::map<int, void (*)(int)> former_;
};

/// The name is without the system's prefix and ending.
bool has_loaded_library(const std::string& name);

/// Has this process end with its parent, and be the first that is killed for want of memory.
void become_expendable();

}  // namespace hone
