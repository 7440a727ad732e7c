// Flash attention for compute capability 9.0, at any length.
//
// A CTA walks through items: 64 queries for each of its consumer warpgroups, against all keys of a
// head. One producer warp streams tiles of keys and of values through two rings, and leaves out
// those that the mask hides. A consumer runs the softmax of one tile while the tensor cores mix the
// values of the tile before, and the consumers take turns to issue, so that one's softmax runs
// beside another's products.

#pragma once

#include "staging.cuh"

struct Sequences {
  int samples, heads, queries, keys;
  int sharing;  // the heads that share their keys and values
};

// The bits of a tile map's entry, which stands for 64 queries by 64 keys. See lower/masks.hpp.
constexpr int kHiddenTile = 2, kClearTile = 4, kBinaryTile = 8;

// A tile's features lie in panels, each a row of the TMA's swizzle wide.
template <int Features>
struct Panels {
  static constexpr int kSpan = (2 * Features - 1) % 128 < 64 ? 64 : 128;
  static constexpr int kCount = (2 * Features + kSpan - 1) / kSpan, kBytes = kCount * kSpan;

  DEVICE static void fetch(u32 target, int rows, const TensorMap& map, MBarrier done, int feature,
                           int row, int head, int sample) {
    done.expect(rows * kBytes);
    UNROLL for (int i = 0; i < kCount; ++i) tma_load_4d(target + i * rows * kSpan, map, done,
                                                        2 * feature + i * kSpan, row, head, sample);
  }
  // What to add to a descriptor for the `step`th 16 features.
  DEVICE static constexpr int offset(int rows, int step) {
    return (32 * step / kSpan * rows * kSpan + 32 * step % kSpan) / 16;
  }
};

// The tile and its place in shared memory. Values that are wider than `Part` take several items,
// which each compute the scores. With `Mapped`, there is a tile map, and with `Bits` it may have
// binary tiles.
template <int Groups, int Keys, int Stages, int Depth, int Width, int Part, bool Mapped, bool Bits>
struct FlashTile {
  static constexpr int kGroups = Groups, kQueries = 64 * Groups, kKeys = Keys, kStages = Stages;
  static constexpr int kDepth = Depth, kWidth = Width, kPart = Part;
  static constexpr int kParts = (Width + Part - 1) / Part;
  using KeyPanels = Panels<Depth>;
  using ValuePanels = Panels<Part>;
  static constexpr int kQueryBytes = kQueries * KeyPanels::kBytes;
  static constexpr int kKeyBytes = Keys * KeyPanels::kBytes;
  static constexpr int kValueBytes = Keys * ValuePanels::kBytes;

  // What the producer tells the consumers of the tile in a stage, beside its first key.
  static constexpr int kLast = 1, kClear = kClearTile, kBinary = Bits ? kBinaryTile : 0;
  DEVICE static int first_key(int note) { return note & ~15; }

  struct Item {
    int sample, head, query, feature;
  };

  DEVICE FlashTile()
      : queries(shared_address(shared_memory())),
        keys(queries + kQueryBytes),
        values(keys + Stages * kKeyBytes),
        full{values + Stages * kValueBytes},
        empty(full + kSlots),
        turns(empty + kSlots),
        notes(reinterpret_cast<int*>(shared_memory() + ((turns + Groups).address - queries))) {}

