#pragma once

#include <optional>
#include <string>
#include <vector>

namespace hone::cli {

/// What to write in place of each of trtexec's flags among `words`, if there is one.
std::optional<std::string> advice_on_trtexec_flags(const std::vector<std::string>& words);

}  // namespace hone::cli
