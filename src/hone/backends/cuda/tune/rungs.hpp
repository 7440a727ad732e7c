#pragma once

// Which rungs of its problems a plan's shapes reach, and the shape to tune each at.

#include "hone/backends/cuda/tune/tuning.hpp"

namespace hone::cuda {

struct Rung {
  Shape extents;
  /// In the tuning cache.
  std::string key;
  /// The sample whose extents come nearest to the rung's, and by what factor they miss, as its log.
  Shape sample;
  double miss = 0;
};

/// By step: the hints' rung first. None for a step with no problem.
std::vector<std::vector<Rung>> find_rungs(const Tunable& tunable, const Search& search);

}  // namespace hone::cuda
