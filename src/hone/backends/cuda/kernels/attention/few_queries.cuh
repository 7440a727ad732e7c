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

  DEVICE void add(float weight, const Pack<float, 8>& value) {
    total += weight;
    UNROLL for (int l = 0; l < 8; ++l) sums[l] += weight * value[l];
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

// A `Team` of threads holds one key. It has `AtOnce` of them under way. The lambdas give 8 features
// of the query, of a key or value before the last, and of the last, which in a decoder's step is
// the only new one. With `Early`, no kernel writes the others, and loading them starts at once.
// `finish` gets the results, with the first of a thread's 8 features.
template <int Depth, int Width, int Team, int Warps, int Splits, int AtOnce, bool ZeroNan,
          bool Early, class Query, class Key, class Value, class LastKey, class LastValue,
          class Logit, class Finish>
DEVICE void attend_one(int earlier, Query query, Key key_at, Value value_at, LastKey last_key,
                       LastValue last_value, Logit logit, const Finish& finish) {
  constexpr int kTeams = 32 / Team * Warps * Splits;
  constexpr int kParts = Warps * Splits * Team;
  using Eight = Pack<float, 8>;
  const Cluster<Splits> cluster(shared_memory(), kParts * sizeof(Weighted));
  const int lane = threadIdx.x % 32, warp = cluster.rank() * Warps + threadIdx.x / 32,
            feature = lane % Team * 8;
  // A thread past the head's end repeats its last features, and counts for nothing.
  const int in_key = smaller(feature, Depth - 8) / 8, in_value = smaller(feature, Width - 8) / 8;
  Eight k[AtOnce], v[AtOnce];
  int first = warp * (32 / Team);
  const auto key_of = [&](int i) { return first + i * kTeams + lane / Team; };
  const auto fetch = [&] {
    UNROLL for (int i = 0; i < AtOnce; ++i) {
      const int place = larger(smaller(key_of(i), earlier - 1), 0);
      k[i] = key_at(place, in_key), v[i] = value_at(place, in_value);
    }
  };
  if (Early)
    launch_dependents();
  else
    follow();
  fetch();
  if (Early) follow();

  // No branch comes before the first round's end, so that all its loads are under way at once.
  const Eight q = query(in_key), key = last_key(in_key), value = last_value(in_value);
  const auto dot_with = [&](const Eight& other) {
    float dot = 0;
    UNROLL for (int l = 0; l < 8; ++l) dot += q[l] * other[l];
    if (8 * Team > Depth && feature >= Depth) dot = 0;
    UNROLL for (int d = 1; d < Team; d *= 2) dot += shuffle(dot, d);
    return dot;
  };
  Weighted own;
  // `extra` is the logit of the last key, for the one team that takes it.
  const auto add_round = [&](float extra) {
    float logits[AtOnce], top = extra;
    UNROLL for (int i = 0; i < AtOnce; ++i) {
      logits[i] = logit(smaller(key_of(i), earlier), dot_with(k[i]));
      if (key_of(i) >= earlier) logits[i] = -infinity();
      top = fmaxf(top, logits[i]);
    }
    const float base = own.raise(top);
    UNROLL for (int i = 0; i < AtOnce; ++i) own.add(quick_exp2((logits[i] - base) * kLog2E), v[i]);
    first += AtOnce * kTeams;
    return quick_exp2((extra - base) * kLog2E);
  };
  // Loads do not move up past a shuffle, so the masks are read once before the first.
  float masks = logit(earlier, 0);
  UNROLL for (int i = 0; i < AtOnce; ++i) masks += logit(smaller(key_of(i), earlier), 0);
  float score = logit(earlier, dot_with(key));
  touch(masks);
  if (warp != 0 || lane >= Team) score = -infinity();
  own.add(add_round(score), value);
  KEEP_LOOP while (first < earlier) {
    fetch();
    add_round(-infinity());
  }
  own.merge_from(Team);

  // Each warp hands in one part, and the last CTA merges those.
  cluster.join();
  if (lane < Team) cluster.send(warp * Team + lane, own);
  if (!cluster.collects()) return;
  cluster.collect();
  const Weighted* const parts = cluster.template parts<Weighted>();
  if (!Finish::kInAllWarps && threadIdx.x >= 32) return;
  Weighted whole;
  UNROLL for (int first = 0; first < kParts; first += 32) {
    const Weighted part = first + lane < kParts ? parts[first + lane] : Weighted();
    const float weight = quick_exp2((part.peak - whole.raise(part.peak)) * kLog2E);
    whole.total += weight * part.total;
    UNROLL for (int l = 0; l < 8; ++l) whole.sums[l] += weight * part.sums[l];
  }
  whole.merge_from(Team);
  finish(feature, pack_of<float, 8>([&](int l) {
           return ZeroNan && whole.total == 0 ? 0 : whole.sums[l] / whole.total;
         }));
}

// The ends of attend_one(). This one stores the results as T, or quantized.
template <int Width, class T, class Out, class Gain>
struct StoreHead {
  static constexpr bool kInAllWarps = false;

  DEVICE void operator()(int feature, const Pack<float, 8>& results) const {
    if (8 * threadIdx.x >= Width) return;
    store_results(out + feature, pack_of<T, 8>([&](int l) { return results[l]; }),
                  [&](int l) { return gain(feature + l); });
  }

  Out* out;
  Gain gain;
};

// This one multiplies them by the head's rows of the output projection, for `Passes` columns in
// each team. It loads those as it is made, which need not wait for any kernel.
template <int Width, int Team, int Warps, int Passes, class T>
class ProjectHead {
  static constexpr int kTeams = 32 / Team * Warps;

 public:
  static constexpr bool kInAllWarps = true;

  // `weights` are the head's part of the first column, and the next lies `depth` further.
  DEVICE ProjectHead(T* out, const T* weights, int depth, int columns, int part)
      : out_(out), first_(part * Passes * kTeams + threadIdx.x / Team), columns_(columns) {
    const int feature = threadIdx.x % Team * 8;
    UNROLL for (int i = 0; i < Passes; ++i) {
      const int column = first_ + i * kTeams;
      load_once(weights_[i].units, weights + i64(column) * depth + feature,
                column < columns && feature < Width);
    }
  }

  DEVICE void operator()(int feature, const Pack<float, 8>& results) const {
    UNROLL for (int i = 0; i < Passes; ++i) {
      float dot = 0;
      UNROLL for (int l = 0; l < 8; ++l) dot += results[l] * weights_[i][l];
      UNROLL for (int d = 1; d < Team; d *= 2) dot += shuffle(dot, d);
      if (feature == 0 && first_ + i * kTeams < columns_) store(out_ + first_ + i * kTeams, dot);
    }
  }

 private:
  T* out_;
  int first_, columns_;
  Pack<T, 8> weights_[Passes];
};
