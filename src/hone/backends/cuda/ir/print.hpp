#pragma once

// The IR as text, a line for each array or step, for people and for tests.

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// Each array must come after its sources.
std::string print(const std::vector<Array*>& arrays);
std::string print(const Program& program);

}  // namespace hone::compiler
