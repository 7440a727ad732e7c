#include <fmt/format.h>

#include <algorithm>

#include <fmt/ranges.h>
#include "hone/backends/cuda/codegen/hopper.hpp"
#include "hone/backends/cuda/kernels/attention/emitters.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kMostStages = 8;

// See attention_sm90.cuh.
struct Division {
  int64_t groups, tiles;
  int64_t least_keys, most_keys;
  Size stages, blocks, shared_bytes;

  int64_t padded_keys() const { return ceil_div(most_keys, 16) * 16; }
};

// Sets the grid and the ring for so many heads and queries. False if that division is pointless.
bool complete(Division& d, const Size& heads, const Size& queries, int64_t width,
              const Target& target) {
  const Size items = heads * ceil_div(queries, 64 * d.tiles);
  const int64_t stage = (64 * d.tiles + 2 * d.padded_keys()) * 2 * width + 16;
  const int64_t fixed = 4 * d.groups * 16 * 144 + 32;
  // Small CTAs share an SM, and take one item each.
  const bool walks = d.groups > 2;
  d.blocks = walks ? min_of(items, target.sm_count) : items;
  const Size rounds = walks ? ceil_div(items, d.blocks) : 1;
  int64_t most = std::min(kMostStages, (static_cast<int64_t>(target.shared_bytes) - fixed) / stage);
  // A warpgroup must use a stage on every lap of the ring, as an mbarrier tells only the parity of
  // its phase.
  while (most > 0 && !surely(rounds <= most) && d.tiles < d.groups &&
         most * d.tiles % d.groups != 0)
    --most;
  d.stages = min_of(rounds, most);
  d.shared_bytes = fixed + d.stages * stage;
  // Four warpgroups have 128 registers for each thread.
  return most > 0 && rounds.hint() * d.tiles >= d.groups &&
         (d.groups < 4 || d.padded_keys() <= 160);
}

// The name in attention_sm90.cuh.
const char* kind_of_logits(const Contraction& attention) {
  if (attention.plain && attention.call.scale > 0) return "Scaled";
  return attention.has_full_bias ? "Biased" : "Any";
}

// The bias over the scale. A finite one stays finite.
Scalar as_score(const Contraction& attention, const Scalar& bias) {
  const Scalar score = bias * (1 / attention.call.scale);
  return attention.call.scale >= 1 ||
                 std::ranges::count(attention.masks, DType::Float16, &Array::type) ==
                     std::ssize(attention.masks)
             ? score
             : larger(score, call("fminf", {bias, -0x1p127}));
}

void write_lambdas(KernelWriter& writer, const Array& array, int64_t padded_keys) {
  const Contraction& contraction = *array.contraction;
  writer.lambda("as_score", "float bias", [&] {
    return contraction.has_full_bias ? as_score(contraction, {"bias", DType::Float32}).text()
                                     : "bias";
  });
  write_gain(writer, array);
  write_instruction(writer, "score", contraction.call.type, padded_keys);
  write_instruction(writer, "mix", contraction.call.type, array.shape[3].pinned(),
                    Operands::RegistersByRows);
}

Draft draft_divided(const ArrayPtr& array, Division d, const Target& target) {
  const Contraction& contraction = *array->contraction;
  const int64_t width = array->shape[3].pinned();
  const Size keys = contraction.operands[1]->shape[2];
  complete(d, array->shape[0] * array->shape[1], array->shape[2], width, target);
  KernelWriter writer({});
  Kernel kernel{
      .blocks = d.blocks,
      .threads = static_cast<int>(128 * d.groups),
      .shared_bytes = d.shared_bytes,
      .limits = {keys - d.least_keys, d.most_keys - keys, d.stages - 1, INT32_MAX - array->size()}};
  for (const ArrayPtr& x : contraction.operands)
    kernel.maps.push_back(
        map_of_heads(writer, x, 2 * width, kernel.maps.empty() ? 64 * d.tiles : d.padded_keys()));
  const int64_t lanes = write_mask(writer, *array);
  write_lambdas(writer, *array, d.padded_keys());

  writer.line(fmt::format(
      "attend_short<{}, {}, {}, {}, {}, Logits::{}, {}, {}, {}>(a.maps, a.out, {}, {}, score, "
      "mix, mask, as_score, gain);",
      d.groups, d.tiles, d.least_keys, d.padded_keys(), width, kind_of_logits(contraction), lanes,
      contraction.zeroes_nan, type_name(contraction.call.type),
      braced({array->shape[0], array->shape[1], array->shape[2], keys, sharing_of(contraction),
              d.stages}),
      Scalar(contraction.call.scale, DType::Float32).text()));
  return declare(writer, array->type, kernel, {"attention_sm90.cuh"});
}

}  // namespace

