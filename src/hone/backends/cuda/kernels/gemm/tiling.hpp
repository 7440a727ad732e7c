#pragma once

// The ways to cut a GEMM into tiles, and a cost model that picks those worth autotuning.

#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// The TMA takes as long for a row of fewer bytes as for one of these.
inline constexpr int64_t kWidestSpan = 128;

/// A contraction as a GEMM of M = rows, N = columns and K = taps * bytes. A convolution is an
/// implicit GEMM with a tap for each place in its filter; a matmul has one tap.
struct GemmProblem {
  int64_t rows = 0, columns = 0;
  int64_t taps = 1;
  int64_t bytes = 0;                           ///< Of a row, for one tap.
  int64_t result_size = 0, residual_size = 0;  ///< In bytes; 0 for no residual.
  bool heavy_activation = false;
  /// Whether the libraries have kernels for it that need no compiling.
  bool has_libraries = false;
  /// Whether M is a rung of a ladder, all of which are to be tuned.
  bool varies = false;
  /// Whether the TMA's im2col mode can follow its windows.
  bool regular = true;
  /// Whether the operands are FP32, and so multiplied in two parts each.
  bool split = false;
  /// Whether each result takes two sums. A tile's columns count those.
  bool gated = false;
  /// What the starts of the image's parts are multiples of.
  int64_t part_bytes = 128;

  /// Of a grouped convolution: the columns of a band. See Geometry in epilogue.cuh.
  int64_t band_columns = 0;

  /// How many tiles of so many columns lie along N.
  int64_t tiles_across(int64_t width) const;
  /// The bytes along K that one TMA load takes, if few are to be wasted.
  int64_t span() const;
  /// On Hopper, the neighbouring results that a thread stores straight from its registers, or 0.
  /// A warp has `width` columns of sums. See Epilogue in epilogue.cuh.
  int64_t run(int64_t width) const;
  /// The shared memory of a warp's epilogue, as epilogue.cuh lays it out.
  int64_t staging_bytes(int64_t strips, int64_t width, int64_t run) const;
};

/// One configuration of gemm_sm90.cuh or, with no consumers, of gemm.cuh.
struct Tiling {
  /// Groups of warpgroups that take tiles in turn, so that one's epilogue hides behind the next
  /// one's main loop.
  int64_t consumers = 0;
  /// How the warpgroups of one consumer are arranged along M and N. In gemm.cuh, the warps.
  int64_t down = 4, across = 1;
  /// Each of those computes `strips` MMA tiles along M, of 64 rows (16 for a warp), by `width`
  /// columns.
  int64_t strips = 1, width = 0;
  /// Along K, a TMA load takes `span` bytes, a pipeline stage `depth` such loads, and a tile
  /// `steps` stages. The ring in shared memory holds `stages`.
  int64_t span = 0, depth = 1, steps = 0, stages = 0;
  /// Whether the span is wider than GemmProblem::span().
  bool padded = false;
  /// Whether a CTA's weights stay in shared memory for all its tiles.
  bool resident = false;
  /// The CTAs that split the K of one tile, as a cluster. `steps` are then those of each. In
  /// gemm.cuh, groups of warps split it.
  int64_t splits = 1;
  /// The CTAs that share the tiles of one range of columns.
  int64_t persistent_ctas = 0;
  int64_t blocks = 0;
  int64_t shared_bytes = 0;
  /// The cost model's estimate.
  double clocks = 0;

  int64_t rows() const { return (consumers > 0 ? 64 : 16) * down * strips; }
  int64_t columns() const { return across * width; }
  /// Those that multiply; the producer is one more.
  int64_t warps() const {
    return consumers > 0 ? 4 * consumers * down * across : down * across * splits;
  }
  int64_t threads() const { return 32 * (warps() + (consumers > 0 ? 1 : 0)); }
  std::string label() const;
};

/// The most promising first. A program that is not tuned gets one, from a short list so that few
/// kernels are compiled. Each is right for any number of rows.
std::vector<Tiling> choose_tilings(const GemmProblem& work, const Target& target, bool generic);

}  // namespace hone::compiler
