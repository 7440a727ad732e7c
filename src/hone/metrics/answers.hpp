#pragma once

// The best entry of each row of scores: a sample's class, or a position's next token.

#include <span>
#include <string>
#include <vector>

#include "hone/base/tensor.hpp"

namespace hone {

/// How many answers of one output differ from the reference's.
struct Answers {
  std::string output;
  size_t count = 0;
  size_t changed = 0;
  /// Those of the changed ones that were no near tie in the reference.
  size_t overturned = 0;
};

/// Whether the scores are probabilities, and so no logits.
bool is_distribution(std::span<const float> row);

/// Whether its name or its values show that an output holds scores over its last axis.
bool looks_like_scores(const std::string& name, const Tensor& output);

class AnswerMeter {
 public:
  explicit AnswerMeter(std::string output) : output_(std::move(output)) {}

  /// The scores lie along the last axis that is longer than 1.
  void add(const Tensor& expected, const Tensor& actual);
  Answers result() const;

 private:
  std::string output_;
  size_t count_ = 0;
  /// The sum over all rows of how far the best score lies above the median.
  double leads_ = 0;
  /// For each changed answer, by how much the reference preferred its own.
  std::vector<double> margins_;
};

}  // namespace hone
