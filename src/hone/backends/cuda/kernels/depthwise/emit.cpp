#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "hone/backends/cuda/kernels/families.hpp"

namespace hone::compiler {
namespace {

constexpr int kThreads = 128;
// The weights of one line that a thread may hold in registers.
constexpr int64_t kMostFactors = 64;

// A thread's share: so many channels of so many neighbouring results.
struct Tile {
  int64_t lanes, results;
  bool operator==(const Tile&) const = default;
};

// Height and width. A convolution along one axis has one line.
template <class List>
List in_two_axes(const List& all, size_t first, size_t axes, int64_t missing) {
  return {axes == 2 ? all[first] : missing, all[first + axes - 1]};
}

Draft draft_depthwise(const ArrayPtr& array, const Tile& tile) {
  const Contraction& contraction = *array->contraction;
  const Window& window = contraction.window;
  const size_t axes = window.size.size();
  const Sizes image = in_two_axes(contraction.operands[0]->shape, 2, axes, 1);
  const Sizes output = in_two_axes(array->shape, 2, axes, 1);
  const Sizes pads = in_two_axes(window.pads, 0, axes, 0);
  const int64_t all_pieces = contraction.groups / tile.lanes;
  int64_t pieces = std::min<int64_t>(all_pieces, 32);
  while (all_pieces % pieces != 0) --pieces;
  if (pieces * tile.lanes < 32) pieces = all_pieces;  // too short a run of memory
  const Size threads = array->shape[0] * output[0] * ceil_div(output[1], tile.results) * all_pieces;

  KernelWriter writer({});
  writer.pack_lambda("finish", "int sample, int y, int x, int piece, const float* sums",
                     array->type, tile.lanes, [&] {
                       Coordinates at{
                           Index::variable("sample", array->shape[0]),
                           Index::variable("piece", all_pieces) * tile.lanes + writer.lane(),
                           Index::variable("x", output[1])};
                       if (axes == 2) at.insert(at.begin() + 2, Index::variable("y", output[0]));
                       return finish_as(writer, array->type, contraction, at,
                                        {"sums[l]", DType::Float32, kByLane});
                     });
  const std::string pixels = address(writer, contraction.operands[0]);
  const auto pair = [&](const Shape& all) {
    return fmt::to_string(fmt::join(in_two_axes(all, 0, axes, 1), ", "));
  };
  writer.line(fmt::format(
      "convolve_depthwise<{}, {}, {}, {}, {}, {}>({}, {}, a.out, {}, finish);", contraction.groups,
      tile.lanes, tile.results, pair(window.size), pair(window.strides), pair(window.dilations),
      pixels, address(writer, contraction.operands[2]),
      braced({image[0], image[1], output[0], output[1], pads[0], pads[1], pieces, threads})));
  Draft draft =
      declare(writer, array->type, {.blocks = ceil_div(threads, kThreads), .threads = kThreads},
              {"depthwise.cuh"});
  draft.arguments = Arguments::Integers;  // so that images of all sizes share it
  return draft;
}

// The most promising first. Large tiles take the fewest instructions, and small ones fill the GPU
// sooner.
std::vector<Tile> tiles_for(const Request& request, int64_t pixels) {
  const Contraction& contraction = request.contraction();
  const int64_t threads_wanted = int64_t{512} * request.target.sm_count;
  std::vector<Tile> tiles;
  for (Tile tile : {Tile{4, 8}, {8, 4}, {4, 4}, {4, 2}, {2, 2}}) {
    tile.lanes = std::gcd(tile.lanes, contraction.groups);
    while (tile.lanes * contraction.window.size.back() > kMostFactors) tile.lanes /= 2;
    if (std::ranges::count(tiles, tile) == 0) tiles.push_back(tile);
  }
  const auto first = std::find_if(tiles.begin(), tiles.end() - 1, [&](const Tile& tile) {
    return pixels * contraction.groups >= threads_wanted * tile.lanes * tile.results;
  });
  const auto count = std::min<std::ptrdiff_t>(request.is_untuned() ? 1 : request.target.effort + 1,
                                              std::ssize(tiles));
  const auto begin = std::min(first, tiles.end() - count);
  return {begin, begin + count};
}

}  // namespace

std::optional<Problem> depthwise_problem(const Request& request) {
  const Contraction& contraction = request.contraction();
  const Array& array = *request.array;
  const Window& window = contraction.window;
  if (!contraction.depthwise || window.size.size() > 2 ||
      computed_as(array.type) == DType::Float64 || !surely(array.shape[1] == contraction.groups) ||
      contraction.groups % 2 != 0 || 2 * window.size.back() > kMostFactors ||
      element_count(window.size) > 1024 ||
      window.size.back() * window.dilations.back() + 8 * window.strides.back() > 256 ||
      !(is_float(contraction.call.type) || contraction.scale) || array.size() >= 1 << 30)
    return std::nullopt;
  const auto candidates = [request](const Shape& rung) {
    std::vector<Candidate> all;
    for (const Tile& tile : tiles_for(request, rung[0]))
      all.push_back(request.candidate(
          fmt::format("depthwise, {} channels of {} results", tile.lanes, tile.results),
          [array = request.array, tile] { return draft_depthwise(array, tile); }));
    return all;
  };
  // By factors of 4, up to where any tile fills the GPU.
  const auto ladder = [most = (int64_t{1} << 22) / contraction.groups](const Shape& pixels) {
    int64_t rung = 256;
    while (rung < std::min(pixels[0], most)) rung *= 4;
    return Shape{rung};
  };
  return Problem{fmt::format("depthwise {} {} {} {}", contraction.groups, window.size,
                             window.strides, window.dilations),
                 {array.size() / contraction.groups},
                 ladder,
                 candidates};
}

}  // namespace hone::compiler
