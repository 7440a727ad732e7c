#pragma once

// --int8-cache: TensorRT's text file, and beside it the rest of the recipe.

#include <optional>

#include "hone/passes/recipe.hpp"
#include "hone/workflows/project.hpp"

namespace hone {

struct CacheCompanion {
  std::string model_name;
  std::string model_hash;
  std::string cache_hash;
  Recipe recipe;
};

Path companion_path(const Path& cache);
std::optional<CacheCompanion> read_companion(const Path& cache);

/// Fills in the recipe. Returns true if it is whole, and false if only the scales were there.
/// Throws if the cache belongs to another model.
bool read_int8_cache(const Path& path, const Project& project, const Model& prepared,
                     Recipe& recipe);
void write_int8_cache(const Path& path, const Project& project, const Recipe& recipe);

}  // namespace hone
