// Mean average precision, by COCO's rules: greedy matching by score, 101 points of recall.

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include <fmt/format.h>
#include "hone/metrics/boxes.hpp"
#include "hone/metrics/label_fit.hpp"
#include "hone/metrics/metric.hpp"

namespace hone {
namespace {

class AveragePrecision {
 public:
  /// The overlaps that count as a match are 0.5, 0.55 and so on.
  explicit AveragePrecision(size_t overlaps) : overlaps_(overlaps) {}

  void add(size_t image, const std::vector<Box>& found, const std::vector<Box>& truth) {
    for (const Box& box : truth) {
      if (!box.crowd) classes_[box.label].truths.push_back(image);
    }
    std::vector<std::vector<bool>> taken(overlaps_, std::vector<bool>(truth.size()));
    for (const Box& box : found) {
      Guess guess{image};
      for (size_t t = 0; t < overlaps_; ++t)
        guess.outcomes.push_back(match(box, truth, taken[t], 0.5F + 0.05F * static_cast<float>(t)));
      classes_[box.label].guesses.emplace(box.score, std::move(guess));
    }
  }

  /// In points; nothing if no image that was drawn has an object.
  std::optional<double> score(const std::vector<int>& counts) const {
    double total = 0;
    size_t curves = 0;
    for (const auto& [label, entry] : classes_) {
      double objects = 0;
      for (const size_t image : entry.truths) objects += counts[image];
      for (size_t t = 0; objects > 0 && t < overlaps_; ++t, ++curves)
        total += area_under(entry, t, counts, objects);
    }
    return curves > 0 ? std::optional(100 * total / static_cast<double>(curves)) : std::nullopt;
  }

 private:
  enum class Outcome : uint8_t { Miss, Hit, Ignored };
  struct Guess {
    size_t image;
    std::vector<Outcome> outcomes;
  };
  struct Class {
    std::multimap<float, Guess, std::greater<>> guesses;
    std::vector<size_t> truths;
  };

  static Outcome match(const Box& box, const std::vector<Box>& truth, std::vector<bool>& taken,
                       float least) {
    std::optional<size_t> best;
    float best_overlap = least;
    bool in_crowd = false;
    for (size_t i = 0; i < truth.size(); ++i) {
      const float shared = truth[i].label == box.label && !taken[i] ? overlap(box, truth[i]) : 0;
      in_crowd |= truth[i].crowd && shared >= least;
      if (!truth[i].crowd && shared >= best_overlap)
        std::tie(best, best_overlap) = std::pair(i, shared);
    }
    if (!best) return in_crowd ? Outcome::Ignored : Outcome::Miss;
    taken[*best] = true;
    return Outcome::Hit;
  }

  static double area_under(const Class& entry, size_t t, const std::vector<int>& counts,
                           double objects) {
    std::array<double, 101> precision{};
    double hits = 0;
    double tries = 0;
    for (const auto& [score, guess] : entry.guesses) {
      if (guess.outcomes[t] == Outcome::Ignored || counts[guess.image] == 0) continue;
      tries += counts[guess.image];
      hits += guess.outcomes[t] == Outcome::Hit ? counts[guess.image] : 0;
      double& best = precision[static_cast<size_t>(100 * hits / objects + 1e-9)];
      best = std::max(best, hits / tries);
    }
    double sum = 0;
    double best = 0;
    for (size_t recall = precision.size(); recall-- > 0;)
      sum += best = std::max(best, precision[recall]);
    return sum / static_cast<double>(precision.size());
  }

  size_t overlaps_;
  std::map<int64_t, Class> classes_;
};

class Detection final : public Metric {
 public:
  Detection(BoxDecoder decoder, const LabelSource& labels)
      : decoder_(std::move(decoder)),
        path_(labels.path),
        reference_(labels.empty() ? 1 : 10),
        candidate_(reference_) {
    if (!labels.empty()) labels_.emplace(labels);
  }

  Task task() const override { return Task::Detection; }
  std::vector<std::string> outputs() const override { return decoder_.outputs(); }

  void add(const std::vector<Row>& rows, const TensorMap& reference,
           const TensorMap& candidate) override {
    row_losses.clear();
    for (int64_t i = 0; i < std::ssize(rows); ++i, ++images_) {
      const std::vector<Box> expected = decoder_.decode(reference, i, rows[i].placement);
      const std::vector<Box> actual = decoder_.decode(candidate, i, rows[i].placement);
      // The reference's less sure boxes are no truth, but finding them again is no error either.
      std::vector<Box> sure = expected;
      for (Box& box : sure) box.crowd = box.score < kConfident;
      agreement_.add(images_, actual, sure);
      AveragePrecision alone(1);
      alone.add(0, actual, sure);
      const bool invents = !actual.empty() && actual[0].score >= kConfident;
      row_losses.push_back(100 - alone.score({1}).value_or(invents ? 0 : 100));
      const std::vector<Box> truth = labels_ ? labels_->of(rows[i], decoder_.classes()) : sure;
      reference_.add(images_, expected, truth);
      candidate_.add(images_, actual, truth);
    }
  }

  std::optional<MetricResult> result() const override {
    const std::vector<int> once(images_, 1);
    const auto reference = reference_.score(once);
    if (!reference) return std::nullopt;
    // A box that is placed at random hardly ever matches.
    if (labels_ && *reference < 1)
      throw labels_at_chance(path_, fmt::format("its mAP is {:.2f} of 100", *reference));
    const auto drop = [&](const std::vector<int>& counts) {
      return reference_.score(counts).value_or(0) - candidate_.score(counts).value_or(0);
    };
    return MetricResult{
        .task = Task::Detection,
        .name = labels_ ? "mAP at IoU 0.5 to 0.95" : "agreement of detections (mAP at IoU 0.5)",
        .outputs = decoder_.outputs(),
        .samples = images_,
        .reference = *reference,
        .candidate = candidate_.score(once).value_or(0),
        .drop_interval = with_interval ? bootstrap(images_, drop) : Interval(),
        .expected_disagreement = 100 - agreement_.score(once).value_or(100)};
  }

 private:
  BoxDecoder decoder_;
  Path path_;
  std::optional<BoxLabels> labels_;
  AveragePrecision reference_;
  AveragePrecision candidate_;
  AveragePrecision agreement_{1};
  size_t images_ = 0;
};

}  // namespace

std::unique_ptr<Metric> make_detection_metric(const std::vector<std::string>& outputs,
                                              const TensorMap& reference,
                                              const LabelSource& labels) {
  auto decoder = BoxDecoder::recognize(outputs, reference);
  return decoder ? std::make_unique<Detection>(std::move(*decoder), labels) : nullptr;
}

}  // namespace hone
