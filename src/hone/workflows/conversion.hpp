#pragma once

#include "hone/passes/recipe.hpp"
#include "hone/report/report.hpp"
#include "hone/workflows/project.hpp"

namespace hone {

struct Target {
  /// For a GPU, what is not 8-bit becomes FP16.
  bool gpu = true;
  bool half_scales = true;
  /// A GPU back end to calibrate on, or null.
  const Backend* calibrator = nullptr;
  /// Whether the caller checks the result, and on a miss turns to widen_further().
  bool checked = false;
};

struct Conversion {
  Model model;
  Recipe recipe;
  /// "conversion", "kept_wide" and, if there is any, "folded_preprocessing".
  Json sections;
  /// Whether the scales come from noise.
  bool timing_only = false;
  /// Whether trial runs may have steered it, so that their samples cannot judge it.
  bool steered = false;
  /// Ever wider recipes, which leave more room in the budget and cost more time.
  std::vector<Recipe> reserves;
};

/// Simplifies, measures, calibrates and widens until trial runs meet the budget.
Conversion convert_model(Project& project, const ConvertOptions& options, const Target& target);

/// After a check has ended in `miss`, moves on to the next reserve. False if there is none.
bool widen_further(const Project& project, const Error& miss, Conversion& conversion);

/// Saves the calibration where the options ask for it and no cache is there yet.
void save_calibration(const Project& project, const ConvertOptions& options, const Recipe& recipe);

}  // namespace hone