TensorMap map_of_heads(KernelWriter& writer, const ArrayPtr& x, int64_t span, int64_t tokens) {
  TensorMap map = map_of(writer, x, span, tokens);
  const Sizes strides = as_strided(x).value().strides;
  map.sizes = {2 * x->shape[3], x->shape[2], x->shape[1], x->shape[0]};
  for (const size_t axis : {2, 1, 0}) map.strides.push_back(max_of(2 * strides[axis], 16));
  return map;
}

int64_t write_mask(KernelWriter& writer, const Array& array) {
  const Contraction& attention = *array.contraction;
  const Size& keys = attention.operands[1]->shape[2];
  const int64_t lanes = keys.alignment() % 2 == 0 ? 2 : 1;
  const auto along = [&](const char* name, size_t axis) {
    return Index::variable(name, array.shape[axis]);
  };
  writer.lambda("mask", "int sample, int head, int query, int piece, float* dots", lanes, [&] {
    const Index key = Index::variable("piece", keys / lanes) * lanes + writer.lane();
    const std::string text =
        logit(writer, attention, {along("sample", 0), along("head", 1), along("query", 2), key},
              {"dots[l]", DType::Float32, kByLane})
            .text();
    writer.line(fmt::format("EACH_LANE dots[l] = {};", text));
    return std::string();
  });
  return lanes;
}

void write_gain(KernelWriter& writer, const Array& array) {
  writer.lambda("gain", "int head, int feature", [&] {
    const Index channel = Index::variable("head", array.shape[1]) * array.shape[3] +
                          Index::variable("feature", array.shape[3]);
    return output_scale(writer, *array.contraction, channel).text();
  });
}

bool suits_flash_attention(const Request& request) {
  return request.target.has_tma_and_wgmma() &&
         std::ranges::none_of(request.contraction().operands, [](const ArrayPtr& x) {
           return repeats_elements(as_strided(x).value(), x);
         });
}

bool suits_short_attention(const Request& request) {
  const Size& width = request.array->shape[3];
  return suits_flash_attention(request) && (width == 32 || width == 64) &&
         request.contraction().operands[0]->shape[3] == width;
}

std::vector<Candidate> short_attention_candidates(const Request& request, const Shape& rung) {
  if (rung[2] > kMostShortKeys) return {};
  const ArrayPtr& array = request.array;
  const bool varies = !request.contraction().operands[1]->shape[2].constant();
  const int64_t needed = ceil_div(rung[1], 64);
  const int64_t shared = ceil_div(needed, ceil_div(needed, 4));
  std::vector<Candidate> all;
  for (const auto& [groups, tiles] :
       {std::pair<int64_t, int64_t>{1, 1}, {2, 2}, {3, shared}, {4, shared}}) {
    Division d{groups, tiles, varies ? rung[2] - kKeyStep + 1 : rung[2], rung[2]};
    if (tiles > needed || !complete(d, rung[0], rung[1], array->shape[3].pinned(), request.target))
      continue;
    all.push_back(request.candidate(
        fmt::format("short attention, {} warpgroups on {} queries and {} keys", groups, 64 * tiles,
                    rung[2]),
        [array, d, target = request.target] { return draft_divided(array, d, target); }));
  }
  return all;
}

}  // namespace hone::compiler
