#pragma once

#include <variant>
#include "hone/report/gate.hpp"
#include "hone/report/system.hpp"
#include "hone/timing/noise.hpp"
#include "hone/timing/tokens.hpp"
#include "hone/workflows/engines/layers.hpp"
#include "hone/workflows/engines/subject.hpp"

namespace hone {

struct BenchmarkRequest {
  Job job;
  /// Models or engines. Several of them, or several back ends, are compared.
  std::vector<Path> subjects;
  /// Empty: the job's.
  std::vector<std::string> backends;
  TimingOptions timing;
  /// Overrides TimingOptions::power. By default only comparisons measure it.
  std::optional<bool> power;
  bool profile_layers = false;
  GateOptions gate;
};

struct SubjectTiming {
  SubjectInfo subject;
  /// With the shapes that were timed.
  std::vector<TensorSpec> inputs;
  bool on_gpu = false;
  std::optional<uint64_t> context_memory;
  Timing timing;
  std::optional<MixedTiming> mixed;
  std::optional<TokenTiming> tokens;
  LayerProfile layers;
  Result result;
  SystemInfo system;
  GateOutcome gate;
};

struct SpeedComparison {
  /// One figure of a subject, over that of the fastest.
  struct Relation {
    std::string name, against;
    /// The figure's key in the results.
    std::string measure;
    double value = 0;
    Ratio ratio;
    bool more_is_better = false;
  };

  /// Those that ran, the fastest first.
  std::vector<std::pair<Path, Result>> finishers;
  /// All, in the order of the request.
  Results results;
  std::vector<Relation> relations;
  /// Absent if it is too close to call.
  std::optional<std::string> winner;
  std::string summary;
  SystemInfo system;
  GateOutcome gate;
  /// Set if none ran.
  std::optional<Error> miss;
};

using BenchmarkResult = std::variant<SubjectTiming, SpeedComparison>;

BenchmarkResult execute(const BenchmarkRequest& request);

// Its two halves.

SubjectTiming time_subject(const Job& job, const TimingOptions& timing, bool profile_layers,
                           const GateOptions& gate);
/// Times each model on each of the `backends`, and each engine on its own, interleaved. One that
/// fails is reported, and the others go on.
SpeedComparison compare_subjects(const Job& job, const std::vector<Path>& subjects,
                                 const std::vector<std::string>& backends,
                                 const TimingOptions& timing, const GateOptions& gate);

}  // namespace hone
