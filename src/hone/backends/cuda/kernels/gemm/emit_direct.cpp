#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "hone/backends/cuda/codegen/hopper.hpp"
#include "hone/backends/cuda/kernels/gemm/geometry.hpp"

namespace hone::compiler {
namespace {

// One configuration of direct_sm90.cuh.
struct Tile {
  int64_t consumers, down, across, columns;
  int64_t block_lines = 8, span = 0, slices = 0, stages = 0, shared_bytes = 0;
  int64_t weight_span = 0;
  double clocks = 0;

  int64_t strips() const { return down * across; }
  int64_t weight_rows(const Geometry& g) const {
    return ceil_div(slices * span, weight_span) * g.work.taps * columns;
  }
  int64_t height() const { return down * block_lines; }
  int64_t width() const { return across * 64 / block_lines; }
  // Of a patch.
  int64_t lines(const Geometry& g) const { return height() + (g.taps[0] - 1) * g.gaps[0]; }
  int64_t pixels(const Geometry& g) const { return width() + (g.taps[1] - 1) * g.gaps[1]; }
  Sizes tiles(const Geometry& g) const {
    return {ceil_div(g.output[0], height()), ceil_div(g.output[1], width())};
  }
};

// Each pixel is multiplied once for every tap, so zeros that fill up a slice cost more than narrow
// loads do.
int64_t span_for(const GemmProblem& work) {
  return work.bytes % 32 == 0 ? std::gcd(work.bytes, work.span()) : work.span();
}

// Sets the stages. False if the weights leave no room for a consumer to work on one patch while
// the next arrives, or if the TMA cannot load one.
bool complete(Tile& t, const Geometry& g, const Target& target, int64_t weight_span) {
  const GemmProblem& work = g.work;
  t.block_lines = image_for_ranking(g)[0] == 1 ? 1 : 8;
  t.span = span_for(work);
  t.slices = ceil_div(work.bytes, t.span);
  t.weight_span = t.slices > 1 ? weight_span : t.span;
  const int64_t staging = work.staging_bytes(t.strips(), t.columns, work.run(t.columns));
  const int64_t fixed = t.weight_rows(g) * t.weight_span + 12 * t.columns +
                        4 * t.consumers * staging + 8 * (t.consumers + 1);
  const int64_t stage = ceil_div(t.lines(g) * t.pixels(g) * t.span, 1024) * 1024 + 16;
  t.stages = std::min((static_cast<int64_t>(target.shared_bytes) - fixed) / stage,
                      std::clamp<int64_t>((t.consumers + 1) * t.slices, 3, 12));
  t.shared_bytes = fixed + t.stages * stage;
  return t.stages >= 3 && std::max(t.lines(g), t.pixels(g)) <= 256 &&
         (t.block_lines > 1 || t.down == 1) && t.strips() * t.columns <= 128;
}

// As the cost model in tiling.cpp, with the weights loaded once and the tiles' overhang counted.
double estimate(const Tile& t, const Geometry& g, int64_t rows, const Target& target) {
  const auto real = [](int64_t x) { return static_cast<double>(x); };
  const GemmProblem& work = g.work;
  const Shape image = image_for_ranking(g);
  const int64_t tiles = ceil_div(
      rows * ceil_div(image[0], t.height()) * ceil_div(image[1], t.width()), element_count(image));
  const int64_t across = work.tiles_across(t.columns);
  const double turns = real(ceil_div(tiles, std::max<int64_t>(target.sm_count / across, 1)));
  const double length = real(t.slices * t.span);
  const double results = real(64 * t.strips() * t.columns);
  const double multiply = real(t.strips() * work.taps) * length / 32 *
                              std::max(real(t.columns) / 2, 16 + real(t.columns) / 4) +
                          real(100 * t.slices);
  const double load = (real(t.lines(g) * t.pixels(g)) * length +
                       results * real(work.result_size + work.residual_size)) /
                      32;
  const double finish = results / 128 * 20;
  return real(ceil_div(across, target.sm_count)) *
         (2500 + real(2 * t.weight_rows(g)) + finish +
          turns * std::max({multiply, load, (multiply + finish) / real(t.consumers)}));
}

Draft draft_direct(const Request& request, const Geometry& g, const Tile& t) {
  const ArrayPtr& array = request.array;
  const Contraction& contraction = *array->contraction;
  const Sizes tiles = t.tiles(g);
  const Size all = array->shape[0] * element_count(tiles);
  const int64_t across = g.work.tiles_across(t.columns);
  KernelWriter writer({});
  Kernel kernel{
      .blocks = min_of(all, std::max<int64_t>(request.target.sm_count / across, 1)) * across,
      .threads = static_cast<int>(128 * t.consumers + 32),
      .shared_bytes = t.shared_bytes};
  write_lambdas(writer, *array, g.work.columns);
  write_instruction(writer, "multiply", contraction.call.type, t.columns);
  const int64_t run = g.work.run(t.columns);
  add_weight_maps(writer, contraction, g, t.weight_span, t.columns, run, kernel);
  const std::string image = add_image_maps(
      writer, contraction, g, {.span = t.span, .rows = {t.pixels(g), t.lines(g)}}, kernel);
  int64_t unrolled = std::min<int64_t>(g.taps[1], 7);
  while (g.taps[1] % unrolled != 0) --unrolled;
  writer.line(fmt::format(
      "convolve_patches<{}, {}, {}, {}, {}, {}, {}, {}, {}, {}>(a.maps[0], {}, {}, {}, multiply, "
      "describe, finish);",
      t.consumers, t.block_lines, t.down, t.across, t.columns, t.span, t.weight_span, unrolled, run,
      type_name(contraction.call.type), image, results_of(writer, contraction, g),
      braced({t.stages, t.slices, t.lines(g), t.pixels(g), tiles[0], tiles[1], all, across,
              request.backwards ? all - 1 : 0})));
  Draft draft = declare(writer, array->type, kernel, {"direct_sm90.cuh"});
  draft.arguments = Arguments::Integers;
  return draft;
}

}  // namespace

Shape image_for_ranking(const Geometry& g) {
  constexpr int64_t kSomeSide = 57;
  return {g.output[0].constant().value_or(kSomeSide),
          g.output[1].constant().value_or(g.output[0].constant() == 1 ? 4096 : kSomeSide)};
}

std::vector<Candidate> direct_candidates(const Request& request, const Geometry& g, int64_t rows,
                                         double clocks) {
  const Target& target = request.target;
  if (!target.has_tma_and_wgmma() || request.is_untuned() || g.work.split || g.work.taps == 1 ||
      element_count(g.steps) > 1)
    return {};
  // The implicit GEMM's estimate is too kind to it where it waits for L2, as it does with few
  // columns.
  const int64_t all_columns = g.work.band_columns > 0 ? g.work.band_columns : g.work.columns;
  const double margin = all_columns <= 128 ? 1.7 : 1.1;
  std::vector<Tile> tiles;
  for (const int64_t columns : {16, 32, 48, 64, 96, 128}) {
    for (Tile t : {Tile{2, 1, 1}, {2, 1, 2}, {2, 2, 2}, {3, 1, 1}, {3, 1, 2}}) {
      t.columns = columns;
      if (columns >= 2 * std::max<int64_t>(all_columns, 16) ||
          !(complete(t, g, target, kWidestSpan) || complete(t, g, target, span_for(g.work))) ||
          (t.consumers == 3 && t.strips() * columns > 64))
        continue;
      t.clocks = estimate(t, g, rows, target);
      if (t.clocks < margin * clocks || target.effort == 3) tiles.push_back(t);
    }
  }
  std::ranges::stable_sort(tiles, {}, &Tile::clocks);
  constexpr size_t kMostTiles[] = {0, 1, 3, 20};
  tiles.resize(
      std::min(tiles.size(), kMostTiles[target.effort == 2 && g.work.varies ? 1 : target.effort]),
      Tile{});
  std::vector<Candidate> all;
  for (const Tile& t : tiles) {
    all.push_back(request.candidate(fmt::format("direct {}x{}x{}, {} warpgroups", t.height(),
                                                t.width(), t.columns, t.consumers),
                                    [=] { return draft_direct(request, g, t); }));
  }
  return all;
}

}  // namespace hone::compiler
