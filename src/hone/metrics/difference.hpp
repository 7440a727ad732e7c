#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/tensor.hpp"

namespace hone {

/// How one output, or one part of it, differs from the reference over all runs.
struct Difference {
  std::string output;
  /// Empty for the whole output; else "boxes", "scores", "detections", "spectrum", "row 3", "column
  /// 3" or "small columns".
  std::string part;
  /// Most values are never used, and another part holds those that are.
  bool mostly_unused = false;
  bool integer = false;
  double reference_peak = 0;
  double max_absolute = 0;
  /// max |actual - expected| over max |expected|.
  double max_error = 0;
  /// The length of the difference over the length of the reference.
  double rms_error = 0;
  double cosine = 1;
  /// NaN or infinity where the reference has something else.
  size_t non_finite = 0;
  /// The share of integers that differ, or of runs in which the shape does.
  double mismatch = 0;

  /// The root of the mean square, of the reference and of the difference.
  double reference_rms = 0;
  double rms_absolute = 0;
  /// The values that are finite on both sides, and the integers among them that differ.
  size_t compared = 0;
  size_t unequal = 0;
  /// NaN in the reference and the candidate alike.
  size_t shared_nan = 0;
};

/// Compares one output run by run.
class DifferenceMeter {
 public:
  /// With `row_axis`, each entry of that axis is judged by its own magnitude. Without, so are
  /// boxes and scores that share a tensor, and columns that are of another size than the rest.
  explicit DifferenceMeter(std::string output, std::optional<int64_t> row_axis = std::nullopt)
      : output_(std::move(output)), row_axis_(row_axis) {}

  void add(const Tensor& expected, const Tensor& actual);
  /// The whole output first, then its parts.
  std::vector<Difference> results() const;

 private:
  struct Sums {
    double peak = 0;
    double lowest = 0;
    double worst = 0;
    double expected = 0;  // these four are sums of products
    double actual = 0;
    double both = 0;
    double error = 0;
    size_t count = 0;  // of finite pairs
    size_t nonzero = 0;
    size_t unequal = 0;
    size_t non_finite = 0;
    size_t shared_nan = 0;

    void add(double wanted, double got);
    void merge(const Sums& other);
  };

  Difference summarize(const Sums& sums, std::string part) const;
  std::vector<Difference> boxes_and_scores(const std::vector<Sums>& rows) const;
  std::vector<Difference> single_columns(const std::vector<Sums>& columns) const;
  std::vector<Difference> small_columns(const std::vector<Sums>& columns) const;
  std::vector<Difference> hidden_columns() const;

  std::string output_;
  std::optional<int64_t> row_axis_;
  bool integer_ = false;
  Shape shape_;  // of the latest run
  size_t runs_ = 0;
  size_t misshapen_ = 0;
  Sums whole_;
  std::map<int64_t, std::vector<Sums>> rows_;  // by axis; emptied if its size varies
};

}  // namespace hone
