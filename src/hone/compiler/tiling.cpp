#include "hone/compiler/tiling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "hone/base/platform.hpp"
#include "hone/compiler/index.hpp"

namespace hone::compiler {
namespace {

// Teams, warpgroups in a team, strips for each, columns. Each is a kernel to compile. The first two
// serve untuned shapes.
constexpr std::array<int64_t, 4> kTiles[] = {
    {1, 1, 1, 64},  {2, 1, 2, 128}, {1, 1, 1, 16},  {1, 1, 1, 32},  {1, 1, 1, 96},  {1, 2, 1, 64},
    {1, 2, 1, 96},  {1, 2, 1, 128}, {1, 2, 1, 192}, {1, 2, 1, 256}, {1, 3, 1, 192}, {2, 1, 1, 256},
    {2, 2, 1, 128}, {2, 2, 2, 64},  {4, 1, 1, 128}, {4, 1, 1, 64},  {2, 2, 1, 96}};
constexpr std::array<int64_t, 2> kClusters[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {1, 4}};
constexpr int64_t kMostStages = 24;

// As results.cuh lays it out.
int64_t result_bytes(const Workload& work, const Tiling& t) {
  const int64_t residual = work.residual_size > 0 ? t.columns * work.residual_size + 16 : 0;
  const int64_t warps = t.teams > 0 ? 4 * t.teams * t.groups : t.groups;
  return 12 * t.columns + warps * 16 * (144 + t.strips * residual);
}

int64_t steps_of(const Workload& work, const Tiling& t) {
  return work.taps * ceil_div(work.bytes, t.span);
}

int64_t tiles_per_block(const Workload& work, const Tiling& t) {
  return ceil_div(ceil_div(work.rows, t.rows()), t.walkers);
}

// Gives it its blocks and as many stages as `budget` bytes hold. False if it is pointless.
bool complete(Tiling& t, const Workload& work, const Target& target, int64_t budget) {
  const int64_t down = ceil_div(work.rows, t.rows());
  const int64_t across = ceil_div(work.columns, t.columns);
  if (across % t.cluster_across != 0 || down < t.cluster_down) return false;
  // Clusters of four leave a few processors of each group of them unused.
  const int64_t room = target.processors * (t.cluster_down * t.cluster_across > 2 ? 10 : 11) / 11;
  t.walkers = std::max<int64_t>(room / across / t.cluster_down, 1) * t.cluster_down;
  const int64_t tiles = tiles_per_block(work, t);
  t.walkers = ceil_div(ceil_div(down, tiles), t.cluster_down) * t.cluster_down;
  t.blocks = t.walkers * across;

  const int64_t steps = steps_of(work, t);
  const int64_t fixed =
      result_bytes(work, t) + 8 * (t.teams + 1) + (t.resident ? steps * t.columns * t.span : 0);
  const int64_t stage = (t.rows() + (t.resident ? 0 : t.columns)) * t.span + 16;
  const int64_t all = steps * tiles;
  t.stages = std::min({(budget - fixed) / stage, all, kMostStages});
  t.shared_bytes = fixed + t.stages * stage;
  const bool shares = t.cluster_down * t.cluster_across > 1;
  return t.stages >= std::min<int64_t>(all, 3) && tiles >= t.teams && (!shares || all > 4) &&
         (!t.resident || (t.cluster_down == 1 && (tiles > 1 || t.stages < all || steps > 8)));
}

// Roughly, in clocks.
double estimate(const Workload& work, const Target& target, const Tiling& t) {
  const auto real = [](int64_t x) { return static_cast<double>(x); };
  const double length = real(steps_of(work, t) * t.span);
  const double rows = real(t.rows());
  const double columns = real(t.columns);
  const double tiles = real(tiles_per_block(work, t));
  const double fetched = t.resident ? 0 : columns;
  const double multiply =
      std::max(rows / 64 * length / 32 * std::max(columns / 2, 16 + columns / 4),
               120 * real(steps_of(work, t)));
  const double cache_rate = 4800 / real(std::min<int64_t>(t.blocks, target.processors));
  const double traffic = (rows / real(t.cluster_across) + fetched / real(t.cluster_down)) * length +
                         rows * columns * real(work.result_size + work.residual_size);
  const double load = std::max(traffic / cache_rate, (rows + fetched) * length / 64);
  const double finish = rows * columns / 128 *
                        (work.heavy_activation ? 14 : (work.residual_size > 0 ? 10 : 7)) *
                        (t.groups == 1 ? 2 : 1.3);
  const double total =
      t.teams == 1
          ? (tiles - 1) * std::max(multiply + finish, load) + std::max(multiply, load) + finish
          : tiles * std::max({multiply, load, (multiply + finish) / real(t.teams)}) + finish;
  const double start = t.cluster_down * t.cluster_across > 1 ? 1900 : 1500;
  return real(ceil_div(t.blocks, target.processors)) * (start + total);
}

std::vector<Tiling> variants(const std::array<int64_t, 4>& tile, const Workload& work,
                             const Target& target) {
  Tiling t{tile[0], tile[1], tile[2], tile[3]};
  t.span = work.bytes <= 32 ? 32 : (work.bytes % 128 > 0 && work.bytes % 128 <= 64 ? 64 : 128);
  std::vector<Tiling> found;
  const auto whole = static_cast<int64_t>(target.shared_bytes);
  for (const auto& [down, across] : kClusters) {
    for (const bool resident : {true, false}) {
      // With half of the memory, the next kernel's blocks can start beside these.
      for (const int64_t budget : {whole / 2 - 1024, whole}) {
        t.cluster_down = down, t.cluster_across = across, t.resident = resident;
        if (!complete(t, work, target, budget) || (budget < whole && tiles_per_block(work, t) > 2))
          continue;
        if (found.empty() || found.back().label() != t.label()) found.push_back(t);
      }
    }
  }
  std::ranges::stable_sort(found, {}, [&](const Tiling& x) { return estimate(work, target, x); });
  return found;
}

std::vector<Tiling> pipelined(const Workload& work, const Target& target, bool generic) {
  constexpr size_t kMostTiles[] = {1, 3, 6, std::size(kTiles)};
  constexpr size_t kMostVariants[] = {1, 2, 4, 16};
  const int effort = generic ? 0 : (environment("HONE_ALL_TILES") ? 3 : target.effort);
  std::vector<std::vector<Tiling>> kinds;
  for (const auto& tile : std::span(kTiles).first(generic ? 2 : std::size(kTiles))) {
    if (auto all = variants(tile, work, target); !all.empty()) kinds.push_back(std::move(all));
  }
  std::ranges::stable_sort(kinds, {},
                           [&](const auto& all) { return estimate(work, target, all[0]); });
  kinds.resize(std::min(kinds.size(), kMostTiles[effort]));
  std::vector<Tiling> chosen;
  for (const std::vector<Tiling>& all : kinds)
    chosen.insert(chosen.end(), all.begin(),
                  all.begin() + std::min(all.size(), kMostVariants[effort]));
  return chosen;
}

std::vector<Tiling> portable(const Workload& work, const Target& target, bool generic) {
  std::vector<Tiling> found;
  for (const auto& [strips, columns] : {std::pair(2, 128), {2, 64}, {1, 64}, {1, 32}}) {
    Tiling t{.strips = strips, .columns = columns};
    t.blocks = ceil_div(work.rows, t.rows()) * ceil_div(work.columns, columns);
    t.shared_bytes = 3 * (t.rows() + columns) * 80 + result_bytes(work, t);
    const bool fills = t.blocks >= target.processors && work.columns > columns / 2;
    const bool wanted = generic ? columns == 64 && (fills || strips == 1) : fills || columns == 32;
    if (wanted && t.shared_bytes <= static_cast<int64_t>(target.shared_bytes)) found.push_back(t);
  }
  found.resize(generic || target.effort == 0 ? 1 : found.size());
  return found;
}

}  // namespace

std::string Tiling::label() const {
  if (teams == 0) return fmt::format("tiles {}x{}", rows(), columns);
  std::string text = fmt::format("pipeline {}x{}, {} by {} warpgroups, {} stages", rows(), columns,
                                 teams, groups, stages);
  if (resident) text += ", resident";
  if (cluster_down * cluster_across > 1)
    text += fmt::format(", cluster {}x{}", cluster_down, cluster_across);
  return text;
}

std::vector<Tiling> choose_tilings(const Workload& work, const Target& target, bool generic) {
  return target.has_pipelines() && work.regular ? pipelined(work, target, generic)
                                                : portable(work, target, generic);
}

}  // namespace hone::compiler
