#pragma once

#include <span>

#include "hone/backends/cuda/ir/program.hpp"

namespace hone::test {

/// Expects at least one kernel, and machine code from NVRTC for each distinct source. Marks the
/// test as skipped in a build without NVRTC.
void expect_to_compile(std::span<const compiler::Kernel> kernels, int compute_capability);

}  // namespace hone::test