  // Under a causal mask the last queries take longest, so they come first, and the CTAs take their
  // items in an order that turns round on every lap. Else the items of a head stay together.
  template <class Visit>
  DEVICE static void each_item(const Sequences& s, Visit visit) {
    const u32 tiles = (s.queries + kQueries - 1) / kQueries, heads = s.heads;
    const u32 items = s.samples * heads * tiles * kParts;
    KEEP_LOOP for (u32 first = 0, back = 0; first < items; first += gridDim.x, back ^= Mapped) {
      const u32 item = first + (back ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      if (item >= items) return;
      const u32 rest = item / kParts % (heads * tiles);
      visit(Item{int(item / kParts / (heads * tiles)), int(Mapped ? rest % heads : rest / tiles),
                 int(Mapped ? tiles - 1 - rest / heads : rest % tiles) * kQueries,
                 int(item % kParts * Part)});
    }
  }

  // The barriers: one for each stage of keys, then of values, then one for the queries.
  static constexpr int kValueSlot = Stages, kQuerySlot = 2 * Stages, kSlots = 2 * Stages + 1;
  u32 queries, keys, values;
  MBarrier full, empty, turns;
  int* notes;
};

// The producer, run by one warp. Its lanes look at 32 tiles of keys at once.
template <class Tile, class State>
DEVICE void produce_tiles(const TensorMap (&maps)[3], const Sequences& s, State state_of) {
  const Tile at;
  const int lane = threadIdx.x % 32;
  Ring ring;
  int parity = 0;
  Tile::each_item(s, [&](const typename Tile::Item& item) {
    const int shared_head = quotient(item.head, s.sharing);
    bool first = true;
    const auto send = [&](int note) {
      if (is_elected()) {
        const int key = Tile::first_key(note), value = at.kValueSlot + ring.stage;
        (at.empty + ring.stage).wait(ring.parity ^ 1);
        at.notes[ring.stage] = note;
        Tile::KeyPanels::fetch(at.keys + ring.stage * at.kKeyBytes, at.kKeys, maps[1],
                               at.full + ring.stage, 0, key, shared_head, item.sample);
        if (first) {
          (at.empty + at.kQuerySlot).wait(parity ^ 1);
          Tile::KeyPanels::fetch(at.queries, at.kQueries, maps[0], at.full + at.kQuerySlot, 0,
                                 item.query, item.head, item.sample);
        }
        (at.empty + value).wait(ring.parity ^ 1);
        Tile::ValuePanels::fetch(at.values + ring.stage * at.kValueBytes, at.kKeys, maps[2],
                                 at.full + value, item.feature, key, shared_head, item.sample);
      }
      __syncwarp();
      first = false;
      ring.advance(at.kStages);
    };

    int start = -32 * at.kKeys;
    u32 left = 0, clear = 0, binary = 0;
    // The note of the next tile that is not hidden, or -1.
    const auto next = [&] {
      KEEP_LOOP while (left == 0) {
        start += 32 * at.kKeys;
        if (start >= s.keys) return -1;
        const int key = start + lane * at.kKeys, last = smaller(key + at.kKeys, s.keys) - 1;
        int state = key + at.kKeys <= s.keys ? ~0 : ~kClearTile;
        UNROLL for (int i = 0; i < at.kGroups; ++i) {
          const int row = smaller(item.query + 64 * i, s.queries - 1) / 64;
          UNROLL for (int j = 0; j < at.kKeys + (at.kKeys % 64 == 0 ? 0 : 63); j += 64) state &=
              state_of(item.sample, item.head, row, smaller(key + j, last) / 64);
        }
        clear = lanes_where((state & kClearTile) != 0);
        binary = lanes_where((state & Tile::kBinary) != 0);
        left = lanes_where(key < s.keys && (state & kHiddenTile) == 0);
      }
      const int i = __ffs(left) - 1;
      left &= left - 1;
      return start + i * at.kKeys + int(clear >> i & 1) * Tile::kClear +
             int(binary >> i & 1) * Tile::kBinary;
    };
    // The assembler of CUDA 12.6 crashes if `send` is called in two places.
    KEEP_LOOP for (int note = larger(next(), 0); note >= 0;) {
      const int after = next();
      send(after < 0 ? note | Tile::kLast : note);
      note = after;
    }
    parity ^= 1;
  });
}

// The running softmax of a thread's two rows, 8 apart.
struct Softmax {
  float peak[2] = {-infinity(), -infinity()}, total[2] = {};
  float shrink[2] = {};  // what the last tile has made of the weights before it

  // Turns scores into weights. With `Clear`, logits are the scores times the positive `scale`. Else
  // they are logits already, which can be so large that only a difference may be scaled.
  template <bool Clear, int Count>
  DEVICE void weigh(float (&s)[Count][4], float scale) {
    UNROLL for (int r = 0; r < 2; ++r) {
      float tops[2] = {s[0][2 * r], s[0][2 * r + 1]}, sums[2] = {};
      UNROLL for (int i = 2; i < 2 * Count; ++i) tops[i % 2] =
          fmaxf(tops[i % 2], s[i / 2][2 * r + i % 2]);
      float top = fmaxf(tops[0], tops[1]);
      top = fmaxf(top, shuffle(top, 1));
      top = fmaxf(top, shuffle(top, 2));
      top = fmaxf(Clear ? top * scale : top, peak[r]);
      const float base = top == -infinity() ? 0 : top;
      shrink[r] = quick_exp2((peak[r] - base) * kLog2E);
      peak[r] = top;
      UNROLL for (int i = 0; i < 2 * Count; ++i) {
        float& x = s[i / 2][2 * r + i % 2];
        sums[i % 2] += x =
            quick_exp2(Clear ? x * (scale * kLog2E) - base * kLog2E : (x - base) * kLog2E);
      }
      total[r] = total[r] * shrink[r] + (sums[0] + sums[1]);
    }
  }
};

// Four threads have a word each of four tiles. Afterwards each has one whole tile.
DEVICE void transpose_quad(u32 (&words)[4]) {
  UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (threadIdx.x & bit) != 0;
    UNROLL for (int i = 0; i < 4; i += bit == 1 ? 2 : 1) {
      if ((i & bit) != 0) continue;
      const u32 got = shuffle_word(upper ? words[i] : words[i + bit], bit);
      words[i] = upper ? got : words[i];
      words[i + bit] = upper ? words[i + bit] : got;
    }
  }
}

