#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "hone/backends/cuda/kernels/attention/emitters.hpp"

namespace hone::compiler {
namespace {

// How the keys of one query are dealt out: to the warps of each of `splits` CTAs.
struct Division {
  int64_t warps, splits;
};

Draft draft_few(const ArrayPtr& array, const Division& division) {
  const Contraction& attention = *array->contraction;
  const Arrays& qkv = attention.operands;
  const Size keys = qkv[1]->shape[2];
  const int64_t depth = qkv[0]->shape[3].pinned();
  const int64_t width = array->shape[3].pinned();
  const auto team =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(depth, width) / 8)));
  const Sizes grid = between(array->shape, 0, 3);

  KernelWriter writer({});
  writer.line(fmt::format("const int block = blockIdx.x / {};", division.splits));
  const Coordinates place = unflatten(Index::variable("block", element_count(grid)), grid);
  // The row of this query, or all rows of its head.
  const auto rows = [&](const std::string& pointer, const ArrayPtr& x, bool own) {
    const Strided strided = as_strided(x).value();
    const Index first = place[0] * strided.strides[0] + strided.offset +
                        (own ? place[1] * strided.strides[1] + place[2] * strided.strides[2]
                             : place[1] / sharing_of(attention) * strided.strides[1]);
    const std::string start = fmt::format("{} + {}", pointer, writer.value(first).text());
    return own ? start : fmt::format("matrix({}, {})", start, marked(strided.strides[2]));
  };
  std::string operands;
  for (const ArrayPtr& x : qkv)
    operands += rows(writer.pointer(as_strided(x).value().base), x, operands.empty()) + ", ";
  operands += rows("a.out", array, true);
  writer.lambda("logit", "int key, float dot", [&] {
    return logit(writer, attention, {place[0], place[1], place[2], Index::variable("key", keys)})
        .text();
  });
  writer.lambda("gain", "int feature", [&] {
    return output_scale(writer, attention, place[1] * width + Index::variable("feature", width))
        .text();
  });
  writer.line(fmt::format("attend_one<{}, {}, {}, {}, {}, {}, {}>({}, {}, logit, gain);", depth,
                          width, team, division.warps, division.splits, division.warps > 8 ? 4 : 8,
                          attention.zeroes_nan, operands, marked(keys)));
  return declare(writer, array->type,
                 {.blocks = element_count(grid) * division.splits,
                  .threads = static_cast<int>(32 * division.warps),
                  .shared_bytes = 16 + division.warps * division.splits * team * 48,
                  .cluster = division.splits},
                 {"few_queries.cuh"});
}

std::vector<Candidate> candidates_of(const Request& request,
                                     const std::vector<Division>& divisions) {
  std::vector<Candidate> all;
  for (const Division& division : divisions) {
    all.push_back(request.candidate(
        fmt::format("one query, {} warps in {} CTAs", division.warps, division.splits),
        [array = request.array, division] { return draft_few(array, division); }));
  }
  return all;
}

}  // namespace

std::vector<Candidate> few_queries_in_clusters(const Request& request) {
  return candidates_of(request, {{4, 8}, {8, 8}});
}

std::vector<Candidate> few_queries_candidates(const Request& request, const Shape& rung) {
  std::vector<Division> divisions{{rung[2] > 256 ? 16 : 4, 1}};
  if (!request.is_untuned()) {
    divisions.push_back({8, 1});
    // A node of a graph cannot go from one size of cluster to another, as it would between rungs.
    const bool has_clusters = request.target.compute_capability >= 90 &&
                              is_constant(request.array->shape) &&
                              is_constant(request.contraction().operands[1]->shape);
    if (has_clusters && rung[2] > 128 && rung[0] * rung[1] < request.target.sm_count)
      divisions.insert(divisions.end(), {{4, 4}, {4, 8}, {8, 8}});
  }
  return candidates_of(request, divisions);
}

}  // namespace hone::compiler
