// Chooses a text's next token, in one CTA of 1,024 threads: the best, or one drawn from the best
// few. Nothing is sorted. Histograms find where top-k and top-p cut, and where the draw falls; they
// add integers, so the same logits and draw always give the same token.

#pragma once

struct Choice {
  float temperature, top_k, top_p;
  float draw;  // uniform in [0, 1)
};

constexpr u32 kBins = 2048, kLastKey = kBins * kBins - 1;

// The least key up to which the tokens' amounts add up to `wanted`. `each` visits this thread's
// tokens with their keys and amounts.
template <class Each>
DEVICE u32 find_cut(u32 wanted, Each each) {
  __shared__ u32 bins[kBins], groups[32];
  u32 cut = 0;
  KEEP_LOOP for (int pass = 0; pass < 2; ++pass) {
    __syncthreads();
    bins[2 * threadIdx.x] = bins[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    each([&](u32 key, u32 amount) {
      if (amount > 0 && (pass == 0 || key / kBins == cut))
        atomicAdd(bins + (pass == 0 ? key / kBins : key % kBins), amount);
    });
    __syncthreads();
    u32 own[] = {bins[2 * threadIdx.x] + bins[2 * threadIdx.x + 1]};
    share<32, 1>(own, [](u32 x, u32 y) { return x + y; });
    groups[threadIdx.x / 32] = own[0];
    __syncthreads();
    u32 bin = 0;
    for (; bin < kBins - 64 && groups[bin / 64] < wanted; bin += 64) wanted -= groups[bin / 64];
    for (; bin < kBins - 1 && bins[bin] < wanted; ++bin) wanted -= bins[bin];
    cut = cut * kBins + bin;
  }
  return cut;
}

// `logits_of` gives those of the `piece`th L tokens. The result is -1 if one is NaN, or the best is
// not finite.
template <int L, class Logits>
DEVICE i64 choose_token(int pieces, const Choice choice, Logits logits_of) {
  const auto each_logit = [&](auto visit) {
    UNROLL_BY_4 for (int piece = threadIdx.x; piece < pieces; piece += 1024) {
      const Pack<float, L> logits = logits_of(piece);
      EACH_LANE visit(u32(piece * L + l), logits[l]);
    }
  };
  float peak[] = {-infinity()};
  u32 first[] = {~0U};
  each_logit([&](u32 token, float x) {
    first[0] = x > peak[0] ? token : first[0];
    peak[0] = larger(peak[0], x);
  });
  const float own_peak = peak[0];
  share<1024, 1>(peak, [](float x, float y) { return larger(x, y); });
  if (!(fabsf(peak[0]) < infinity())) return -1;
  if (!(choice.temperature > 0)) {
    first[0] = own_peak == peak[0] ? first[0] : ~0U;
    share<1024, 1>(first, [](u32 x, u32 y) { return smaller(x, y); });
    return first[0];
  }

  // A token's level is how far it lies below the best. The last one has a weight of e^-32.
  const auto gap = [&](float x) { return (peak[0] - x) / choice.temperature; };
  const auto level = [&](float x) { return u32(fminf(gap(x) * 0x1p17F, kLastKey)); };
  u32 most = kLastKey - 1;
  const auto weight = [&](float x) { return level(x) <= most ? quick_exp2(-kLog2E * gap(x)) : 0; };
  const auto total_of = [&](auto term) {
    decltype(term(0.F)) total[] = {0};
    each_logit([&](u32, float x) { total[0] += term(x); });
    share<1024, 1>(total, [](auto x, auto y) { return x + y; });
    return total[0];
  };
  const auto cut_by = [&](u32 wanted, auto key, auto amount) {
    return find_cut(wanted, [&](auto add) {
      each_logit([&](u32 token, float x) { add(key(token, x), amount(x)); });
    });
  };
  const auto by_level = [&](u32, float x) { return level(x); };
  if (choice.top_k >= 1 && choice.top_k < float(pieces * L))
    most = smaller(
        most, cut_by(u32(choice.top_k), by_level, [&](float x) { return u32(level(x) <= most); }));
  const float unit = 0x1p31F / total_of(weight);
  const auto mass = [&](float x) { return u32(weight(x) * unit); };
  const auto part_of_all = [&](float part) {
    const u32 all = total_of(mass);
    return smaller(u32(fmaxf(part, 0) * float(all)), all - 1) + 1;
  };
  if (choice.top_p < 1) most = cut_by(part_of_all(choice.top_p), by_level, mass);
  // Any order of the tokens serves the draw. In this one, a warp's fall into different bins.
  const auto turned = [](u32 token, float) { return token % kBins * kBins + token / kBins; };
  return turned(cut_by(part_of_all(choice.draw), turned, mass), 0);
}
