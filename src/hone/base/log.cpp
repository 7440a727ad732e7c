#include "hone/base/log.hpp"

#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>

#include "hone/base/names.hpp"
#include "hone/base/platform.hpp"

namespace hone {
namespace {

constexpr Named<LogLevel> kLevels[] = {
    {"trace", LogLevel::Trace},     {"debug", LogLevel::Debug}, {"info", LogLevel::Info},
    {"warning", LogLevel::Warning}, {"error", LogLevel::Error}, {"off", LogLevel::Off},
};
constexpr const char* kEraseLine = "\r\x1b[K";

struct State {
  std::atomic<LogLevel> level = LogLevel::Info;
  std::mutex mutex;
  LogSink sink;
  std::string status;
};

// Never destroyed: vendor libraries log while the process exits.
State& state() {
  static auto* const instance = new State;
  return *instance;
}

}  // namespace

LogLevel parse_log_level(std::string_view name) { return parse_name(kLevels, name, "log level"); }

void set_log_level(LogLevel level) { state().level = level; }

bool log_enabled(LogLevel level) { return level >= state().level; }

void set_log_sink(LogSink sink) {
  const std::scoped_lock lock(state().mutex);
  state().sink = std::move(sink);
}

void log_message(LogLevel level, std::string_view message) {
  if (!log_enabled(level)) return;
  State& log = state();
  const std::scoped_lock lock(log.mutex);
  if (log.sink) {
    log.sink(level, message);
    return;
  }
  const std::string prefix = level == LogLevel::Info ? "" : name_of(kLevels, level) + ": ";
  const std::string line =
      fmt::format("{}{}{}\n{}", log.status.empty() ? "" : kEraseLine, prefix, message, log.status);
  std::fputs(line.c_str(), stderr);
}

void set_status_line(std::string_view text) {
  if (!log_enabled(LogLevel::Info) || !stderr_is_terminal()) return;
  State& log = state();
  const std::scoped_lock lock(log.mutex);
  if (log.sink) return;
  log.status = text;
  std::fputs((kEraseLine + log.status).c_str(), stderr);
}

}  // namespace hone
