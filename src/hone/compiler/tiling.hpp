#pragma once

// The ways to cut a product into tiles, and which of them are worth racing.

#include "hone/compiler/program.hpp"

namespace hone::compiler {

/// A product as the tiled kernels see it.
struct Workload {
  int64_t rows = 0, columns = 0;
  int64_t taps = 1;
  int64_t bytes = 0;                           ///< Of a row, for one tap.
  int64_t result_size = 0, residual_size = 0;  ///< In bytes; 0 for no residual.
  bool heavy_activation = false;
  /// Whether the copy engine can follow its windows.
  bool regular = true;
};

/// See kernels/tiles.cuh and, for one that has teams, kernels/pipeline.cuh.
struct Tiling {
  int64_t teams = 0;
  int64_t groups = 4;  ///< The warpgroups of a team; without teams, the warps.
  int64_t strips = 1;
  int64_t columns = 0;
  int64_t span = 0;
  int64_t stages = 0;
  bool resident = false;
  int64_t walkers = 0;
  int64_t cluster_down = 1, cluster_across = 1;
  int64_t blocks = 0;
  int64_t shared_bytes = 0;

  int64_t rows() const { return (teams > 0 ? 64 : 16) * groups * strips; }
  int64_t threads() const { return teams > 0 ? 128 * teams * groups + 32 : 32 * groups; }
  std::string label() const;
};

/// The most promising first. For a generic program there is one, from a short list.
std::vector<Tiling> choose_tilings(const Workload& work, const Target& target, bool generic);

}  // namespace hone::compiler
