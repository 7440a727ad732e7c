#pragma once

#include "hone/passes/folded_input.hpp"

namespace hone {

/// Makes each listed input take pixels under its old name, puts the nodes that turn them into its
/// values behind it, and records that in the model's metadata.
///
/// It comes after every change of precision, so the new nodes compute in FP32, their result is
/// rounded once, and a recipe or a calibration is the same with and without it.
void fold_preprocess(Model& model, const Folds& folds);

}  // namespace hone
