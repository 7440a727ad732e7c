#pragma once

#include <vector>

#include "hone/backends/tensorrt/library.hpp"

namespace hone::tensorrt {

std::vector<UnsupportedNode> find_unsupported(const Model& model, bool open_values);
/// `timing_cache` may be empty, and RTX has none.
Blob build_plan(const Model& model, const BuildOptions& options, const Path& timing_cache);

}  // namespace hone::tensorrt
