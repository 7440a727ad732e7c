#pragma once

#include <set>

#include "hone/precision/recipe.hpp"
#include "hone/verify/check.hpp"
#include "hone/verify/workload.hpp"

namespace hone {

struct Target {
  /// For a GPU, what is not 8-bit becomes FP16.
  bool gpu = true;
  bool half_scales = true;
  /// A GPU back end to calibrate and to rank layers on, or null.
  const Backend* calibrator = nullptr;
  /// Whether the caller checks the result, and on a miss turns to widen_further().
  bool checked = false;
  /// Null for a model that is only written.
  const BackendInfo* builder = nullptr;
};

struct Conversion : ConvertedGraph {
  Recipe recipe;
  /// Those of the conversion; a check adds its own.
  Findings findings;
  /// Ever wider recipes to fall back on, each with more margin in the budget and less speed.
  std::vector<Recipe> reserves;
  /// The options for one more search, for when those have run out.
  std::optional<ConvertOptions> last_search;
  /// After a check has met an overflow: the recipe with the ranges of the run that caused it.
  std::optional<Recipe> remeasured;
};

/// Marks a converted model as Hone's, with the precision that Hone has given it now or earlier.
void mark_converted(Model& model, Precision asked);

/// Simplifies, measures, calibrates and widens until trial runs meet the budget.
Conversion convert_model(Workload& workload, const ConvertOptions& options, const Target& target);

/// For CheckTarget::will_retry: whether widen_further() has a recipe to move on to.
bool plan_retry(Workload& workload, const std::optional<TensorMap>& overflowed,
                Conversion& conversion);
/// After a check has ended in `miss`, moves on to the remeasured recipe, or else to the next
/// reserve. False if there is neither.
bool widen_further(Workload& workload, const Error& miss, Conversion& conversion);
/// Those of the conversion and of its check together.
Findings findings_of(const Conversion& conversion, const Check& check);
/// Sets what the findings say of the workload's files and its images.
void stamp_findings(const Workload& workload, const ConvertOptions& options, Findings& findings);

/// Saves the calibration where the options ask for it and no cache serves.
void save_calibration(Workload& workload, const ConvertOptions& options, const Recipe& recipe,
                      bool verified);

}  // namespace hone
