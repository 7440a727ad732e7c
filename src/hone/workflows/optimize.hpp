#pragma once

#include "hone/report/results.hpp"
#include "hone/report/system.hpp"
#include "hone/timing/tokens.hpp"
#include "hone/workflows/engines/layers.hpp"

namespace hone {

struct OptimizeRequest {
  Job job;
  /// Empty: every GPU back end that works, or else the CPU.
  std::vector<std::string> backends;
  /// Empty: all that make sense there.
  std::vector<Precision> precisions;
  TimingOptions timing{.seconds = 0.4};
  /// Empty: MODEL.hone.
  Path folder;
  /// Try only what stock Triton loads.
  bool for_triton = false;
};

/// One back end in one precision.
struct OptimizeCandidate {
  enum class Outcome { Winner, Slower, Inaccurate, Unverified, Failed, Skipped };

  std::string backend;
  Precision precision = Precision::Fp32;
  /// Their type, where they alone are narrower.
  DType weights = DType::Undefined;
  Outcome outcome = Outcome::Slower;
  /// Why it has not won.
  std::string reason;
  /// These two are set if it was built.
  std::optional<Manifest> manifest;
  std::optional<Timing> timing;
  /// Over the shapes of the samples, where those differ. Candidates are then ranked by the mean of
  /// its repeated runs.
  std::optional<MixedTiming> mixed;
  /// Of a decoder. Candidates are then ranked by the time of a token.
  std::optional<TokenTiming> tokens;
};

struct OptimizeResult {
  struct Winner {
    /// Its place among the candidates.
    size_t candidate = 0;
    Path engine, onnx, report, page;
    LayerProfile layers;
  };

  std::vector<OptimizeCandidate> candidates;
  std::optional<Winner> winner;
  /// The size of the batch that was timed.
  int64_t batch = 1;
  Results results;
  SystemInfo system;
  std::optional<Error> miss;
};

/// The folder for the results.
Path output_folder(const OptimizeRequest& request);
/// Builds and times each candidate, and saves the fastest engine within the budget, its ONNX and
/// the report.
OptimizeResult execute(const OptimizeRequest& request);

}  // namespace hone
