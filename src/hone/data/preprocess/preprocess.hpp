#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/os/platform.hpp"
#include "hone/base/tensor.hpp"
#include "hone/data/formats/image.hpp"

namespace hone {

/// In tokens, or in a sound's samples. What is shorter is padded, and what is longer is cut.
struct Lengths {
  int64_t least = 1;
  int64_t most = std::numeric_limits<int32_t>::max();
};

inline constexpr int kHighestSampleRate = 384'000;

/// How an image, a text or a sound becomes an input. Fields that are set override the preset.
struct Preprocess {
  std::string preset;       ///< imagenet, inception, clip, yolo, unit or raw
  std::string resize;       ///< crop, letterbox, stretch, aspect, or round:N
  std::string layout;       ///< nchw or nhwc; by default read from the input's shape
  Shape size;               ///< Height and width, for an input that leaves them free.
  std::vector<float> mean;  ///< One value, or one per channel, on a scale of 0 to 1.
  std::vector<float> deviation;
  bool bgr = false;
  /// The share of the resized short side that a crop keeps, if not the preset's.
  std::optional<double> crop_share;
  /// Where these settings come from, for reports.
  std::string source;

  /// The model or engine, beside which a tokenizer and a sound's configuration are looked for.
  Path model;
  Path tokenizer;
  int sample_rate = 0;  ///< In Hz; 0 takes the configuration's.
  /// For an input that leaves its length free.
  Lengths lengths;
  /// Off, a text or sound that is too long is an error. Samples to judge by may be cut, and what a
  /// user wants the result of may not.
  bool may_cut = true;
};

/// The options with the preset, the fit, three means and three deviations filled in and checked.
/// Throws unless they have a preset, or both a mean and a deviation.
Preprocess spelled_out(Preprocess options);
/// Whether each image decides the sides that an input leaves free.
bool lets_images_decide(const Preprocess& options);

/// Whether an image input with these dimensions, three or more, has its colours last.
bool has_channels_last(const Dims& dims, const Preprocess& options);

/// Where the original image lies in the input: input = original * scale + offset, in pixels.
struct Placement {
  float scale_x = 1;
  float scale_y = 1;
  float offset_x = 0;
  float offset_y = 0;
  float original_width = 1;
  float original_height = 1;
  float input_width = 1;
  float input_height = 1;
  /// False for a sample that is an array.
  bool of_image = false;
};

/// Turns images into one input. Safe to use from several threads.
class Preprocessor {
 public:
  /// With the last two, the image decides the input's size. Aspect keeps its proportions and fits
  /// the one side that is fixed; Round takes each side to the nearest multiple of a number.
  enum class Fit { Crop, Letterbox, Stretch, Aspect, Round };

  Preprocessor(const Preprocess& options, const TensorSpec& input);
  /// The result is FP32, and holds whole numbers if the input does.
  Tensor apply(const Image& image, Placement& placement) const;

 private:
  void read_geometry(const Preprocess& options);
  /// The width and height to which the image is resized, before a crop or a border.
  std::pair<int64_t, int64_t> scaled_size(const Image& image) const;

  TensorSpec input_;
  Fit fit_ = Fit::Crop;
  double crop_share_ = 1;
  bool channels_last_ = false;
  bool bgr_;
  /// Whether a level stands for itself, and not for its share of white.
  bool takes_levels_ = false;
  int64_t multiple_ = 1;
  int64_t channels_ = 3;
  int64_t height_ = 0;
  int64_t width_ = 0;
  std::vector<float> mean_;
  std::vector<float> deviation_;
};

}  // namespace hone
