// The metrics of tasks whose answer to a sample has many parts: tokens, pixels or frames.

#pragma once

#include "hone/metrics/metric.hpp"

namespace hone {

/// A metric whose drop follows from sums over the samples, of what is lost and of what there is to
/// lose. Each class or column has sums of its own, and counts as much as any other.
class DenseMetric : public Metric {
 public:
  DenseMetric(Task task, std::string name, std::string output)
      : task_(task), name_(std::move(name)), output_(std::move(output)) {}

  Task task() const override { return task_; }
  std::vector<std::string> outputs() const override { return {output_}; }
  void add(const std::vector<Row>& rows, const TensorMap& reference,
           const TensorMap& candidate) override;
  std::optional<MetricResult> result() const override;
  /// For the samples, each counted so often. Nothing if they have nothing to lose.
  std::optional<double> drop(const std::vector<int>& draws) const;

 protected:
  struct Loss {
    double lost = 0;
    double whole = 0;
  };
  using Losses = std::vector<Loss>;

  /// Of the sample in that row of the batch. The tensors have a first axis of 1.
  virtual Losses measure(const Tensor& expected, const Tensor& actual, size_t row) = 0;
  /// From a class's sums to the share of 100 points that it loses.
  virtual double share_lost(const Loss& sums, size_t /*index*/) const {
    return sums.lost / sums.whole;
  }
  /// Adds the task's own figures, and says whether the reference's results are of its kind.
  virtual void complete(MetricResult& /*result*/) const {}

  /// Whether a class has a part in the drop.
  virtual bool counts(const Loss& sums, size_t /*index*/) const { return sums.whole > 0; }

 private:
  std::optional<double> drop_of(const Losses& sums) const;

  Task task_;
  std::string name_;
  std::string output_;
  std::vector<Losses> samples_;
};

std::unique_ptr<DenseMetric> make_token_metric(const TaskHint& hint);
std::unique_ptr<DenseMetric> make_text_metric(std::string output);
std::unique_ptr<DenseMetric> make_mask_metric(std::string output);
std::unique_ptr<DenseMetric> make_picture_metric(std::string output);
std::unique_ptr<DenseMetric> make_depth_metric(std::string output);
std::unique_ptr<DenseMetric> make_regression_metric(std::string output);
std::unique_ptr<DenseMetric> make_audio_metric(std::string output);

/// The place of the best score at each position.
std::vector<int64_t> best_symbols(const Tensor& scores);
/// Of CTC scores: the first symbol or the last, whichever more frames have.
int64_t ctc_blank(const Tensor& scores);
std::vector<int64_t> read_ctc(const Tensor& scores, int64_t blank);
/// Levenshtein's distance.
size_t edits_between(const std::vector<int64_t>& a, const std::vector<int64_t>& b);

/// Each pixel's class in one sample's mask. One channel gives 0 or 1, and `expected` shows whether
/// that holds probabilities or logits.
std::vector<int64_t> mask_classes(const Tensor& mask, const Tensor& expected);

/// For each position of token scores, as [batch, position, token], whether it is no padding.
std::vector<bool> real_positions(const TaskHint& hint, const TensorMap& inputs,
                                 const Shape& scores);

/// The magnitudes of two waveforms' spectra, as [frame, frequency], with frames repeated on either
/// side where that brings the two into step. Each row of the batch is a waveform.
std::pair<Tensor, Tensor> aligned_spectra(const Tensor& expected, const Tensor& actual);

/// Puts the candidate's detections, along axis 1 of these outputs, in the order of the reference's.
void match_detections(const std::vector<std::string>& outputs, const TensorMap& reference,
                      TensorMap& candidate);

}  // namespace hone
