#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/data/labels/labels.hpp"

namespace hone {

/// From this score up, a box counts as a detection.
inline constexpr float kConfident = 0.25F;

/// Intersection over union; against a crowd, over the area of `a` alone.
float overlap(const Box& a, const Box& b);

/// Reads the boxes out of a detector's outputs.
class BoxDecoder {
 public:
  /// Recognises the layout from the reference's results.
  static std::optional<BoxDecoder> recognize(const std::vector<std::string>& outputs,
                                             const TensorMap& results);

  /// The best boxes of one row, best first, in the pixels of the input.
  std::vector<Box> decode(const TensorMap& results, int64_t row, const Placement& placement) const;
  /// Whether the outputs are logits and a box for each query, as DETR's are.
  bool has_queries() const { return layout_ == Layout::Detr || layout_ == Layout::RtDetr; }
  /// For each query of all rows, whether it detects something.
  std::vector<bool> confident_queries(const TensorMap& results) const;
  const std::vector<std::string>& outputs() const { return outputs_; }
  /// 0 if the layout does not tell.
  int64_t classes() const { return classes_; }

 private:
  enum class Layout {
    YoloV8,    // [N, 4 + classes, anchors]
    YoloV5,    // [N, anchors, 5 + classes]
    Finished,  // [N, boxes, 6]: corners, score, class
    Detr,      // [N, queries, classes + 1] logits and [N, queries, 4] shares of the image
    RtDetr,    // the same with a sigmoid for each class, and none for "no object"
  };

  BoxDecoder(Layout layout, std::vector<std::string> outputs, int64_t classes)
      : layout_(layout), outputs_(std::move(outputs)), classes_(classes) {}

  /// With the best class and its score.
  Box scored(Box box, std::span<const float> logits) const;

  Layout layout_;
  std::vector<std::string> outputs_;
  int64_t classes_;
};

}  // namespace hone
