#include "hone/metrics/tasks/labelled.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "hone/base/convert.hpp"
#include "hone/base/option.hpp"
#include "hone/base/text.hpp"
#include "hone/data/labels/dense_labels.hpp"
#include "hone/metrics/label_fit.hpp"

namespace hone {
namespace {

// The bytes of each character as one number.
std::vector<int64_t> characters_of(std::string_view text) {
  std::vector<int64_t> characters;
  for (const unsigned char byte : text) {
    if ((byte & 0xc0) != 0x80 || characters.empty()) characters.push_back(0);
    characters.back() = (characters.back() % (1 << 24)) << 8 | byte;
  }
  return characters;
}

Tensor fitted(const Tensor& label, const Tensor& output, const Row& row) {
  const auto sizes = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  if (sizes(label.shape()) == sizes(output.shape())) return label.reshaped(output.shape());
  throw bad_input(fmt::format("the label of '{}' has shape {}, and the output {}", row.name,
                              to_string(label.shape()), to_string(output.shape())),
                  "save it in the output's layout");
}

// The label's value under each pixel of a map of this size. NaN where the input shows no picture.
std::vector<float> placed(const Tensor& label, const Row& row, int64_t height, int64_t width) {
  const Shape& shape = label.shape();
  if (shape.size() < 2 || std::cmp_not_equal(label.size(), shape.back() * shape.end()[-2])) {
    throw bad_input(fmt::format("the label of '{}' has shape {}", row.name, to_string(shape)),
                    "give one value for each pixel, as [height, width]");
  }
  const Placement p = row.placement.of_image ? row.placement : Placement();
  const auto place = [](int64_t i, int64_t count, float input, float offset, float extent,
                        int64_t size) -> std::optional<int64_t> {
    const double share =
        ((static_cast<double>(i) + 0.5) / static_cast<double>(count) * input - offset) / extent;
    if (share < 0 || share >= 1) return std::nullopt;
    return static_cast<int64_t>(share * static_cast<double>(size));
  };
  const std::vector<float> values = to_floats(label);
  std::vector<float> map;
  for (int64_t y = 0; y < height; ++y) {
    const auto line = place(y, height, p.input_height, p.offset_y, p.scale_y * p.original_height,
                            shape.end()[-2]);
    for (int64_t x = 0; x < width; ++x) {
      const auto column =
          place(x, width, p.input_width, p.offset_x, p.scale_x * p.original_width, shape.back());
      map.push_back(line && column ? values.at(*line * shape.back() + *column) : NAN);
    }
  }
  return map;
}

// What one model loses against the labels. The expected tensors only show the output's form.
class AgainstLabels : public DenseMetric {
 public:
  explicit AgainstLabels(const TaskHint& hint, const char* name)
      : DenseMetric(hint.task, name, hint.output) {}

  void add(const std::vector<Row>& rows, const TensorMap& reference,
           const TensorMap& candidate) override {
    rows_ = rows;
    DenseMetric::add(rows, reference, candidate);
  }

 protected:
  std::vector<Row> rows_;
};

class TrueText final : public AgainstLabels {
 public:
  TrueText(const TaskHint& hint, const LabelSource& labels)
      : AgainstLabels(hint, "character accuracy"), labels_(labels), vocabulary_(hint.vocabulary) {
    if (vocabulary_ && !vocabulary_->empty()) return;
    throw bad_input("nothing tells which characters the model's symbols stand for",
                    fmt::format("put its vocab.json beside it, or leave out {}", "labels"_option));
  }

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t row) override {
    const std::vector<int64_t> truth = characters_of(labels_.of(rows_[row]));
    const std::string read = spelled(read_ctc(actual, ctc_blank(expected)), *vocabulary_);
    return {{static_cast<double>(edits_between(truth, characters_of(trim(read)))),
             static_cast<double>(truth.size())}};
  }

  Transcripts labels_;
  std::shared_ptr<const Vocabulary> vocabulary_;
};

class TrueMask final : public AgainstLabels {
 public:
  TrueMask(const TaskHint& hint, const LabelSource& labels)
      : AgainstLabels(hint, "mean IoU"), labels_(labels) {}

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t row) override {
    constexpr float kVoid = 255;
    const Shape& shape = actual.shape();
    const int64_t classes = shape.size() == 4 ? shape[1] : 1;
    const std::vector<int64_t> found = mask_classes(actual, expected);
    const Tensor label = labels_.of(rows_[row]);
    const std::vector<float> truth = placed(label, rows_[row], shape.end()[-2], shape.back());
    // An object is marked with 1, or with white.
    const float half = max_magnitude(label) / 2;
    Losses losses(std::max<int64_t>(classes, 2));
    for (size_t i = 0; i < truth.size(); ++i) {
      if (std::isnan(truth[i]) || (classes > 2 && classes <= 255 && truth[i] == kVoid)) continue;
      const auto wanted = static_cast<int64_t>(classes > 2 ? truth[i] : truth[i] > half ? 1 : 0);
      if (wanted < 0 || wanted >= std::ssize(losses)) {
        throw bad_input(fmt::format("the mask of '{}' has the class {}, and the model has {}",
                                    rows_[row].name, wanted, classes),
                        "count classes from 0, and mark pixels that do not count with 255");
      }
      ++losses[wanted].whole;
      if (found[i] == wanted) continue;
      ++losses[wanted].lost;
      losses[found[i]] = {losses[found[i]].lost + 1, losses[found[i]].whole + 1};
    }
    if (classes <= 2) losses[0] = {};  // the background would hide a small object
    return losses;
  }

