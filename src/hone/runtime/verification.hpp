#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/base/json.hpp"
#include "hone/base/precision.hpp"
#include "hone/base/shape.hpp"

namespace hone {

/// What a user will accept. With nothing set, the defaults apply.
struct Budget {
  std::optional<double> max_drop;  ///< In points of the task's metric.
  std::optional<double> min_cosine;
  std::optional<double> max_error;

  bool stated() const { return max_drop || min_cosine || max_error; }
  bool operator==(const Budget&) const = default;
};

/// The outcome of checking a converted model or an engine, and what that check covers.
struct Verification {
  enum class Status { Unverified, Verified, Failed };
  /// What the results were compared on.
  enum class Evidence {
    None,
    SeededInputs,
    Samples,
    /// Seeded inputs, against the converted graph on the CPU. It proves the back end's kernels, and
    /// says nothing of 8-bit scales.
    Emulation,
  };

  Status status = Status::Unverified;
  /// The figure that is closest to its limit, or why there is no verdict.
  std::string reason;
  /// The scales come from noise.
  bool timing_only = false;

  Evidence evidence = Evidence::None;
  /// Where the samples come from.
  std::string data;
  size_t samples = 0;
  /// Whether none of the samples had a part in making what they judged.
  std::optional<bool> held_out;
  /// Samples that calibration set aside, and that did not judge either.
  size_t strays = 0;
  /// The points of the profiles that ran, each with its inputs in the order of their names.
  std::vector<std::vector<Shape>> shapes;

  Budget budget;
  /// The precision whose tolerance applied.
  std::optional<Precision> tolerance;
  /// The task whose metric stood in for that tolerance, if one did.
  std::string deciding_task;
  /// Those in words.
  std::string limits;
  /// Set where the samples are too few to prove the budget.
  std::string uncertainty;

  std::string backend;
  std::string device;
  /// Where the engine uses a formula that only comes close to the model's.
  std::vector<std::string> approximations;

  bool verified() const { return status == Status::Verified; }
  /// Takes back a pass that no longer speaks for the engine.
  void revoke(const std::string& why);
};

std::string to_string(Verification::Status status);

/// The record in reports and manifests, without the fields that are not set.
Json to_json(const Verification& verification);
/// Throws Json::exception or Error if it is damaged.
Verification verification_from_json(const Json& json);

}  // namespace hone
