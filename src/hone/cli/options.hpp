#pragma once

// The groups of flags that commands share.

#include <CLI/CLI.hpp>

#include <fmt/format.h>

#include <cmath>
#include <string>

#include "hone/base/text.hpp"
#include "hone/workflows/workflows.hpp"

namespace hone::cli {

/// What the flags of one command line add up to.
struct Arguments {
  Job job;
  TimingOptions timing;
  GateOptions gate;
  Path output;
  std::vector<Path> reports;
  /// The name map to read.
  Path real_names;
  std::optional<Verbosity> profiling;
  /// The whole command line, and if it is a sweep's child, its request.
  std::vector<std::string> words;
  Path step;
  std::vector<Path> plugins;
  bool no_cache = false;
  bool json = false;
  int verbosity = 0;
  std::string log_level;
};

/// An option whose text goes to `take`, which may throw Error.
CLI::Option* add_text(CLI::App& app, const std::string& names,
                      const std::function<void(const std::string&)>& take, const std::string& help);
CLI::Option* add_path(CLI::App& app, const std::string& names, Path& path, const std::string& help);

template <typename T>
CLI::Option* add_number(CLI::App& app, const std::string& names, T& target, double least,
                        double most, const std::string& help) {
  const auto take = [=, &target](const std::string& text) {
    constexpr bool kWhole = !std::is_same_v<T, double> && !std::is_same_v<T, std::optional<double>>;
    const auto number = parse_real(text);
    if (!number || std::isnan(*number) || *number < least || *number > most ||
        (kWhole && *number != std::floor(*number))) {
      throw bad_input(
          fmt::format("{} cannot be '{}'", names.substr(0, names.find(',')), text),
          fmt::format("give a {}number from {} to {}", kWhole ? "whole " : "", least, most));
    }
    target = static_cast<std::conditional_t<kWhole, int32_t, double>>(*number);
  };
  return add_text(app, names, take, help)->type_name("N");
}

void add_global_flags(CLI::App& app, Arguments& arguments);
void add_subject(CLI::App& app, Job& job, const std::string& help);
void add_dim_flag(CLI::App& app, Job& job, const std::string& help);
void add_shape_flags(CLI::App& app, Job& job);
void add_image_flags(CLI::App& app, Job& job);
void add_data_flags(CLI::App& app, Job& job);
void add_precision_flag(CLI::App& app, Job& job);
void add_conversion_flags(CLI::App& app, Job& job);
void add_backend_flag(CLI::App& app, Job& job);
void add_runtime_flags(CLI::App& app, Arguments& arguments);
void add_builder_flags(CLI::App& app, Job& job);
void add_timing_flags(CLI::App& app, TimingOptions& timing);
void add_mixed_shapes_flag(CLI::App& app, TimingOptions& timing);
/// All that a command needs which takes a model and may have to build it.
void add_build_flags(CLI::App& app, Arguments& args);
void add_no_verify(CLI::App& app, Job& job);
void add_shipping_flags(CLI::App& app, Arguments& arguments, bool engines);
void add_restore_flag(CLI::App& app, Arguments& arguments);
void add_limit_flags(CLI::App& app, Limits& limits);
void add_gate_flags(CLI::App& app, GateOptions& gate);

std::vector<Precision> parse_precisions(const std::vector<std::string>& names);

}  // namespace hone::cli
