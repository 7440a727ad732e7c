#include "hone/metrics/boxes.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "hone/base/convert.hpp"

namespace hone {
namespace {

constexpr float kLeastScore = 0.001F;
constexpr float kSameObject = 0.7F;
constexpr size_t kMostBoxes = 100;

float area(const Box& box) {
  return std::max(box.right - box.left, 0.0F) * std::max(box.bottom - box.top, 0.0F);
}

// Whether, along `axis`, four rows of pixels are followed by rows of scores up to `end`.
bool has_boxes_then_scores(const Tensor& tensor, int64_t axis, size_t end) {
  const AxisView view(tensor.shape(), axis);
  const std::vector<float> values = to_floats(tensor);
  float box_peak = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t row = i / view.inner % view.channels;
    if (row < 4) box_peak = std::max(box_peak, values[i]);
    if (row >= 4 && row < end && (values[i] < 0 || values[i] > 1)) return false;
  }
  return view.channels > 4 && box_peak > 8;
}

bool ends_in_whole_numbers(const Tensor& tensor) {
  const std::vector<float> values = to_floats(tensor);
  for (size_t i = 5; i < values.size(); i += 6) {
    if (values[i] != std::floor(values[i])) return false;
  }
  return true;
}

Box around(float x, float y, float width, float height) {
  return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

void take_best_class(Box& box, std::span<const float> scores) {
  const auto best = std::ranges::max_element(scores);
  box.label = best - scores.begin();
  box.score *= *best;
}

// Most queries find nothing. Under a softmax they then favour "no object", and else no class.
bool are_for_sigmoids(const Tensor& logits) {
  const std::vector<float> values = to_floats(logits);
  const auto width = static_cast<size_t>(logits.shape()[2]);
  size_t negative = 0;
  for (size_t i = 0; i < values.size(); i += width)
    negative += std::ranges::max(std::span(values).subspan(i, width)) < 0 ? width : 0;
  return 2 * negative > values.size();
}

Box query_box(std::span<const float> shares, const Placement& at) {
  return around(shares[0] * at.input_width, shares[1] * at.input_height, shares[2] * at.input_width,
                shares[3] * at.input_height);
}

}  // namespace

Box BoxDecoder::scored(Box box, std::span<const float> logits) const {
  const float top = std::ranges::max(logits);
  std::vector<float> odds;
  float total = 0;
  for (const float logit : logits) total += odds.emplace_back(std::exp(logit - top));
  box.score = 1 / (layout_ == Layout::Detr ? total : 1 + std::exp(-top));
  take_best_class(box, std::span(odds).first(classes_));
  return box;
}

float overlap(const Box& a, const Box& b) {
  const float shared = area({std::max(a.left, b.left), std::max(a.top, b.top),
                             std::min(a.right, b.right), std::min(a.bottom, b.bottom)});
  const float whole = b.crowd ? area(a) : area(a) + area(b) - shared;
  return whole > 0 ? shared / whole : 0;
}

std::optional<BoxDecoder> BoxDecoder::recognize(const std::vector<std::string>& outputs,
                                                const TensorMap& results) {
  std::vector<std::string> cubes;
  for (const std::string& name : outputs) {
    const Tensor& tensor = results.at(name);
    if (tensor.rank() == 3 && tensor.size() > 0 && is_float(tensor.type())) cubes.push_back(name);
  }
  for (const std::string& name : cubes) {
    const Tensor& tensor = results.at(name);
    const Shape& shape = tensor.shape();
    if (has_boxes_then_scores(tensor, 1, shape[1]))
      return BoxDecoder(Layout::YoloV8, {name}, shape[1] - 4);
    if (shape[2] == 6 && has_boxes_then_scores(tensor, 2, 5) && ends_in_whole_numbers(tensor))
      return BoxDecoder(Layout::Finished, {name}, 0);
    if (shape[2] > 5 && has_boxes_then_scores(tensor, 2, shape[2]))
      return BoxDecoder(Layout::YoloV5, {name}, shape[2] - 5);
    if (shape[2] != 4 || max_magnitude(tensor) > 1) continue;
    for (const std::string& logits : cubes) {
      const Shape& other = results.at(logits).shape();
      if (logits == name || other[0] != shape[0] || other[1] != shape[1]) continue;
      if (are_for_sigmoids(results.at(logits)))
        return BoxDecoder(Layout::RtDetr, {logits, name}, other[2]);
      if (other[2] > 1) return BoxDecoder(Layout::Detr, {logits, name}, other[2] - 1);
    }
  }
  return std::nullopt;
}

std::vector<Box> BoxDecoder::decode(const TensorMap& results, int64_t row,
                                    const Placement& placement) const {
  const Tensor output = results.at(outputs_.front()).rows(row, 1);
  const std::vector<float> values = to_floats(output);
  const std::vector<float> shares =
      has_queries() ? to_floats(results.at(outputs_.back()).rows(row, 1)) : std::vector<float>();
  const bool by_column = layout_ == Layout::YoloV8;
  const size_t count = output.shape()[by_column ? 2 : 1];
  std::vector<float> v(output.shape()[by_column ? 1 : 2]);
  std::vector<Box> boxes;
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < v.size(); ++j)
      v[j] = values[by_column ? j * count + i : i * v.size() + j];
    Box box;
    if (has_queries()) {
      box = scored(query_box(std::span(shares).subspan(4 * i, 4), placement), v);
    } else if (layout_ == Layout::Finished) {
      box = {v[0], v[1], v[2], v[3], std::lround(v[5]), v[4]};
    } else {
      box = around(v[0], v[1], v[2], v[3]);
      if (!by_column) box.score = v[4];
      take_best_class(box, std::span(v).subspan(by_column ? 4 : 5));
    }
    if (box.score >= kLeastScore) boxes.push_back(box);
  }
  std::ranges::stable_sort(boxes, std::greater(), &Box::score);
  const bool suppress = layout_ == Layout::YoloV8 || layout_ == Layout::YoloV5;
  std::vector<Box> kept;
  for (size_t i = 0; i < boxes.size() && kept.size() < kMostBoxes; ++i) {
    const auto covers = [&](const Box& better) {
      return better.label == boxes[i].label && overlap(boxes[i], better) > kSameObject;
    };
    if (!suppress || std::ranges::none_of(kept, covers)) kept.push_back(boxes[i]);
  }
  return kept;
}

std::vector<bool> BoxDecoder::confident_queries(const TensorMap& results) const {
  const std::vector<float> logits = to_floats(results.at(outputs_.front()));
  const auto width = static_cast<size_t>(results.at(outputs_.front()).shape().back());
  std::vector<bool> confident;
  for (size_t i = 0; i + width <= logits.size(); i += width)
    confident.push_back(scored({}, std::span(logits).subspan(i, width)).score >= kConfident);
  return confident;
}

}  // namespace hone
