#pragma once

// What a conversion and its check have found, as manifests store it and reports show it.
// docs/report.schema.json explains the fields.

#include <optional>
#include <string>
#include <vector>

#include "hone/base/json.hpp"
#include "hone/data/preprocess/preprocess.hpp"
#include "hone/passes/folded_input.hpp"
#include "hone/runtime/verification.hpp"

namespace hone {

struct ConversionSummary {
  std::string model;
  std::string precision;
  int64_t opset = 0;
  size_t convolutions = 0;
  size_t convolutions_in_precision = 0;
  size_t matrix_products = 0;
  size_t matrix_products_in_precision = 0;
  /// Absent if the shapes do not tell the FLOPs.
  std::optional<double> flops_in_precision_percent;
  /// In 8 bits: where the scales come from.
  std::optional<std::string> scales;
  /// These four are set if the conversion calibrated.
  std::optional<std::string> calibration_method;
  std::optional<size_t> calibration_samples;
  std::optional<std::string> calibration_backend;
  std::optional<size_t> equalized_regions;
};

/// A node that stays in a wider type than was asked for.
struct KeptNode {
  std::string node, op, precision, reason;
};

/// How one output, or a part of it, differs from the reference.
struct OutputDifference {
  std::string output;
  std::optional<std::string> part;
  double max_absolute = 0;
  double max_error = 0;
  double rms_error = 0;
  double cosine = 1;
  size_t nan_count = 0;
  std::optional<double> mismatch_percent;
  std::optional<double> changed_answers_percent;
};

/// The task's metric, in points.
struct TaskScore {
  std::string task, name;
  size_t samples = 0;
  double reference = 0;
  double candidate = 0;
  double drop = 0;
  std::vector<double> drop_95_interval;
  /// Further figures in percent, such as top1_agreement.
  std::vector<std::pair<std::string, double>> extras;
};

/// A sample on which the two sides differ much, with each one's answer. What a task lacks is empty.
struct WorstSample {
  std::string sample;
  std::optional<double> drop;
  std::string reference, candidate;
  /// In Base64.
  std::string reference_jpeg, candidate_jpeg;
};

struct AccuracySummary {
  std::vector<OutputDifference> differences;
  std::optional<TaskScore> metric;
  /// They show the user's data, so only reports have them, and no manifest or cache.
  std::vector<WorstSample> worst_samples;
};

/// The first node of the user's model whose result is wrong.
struct WrongNode {
  std::string backend, node, op, tensor, precision;
  double input_error = 0;
  double output_error = 0;
  size_t nan_count = 0;
  /// In words, since JSON has no infinity and that is often the very finding.
  std::string expected_range, actual_range;
  std::string cause, fix;
};

struct Findings {
  /// Absent in an anonymised manifest, and `kept_wide` is then empty.
  std::optional<ConversionSummary> conversion;
  std::vector<KeptNode> kept_wide;
  /// How images became the input, if any were read or folded.
  std::optional<Preprocess> preprocessing;
  /// Absent if no check ran.
  std::optional<AccuracySummary> accuracy;
  std::optional<WrongNode> first_wrong_node;
};

/// The sections of a report, in their order. A manifest stores the same under "results".
Json to_sections(const Findings& findings, const Verification& verification, const Folds& folds);
/// Throws Json::exception if they are damaged.
Findings findings_from_sections(const Json& sections);

// Parts of those, for commands that convert nothing.

/// Nothing for options that are left to the record of a fold.
void add_preprocessing(Json& sections, const Preprocess& options);
/// Adds "differences" and, if there is one, "metric".
void add_accuracy(Json& sections, const AccuracySummary& accuracy);
Json to_json(const WrongNode& node);
Json to_json(const std::vector<WorstSample>& samples);

}  // namespace hone
