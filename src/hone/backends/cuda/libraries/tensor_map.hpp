#pragma once

#include "hone/backends/cuda/ir/program.hpp"

namespace hone::cuda {

/// The 128 bytes that stand for the map in a kernel's arguments.
std::string encode(const compiler::TensorMap& map, compiler::Point& point, void* buffer);

}  // namespace hone::cuda
