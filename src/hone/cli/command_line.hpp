#pragma once

#include <optional>

#include "hone/cli/options.hpp"

namespace hone::cli {

/// Reads `args.words`, which start with the program's name, and runs the command. There is no
/// report if they only ask for help.
std::optional<Report> execute(Arguments& args);

}  // namespace hone::cli
