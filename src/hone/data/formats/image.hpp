#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hone/base/os/platform.hpp"

namespace hone {

/// Rows of red, green and blue levels.
struct Image {
  size_t width = 0;
  size_t height = 0;
  std::vector<uint16_t> pixels;
  /// The level of full brightness: 255, or 65535 for a 16-bit file.
  uint16_t white = 255;
};

/// Whether the ending is that of a JPEG or PNG.
bool is_image_name(const Path& path);

enum class ImageFormat { None, Readable, Other };

/// Goes by the file's first bytes, and failing those by its ending.
ImageFormat image_format(const Path& path);

/// What the pixels of a PNG with a palette become. A mask's classes are the indices, as grey
/// levels.
enum class Palette { Colours, Indices };

/// Decodes a JPEG or PNG, upright. Alpha is dropped.
Image read_image(const Path& path, Palette palette = Palette::Colours);
/// For an image of 8 bits.
std::string encode_jpeg(const Image& image);

/// A range of rows or columns.
struct PixelRange {
  size_t first = 0;
  size_t count = 0;
};

/// Bilinear with antialiasing, as Pillow and torchvision resize.
Image resize(const Image& image, size_t width, size_t height);
/// A part of that result, at the cost of the part alone.
Image resize(const Image& image, size_t width, size_t height, PixelRange columns, PixelRange rows);

}  // namespace hone
