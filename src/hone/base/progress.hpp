#pragma once

#include <chrono>
#include <string>

namespace hone {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// The time now, in UTC and ISO 8601.
std::string timestamp();

/// A progress bar on the terminal for as long as it lives, or else a line in the log now and then.
/// Use it from one thread.
class Progress {
 public:
  Progress(std::string label, size_t total);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(size_t steps = 1);

 private:
  static constexpr double kEntrySeconds = 15;

  std::string label_;
  size_t total_;
  size_t done_ = 0;
  Stopwatch clock_;
  double next_draw_ = 0.3;  // short work shows nothing
  double next_entry_ = kEntrySeconds;
};

}  // namespace hone
