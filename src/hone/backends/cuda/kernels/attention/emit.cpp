#include <fmt/format.h>

#include <algorithm>

#include <fmt/ranges.h>
#include <bit>
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/kernels/attention/emitters.hpp"
#include "hone/backends/cuda/rewrite/steps.hpp"

namespace hone::compiler {
namespace {

// Each warp takes `tiles` times 16 queries.
Draft draft_tiled(const ArrayPtr& array, int64_t warps, int64_t tiles) {
  const Contraction& contraction = *array->contraction;
  const Size heads = array->shape[1];
  const Size queries = array->shape[2];
  const Size keys = contraction.operands[1]->shape[2];
  const int64_t depth = contraction.operands[0]->shape[3].pinned();
  const int64_t width = array->shape[3].pinned();
  const int64_t rows = 16 * warps * tiles;
  const Sizes grid{array->shape[0], heads, ceil_div(queries, rows)};

  KernelWriter writer({});
  writer.line("const int block = blockIdx.x;");
  const Coordinates place = unflatten(Index::variable("block", element_count(grid)), grid);
  const auto matrix = [&](const std::string& pointer, const Strided& x, const Size& sharing) {
    const Index first = place[0] * x.strides[0] + place[1] / sharing * x.strides[1] + x.offset;
    return fmt::format("matrix({} + {}, {})", pointer, writer.value(first).text(),
                       marked(x.strides[2]));
  };
  std::string matrices;
  for (const ArrayPtr& operand : contraction.operands) {
    const Strided strided = as_strided(operand).value();
    matrices += matrix(writer.pointer(strided.base), strided,
                       matrices.empty() ? 1 : sharing_of(contraction)) +
                ", ";
  }
  matrices += matrix("a.out", as_strided(array).value(), 1);
  const std::string first_query = writer.value(place[2] * rows).text();

  writer.lambda("logit", "int query, int key, float dot", [&] {
    return logit(writer, contraction,
                 {place[0], place[1], Index::variable("query", queries),
                  Index::variable("key", keys)})
        .text();
  });
  writer.lambda("gain", "int feature", [&] {
    return output_scale(writer, contraction, place[1] * width + Index::variable("feature", width))
        .text();
  });
  writer.line(fmt::format("attend<{}, {}, {}, {}, {}>({}, {}, {}, {}, logit, gain);", depth, width,
                          warps, tiles, contraction.zeroes_nan, matrices, first_query,
                          marked(queries), marked(keys)));
  // As attention.cuh lays it out: the queries, and two stages of 64 keys and values.
  const auto pitch = [](int64_t size) { return ceil_div(size, 16) * 16 + 8; };
  const int64_t elements = rows * std::max(pitch(depth), pitch(width)) +
                           (surely(keys <= 64) ? 64 : 128) * (pitch(depth) + pitch(width));
  return declare(writer, array->type,
                 {.blocks = element_count(grid),
                  .threads = static_cast<int>(32 * warps),
                  .shared_bytes = 2 * elements},
                 {"attention.cuh"});
}

std::vector<Candidate> portable_candidates(const Request& request, int64_t queries) {
  const ArrayPtr& array = request.array;
  std::vector<Candidate> all;
  const auto add = [&](int64_t warps, int64_t tiles) {
    const std::string label = fmt::format("attention {}x{}", warps, 16 * tiles);
    if (std::ranges::count(all, label, &Candidate::label) == 0)
      all.push_back(request.candidate(label, [=] { return draft_tiled(array, warps, tiles); }));
  };
  add(4, 1);
  if (request.is_untuned()) return all;
  const bool wide = array->shape[3] > 64 || request.contraction().operands[0]->shape[3] > 64;
  for (int64_t tiles = 1; tiles <= (wide ? 1 : 2); ++tiles) {
    // The blocks of a head take equal shares, so that few warps idle. For queries that vary, powers
    // of two keep the kernels few.
    const int64_t needed = ceil_div(queries, 16 * tiles);
    for (const int64_t most : {2, 4, 8}) {
      const int64_t warps = ceil_div(needed, ceil_div(needed, most));
      add(array->shape[2].constant()
              ? warps
              : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(warps))),
          tiles);
    }
  }
  return all;
}

