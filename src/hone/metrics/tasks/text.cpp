// Text that is read out of CTC scores, as [batch, frame, symbol].

#include <algorithm>
#include <numeric>
#include <utility>

#include "hone/base/convert.hpp"
#include "hone/metrics/tasks/dense.hpp"

namespace hone {
namespace {

using Symbols = std::vector<int64_t>;

Symbols collapsed(Symbols frames, int64_t blank) {
  frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
  std::erase(frames, blank);
  return frames;
}

// The blank is the first symbol or the last, whichever more frames have. Until all are in, each
// sample is read both ways.
class Text final : public DenseMetric {
 public:
  explicit Text(std::string output)
      : DenseMetric(Task::Text, "character accuracy", std::move(output)) {}

 private:
  Losses measure(const Tensor& expected, const Tensor& actual, size_t /*row*/) override {
    const Symbols frames = best_symbols(expected);
    const Symbols others = best_symbols(actual);
    frames_ += frames.size();
    Losses losses;
    for (const int64_t blank : {int64_t{0}, expected.shape().back() - 1}) {
      const Symbols text = collapsed(frames, blank);
      const size_t edits = edits_between(text, collapsed(others, blank));
      Reading& reading = readings_[losses.size()];
      reading.blanks += std::ranges::count(frames, blank);
      reading.characters += text.size();
      reading.equal_texts += edits == 0 ? 1 : 0;
      losses.push_back({static_cast<double>(edits), static_cast<double>(text.size())});
    }
    return losses;
  }

  size_t chosen() const { return readings_[1].blanks > readings_[0].blanks ? 1 : 0; }

  bool counts(const Loss& sums, size_t index) const override {
    return index == chosen() && sums.whole > 0;
  }

  // CTC gives a symbol for a frame or two, and blanks between. Classes that last are another task.
  void complete(MetricResult& result) const override {
    const auto [blanks, characters, equal_texts] = readings_[chosen()];
    result.extras = {{"character_error_rate", result.drop()},
                     {"equal_texts", 100 * equal_texts / static_cast<double>(result.samples)}};
    result.typical = 5 * blanks >= frames_ && frames_ - blanks <= 3 * characters;
  }

  struct Reading {
    size_t blanks = 0;
    size_t characters = 0;
    double equal_texts = 0;
  };
  Reading readings_[2];
  size_t frames_ = 0;
};

}  // namespace

Symbols best_symbols(const Tensor& scores) {
  const std::vector<float> values = to_floats(scores);
  const int64_t width = scores.shape().back();
  Symbols best;
  for (auto frame = values.begin(); frame != values.end(); frame += width)
    best.push_back(std::max_element(frame, frame + width) - frame);
  return best;
}

int64_t ctc_blank(const Tensor& scores) {
  const Symbols frames = best_symbols(scores);
  const int64_t last = scores.shape().back() - 1;
  return std::ranges::count(frames, last) > std::ranges::count(frames, 0) ? last : 0;
}

Symbols read_ctc(const Tensor& scores, int64_t blank) {
  return collapsed(best_symbols(scores), blank);
}

size_t edits_between(const Symbols& a, const Symbols& b) {
  std::vector<size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const int64_t symbol : a) {
    size_t diagonal = costs[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (symbol == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(costs[j], std::min({replaced, costs[j] + 1, costs[j - 1] + 1}));
    }
  }
  return costs.back();
}

std::unique_ptr<DenseMetric> make_text_metric(std::string output) {
  return std::make_unique<Text>(std::move(output));
}

}  // namespace hone
