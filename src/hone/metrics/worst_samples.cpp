#include "hone/metrics/worst_samples.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <cmath>
#include <numeric>
#include <utility>

#include "hone/base/convert.hpp"
#include "hone/metrics/boxes.hpp"
#include "hone/metrics/tasks/dense.hpp"
#include "hone/metrics/thumbnail.hpp"

namespace hone {
namespace {

constexpr size_t kMostSamples = 3;
// Of the tokens, boxes or values of one answer.
constexpr size_t kMostListed = 6;

std::string jpeg_text(const std::optional<Image>& image) {
  namespace iterators = boost::archive::iterators;
  using Encoder =
      iterators::base64_from_binary<iterators::transform_width<std::string::const_iterator, 6, 8>>;
  const std::string bytes = image ? encode_jpeg(*image) : "";
  return std::string(Encoder(bytes.begin()), Encoder(bytes.end()))
      .append((3 - bytes.size() % 3) % 3, '=');
}

std::string listed(std::vector<std::string> items, std::string_view none) {
  if (items.empty()) return std::string(none);
  if (const size_t count = items.size(); count > kMostListed) {
    items.resize(kMostListed);
    items.push_back(fmt::format("and {} more", count - kMostListed));
  }
  return fmt::format("{}", fmt::join(items, ", "));
}

std::string best_classes(const Tensor& output) {
  const std::vector<float> scores = to_floats(output);
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return std::isnan(scores[i]) ? -INFINITY : scores[i]; });
  return fmt::format("class {} ({:.4g}), then {} ({:.4g})", order[0], scores[order[0]], order[1],
                     scores[order[1]]);
}

// One sample, and one side's answer to it.
struct Answer {
  const TaskHint& hint;
  const Row& row;
  const TensorMap& inputs;
  const TensorMap& own;
  const TensorMap& other;
  const TensorMap& reference;
  std::optional<Image> picture;
  std::string words;

  void show_boxes(const std::vector<std::string>& outputs) {
    const Placement& placement = row.placement;
    const auto decoder = BoxDecoder::recognize(outputs, reference);
    if (!decoder) return;
    std::vector<Box> boxes = decoder->decode(own, 0, placement);
    std::erase_if(boxes, [](const Box& box) { return box.score < kConfident; });
    std::vector<std::string> names;
    for (Box& box : boxes) {
      names.push_back(fmt::format("class {} ({:.2f})", box.label, box.score));
      box = {box.left / placement.input_width, box.top / placement.input_height,
             box.right / placement.input_width, box.bottom / placement.input_height, box.label};
    }
    words = listed(names, "no box");
    if (picture) draw_boxes(*picture, boxes);
  }

  void show_tokens(const std::string& output, const Vocabulary& vocabulary) {
    const std::vector<int64_t> best = best_symbols(own.at(output));
    const std::vector<int64_t> others = best_symbols(other.at(output));
    const std::vector<bool> real = real_positions(hint, inputs, own.at(output).shape());
    std::vector<std::string> changed;
    for (size_t i = 0; i < best.size(); ++i) {
      if (real[i] && best[i] != others[i])
        changed.push_back(fmt::format("'{}' at {}", spelled({best[i]}, vocabulary), i));
    }
    words = listed(changed, "the same best tokens");
  }

  void show(const Metric& metric) {
    const std::string output = metric.outputs().at(0);
    const Tensor& values = own.at(output);
    const Tensor& expected = reference.at(output);
    const Vocabulary none;
    const Vocabulary& vocabulary = hint.vocabulary ? *hint.vocabulary : none;
    const Task task = metric.task();
    if (task == Task::Detection) show_boxes(metric.outputs());
    if (task == Task::Tokens) show_tokens(output, vocabulary);
    if (task == Task::Classification) words = best_classes(values);
    if (task == Task::Text) words = spelled(read_ctc(values, ctc_blank(expected)), vocabulary);
    if (task == Task::Picture || task == Task::Depth) picture = thumbnail_of(values, expected);
    if (task == Task::Mask && picture)
      draw_mask(*picture, mask_classes(values, expected), mask_classes(expected, expected),
                values.shape().back());
    if (task == Task::Score || task == Task::Regression) {
      std::vector<std::string> numbers;
      for (const float x : to_floats(values)) numbers.push_back(fmt::format("{:.5g}", x));
      words = listed(numbers, "");
    }
  }
};

// What has no row for each sample is left whole.
TensorMap row_of(TensorMap tensors, size_t row, size_t rows) {
  for (auto& [name, tensor] : tensors) {
    if (tensor.rank() > 0 && std::cmp_equal(tensor.shape()[0], rows))
      tensor = tensor.rows(static_cast<int64_t>(row), 1);
  }
  return tensors;
}

WorstSample depict(const Metric& metric, const TaskHint& hint, Row row, const TensorMap& inputs,
                   const TensorMap& reference, const TensorMap& candidate) {
  std::optional<Image> picture;
  for (const auto& [name, input] : inputs) {
    // A past with three heads has a picture's form.
    if (picture || input.rank() != 4 || metric.task() == Task::Tokens) continue;
    picture = thumbnail_of(input, input);
    if (!picture) continue;
    const size_t height = input.shape()[1] > 3 ? 1 : 2;
    row.placement.input_height = static_cast<float>(input.shape()[height]);
    row.placement.input_width = static_cast<float>(input.shape()[height + 1]);
  }
  Answer expected{hint, row, inputs, reference, candidate, reference, picture};
  Answer actual{hint, row, inputs, candidate, reference, reference, picture};
  expected.show(metric);
  actual.show(metric);
  WorstSample sample{.sample = row.name,
                     .reference = expected.words,
                     .candidate = actual.words,
                     .reference_jpeg = jpeg_text(expected.picture),
                     .candidate_jpeg = jpeg_text(actual.picture)};
  if (sample.candidate_jpeg == sample.reference_jpeg) sample.candidate_jpeg.clear();
  return sample;
}

}  // namespace

void WorstSamples::add(const Metric& metric, const TaskHint& hint, const Batch& batch,
                       const TensorMap& reference, const TensorMap& candidate) {
  for (size_t i = 0; i < metric.row_losses.size(); ++i) {
    const double loss = std::isnan(metric.row_losses[i]) ? INFINITY : metric.row_losses[i];
    if (loss <= (kept_.size() < kMostSamples ? 1e-9 : kept_.back().first)) continue;
    const size_t rows = batch.rows.size();
    WorstSample sample = depict(metric, hint, batch.rows[i], row_of(batch.inputs, i, batch.filled),
                                row_of(reference, i, rows), row_of(candidate, i, rows));
    if (metric.task() != Task::Classification && metric.task() != Task::Score)
      sample.drop = std::min(loss, 100.0);
    const auto place = std::ranges::find_if(kept_, [&](const auto& x) { return x.first < loss; });
    kept_.emplace(place, loss, std::move(sample));
    kept_.resize(std::min(kept_.size(), kMostSamples));
  }
}

std::vector<WorstSample> WorstSamples::result() const {
  std::vector<WorstSample> samples(kept_.size());
  std::ranges::transform(kept_, samples.begin(), [](const auto& entry) { return entry.second; });
  return samples;
}

}  // namespace hone
