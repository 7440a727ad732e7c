#pragma once

// The groups of flags that commands share.

#include <CLI/CLI.hpp>

#include <string>

#include "hone/workflows/workflows.hpp"

namespace hone::cli {

/// What the flags of one command line add up to.
struct Arguments {
  Job job;
  TimingOptions timing;
  Path output;
  bool no_cache = false;
  bool json = false;
  int verbosity = 0;
  std::string log_level;
};

/// An option whose text goes to `take`, which may throw Error.
CLI::Option* add_text(CLI::App& app, const std::string& names,
                      const std::function<void(const std::string&)>& take, const std::string& help);
CLI::Option* add_path(CLI::App& app, const std::string& names, Path& path, const std::string& help);

void add_global_flags(CLI::App& app, Arguments& arguments);
void add_subject(CLI::App& app, Job& job, const std::string& help);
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

}  // namespace hone::cli
