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
};

/// Simplifies, measures, calibrates and widens until trial runs meet the budget.
Conversion convert_model(Project& project, const ConvertOptions& options, const Target& target);

/// Saves the calibration where the options ask for it and no cache is there yet.
void save_calibration(const Project& project, const ConvertOptions& options, const Recipe& recipe);

}  // namespace hone
