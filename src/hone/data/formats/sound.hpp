#pragma once

#include <vector>

#include "hone/base/os/platform.hpp"

namespace hone {

bool is_sound_name(const Path& path);
/// The mean of the file's channels, from -1 to 1, at `rate` samples a second.
std::vector<float> read_sound(const Path& path, int rate);

}  // namespace hone
