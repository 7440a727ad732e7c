#pragma once

// The search for the fewest nodes to keep wide, by trial runs on the emulator.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/progress.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/verify/workload.hpp"

namespace hone {

/// The work in each contraction at the smallest shapes of the workload, by node name.
std::map<std::string, double> contraction_flops(Workload& workload, const Model& prepared);

class Trials {
 public:
  /// `gpu` may rank layers, and may be null.
  Trials(Workload& workload, const Model& prepared, const ConvertOptions& options,
         const Backend* gpu = nullptr);

  const Backend* gpu() const { return gpu_; }
  const Model& model() const { return prepared_; }
  const std::map<std::string, double>& flops() const { return flops_; }
  double total_flops() const;
  /// How many trials `work` FLOPs pay for, from `least` to 1,000.
  size_t affordable_trials(double work, size_t least) const;
  /// Whether the budget is close enough to be worth a long search: stated, or measured on labels.
  bool is_close() const { return budget_.stated() || labelled_; }

  /// The relative error of the outputs, on a few samples.
  double worst_rms_error(const Recipe& recipe);
  double worst_rms_error(const RunFunction& candidate);
  /// Those of the runs on these samples.
  Profile shapes_of_few() const { return workload_.shapes_of_runs(few()); }
  /// The share of the budget that the recipe uses on the samples to choose by.
  double budget_used(const Recipe& recipe);
  /// The share of the budget to stay under, which leaves a margin for other samples.
  double aim() const { return is_close() || by_task_ ? kCloseAim : 0.5; }
  static constexpr double kCloseAim = 0.8;
  /// Whether the user's time limit has passed. It says so once.
  bool is_late();

  /// The least n up to `most` for which `widened(n)` meets the aim, or failing that the budget.
  /// If none does, 0. Past the time limit it is the least that is known to, or else the last tried.
  size_t fewest(size_t most, const std::function<Recipe(size_t)>& widened,
                std::optional<double> other_aim = std::nullopt);

 private:
  Samples few() const;
  RunFunction emulated(const Recipe& recipe) const;
  Accuracy run(const RunFunction& candidate, const Samples& samples,
               const AccuracyOptions& options);

  Workload& workload_;
  const Model& prepared_;
  const Backend* gpu_;
  Budget budget_;
  bool labelled_;
  Precision precision_;
  std::map<std::string, double> flops_;
  Samples validation_;
  std::map<std::string, double> budgets_used_;
  Stopwatch clock_;
  std::optional<double> time_limit_;
  bool late_ = false;
  /// Whether the latest trial was judged by a plain task, whose limits have their own margin.
  bool by_task_ = false;
};

/// Takes the contractions out of 8 bits that would be no faster there.
void keep_unprofitable_in_fp16(Trials& trials, Recipe& recipe);
/// Adds to the recipe's FP32 nodes until it meets the aim. If it will be `checked`, it keeps a
/// smaller margin where a larger one would put much work in FP32, and the ever wider recipes for a
/// failed check are returned.
std::vector<Recipe> keep_in_fp32(Trials& trials, Recipe& recipe, bool checked = false);
/// For a 16-bit recipe that passed its trials and then failed its check, on other samples or in a
/// back end's own arithmetic: one with a third of its error. Nothing if no widening gives that.
std::optional<Recipe> keep_more_in_fp32(Trials& trials, const Recipe& recipe);

/// Takes contractions out of 8 bits until the recipe meets the aim. With `explore` it also takes
/// out those that gain nothing or do most of the harm. `noise` is calibration's guess, and may be
/// empty.
void keep_in_fp16(Trials& trials, const std::map<std::string, double>& noise, bool explore,
                  Recipe& recipe);

/// For weight-only quantization: how large the channels are that each matmul reads.
void measure_energies(Workload& workload, const Model& prepared, Recipe& recipe);
/// Leaves matmuls their wide weights until the recipe meets the aim.
void keep_weights_wide(Trials& trials, Recipe& recipe);

}  // namespace hone
