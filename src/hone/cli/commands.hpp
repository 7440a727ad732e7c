#pragma once

#include <functional>
#include <span>

#include "hone/cli/options.hpp"

namespace hone::cli {

/// Runs a command whose flags have been read. A step of a sweep has no report to show.
using Action = std::function<std::optional<Report>()>;

struct Command {
  const char* name;
  const char* help;
  const char* example;
  Action (*define)(CLI::App&, Arguments&);
};

std::span<const Command> commands();

// Those that time, and what they share with the others.
Action define_benchmark(CLI::App& app, Arguments& args);
Action define_sweep(CLI::App& app, Arguments& args);
Action define_report(CLI::App& app, Arguments& args);

template <typename T>
std::shared_ptr<T> shared(T value = {}) {
  return std::make_shared<T>(std::move(value));
}

}  // namespace hone::cli
