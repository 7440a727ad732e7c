// Attention over up to 256 keys for compute capability 9.0. A warpgroup holds the whole rows of
// scores of 64 queries, so the softmax takes one pass.
//
// A block walks through items: all keys of a head, with `Tiles` times 64 of its queries. They come
// through a ring of stages, and the last warp to be done with one starts to fill it again.

#pragma once

#include "epilogue.cuh"
#include "staging.cuh"

struct Heads {
  int samples, heads, queries, keys;
  int sharing;  // the heads that share their keys and values
  int stages;
};

// Turns two rows of logits into weights, and gives the inverse of each row's sum. `exponent` takes
// a logit and the row's peak.
template <bool ZeroNan, int Count, class Exponent>
DEVICE void weigh_rows(float (&s)[Count][4], float (&inverses)[2], Exponent exponent) {
  UNROLL for (int r = 0; r < 2; ++r) {
    float peaks[2] = {s[0][2 * r], s[0][2 * r + 1]}, totals[2] = {};
    UNROLL for (int i = 2; i < 2 * Count; ++i) peaks[i % 2] =
        fmaxf(peaks[i % 2], s[i / 2][2 * r + i % 2]);
    float peak = fmaxf(peaks[0], peaks[1]);
    peak = fmaxf(peak, shuffle(peak, 1));
    peak = fmaxf(peak, shuffle(peak, 2));
    if (peak == -infinity()) peak = 0;
    UNROLL for (int i = 0; i < 2 * Count; ++i) {
      float& score = s[i / 2][2 * r + i % 2];
      totals[i % 2] += score = quick_exp2(exponent(score, peak));
    }
    float total = totals[0] + totals[1];
    total += shuffle(total, 1);
    total += shuffle(total, 2);
    inverses[r] = ZeroNan && total == 0 ? 0 : quick_reciprocal(total);
  }
}

enum class Logits {
  Scaled,  // the scores times the positive `scale`
  // That plus a bias. The scores start as the bias, so all its loads are under way at once, and
  // take no registers of their own.
  Biased,
  Any,
};

// There are from `LeastKeys` to `Padded` keys, a multiple of 16. `mask` turns the scores of `Lanes`
// neighbouring keys into logits, and `as_score` divides a bias by the scale. `score` and `mix` are
// one wgmma each.
template <int Groups, int Tiles, int LeastKeys, int Padded, int Width, Logits Kind, int Lanes,
          bool ZeroNan, class T, class Out, class Score, class Mix, class Mask, class AsScore,
          class Gain>
