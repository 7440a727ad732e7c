#include "hone/data/preprocess/preprocess.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "hone/base/convert.hpp"
#include "hone/base/names.hpp"
#include "hone/base/option.hpp"

namespace hone {
namespace {

struct Preset {
  std::string_view resize;
  double crop_share = 1;  // of the resized short side
  std::array<float, 3> mean = {0, 0, 0};
  std::array<float, 3> deviation = {1, 1, 1};
};

using Fit = Preprocessor::Fit;
constexpr Named<Fit> kFits[] = {{"crop", Fit::Crop},
                                {"letterbox", Fit::Letterbox},
                                {"stretch", Fit::Stretch},
                                {"aspect", Fit::Aspect},
                                {"round:N", Fit::Round}};

// The fit, and for Round its number.
std::pair<Fit, int64_t> parse_fit(const std::string& text) {
  constexpr std::string_view kRound = "round:";
  if (!text.starts_with(kRound)) return {parse_name(kFits, text, "resize mode"), 1};
  const int64_t multiple = parse_integer(text.substr(kRound.size())).value_or(0);
  if (multiple < 1 || multiple > 4096)
    throw bad_input(fmt::format("sides cannot be rounded by '{}'", text),
                    fmt::format("write it like {}", "resize"_option("round:32")));
  return {Fit::Round, multiple};
}

// A sliver of a picture would else become an input of any length.
constexpr int64_t kLongestSide = 1 << 16;

constexpr float kByte = 1.0F / 255;
constexpr Named<Preset> kPresets[] = {
    {"imagenet", {"crop", 0.875, {0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}}},
    {"inception", {"crop", 0.875, {0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F}}},
    {"clip",
     {"crop", 1, {0.48145466F, 0.4578275F, 0.40821073F}, {0.26862954F, 0.26130258F, 0.27577711F}}},
    {"yolo", {"letterbox"}},
    {"unit", {"stretch"}},
    {"raw", {"stretch", 1, {0, 0, 0}, {kByte, kByte, kByte}}},
};
constexpr uint8_t kLetterboxGrey = 114;

bool holds_colours(const Dim& dim) { return dim.size == 1 || dim.size == 3; }

std::vector<float> per_channel(const std::vector<float>& given,
                               const std::array<float, 3>& preset) {
  if (given.empty()) return {preset.begin(), preset.end()};
  if (given.size() != 1 && given.size() != 3) {
    throw bad_input(
        fmt::format("{} or {} has {} values", "mean"_option, "std"_option, given.size()),
        "give one, or three");
  }
  if (!std::ranges::all_of(given, [](float value) { return std::isfinite(value); }))
    throw bad_input(fmt::format("{} or {} is not finite", "mean"_option, "std"_option),
                    "give numbers on a scale of 0 to 1");
  return given.size() == 3 ? given : std::vector<float>(3, given[0]);
}

}  // namespace

Preprocess spelled_out(Preprocess options) {
  if (options.preset.empty() && (options.mean.empty() || options.deviation.empty())) {
    throw bad_input(
        "neither the model nor a preprocessor_config.json beside it tells how images become its "
        "input",
        fmt::format("give {} imagenet, inception, clip, yolo, unit or raw, or {} and {}",
                    "preprocess"_option, "mean"_option, "std"_option));
  }
  options.preset = options.preset.empty() ? "imagenet" : lowercase(options.preset);
  const Preset preset = parse_name(kPresets, options.preset, "preprocessing");
  options.resize = lowercase(options.resize.empty() ? preset.resize : options.resize);
  parse_fit(options.resize);
  options.mean = per_channel(options.mean, preset.mean);
  options.deviation = per_channel(options.deviation, preset.deviation);
  if (std::ranges::min(options.deviation) <= 0)
    throw bad_input(fmt::format("{} is not positive", "std"_option), "give values above 0");
  constexpr double kLeastCrop = 0.01;
  if (const double share = options.crop_share.value_or(1); share < kLeastCrop || share > 1)
    throw bad_input(fmt::format("a crop cannot keep {} of an image", share),
                    fmt::format("give {}", "preprocess"_option));
  return options;
}

bool lets_images_decide(const Preprocess& options) {
  return !options.resize.empty() && parse_fit(lowercase(options.resize)).first >= Fit::Aspect;
}

bool has_channels_last(const Dims& dims, const Preprocess& options) {
  constexpr Named<bool> kLayouts[] = {{"nchw", false}, {"nhwc", true}};
  if (!options.layout.empty()) return parse_name(kLayouts, options.layout, "layout");
  return holds_colours(dims.back()) && !holds_colours(dims[dims.size() - 3]);
}

Preprocessor::Preprocessor(const Preprocess& options, const TensorSpec& input)
    : input_(input), bgr_(options.bgr) {
  if (!options.resize.empty()) fit_ = parse_fit(lowercase(options.resize)).first;
  read_geometry(options);
  Preprocess full = options;
  if (!is_float(input.type) && (!options.preset.empty() || !options.resize.empty())) {
    full.mean = {0};  // such a model takes pixels as they are
    full.deviation = {kByte};
  }
  full = spelled_out(full);
  std::tie(fit_, multiple_) = parse_fit(full.resize);
  crop_share_ =
      full.crop_share.value_or(parse_name(kPresets, full.preset, "preprocessing").crop_share);
  mean_ = full.mean;
  deviation_ = full.deviation;
  takes_levels_ = full.preset == "raw" || !is_float(input.type);
}

void Preprocessor::read_geometry(const Preprocess& options) {
  const Dims dims = input_.dims.value_or(Dims(4));
  const auto not_an_image = [&] {
    return bad_input(fmt::format("the input '{}' has shape {}, which does not hold an image",
                                 input_.name, to_string(input_.dims)),
                     fmt::format("give the data as .npy or .npz, or set {}", "layout"_option));
  };
  if (dims.size() != 3 && dims.size() != 4) throw not_an_image();
  const size_t first = dims.size() - 3;
  channels_last_ = has_channels_last(dims, options);
  const Dim& colours = channels_last_ ? dims.back() : dims[first];
  if (colours.fixed() && !holds_colours(colours)) throw not_an_image();
  channels_ = colours.fixed() ? colours.size : 3;
  height_ = dims[first + (channels_last_ ? 0 : 1)].size;
  width_ = dims[first + (channels_last_ ? 1 : 2)].size;
  if (!options.size.empty()) {
    height_ = options.size.front();
    width_ = options.size.back();
  }
  const int open = (height_ <= 0 ? 1 : 0) + (width_ <= 0 ? 1 : 0);
  // Where an engine has fixed both sides since, the image is stretched to them.
  if (open == 0 || open == (fit_ == Fit::Aspect ? 1 : (fit_ == Fit::Round ? 2 : 0))) return;
  throw bad_input(fmt::format("the input '{}' has shape {}, so the image size is open", input_.name,
                              to_string(input_.dims)),
                  fmt::format("give it, as in {}, or let each image decide with {}",
                              "image_size"_option("640x640"),
                              "resize"_option(open == 1 ? "aspect" : "round:32")));
}

std::pair<int64_t, int64_t> Preprocessor::scaled_size(const Image& image) const {
  const auto width = static_cast<double>(image.width);
  const auto height = static_cast<double>(image.height);
  const auto rounded = [&](double side) {
    if (side > kLongestSide)
      throw bad_input(fmt::format("an image of {}x{} would give the input '{}' a side of over {}",
                                  image.height, image.width, input_.name, kLongestSide),
                      "crop it, or remove it");
    return std::max<int64_t>(std::lround(side / static_cast<double>(multiple_)), 1) * multiple_;
  };
  if (height_ <= 0 && width_ <= 0) return {rounded(width), rounded(height)};
  if (width_ <= 0) return {rounded(width * static_cast<double>(height_) / height), height_};
  if (height_ <= 0) return {width_, rounded(height * static_cast<double>(width_) / width)};
  if (fit_ != Fit::Crop && fit_ != Fit::Letterbox) return {width_, height_};
  if (fit_ == Fit::Letterbox) {
    const double scale =
        std::min(static_cast<double>(width_) / width, static_cast<double>(height_) / height);
    return {std::max(1L, std::lround(width * scale)), std::max(1L, std::lround(height * scale))};
  }
  const double scale = std::max(std::floor(static_cast<double>(width_) / crop_share_) / width,
                                std::floor(static_cast<double>(height_) / crop_share_) / height);
  // The long side rounds down, as in torchvision; the nudge keeps the short side exact.
  return {static_cast<int64_t>(width * scale + 1e-6), static_cast<int64_t>(height * scale + 1e-6)};
}

Tensor Preprocessor::apply(const Image& image, Placement& placement) const {
  const auto [sized_width, sized_height] = scaled_size(image);
  const int64_t width = width_ > 0 ? width_ : sized_width;
  const int64_t height = height_ > 0 ? height_ : sized_height;
  const auto margin = [&](int64_t spare) {
    return fit_ == Fit::Crop ? std::lrint(static_cast<double>(spare) / 2) : spare / 2;
  };
  const int64_t left = margin(width - sized_width);
  const int64_t top = margin(height - sized_height);
  placement = {.scale_x = static_cast<float>(sized_width) / static_cast<float>(image.width),
               .scale_y = static_cast<float>(sized_height) / static_cast<float>(image.height),
               .offset_x = static_cast<float>(left),
               .offset_y = static_cast<float>(top),
               .original_width = static_cast<float>(image.width),
               .original_height = static_cast<float>(image.height),
               .input_width = static_cast<float>(width),
               .input_height = static_cast<float>(height),
               .of_image = true};
  const auto shown = [](int64_t offset, int64_t sized, int64_t room) {
    return PixelRange{static_cast<size_t>(std::max<int64_t>(-offset, 0)),
                      static_cast<size_t>(std::min(sized, room))};
  };
  const Image sized = resize(image, sized_width, sized_height, shown(left, sized_width, width),
                             shown(top, sized_height, height));

  Shape shape = channels_last_ ? Shape{height, width, channels_} : Shape{channels_, height, width};
  if (!input_.dims || input_.dims->size() == 4) shape.insert(shape.begin(), 1);
  Tensor tensor(DType::Float32, shape);
  const auto out = tensor.writable<float>();
  const auto grey = static_cast<uint16_t>(kLetterboxGrey * image.white / 255);
  const std::array border = {grey, grey, grey};
  const bool whole = !is_float(input_.type);
  const float white = takes_levels_ ? 255 : image.white;
  for (int64_t i = 0; i < height * width; ++i) {
    const int64_t x = i % width - std::max<int64_t>(left, 0);
    const int64_t y = i / width - std::max<int64_t>(top, 0);
    const bool inside = x >= 0 && x < sized_width && y >= 0 && y < sized_height;
    const uint16_t* rgb = inside ? &sized.pixels[3 * (y * sized.width + x)] : border.data();
    for (int64_t c = 0; c < channels_; ++c) {
      const int level = channels_ == 1 ? (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000
                                       : rgb[bgr_ ? 2 - c : c];
      const auto value = static_cast<float>(level);
      out[channels_last_ ? i * channels_ + c : c * height * width + i] =
          whole ? value : (value / white - mean_[c]) / deviation_[c];
    }
  }
  return tensor;
}

}  // namespace hone
