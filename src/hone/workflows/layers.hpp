#pragma once

// Time and error, layer by layer.

#include "hone/report/report.hpp"
#include "hone/workflows/engines.hpp"

namespace hone {

/// Throws if the engine was built to tell nothing of its layers.
void check_profiles_layers(const std::optional<Manifest>& manifest);
/// The slowest first.
Json layer_times(const std::shared_ptr<const Engine>& engine, const TensorMap& inputs);
/// In the model's order, on one sample. The manifest is of an engine of the project's model.
Json layer_errors(Project& project, const Manifest& manifest, const Backend& backend);

/// Adds both tables to the appendix, or warns of what cannot be had.
void add_layer_tables(Report& report, Project& project, const EngineFile& file,
                      const Backend& backend);

}  // namespace hone
