#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/codegen/hopper.hpp"
#include "hone/backends/cuda/kernels/attention/emitters.hpp"
#include "hone/backends/cuda/lower/masks.hpp"

namespace hone::compiler {
namespace {

// Panels of flash_sm90.cuh: the bytes of one, and of all that a row of features takes.
int64_t span_of(int64_t features) { return (2 * features - 1) % 128 < 64 ? 64 : 128; }
int64_t row_bytes(int64_t features) {
  return ceil_div(2 * features, span_of(features)) * span_of(features);
}

// See FlashTile.
struct Tile {
  int64_t groups, keys, part;
  int64_t stages = 0, shared_bytes = 0;
  /// CTAs on an SM.
  int64_t neighbours = 1;

  // Of a consumer's thread; 0 where none need be taken from the producer.
  int64_t registers() const {
    return groups == 3 ? 160 : (groups == 2 ? 232 : (neighbours == 2 ? 216 : 0));
  }
};

// Sets the stages. False if shared memory does not hold two, or the registers not a thread's share.
bool complete(Tile& t, int64_t depth, const Target& target) {
  const int64_t fixed = 64 * t.groups * row_bytes(depth) + 256;
  const int64_t stage = t.keys * (row_bytes(depth) + row_bytes(t.part));
  const auto whole = static_cast<int64_t>(target.shared_bytes);
  t.neighbours = t.groups == 1 && fixed + 2 * stage <= whole / 2 - 1024 ? 2 : 1;
  t.stages = std::min<int64_t>(((t.neighbours == 2 ? whole / 2 - 1024 : whole) - fixed) / stage, 3);
  t.shared_bytes = fixed + t.stages * stage;
  const int64_t held = t.keys * 3 / 4 + row_bytes(t.part) / 4;
  return t.stages >= 2 && held + 32 <= (t.registers() > 0 ? t.registers() : 255);
}

void write_lambdas(KernelWriter& writer, const Array& array, const Tile& t) {
  const Contraction& attention = *array.contraction;
  const auto look_up = [&](const ArrayPtr& x, std::initializer_list<const char*> names) {
    Coordinates at;
    for (const char* name : names) {
      const Size& size = x->shape[at.size()];
      at.push_back(surely(size == 1) ? 0 : Index::variable(name, size));
    }
    return writer.at(x, at).text();
  };
  writer.lambda("state_of", "int sample, int head, int row, int column", [&] {
    if (attention.tile_map) return look_up(attention.tile_map, {"sample", "head", "row", "column"});
    return std::to_string(attention.plain && attention.call.scale > 0 ? kClearTile : 0);
  });
  writer.lambda("hidden_of", "int sample, int head, int query, int word, int thread", [&] {
    return attention.hidden_keys
               ? look_up(attention.hidden_keys, {"sample", "head", "query", "word", "thread"})
               : "0U";
  });
  write_gain(writer, array);
  write_instruction(writer, "score", attention.call.type, t.keys);
  write_instruction(writer, "mix", attention.call.type, row_bytes(t.part) / 2,
                    Operands::RegistersByRows);
}

Draft draft_flash(const ArrayPtr& array, const Tile& t, int64_t sm_count) {
  const Contraction& attention = *array->contraction;
  const Arrays& qkv = attention.operands;
  const Sizes& shape = array->shape;
  const Size keys = qkv[1]->shape[2];
  const int64_t depth = qkv[0]->shape[3].pinned();
  const int64_t width = shape[3].pinned();
  const Size items =
      shape[0] * shape[1] * ceil_div(shape[2], 64 * t.groups) * ceil_div(width, t.part);

  // Where a mask makes items unequal, the GPU deals out small CTAs better than a fixed order does.
  const bool walks = t.neighbours == 1 || !attention.tile_map;
  KernelWriter writer({});
  const Kernel kernel{.blocks = walks ? min_of(items, t.neighbours * sm_count) : items,
                      .threads = static_cast<int>(128 * (t.groups + 1)),
                      .shared_bytes = t.shared_bytes,
                      .maps = {map_of_heads(writer, qkv[0], span_of(depth), 64 * t.groups),
                               map_of_heads(writer, qkv[1], span_of(depth), t.keys),
                               map_of_heads(writer, qkv[2], span_of(t.part), t.keys)}};
  const int64_t lanes = write_mask(writer, *array);
  write_lambdas(writer, *array, t);
  writer.line(fmt::format(
      "attend_pipelined<FlashTile<{}, {}, {}, {}, {}, {}, {}, {}>, {}, {}, {}, {}, {}>(a.maps, "
      "a.out, "
      "{}, {}, score, mix, state_of, hidden_of, mask, gain);",
      t.groups, t.keys, t.stages, depth, width, t.part, attention.tile_map != nullptr,
      attention.hidden_keys != nullptr, t.registers(), lanes, keys.alignment() % t.keys != 0,
      attention.zeroes_nan, type_name(attention.call.type),
      braced({shape[0], shape[1], shape[2], keys, sharing_of(attention)}),
      Scalar(attention.call.scale, DType::Float32).text()));
  return declare(writer, array->type, kernel, {"flash_sm90.cuh", static_cast<int>(t.neighbours)});
}

// The most promising first.
std::vector<Tile> tiles_for(const Request& request, const Shape& rung) {
  const Contraction& attention = request.contraction();
  const int64_t width = request.array->shape[3].pinned();
  const int64_t part = std::min<int64_t>(width, 256);
  // A known number of keys is cut evenly, so that 257 do not take the time of 384.
  const auto up_to = [&](int64_t most) {
    if (!attention.operands[1]->shape[2].constant()) return most;
    return ceil_div(ceil_div(rung[2], ceil_div(rung[2], most)), 16) * 16;
  };
  std::vector<Tile> tiles{{2, up_to(128), part}, {1, up_to(128), part}, {3, up_to(128), part}};
  if (rung[0] * ceil_div(rung[1], 128) < request.target.sm_count) std::swap(tiles[0], tiles[1]);
  if (!attention.tile_map) tiles.push_back({2, up_to(176), part});
  tiles.insert(tiles.end(), {{1, up_to(64), part}, {2, up_to(80), part}, {3, up_to(96), part}});
  if (width > 128) tiles.insert(tiles.end(), {{1, up_to(48), 128}, {1, up_to(32), part}});
  tiles.push_back({1, up_to(32), std::min<int64_t>(width, 128)});
  return tiles;
}

}  // namespace

std::vector<Candidate> flash_attention_candidates(const Request& request, const Shape& rung) {
  constexpr size_t kMostTiles[] = {1, 3, 5, 16};
  const ArrayPtr& array = request.array;
  const bool varies = !is_constant(array->shape);
  const size_t most =
      kMostTiles[request.is_untuned()
                     ? 0
                     : request.target.effort - (varies && request.target.effort == 2 ? 1 : 0)];
  std::vector<Candidate> all;
  for (Tile t : tiles_for(request, rung)) {
    const std::string label = fmt::format("flash attention, {} queries by {} keys by {} features",
                                          64 * t.groups, t.keys, t.part);
    if (all.size() == most || std::ranges::count(all, label, &Candidate::label) > 0 ||
        !complete(t, request.contraction().operands[0]->shape[3].pinned(), request.target))
      continue;
    all.push_back(request.candidate(label, [array, t, sm_count = request.target.sm_count] {
      return draft_flash(array, t, sm_count);
    }));
  }
  return all;
}

}  // namespace hone::compiler
