#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "hone/backends/cuda/codegen/generate.hpp"
#include "hone/backends/cuda/kernels/attention/emitters.hpp"
#include "hone/backends/cuda/kernels/own_candidates.hpp"

namespace hone::compiler {
namespace {

// How the keys of one query are dealt out: to the warps of each of `splits` CTAs.
struct Division {
  int64_t warps, splits;
  int64_t at_once = warps > 8 ? 4 : 8;  // keys of a team
};

// The threads that hold one key.
int64_t team_of(const Array& array) {
  const int64_t depth = array.contraction->operands[0]->shape[3].pinned();
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::max(depth, array.shape[3].pinned()) / 8)));
}

// Writes what attend_one() is to do with the results of the query at a place, as `finish`.
using WriteFinish = std::function<void(KernelWriter&, const Coordinates&)>;

// Each query has `ctas`: those of its cluster, or others that all do the same until they finish.
Draft draft_with(const Array& array, const Division& division, int64_t ctas, DType type,
                 const WriteFinish& write_finish) {
  const Contraction& attention = *array.contraction;
  const Arrays& qkv = attention.operands;
  const Size keys = qkv[1]->shape[2];
  const int64_t team = team_of(array);
  const Sizes grid = between(array.shape, 0, 3);

  KernelWriter writer({});
  writer.line(fmt::format("const int block = blockIdx.x / {};", ctas));
  const Coordinates place = unflatten(Index::variable("block", element_count(grid)), grid);
  const Index head = place[1] / sharing_of(attention);
  const auto write_features = [&](const char* name, const char* parameters, const ArrayPtr& x,
                                  const Index& own_head, const Index& token) {
    writer.pack_lambda(name, parameters, DType::Float32, 8, [&] {
      const Index feature = Index::variable("piece", x->shape[3] / 8) * 8 + writer.lane();
      return writer.at(x, {place[0], own_head, token, feature});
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
  write_finish(writer, place);
  writer.line(fmt::format(
      "attend_one<{}, {}, {}, {}, {}, {}, {}, {}>({}, query, key_at, value_at, last_key, "
      "last_value, logit, finish);",
      qkv[0]->shape[3].pinned(), array.shape[3].pinned(), team, division.warps, division.splits,
      division.at_once, attention.zeroes_nan, early, marked(keys - 1)));
  return declare(writer, type,
                 {.blocks = element_count(grid) * ctas,
                  .threads = static_cast<int>(32 * division.warps),
                  .shared_bytes = 16 + division.warps * division.splits * team * 48,
                  .cluster = division.splits},
                 {"few_queries.cuh"});
}

Draft draft_few(const ArrayPtr& array, const Division& division) {
  const Contraction& attention = *array->contraction;
  const int64_t width = array->shape[3].pinned();
  const auto write_finish = [&](KernelWriter& writer, const Coordinates& place) {
    writer.lambda("gain", "int feature", [&] {
      return output_scale(writer, attention, place[1] * width + Index::variable("feature", width))
          .text();
    });
    writer.line(
        fmt::format("const StoreHead<{}, {}, {}, decltype(gain)> finish{{a.out + {}, gain}};",
                    width, type_name(attention.call.type), type_name(array->type),
                    writer.value(array->offset({place[0], place[1], place[2], 0})).text()));
  };
  return draft_with(*array, division, division.splits, array->type, write_finish);
}

Draft draft_projecting(const ArrayPtr& array, const ArrayPtr& weights, const Division& division,
                       int64_t passes) {
  const int64_t width = array->shape[3].pinned();
  const int64_t columns = weights->shape[1].pinned();
  const int64_t team = team_of(*array);
  const int64_t ctas = ceil_div(columns, passes * 32 / team * division.warps);
  const auto write_finish = [&](KernelWriter& writer, const Coordinates& place) {
    writer.line(fmt::format(
        "const ProjectHead<{}, {}, {}, {}, {}> finish(a.out + block * {}, {} + {}, {}, {}, "
        "blockIdx.x % {});",
        width, team, division.warps, passes, type_name(weights->type), columns,
        address(writer, weights), writer.value(place[1] * width).text(), weights->shape[0].pinned(),
        columns, ctas));
  };
  Draft draft = draft_with(*array, division, ctas, weights->type, write_finish);
  draft.kernel.label = "attention and projection";
  draft.bytes_read += weights->size() * 2;
  return draft;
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

ArrayPtr projected_heads(const ArrayPtr& attention, const ArrayPtr& weights, const Target& target) {
  const Sizes shape{attention->shape[0], attention->shape[1], weights->shape[1]};
  // The fewest columns for a team with which all CTAs have an SM to themselves.
  const auto passes_of = [&](const Division& division) {
    const int64_t ctas = std::max<int64_t>(target.sm_count / (shape[0] * shape[1]).pinned(), 1);
    const int64_t teams = 32 / team_of(*attention) * division.warps;
    return std::min<int64_t>(ceil_div(shape[2].pinned(), ctas * teams), 8);
  };
  const Division usual{8, 1, 4};
  Arrays sources = attention->sources;
  sources.push_back(weights);
  ArrayPtr shares = written_by(weights->type, shape, sources, [=, passes = passes_of(usual)] {
    return draft_projecting(attention, weights, usual, passes);
  });
  std::vector<OwnCandidate> others;
  for (const Division& division :
       std::vector<Division>{usual, {8, 1, 2}, {8, 1, 6}, {8, 1}, {16, 1, 2}, {16, 1}}) {
    for (const int64_t passes : {passes_of(division), 2 * passes_of(division)}) {
      others.push_back({fmt::format("one query, {} warps, {} keys at once, {} columns in a team",
                                    division.warps, division.at_once, passes),
                        [=] { return draft_projecting(attention, weights, division, passes); }});
    }
  }
  others.erase(others.begin());
  const Contraction& contraction = *attention->contraction;
  offer_candidates(shares,
                   {fmt::format("attention to {} of {} projected to {}",
                                contraction.operands[1]->shape[2].hint(),
                                to_string(attention->shape), shape[2].pinned()),
                    attention->type, contraction.flops + 2 * attention->size() * shape[2], others},
                   target);
  return shares;
}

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
