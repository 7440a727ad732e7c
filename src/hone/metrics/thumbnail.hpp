#pragma once

// Small pictures of a sample, with a model's answer drawn on them.

#include <optional>
#include <vector>

#include "hone/data/formats/image.hpp"
#include "hone/data/labels/labels.hpp"

namespace hone {

/// Of one sample's tensor, if it has the form of a picture. The levels are stretched from its least
/// value to its largest, or from those of `like`.
std::optional<Image> thumbnail_of(const Tensor& sample, const Tensor& like);

/// The boxes' corners are shares of the picture's sides.
void draw_boxes(Image& image, const std::vector<Box>& boxes);
/// Tints every class but 0, and marks in yellow where `other` has another.
void draw_mask(Image& image, const std::vector<int64_t>& classes, const std::vector<int64_t>& other,
               size_t width);

}  // namespace hone
