#pragma once

#include "hone/cli/commands.hpp"

namespace hone::cli {

/// The command that prints a shell's completion for all of `root`.
Action define_completion(CLI::App& app, const CLI::App& root);

}  // namespace hone::cli
