#pragma once

#include "hone/data/samples.hpp"

namespace hone {

/// One sample for each file: its waveform, or the features that preprocessor_config.json calls for.
/// Samples are named relative to `root`.
std::shared_ptr<const Dataset> open_sounds(std::vector<Path> files, const Path& root,
                                           const std::vector<TensorSpec>& inputs,
                                           const Preprocess& options);

}  // namespace hone
