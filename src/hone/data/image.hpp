#pragma once

#include <cstdint>
#include <vector>

#include "hone/base/platform.hpp"

namespace hone {

/// Rows of red, green and blue bytes.
struct Image {
  size_t width = 0;
  size_t height = 0;
  std::vector<uint8_t> pixels;
};

bool is_image_name(const Path& path);
/// Decodes a JPEG or PNG, upright. Alpha is dropped and 16-bit samples keep their high byte.
Image read_image(const Path& path);

/// Bilinear with antialiasing, as Pillow and torchvision resize.
Image resize(const Image& image, size_t width, size_t height);

}  // namespace hone