DEVICE void attend_short(const TensorMap (&maps)[3], Out* out, const Heads h, float scale,
                         Score score, Mix mix, Mask mask, AsScore as_score, Gain gain) {
  constexpr int kSpan = 2 * Width;
  constexpr int kQueryBytes = 64 * Tiles * kSpan, kKeyBytes = Padded * kSpan,
                kStage = kQueryBytes + 2 * kKeyBytes;
  using Own = Epilogue<Width, 1, Out, NoResidual>;
  const int warp = warp_number(), lane = threadIdx.x % 32;
  const int parts = (h.queries + 64 * Tiles - 1) / (64 * Tiles),
            items = h.samples * h.heads * parts;
  char* const staging = shared_memory() + h.stages * kStage;
  int* const finished = reinterpret_cast<int*>(staging + 4 * Groups * Own::kWarpBytes);
  const u32 stages = shared_address(shared_memory());
  const MBarrier keys_in{shared_address(finished + 8)}, values_in = keys_in + h.stages;
  const auto fetch = [&](int item, int stage) {
    if (item >= items) return;
    const int head = item / parts % h.heads, sample = item / parts / h.heads;
    const int shared_head = quotient(head, h.sharing);
    const u32 target = stages + stage * kStage;
    (keys_in + stage).expect(kQueryBytes + kKeyBytes);
    tma_load_4d(target, maps[0], keys_in + stage, 0, item % parts * 64 * Tiles, head, sample);
    tma_load_4d(target + kQueryBytes, maps[1], keys_in + stage, 0, 0, shared_head, sample);
    (values_in + stage).expect(kKeyBytes);
    tma_load_4d(target + kQueryBytes + kKeyBytes, maps[2], values_in + stage, 0, 0, shared_head,
                sample);
  };

  if (warp == 0) {
    if (lane < 3) prefetch_map(maps[lane]);
    if (lane < 2 * h.stages) (keys_in + lane).start(1);
    if (lane < h.stages) finished[lane] = 0;
    MBarrier::publish();
  }
  __syncthreads();
  follow();
  if (warp == 0 && is_elected()) {
    KEEP_LOOP for (int stage = 0; stage < h.stages; ++stage)
        fetch(blockIdx.x + stage * gridDim.x, stage);
  }
  __syncwarp();

  KEEP_LOOP for (int tile = warp / 4;; tile += Groups) {
    const int round = tile / Tiles, stage = round % h.stages, parity = round / h.stages & 1;
    const int item = blockIdx.x + round * gridDim.x;
    if (item >= items) return;
    const int head = item / parts % h.heads, sample = item / parts / h.heads;
    const int first = (item % parts * Tiles + tile % Tiles) * 64 + warp % 4 * 16;
    const int rows[2] = {smaller(first + lane / 4, h.queries - 1),
                         smaller(first + lane / 4 + 8, h.queries - 1)};
    float s[Padded / 8][4];
    const auto apply_masks = [&] {
      UNROLL for (int i = 0; i < Padded / 2; i += Lanes) {
        const int key = i / 4 * 8 + lane % 4 * 2 + i % 2;
        const bool sure = i / 4 * 8 + 8 <= LeastKeys;
        mask(sample, head, rows[i / 2 % 2],
             quotient(sure ? key : smaller(key, h.keys - Lanes), Lanes), &s[i / 4][i % 4]);
      }
    };
    if constexpr (Kind == Logits::Biased) {
      UNROLL for (int i = 0; i < Padded / 2; ++i) s[i / 4][i % 4] = 0;
      apply_masks();
      UNROLL for (int i = 0; i < Padded / 2; ++i) s[i / 4][i % 4] = as_score(s[i / 4][i % 4]);
    }

    // Brings masks and gains into the cache while the keys are on their way.
    if constexpr (Kind == Logits::Any) {
      float some[Lanes] = {};
      mask(sample, head, rows[0], quotient(smaller(8 * lane, h.keys - Lanes), Lanes), some);
      touch(some[0]);
    }
    touch(gain(head, lane * Width / 32));

    const u32 base = stages + stage * kStage;
    const u64 q = wgmma_descriptor<kSpan>(base + tile % Tiles * 64 * kSpan),
              k = wgmma_descriptor<kSpan>(base + kQueryBytes),
              v = wgmma_descriptor<kSpan>(base + kQueryBytes + kKeyBytes);
    (keys_in + stage).wait(parity);
    if constexpr (Kind == Logits::Biased) pin(s);
    wgmma_fence();
    UNROLL for (int d = 0; d < kSpan / 16; d += 2)
        score(s, q + d, k + d, Kind == Logits::Biased ? 1 : d);
    wgmma_commit();
    wgmma_wait<0>();
    pin(s);

    float inverses[2] = {};
    if (first < h.queries) {
      if constexpr (Kind == Logits::Any) apply_masks();
      UNROLL for (int i = LeastKeys / 8 * 4; i < Padded / 2; ++i) {
        if (i / 4 * 8 + lane % 4 * 2 + i % 2 >= h.keys) s[i / 4][i % 4] = -infinity();
      }
      // A mask can be so large that only the difference may be scaled.
      weigh_rows<ZeroNan>(s, inverses, [&](float x, float peak) {
        const float factor = Kind == Logits::Any ? kLog2E : scale * kLog2E;
        return Kind == Logits::Scaled ? x * factor - peak * factor : (x - peak) * factor;
      });
    }
    u32 weights[Padded / 16][4];
    UNROLL for (int i = 0; i < Padded / 4; ++i) weights[i / 4][i % 4] =
        narrow_pair(T(), s[i / 2][i % 2 * 2], s[i / 2][i % 2 * 2 + 1]);

    float sums[1][Width / 8][4];
    (values_in + stage).wait(parity);
    pin(weights);
    wgmma_fence();
    UNROLL for (int j = 0; j < Padded / 16; ++j) mix(sums[0], weights[j], v + j * kSpan, j);
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums[0]);
    if (lane == 0 && atomicAdd(finished + stage, 1) % (4 * Tiles) == 4 * Tiles - 1)
      fetch(item + h.stages * gridDim.x, stage);
    __syncwarp();

    if (first >= h.queries) continue;
    UNROLL for (int i = 0; i < Width / 2; ++i) {
      float& x = sums[0][i / 4][i % 4];
      const float inverse = inverses[i / 2 % 2];
      x = ZeroNan && inverse == 0 ? 0 : x * inverse * gain(head, i / 4 * 8 + lane % 4 * 2 + i % 2);
    }
    const int columns = h.heads * Width;
    Own(staging, staging + warp * Own::kWarpBytes, columns, head * Width, columns,
        out + i64(sample) * h.queries * columns, nullptr)
        .write(sums, strips_from(first, 0, h.queries),
               [](float sum, Channel, float) { return sum; });
  }
}
