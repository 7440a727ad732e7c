// Attention for one query, as in a decoder's step, where tensor cores would have nothing to share.
// The keys are dealt out to teams of threads, in one CTA or in a cluster of them. Each team runs an
// online softmax over its keys, with 8 features for each thread, and the teams' parts are merged at
// the end.

#pragma once

#include "attention.cuh"

// Values, weighted by exp(logit - peak), and the total of those weights.
struct alignas(16) Weighted {
  float peak = -infinity(), total = 0, sums[8] = {};

  // Moves the peak up to `other`, and returns what to subtract from logits.
  DEVICE float raise(float other) {
    const float top = fmaxf(peak, other), base = top == -infinity() ? 0 : top;
    const float shrink = quick_exp2((peak - base) * kLog2E);
    peak = top, total *= shrink;
    UNROLL for (int l = 0; l < 8; ++l) sums[l] *= shrink;
    return base;
  }

  // Becomes the whole of itself and of the parts that threads a multiple of `distance` away in the
  // warp have.
  DEVICE void merge_from(int distance) {
    float top = peak;
    UNROLL for (int d = distance; d < 32; d *= 2) top = fmaxf(top, shuffle(top, d));
    raise(top);
    UNROLL for (int d = distance; d < 32; d *= 2) {
      total += shuffle(total, d);
      UNROLL for (int l = 0; l < 8; ++l) sums[l] += shuffle(sums[l], d);
    }
  }
};

// A `Team` of threads holds one key. It has `AtOnce` of them under way.
template <int Depth, int Width, int Team, int Warps, int Splits, int AtOnce, bool ZeroNan, class T,
          class Out, class Logit, class Gain>
DEVICE void attend_one(const T* query, Matrix<const T> keys, Matrix<const T> values, Out* out,
                       int count, Logit logit, Gain gain) {
  constexpr int kTeams = 32 / Team * Warps * Splits;
  constexpr int kParts = Warps * Splits * Team;
  const Cluster<Splits> cluster(shared_memory(), kParts * sizeof(Weighted));
  const int lane = threadIdx.x % 32, warp = cluster.rank() * Warps + threadIdx.x / 32,
            feature = lane % Team * 8;
  follow();
  const Pack<T, 8> q = load_pack<8>(query + feature, feature < Depth);

  Weighted own;
  KEEP_LOOP for (int first = warp * (32 / Team); first < count; first += AtOnce * kTeams) {
    Pack<T, 8> k[AtOnce], v[AtOnce];
    UNROLL for (int i = 0; i < AtOnce; ++i) {
      const int key = first + i * kTeams + lane / Team;
      k[i] = load_pack<8>(keys.first + i64(key) * keys.pitch + feature,
                          key < count && feature < Depth);
      v[i] = load_pack<8>(values.first + i64(key) * values.pitch + feature,
                          key < count && feature < Width);
    }
    float logits[AtOnce], top = -infinity();
    UNROLL for (int i = 0; i < AtOnce; ++i) {
      const int key = first + i * kTeams + lane / Team;
      float dot = 0;
      UNROLL for (int l = 0; l < 8; ++l) dot += q[l] * k[i][l];
      UNROLL for (int d = 1; d < Team; d *= 2) dot += shuffle(dot, d);
      logits[i] = logit(smaller(key, count - 1), dot);
      if (key >= count) logits[i] = -infinity();
      top = fmaxf(top, logits[i]);
    }
    const float base = own.raise(top);
    UNROLL for (int i = 0; i < AtOnce; ++i) {
      const float weight = quick_exp2((logits[i] - base) * kLog2E);
      own.total += weight;
      UNROLL for (int l = 0; l < 8; ++l) own.sums[l] += weight * v[i][l];
    }
  }
  own.merge_from(Team);

  // Each warp hands in one part, and the first warp of the last CTA merges those.
  cluster.join();
  if (lane < Team) cluster.send(warp * Team + lane, own);
  if (!cluster.collects()) return;
  cluster.collect();
  const Weighted* const parts = cluster.template parts<Weighted>();
  if (threadIdx.x >= 32) return;
  Weighted whole;
  UNROLL for (int first = 0; first < kParts; first += 32) {
    const Weighted part = first + lane < kParts ? parts[first + lane] : Weighted();
    const float weight = quick_exp2((part.peak - whole.raise(part.peak)) * kLog2E);
    whole.total += weight * part.total;
    UNROLL for (int l = 0; l < 8; ++l) whole.sums[l] += weight * part.sums[l];
  }
  whole.merge_from(Team);
  if (lane >= Team || feature >= Width) return;
  const auto results = pack_of<T, 8>(
      [&](int l) { return ZeroNan && whole.total == 0 ? 0 : whole.sums[l] / whole.total; });
  store_results(out + feature, results, [&](int l) { return gain(feature + l); });
}
