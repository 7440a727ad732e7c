#include "hone/metrics/thumbnail.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "hone/base/convert.hpp"

namespace hone {
namespace {

using Colour = std::array<int, 3>;

constexpr Colour kYellow{255, 240, 0};
constexpr Colour kColours[] = {{0, 160, 255},  {255, 60, 60}, {0, 200, 100}, {255, 130, 0},
                               {190, 80, 255}, {0, 210, 210}, {255, 90, 190}};

Colour colour_of(int64_t label) {
  return kColours[static_cast<size_t>(label) % std::size(kColours)];
}

void tint(Image& image, size_t x, size_t y, const Colour& colour, int percent) {
  for (size_t c = 0; c < 3; ++c) {
    uint16_t& level = image.pixels[3 * (y * image.width + x) + c];
    level = static_cast<uint16_t>((level * (100 - percent) + colour[c] * percent) / 100);
  }
}

size_t pixel_at(float share, size_t side) {
  const auto last = static_cast<float>(side - 1);
  return static_cast<size_t>(share > 0 ? std::min(share * static_cast<float>(side), last) : 0);
}

Image shrunk(const Image& image) {
  constexpr double kMostPixels = 320 * 320;
  constexpr double kLongestSide = 640;
  const auto width = static_cast<double>(image.width);
  const auto height = static_cast<double>(image.height);
  const double scale =
      std::min(std::sqrt(kMostPixels / (width * height)), kLongestSide / std::max(width, height));
  if (scale >= 1) return image;
  return resize(image, static_cast<size_t>(std::ceil(width * scale)),
                static_cast<size_t>(std::ceil(height * scale)));
}

}  // namespace

std::optional<Image> thumbnail_of(const Tensor& sample, const Tensor& like) {
  constexpr int64_t kShortestSide = 8;
  Shape shape = sample.shape();
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  if (shape.size() != 4 || shape[0] != 1) return std::nullopt;
  const bool colours_last = shape[1] > 3;
  const auto colours = static_cast<size_t>(shape[colours_last ? 3 : 1]);
  const int64_t height = shape[colours_last ? 1 : 2];
  const int64_t width = shape[colours_last ? 2 : 3];
  if ((colours != 1 && colours != 3) || std::min(height, width) < kShortestSide)
    return std::nullopt;

  const auto [low, high] = std::ranges::minmax(to_floats(like));
  const std::vector<float> values = to_floats(sample);
  const size_t pixels = values.size() / colours;
  Image image{static_cast<size_t>(width), static_cast<size_t>(height)};
  for (size_t i = 0; i < 3 * pixels; ++i) {
    const size_t colour = i % 3 % colours;
    const float value = values[colours_last ? i / 3 * colours + colour : colour * pixels + i / 3];
    image.pixels.push_back(static_cast<uint16_t>(pixel_at((value - low) / (high - low), 256)));
  }
  return shrunk(image);
}

void draw_boxes(Image& image, const std::vector<Box>& boxes) {
  constexpr size_t kStroke = 2;
  for (const Box& box : boxes) {
    const size_t left = pixel_at(box.left, image.width);
    const size_t right = pixel_at(box.right, image.width);
    const size_t top = pixel_at(box.top, image.height);
    const size_t bottom = pixel_at(box.bottom, image.height);
    for (size_t y = top; y <= bottom; ++y) {
      for (size_t x = left; x <= right; ++x) {
        if (std::min({x - left, right - x, y - top, bottom - y}) < kStroke)
          tint(image, x, y, colour_of(box.label), 100);
      }
    }
  }
}

void draw_mask(Image& image, const std::vector<int64_t>& classes, const std::vector<int64_t>& other,
               size_t width) {
  const size_t height = classes.size() / width;
  for (size_t y = 0; y < image.height; ++y) {
    for (size_t x = 0; x < image.width; ++x) {
      const size_t i = y * height / image.height * width + x * width / image.width;
      if (classes[i] != other[i]) {
        tint(image, x, y, kYellow, 100);
      } else if (classes[i] != 0) {
        tint(image, x, y, colour_of(classes[i]), 50);
      }
    }
  }
}

}  // namespace hone