  LabelArrays labels_;
};

// The mean relative error, over the pixels whose depth was measured.
class TrueDepth final : public AgainstLabels {
 public:
  TrueDepth(const TaskHint& hint, const LabelSource& labels)
      : AgainstLabels(hint, "depth accuracy"), labels_(labels) {}

 private:
  Losses measure(const Tensor& /*expected*/, const Tensor& actual, size_t row) override {
    const std::vector<float> found = to_floats(actual);
    const int64_t width = actual.shape().back();
    const std::vector<float> truth =
        placed(labels_.of(rows_[row]), rows_[row], std::ssize(found) / width, width);
    Loss loss;
    for (size_t i = 0; i < truth.size(); ++i) {
      if (truth[i] > 0 && std::isfinite(truth[i]))
        loss = {loss.lost + std::abs(found[i] - truth[i]) / truth[i], loss.whole + 1};
    }
    return {loss};
  }

  LabelArrays labels_;
};

class Labelled final : public Metric {
 public:
  Labelled(const TaskHint& hint, const LabelSource& labels, std::unique_ptr<DenseMetric> agreement)
      : output_(hint.output), path_(labels.path), agreement_(std::move(agreement)) {
    agreement_->with_interval = false;
    for (auto& side : sides_) {
      side = make_side(hint, labels);
      side->with_interval = false;
    }
    if (hint.task == Task::Picture || hint.task == Task::Regression) arrays_.emplace(labels);
  }

  Task task() const override { return agreement_->task(); }
  std::vector<std::string> outputs() const override { return {output_}; }

  void add(const std::vector<Row>& rows, const TensorMap& reference,
           const TensorMap& candidate) override {
    agreement_->add(rows, reference, candidate);
    row_losses = agreement_->row_losses;
    TensorMap truth = reference;
    if (arrays_) {
      std::vector<Tensor> parts;
      for (const Row& row : rows)
        parts.push_back(
            cast(fitted(arrays_->of(row), reference.at(output_).rows(0, 1), row), DType::Float32));
      truth[output_] = concatenate(parts);
    }
    sides_[0]->add(rows, truth, reference);
    sides_[1]->add(rows, truth, candidate);
  }

  std::optional<MetricResult> result() const override {
    const auto reference = sides_[0]->result();
    auto result = sides_[1]->result();
    if (!reference || !result) {
      throw bad_input(fmt::format("'{}' marks nothing in these samples", path_.string()),
                      fmt::format("mend the labels, or leave out {}", "labels"_option));
    }
    if (reference->candidate < least_score())
      throw labels_at_chance(
          path_, fmt::format("its {} is {:.1f} of 100", result->name, reference->candidate));
    const auto drop = [&](const std::vector<int>& draws) {
      return sides_[1]->drop(draws).value_or(0) - sides_[0]->drop(draws).value_or(0);
    };
    const auto agreement = agreement_->result();
    result->name += " against the labels";
    result->reference = reference->candidate;
    result->drop_interval = with_interval ? bootstrap(result->samples, drop) : Interval();
    result->expected_disagreement = agreement ? agreement->drop() : 0;
    result->extras.emplace_back("agreement", 100 - result->expected_disagreement);
    result->typical = agreement && agreement->typical;
    return result;
  }

 private:
  static std::unique_ptr<DenseMetric> make_side(const TaskHint& hint, const LabelSource& labels) {
    if (hint.task == Task::Text) return std::make_unique<TrueText>(hint, labels);
    if (hint.task == Task::Mask) return std::make_unique<TrueMask>(hint, labels);
    if (hint.task == Task::Depth) return std::make_unique<TrueDepth>(hint, labels);
    return hint.task == Task::Picture ? make_picture_metric(hint.output)
                                      : make_regression_metric(hint.output);
  }

  // Any picture scores about 70 against another, and any depth about 50.
  double least_score() const {
    return task() == Task::Picture ? 80 : task() == Task::Depth ? 60 : 20;
  }

  std::string output_;
  Path path_;
  std::unique_ptr<DenseMetric> agreement_;
  std::array<std::unique_ptr<DenseMetric>, 2> sides_;  // reference, candidate
  std::optional<LabelArrays> arrays_;
};

}  // namespace

bool takes_dense_labels(Task task) {
  return is_dense(task) && task != Task::Tokens && task != Task::Audio;
}

void check_dense_labels(Task task, const LabelSource& labels, const std::vector<Row>& rows) {
  task == Task::Text ? Transcripts(labels).check(rows) : LabelArrays(labels).check(rows);
}

std::unique_ptr<Metric> make_labelled_metric(const TaskHint& hint, const LabelSource& labels,
                                             std::unique_ptr<DenseMetric> agreement) {
  return std::make_unique<Labelled>(hint, labels, std::move(agreement));
}

}  // namespace hone
