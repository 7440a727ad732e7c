#pragma once

#include "hone/base/os/platform.hpp"

namespace hone::tensorrt {

/// TensorRT's builder opens its resources by their bare names, and has no run path to find them by.
/// This opens those in `folder` by the same names, after which the loader knows them. It works
/// where the run path of the caller's own library has that folder.
void open_builder_resources(const Path& folder);

}  // namespace hone::tensorrt