// A consumer warpgroup. `mask` turns the scores of `Lanes` neighbouring keys into logits. In a
// binary tile, the words that `hidden_of` gives stand for it. Without `Ragged`, the keys fill their
// last tile.
template <class Tile, int Lanes, bool Ragged, bool ZeroNan, class T, class Out, class Score,
          class Mix, class Hidden, class Mask, class Gain>
DEVICE void consume_tiles(int group, Out* out, const Sequences& s, float scale, Score score,
                          Mix mix, Hidden hidden_of, Mask mask, Gain gain) {
  using Keys = typename Tile::KeyPanels;
  using Values = typename Tile::ValuePanels;
  constexpr int kColumns = Values::kBytes / 16;
  const Tile at;
  const int lane = threadIdx.x % 32;
  const u64 q = wgmma_descriptor<Keys::kSpan>(at.queries + 64 * group * Keys::kSpan);
  const u64 k = wgmma_descriptor<Keys::kSpan>(at.keys);
  const u64 v =
      wgmma_descriptor<Values::kSpan>(at.values, 8 * Values::kSpan, at.kKeys * Values::kSpan);
  Ring ring;  // of the keys; the values are a tile behind
  int parity = 0, turn = group == 0 ? 1 : 0;

  Tile::each_item(s, [&](const typename Tile::Item& item) {
    const int first = item.query + 64 * group + threadIdx.x / 32 % 4 * 16;
    float scores[Tile::kKeys / 8][4], sums[kColumns][4] = {};
    u32 weights[Tile::kKeys / 16][4];
    Softmax softmax;
    Ring behind;
    int note = 0;
    // A word has this thread's share of 128 keys, and a tile may start within one.
    constexpr int kWords = 128 % Tile::kKeys == 0 ? 1 : 2;
    static_assert(Tile::kBinary == 0 || Tile::kKeys <= 128);
    u32 hidden[2][kWords] = {};
    const auto query_of = [&](int r) { return smaller(first + lane / 4 + 8 * r, s.queries - 1); };

    const auto await_keys = [&] {
      (at.full + ring.stage).wait(ring.parity);
      note = uniform(at.notes[ring.stage]);
      if (Tile::kBinary == 0 || (note & (Tile::kBinary | Tile::kClear)) != Tile::kBinary) return;
      UNROLL for (int i = 0; i < 2 * kWords; ++i) hidden[i % 2][i / 2] =
          hidden_of(item.sample, item.head, query_of(i % 2), note / 128 + i / 2, lane % 4);
    };
    const auto start_scores = [&] {
      wgmma_fence();
      UNROLL for (int d = 0; 16 * d < at.kDepth; ++d)
          score(scores, q + Keys::offset(at.kQueries, d),
                k + ring.stage * (at.kKeyBytes / 16) + Keys::offset(at.kKeys, d), d);
      wgmma_commit();
    };
    const auto start_mixing = [&] {
      (at.full + at.kValueSlot + behind.stage).wait(behind.parity);
      pin(weights), pin(sums);
      wgmma_fence();
      UNROLL for (int j = 0; j < at.kKeys / 16; ++j)
          mix(sums, weights[j], v + behind.stage * (at.kValueBytes / 16) + j * Values::kSpan, 1);
      wgmma_commit();
    };
    const auto end_mixing = [&] {
      wgmma_wait<0>();
      pin(weights), pin(sums);
      if (lane == 0) (at.empty + at.kValueSlot + behind.stage).arrive();
    };
    const auto weigh = [&] {
      pin(scores);
      if (lane == 0) (at.empty + ring.stage).arrive();
      if (lane == 0 && (note & Tile::kLast) != 0) (at.empty + at.kQuerySlot).arrive();
      if ((note & Tile::kClear) != 0) return softmax.weigh<true>(scores, scale);
      const int corner = Tile::first_key(note) + lane % 4 * 2;
      const auto key_of = [&](int i) { return corner + i / 2 * 8 + i % 2; };
      if ((note & Tile::kBinary) != 0) {
        UNROLL for (int r = 0; r < 2; ++r) {
          const u32 bits =
              (u64(hidden[r][kWords - 1]) << 32 | hidden[r][0]) >> corner % 128 / 8 * 2;
          UNROLL for (int i = 0; i < at.kKeys / 4; ++i) {
            float& x = scores[i / 2][2 * r + i % 2];
            x = (bits >> i % 32 & 1) != 0 ? -0x1p100F : x * scale;
          }
        }
      } else {
        UNROLL for (int r = 0; r < 2; ++r) {
          UNROLL for (int i = 0; i < at.kKeys / 4; i += Lanes)
              mask(item.sample, item.head, query_of(r),
                   quotient(Ragged ? smaller(key_of(i), s.keys - Lanes) : key_of(i), Lanes),
                   &scores[i / 2][2 * r + i % 2]);
        }
      }
      if (Ragged && Tile::first_key(note) + at.kKeys > s.keys) {
        UNROLL for (int i = 0; i < at.kKeys / 2; ++i) {
          float& x = scores[i / 4][i % 4];
          x = key_of(i / 4 * 2 + i % 2) >= s.keys ? -infinity() : x;
        }
      }
      softmax.weigh<false>(scores, scale);
    };
    const auto keep_weights = [&] {
      UNROLL for (int i = 0; i < at.kKeys / 4; ++i) weights[i / 4][i % 4] =
          narrow_pair(T(), scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
      behind = ring;
      ring.advance(at.kStages);
    };

    (at.full + at.kQuerySlot).wait(parity);
    parity ^= 1;
    await_keys();
    start_scores();
    wgmma_wait<0>();
    weigh();
    keep_weights();
    KEEP_LOOP while ((note & Tile::kLast) == 0) {
      await_keys();
      if (at.kGroups > 1) (at.turns + group).wait(turn);
      turn ^= 1;
      start_scores();
      start_mixing();
      if (at.kGroups > 1 && lane == 0) (at.turns + (group + 1) % at.kGroups).arrive();
      wgmma_wait<1>();
      weigh();
      end_mixing();
      keep_weights();
      UNROLL for (int i = 0; i < 4 * kColumns; ++i) sums[i / 4][i % 4] *= softmax.shrink[i / 2 % 2];
    }
    start_mixing();
    end_mixing();

    UNROLL for (int r = 0; r < 2; ++r) {
      float total = softmax.total[r] + shuffle(softmax.total[r], 1);
      total += shuffle(total, 2);
      const float share = quick_reciprocal(total);
      const int query = first + lane / 4 + 8 * r;
      Out* const row =
          out + ((i64(item.sample) * s.queries + query) * s.heads + item.head) * at.kWidth;
      UNROLL for (int n = 0; n < kColumns; n += 4) {
        Pack<T, 8> results;
        UNROLL for (int i = 0; i < 4; ++i) results.units[i] =
            ZeroNan && total == 0
                ? 0
                : narrow_pair(T(), sums[n + i][2 * r] * share, sums[n + i][2 * r + 1] * share);
        transpose_quad(results.units);
        const int feature = item.feature + 8 * (n + lane % 4);
        if (query < s.queries && feature < at.kWidth)
          store_results(row + feature, results,
                        [&](int l) { return gain(item.head, feature + l); });
      }
    }
  });
}

// The first warpgroup is the producer's. Unless `Registers` is 0, it gives up its registers, so
// that each consumer's threads have that many. `score` and `mix` are one wgmma each.
template <class Tile, int Registers, int Lanes, bool Ragged, bool ZeroNan, class T, class Out,
          class Score, class Mix, class State, class Hidden, class Mask, class Gain>
DEVICE void attend_pipelined(const TensorMap (&maps)[3], Out* out, const Sequences s, float scale,
                             Score score, Mix mix, State state_of, Hidden hidden_of, Mask mask,
                             Gain gain) {
  const int warp = warp_number(), lane = threadIdx.x % 32;
  if (warp == 0) {
    const Tile at;
    if (lane < 3) prefetch_map(maps[lane]);
    if (lane < at.kSlots) (at.full + lane).start(1), (at.empty + lane).start(4 * at.kGroups);
    if (lane < at.kGroups) (at.turns + lane).start(4);
    MBarrier::publish();
  }
  __syncthreads();
  follow();
  if (warp < 4) {
    if constexpr (Registers > 0) give_registers<Tile::kGroups == 3 ? 32 : 40>();
    if (warp == 0) produce_tiles<Tile>(maps, s, state_of);
  } else {
    if constexpr (Registers > 0) take_registers<Registers>();
    consume_tiles<Tile, Lanes, Ragged, ZeroNan, T>(warp / 4 - 1, out, s, scale, score, mix,
                                                   hidden_of, mask, gain);
  }
}
