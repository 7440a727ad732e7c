#include "hone/backends/cuda/kernels/gemm/tiling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/index.hpp"

namespace hone::compiler {
namespace {

// The first five fields of a Tiling: consumers, down, across, strips and width. These are template
// arguments, so each row is a kernel to compile; the other fields are set at run time. The first
// two rows serve programs that are not tuned.
using Tile = std::array<int64_t, 5>;
constexpr Tile kTiles[] = {
    {1, 1, 2, 1, 32},  {2, 2, 1, 1, 128}, {1, 1, 1, 1, 16},  {1, 1, 1, 1, 32},  {1, 1, 2, 1, 16},
    {1, 1, 2, 1, 48},  {1, 1, 2, 1, 64},  {1, 2, 2, 1, 32},  {1, 2, 2, 1, 48},  {1, 2, 2, 1, 64},
    {1, 2, 1, 1, 144}, {1, 2, 2, 1, 96},  {1, 2, 1, 1, 256}, {1, 3, 1, 1, 192}, {2, 1, 1, 1, 256},
    {2, 1, 1, 2, 128}, {2, 2, 1, 1, 96},  {2, 2, 1, 2, 64},  {4, 1, 1, 1, 128}, {4, 1, 1, 1, 64}};
// Where M is known, one of these may cut the results into just as many tiles as there are SMs.
constexpr Tile kTilesToFit[] = {
    {1, 1, 3, 1, 48},  {1, 1, 2, 1, 80},  {1, 1, 2, 1, 96}, {1, 2, 1, 1, 80},  {1, 2, 2, 1, 80},
    {1, 2, 2, 1, 112}, {1, 3, 1, 1, 64},  {1, 3, 1, 1, 96}, {1, 3, 1, 1, 128}, {1, 3, 1, 1, 160},
    {2, 1, 1, 1, 160}, {2, 1, 1, 1, 192}, {2, 2, 1, 1, 112}};
// FP32 holds each sum twice, and its rows in registers.
constexpr Tile kSplitTiles[] = {{1, 1, 2, 1, 32}, {1, 2, 1, 1, 64}, {1, 1, 2, 1, 16},
                                {1, 1, 2, 1, 48}, {1, 1, 2, 1, 64}, {1, 2, 1, 1, 96},
                                {2, 1, 1, 1, 64}, {1, 3, 1, 1, 48}};

// A warpgroup of a gated product has all the tile's columns.
constexpr Tile kGatedTiles[] = {{1, 1, 1, 1, 64},  {2, 2, 1, 1, 128}, {1, 1, 1, 1, 32},
                                {1, 2, 1, 1, 64},  {1, 2, 1, 1, 128}, {1, 2, 1, 1, 192},
                                {1, 2, 1, 1, 256}, {1, 3, 1, 1, 192}, {2, 1, 1, 1, 256},
                                {2, 1, 1, 2, 128}, {2, 2, 1, 1, 96},  {4, 1, 1, 1, 128}};

// Those whose K may be split, and over how many CTAs. The parts of a sum take shared memory.
constexpr Tile kTilesForClusters[] = {
    {1, 1, 1, 1, 32}, {1, 1, 2, 1, 32}, {1, 1, 2, 1, 48}, {1, 1, 2, 1, 64}};
constexpr int64_t kSplits[] = {2, 3, 4, 6};
constexpr int64_t kMostStages = 24;

// The epilogue's shared memory: a cluster's parts, three floats for each column, and the warps'.
int64_t result_bytes(const GemmProblem& work, const Tiling& t) {
  const int64_t parts = t.splits > 1 ? 16 + (t.splits - 1) * t.rows() * t.columns() * 4 : 0;
  return parts + 12 * t.columns() +
         t.warps() * work.staging_bytes(t.strips, t.width, work.run(t.width));
}

int64_t tiles_per_block(const GemmProblem& work, const Tiling& t) {
  return ceil_div(ceil_div(work.rows, t.rows()), t.persistent_ctas);
}

// Sets the grid, and as many pipeline stages as `budget` bytes of shared memory hold. The grid is
// persistent: about one CTA for each SM, and each walks down M with its columns fixed. False if the
// tiling is pointless: under three stages, fewer tiles than consumers, or resident weights that
// would be read only once.
bool complete(Tiling& t, const GemmProblem& work, const Target& target, int64_t budget) {
  const int64_t across = work.tiles_across(t.columns()) * t.splits;
  t.persistent_ctas = std::max<int64_t>(target.sm_count / across, 1);
  const int64_t tiles = tiles_per_block(work, t);
  t.persistent_ctas = ceil_div(ceil_div(work.rows, t.rows()), tiles);
  t.blocks = t.persistent_ctas * across;

  const int64_t bytes = t.depth * t.span;
  const int64_t weights = (work.split ? 2 : 1) * t.columns();
  const int64_t fixed =
      result_bytes(work, t) + 8 * (t.consumers + 1) + (t.resident ? t.steps * weights * bytes : 0);
  const int64_t stage = (t.rows() + (t.resident ? 0 : weights)) * bytes + 16;
  const int64_t all = t.steps * tiles;
  t.stages = std::min({(budget - fixed) / stage, all, kMostStages});
  t.shared_bytes = fixed + t.stages * stage;
  // A cluster must lie within one group of SMs, which leaves a few unused.
  if (t.splits > 1 && (tiles > 1 || t.blocks > target.sm_count * 31 / 32)) return false;
  return t.stages >= std::min<int64_t>(all, 3) && tiles >= t.consumers &&
         (!t.resident || tiles > 1 || t.stages < all);
}

// The cost model: roughly how many SM clocks the kernel takes. It only ranks tilings, so that
// autotuning has few to compile and time; its constants are fitted to timings on Hopper.
//
// A tile needs three resources, which overlap in different degrees:
// - `multiply`, the tensor cores. A wgmma covers 32 bytes of K, and takes width / 2 clocks, or
//   16 + width / 4 where narrow tiles are bound by reading their operands. A consumer's warpgroups
//   take turns at that, and each stage adds a wait on its barrier that only other warpgroups can
//   hide.
// - `load`, the traffic to L2, at 64 bytes a clock: both operands unless the weights are resident,
//   the results and the residual. A row that the TMA loads counts as kWidestSpan bytes.
// - `finish`, the epilogue: 7 to 11 instructions for each result, on the SM's 128 lanes, with
//   stalls that more warpgroups hide better.
// One consumer runs its epilogue after its main loop, so the two add up. With several, one's
// epilogue runs beside another's main loop, and the busiest resource sets the pace. Each wave of
// CTAs also pays for its launch and for filling its first stage, and a cluster to `collect` its
// parts.
double estimate(const GemmProblem& work, const Target& target, const Tiling& t) {
  const auto real = [](int64_t x) { return static_cast<double>(x); };
  const double length = real(t.steps * t.depth * t.span);
  const double rows = real(t.rows());
  const double columns = real(t.columns());
  const double tiles = real(tiles_per_block(work, t));
  const double groups = real(t.down * t.across);
  const double own =
      real(t.strips) * length / 32 *
      (work.split ? 1.5 * real(t.width) : std::max(real(t.width) / 2, 16 + real(t.width) / 4));
  const double multiply =
      std::max(groups * own, 0.8 * own + real(t.steps * (130 + (work.split ? 300 : 50) * t.depth)));
  const double fetched = (rows + (t.resident ? 0 : (work.split ? 2 : 1) * columns)) *
                         real(t.steps * t.depth * kWidestSpan);
  const double results = rows * columns / (work.gated ? 2 : 1);
  const double load = (fetched + results * real(work.result_size + work.residual_size)) / 64;
  const double finish = results / 128 *
                        (work.heavy_activation ? 11 : (work.residual_size > 0 ? 10 : 7)) *
                        (1 + 1.5 / groups);
  const double total =
      t.consumers == 1
          ? tiles * (std::max(multiply, fetched / 64) + finish)
          : tiles * std::max({multiply, load, (multiply + finish) / real(t.consumers)}) + finish;
  const double collect = t.splits > 1 ? 700 + real(t.splits - 1) * rows * columns * 4 / 48 : 0;
  return real(ceil_div(t.blocks, target.sm_count)) *
         (2500 + 2 * real(t.depth * t.rows()) + total + collect);
}

// The ways to run one compiled tile, the cheapest first: how deep a stage is, whether the weights
// are resident, and how much shared memory it takes.
std::vector<Tiling> variants(const Tile& tile, const GemmProblem& work, const Target& target,
                             int64_t span, int64_t splits = 1) {
  Tiling t{tile[0], tile[1], tile[2], tile[3], tile[4]};
  t.span = span;
  t.padded = span > work.span();
  t.splits = splits;
  const int64_t slices = work.taps * ceil_div(work.bytes, t.span);
  std::vector<Tiling> found;
  const auto whole = static_cast<int64_t>(target.shared_bytes);
  for (t.depth = 1; t.depth <= 4; ++t.depth) {
    t.steps = slices / (t.depth * splits);
    for (const bool resident : {true, false}) {
      // With half of the shared memory, the next kernel's CTAs fit beside these, and can start
      // under programmatic dependent launch. That pays only for a kernel of one or two tiles for
      // each CTA.
      for (const int64_t budget : {whole / 2 - 1024, whole}) {
        t.resident = resident;
        if (slices % (t.depth * splits) != 0 || !complete(t, work, target, budget) ||
            (budget < whole && tiles_per_block(work, t) > 2))
          continue;
        t.clocks = estimate(work, target, t);
        if (found.empty() || found.back().label() != t.label()) found.push_back(t);
      }
    }
  }
  std::ranges::stable_sort(found, {}, &Tiling::clocks);
  return found;
}

// Wider loads are fewer, but the last of each tap then brings zeros to multiply. In a band it would
// bring the next one's channels.
std::set<int64_t> spans_for(const GemmProblem& work) {
  if (work.bytes <= 64 || work.band_columns > 0) return {work.span()};
  return {work.span(), std::min(work.part_bytes, kWidestSpan)};
}

using Variants = std::vector<std::vector<Tiling>>;  // by kernel

void keep_best(Variants& kinds, size_t most) {
  std::erase_if(kinds, [](const auto& all) { return all.empty(); });
  std::ranges::stable_sort(kinds, {}, [](const auto& all) { return all[0].clocks; });
  kinds.resize(std::min(kinds.size(), most));
}

Variants best_of(std::span<const Tile> tiles, const GemmProblem& work, const Target& target,
                 size_t most) {
  Variants kinds;
  for (const Tile& tile : tiles) {
    for (const int64_t span : spans_for(work)) kinds.push_back(variants(tile, work, target, span));
  }
  keep_best(kinds, most);
  return kinds;
}

// The few that split K and are estimated to take under so many clocks.
Variants in_clusters(const GemmProblem& work, const Target& target, double clocks, size_t most) {
  Variants kinds;
  for (const Tile& tile : kTilesForClusters) {
    for (const int64_t splits : kSplits) {
      for (const int64_t span : spans_for(work))
        kinds.push_back(variants(tile, work, target, span, splits));
    }
  }
  keep_best(kinds, most);
  std::erase_if(kinds, [&](const auto& all) { return all[0].clocks >= clocks; });
  return kinds;
}

// For gemm_sm90.cuh: the best few variants of the best few tiles. The effort sets how few.
std::vector<Tiling> pipelined(const GemmProblem& work, const Target& target, bool generic) {
  constexpr size_t kMostTiles[] = {1, 3, 6, std::size(kTiles)};
  constexpr size_t kMostVariants[] = {1, 3, 6, 16};
  int effort = generic ? 0 : target.effort;
  if (((work.has_libraries && !work.split) || work.varies) && effort == 2) effort = 1;
  const size_t most_tiles =
      kMostTiles[effort] + (work.varies && target.effort == 2 && !generic ? 1 : 0);
  std::span<const Tile> tiles = kTiles;
  if (work.split) tiles = kSplitTiles;
  if (work.gated) tiles = kGatedTiles;
  Variants kinds = best_of(tiles.first(generic ? 2 : tiles.size()), work, target, most_tiles);
  if (!generic && !work.split && !work.gated && !work.varies && !kinds.empty()) {
    const double best = kinds[0][0].clocks;
    for (auto& all : best_of(kTilesToFit, work, target, target.effort)) {
      if (all[0].clocks < 1.05 * best) kinds.push_back(std::move(all));
    }
    // These need fixed sizes too: a node of a graph cannot go from one size of cluster to another,
    // as it would between rungs.
    std::ranges::move(in_clusters(work, target, best, target.effort), std::back_inserter(kinds));
  }
  std::vector<Tiling> chosen;
  for (const std::vector<Tiling>& all : kinds)
    chosen.insert(chosen.end(), all.begin(),
                  all.begin() + std::min(all.size(), kMostVariants[effort]));
  return chosen;
}

// For gemm.cuh. The first two serve programs that are not tuned.
constexpr Tiling kPortableTiles[] = {
    {.down = 2, .across = 2, .strips = 2, .width = 32, .span = 128, .stages = 3},
    {.down = 4, .across = 1, .strips = 2, .width = 64, .span = 64, .stages = 4},
    {.down = 2, .across = 2, .strips = 4, .width = 64, .span = 64, .stages = 4},
    {.down = 2, .across = 2, .strips = 4, .width = 64, .span = 128, .stages = 3},
    {.down = 2, .across = 4, .strips = 4, .width = 32, .span = 64, .stages = 3},
    {.down = 2, .across = 4, .strips = 4, .width = 64, .span = 64, .stages = 4},
    {.down = 4, .across = 1, .strips = 2, .width = 32, .span = 64, .stages = 4},
    {.down = 2, .across = 2, .strips = 2, .width = 32, .span = 128, .stages = 6, .splits = 2},
    {.down = 2, .across = 1, .strips = 2, .width = 32, .span = 128, .stages = 6, .splits = 4},
    {.down = 2, .across = 1, .strips = 1, .width = 32, .span = 128, .stages = 8, .splits = 4}};

// Clocks as in estimate(). An SM does 64 products of 32 bytes in a clock and takes 32 bytes from
// L2, for all its CTAs together; what each waits for, the others hide.
double estimate_portable(const GemmProblem& work, const Target& target, const Tiling& t) {
  const auto real = [](int64_t x) { return static_cast<double>(x); };
  const int64_t each = ceil_div(t.blocks, target.sm_count);
  const int64_t together =
      std::min({static_cast<int64_t>(target.shared_bytes) / t.shared_bytes, 16 / t.warps(), each});
  const double results = real(t.rows() * t.columns());
  const double busy =
      real(t.steps * t.span) * std::max(results / 2048, real(t.rows() + t.columns()) / 32) +
      results * real(work.result_size + work.residual_size) / 32;
  const double waiting = 2000 + real(t.steps) * (60 + 600 / real(t.stages - 1));
  return real(each) * busy + real(ceil_div(each, together)) * waiting;
}

std::vector<Tiling> portable(const GemmProblem& work, const Target& target, bool generic) {
  constexpr size_t kMostTiles[] = {1, 2, 4, std::size(kPortableTiles)};
  std::vector<Tiling> found;
  for (Tiling t : std::span(kPortableTiles).first(generic ? 2 : std::size(kPortableTiles))) {
    t.blocks = ceil_div(work.rows, t.rows()) * work.tiles_across(t.columns());
    t.steps = ceil_div(work.taps * work.bytes, t.span);
    const int64_t parts = (t.splits - 1) * t.rows() * t.columns() * 4;
    t.shared_bytes = 12 * t.columns() +
                     std::max(t.stages * (t.rows() + t.columns()) * t.span,
                              t.down * t.across * work.staging_bytes(t.strips, t.width, 0) + parts);
    if (t.shared_bytes > static_cast<int64_t>(target.shared_bytes)) continue;
    t.clocks = estimate_portable(work, target, t);
    found.push_back(t);
  }
  std::ranges::stable_sort(found, {}, &Tiling::clocks);
  found.resize(std::min(found.size(), kMostTiles[generic ? 0 : target.effort]));
  return found;
}

}  // namespace

int64_t GemmProblem::tiles_across(int64_t width) const {
  const int64_t band = band_columns > 0 ? band_columns : columns;
  return ceil_div(columns, band) * ceil_div(band, gated ? width / 2 : width);
}

int64_t GemmProblem::span() const { return std::min(part_bytes, tma_span(bytes)); }

// Results of 16 bits take half as many accesses to stage, and not all their layers gain by runs.
int64_t GemmProblem::run(int64_t width) const {
  constexpr int64_t kRun = 16;
  const auto in_groups = [](int64_t count) { return count % (4 * kRun) == 0; };
  const bool suits = result_size == 1 && residual_size <= 1 && in_groups(columns) &&
                     in_groups(band_columns) && in_groups(gated ? width / 2 : width);
  return suits ? kRun : 0;
}

int64_t GemmProblem::staging_bytes(int64_t strips, int64_t width, int64_t run) const {
  const int64_t residual = width * residual_size;
  if (run > 0) return 16 * strips * residual;
  return 16 * (144 + (residual > 0 ? strips * (residual + 16) : 0));
}

std::string Tiling::label() const {
  const std::string split = splits > 1 ? fmt::format(", K split in {}", splits) : "";
  if (consumers == 0)
    return fmt::format("tiles {}x{}, {} warps, {} stages of {} bytes{}", rows(), columns(), warps(),
                       stages, span, split);
  return fmt::format("pipeline {}x{}, {} by {} warpgroups, {} stages of {} bytes{}{}{}", rows(),
                     columns(), consumers, down * across, stages, depth * span,
                     padded ? ", padded" : "", resident ? ", resident" : "", split);
}

std::vector<Tiling> choose_tilings(const GemmProblem& work, const Target& target, bool generic) {
  return target.has_tma_and_wgmma() && work.regular ? pipelined(work, target, generic)
                                                    : portable(work, target, generic);
}

}  // namespace hone::compiler
