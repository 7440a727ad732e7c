#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "hone/backends/cuda/kernels/attention/emitters.hpp"

namespace hone::compiler {
namespace {

// How the keys of one query are dealt out: to the warps of each of `splits` CTAs.
struct Division {
  int64_t warps, splits;
  int64_t at_once = warps > 8 ? 4 : 8;  // keys of a team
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
  const Index head = place[1] / sharing_of(attention);
  const auto write_features = [&](const char* name, const char* parameters, const ArrayPtr& x,
                                  const Index& own_head, const Index& token) {
    writer.lambda(name, parameters, 8, [&] {
      const Index feature = Index::variable("piece", x->shape[3] / 8) * 8 + writer.lane();
      return fmt::format("pack_of<float, L>([&](int l) {{ return {}; }})",
                         writer.at(x, {place[0], own_head, token, feature}).text());
    });
  };
  const Index earlier = Index::variable("key", max_of(keys - 1, 1));
  write_features("key_at", "int key, int piece", qkv[1], head, earlier);
  write_features("value_at", "int key, int piece", qkv[2], head, earlier);
  const bool early =
      attention.computes_operands &&
      std::ranges::none_of(writer.reads(), [](const ArrayPtr& x) { return !!x->element; });
  write_features("query", "int piece", qkv[0], place[1], place[2]);
  write_features("last_key", "int piece", qkv[1], head, keys - 1);
  write_features("last_value", "int piece", qkv[2], head, keys - 1);
  writer.lambda("logit", "int key, float dot", [&] {
    return logit(writer, attention, {place[0], place[1], place[2], Index::variable("key", keys)})
        .text();
  });
  writer.lambda("gain", "int feature", [&] {
    return output_scale(writer, attention, place[1] * width + Index::variable("feature", width))
        .text();
  });
  writer.line(fmt::format(
      "attend_one<{}, {}, {}, {}, {}, {}, {}, {}, {}>(a.out + {}, {}, query, key_at, value_at, "
      "last_key, last_value, logit, gain);",
      depth, width, team, division.warps, division.splits, division.at_once, attention.zeroes_nan,
      early, type_name(attention.call.type),
      writer.value(array->offset({place[0], place[1], place[2], 0})).text(), marked(keys - 1)));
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
        fmt::format("one query, {} warps in {} CTAs, {} keys at once", division.warps,
                    division.splits, division.at_once),
        [array = request.array, division] { return draft_few(array, division); }));
  }
  return all;
}

}  // namespace

std::vector<Candidate> few_queries_in_clusters(const Request& request) {
  return candidates_of(request, {{4, 8}, {8, 8}, {8, 8, 4}});
}

std::vector<Candidate> few_queries_candidates(const Request& request, const Shape& rung) {
  std::vector<Division> divisions{{rung[2] > 256 ? 16 : 4, 1}};
  if (!request.is_untuned()) {
    divisions.push_back({8, 1});
    if (request.target.steps) divisions.insert(divisions.end(), {{8, 1, 2}, {8, 1, 4}, {16, 1, 2}});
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