// Hopper's flash attention leads where the keys are many, or the heads wider than the short
// kernel's.
std::vector<Candidate> candidates_at(const Request& request, const Shape& rung, bool has_flash,
                                     bool has_short) {
  const bool is_long = has_flash && rung[2] > kMostShortKeys;
  const bool is_wide = has_wide_heads(request.contraction());
  std::vector<Candidate> all;
  const auto add = [&](std::vector<Candidate> more) {
    std::ranges::move(more, std::back_inserter(all));
  };
  if (rung[1] <= kFewQueries && !is_wide) {
    add(few_queries_candidates(request, rung));
    if (request.is_untuned() || request.contraction().computes_operands) return all;
  }
  if (is_long || is_wide || (has_flash && !has_short && !request.is_untuned() && rung[1] >= 64))
    add(flash_attention_candidates(request, rung));
  const bool flash_alone = is_long && (rung[1] > kMostShortKeys || request.is_untuned());
  if (!is_wide && !flash_alone) add(portable_candidates(request, rung[1]));
  if (has_short) add(short_attention_candidates(request, rung));
  return all;
}

// As in a decoder's steps over a long past, where one CTA for each query would leave most SMs idle.
bool keeps_to_clusters(const Request& request, const Sizes& extents) {
  return request.target.compute_capability >= 90 && !request.is_untuned() &&
         !is_constant(extents) && !has_wide_heads(request.contraction()) &&
         extents[1].high() <= kFewQueries &&
         extents[0].high() <= request.target.sm_count / 2 / extents[1].high() &&
         extents[2].hint() >= kLongPast;
}

// Heads go up by factors of 4, until the plain kernel would be too slow to check against.
Shape ladder(const Sizes& extents, const Shape& values) {
  const auto length = [&](size_t i) {
    if (extents[i].constant()) return values[i];
    if (i == 1 && values[1] <= kFewQueries) return values[1] > 1 ? kFewQueries : 1;
    if (values[i] <= kMostShortKeys) return ceil_div(values[i], kKeyStep) * kKeyStep;
    return rung_of_rows(values[i], values[1] <= kFewQueries ? 8192 : 1024);
  };
  Shape rung{1, length(1), length(2)};
  while (rung[0] < values[0] && element_count(rung) < 1 << 24) rung[0] *= 4;
  return rung;
}

}  // namespace

std::optional<Problem> attention_problem(const Request& request) {
  const Contraction& contraction = request.contraction();
  if (contraction.call.kind != Call::Kind::Attention) return std::nullopt;
  const Sizes& shape = request.array->shape;
  const Sizes extents{shape[0] * shape[1], shape[2], contraction.operands[1]->shape[2]};
  const bool has_flash = !contraction.computes_operands && suits_flash_attention(request);
  const bool has_short = has_flash && !request.is_untuned() && suits_short_attention(request);
  std::vector<int64_t> mask_bits;
  for (const ArrayPtr& mask : contraction.masks) mask_bits.push_back(bit_width(mask->type));
  const bool clusters = keeps_to_clusters(request, extents);
  return Problem{
      fmt::format("attention {} to {} plain {} biased {} masks {} map {} flash {} short {}{}",
                  contraction.operands[0]->shape[3].text(), shape[3].text(), contraction.plain,
                  contraction.has_full_bias, mask_bits,
                  contraction.hidden_keys ? "of bits" : (contraction.tile_map ? "true" : "false"),
                  has_flash, has_short,
                  std::string(clusters ? " in clusters" : "") +
                      (contraction.computes_operands ? " in a step" : "")),
      extents, [=](const Shape& values) { return ladder(extents, values); },
      [=](const Shape& rung) {
        return clusters ? few_queries_in_clusters(request)
                        : candidates_at(request, rung, has_flash, has_short);
      },
      clusters};
}

}  // namespace hone::compiler
