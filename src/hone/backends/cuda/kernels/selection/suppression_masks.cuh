// Greedy non-maximum suppression for a few rows, which would leave most SMs idle if each had one
// CTA. One kernel tests all pairs of boxes. A second settles which stay, from those bits alone.

#pragma once

#include "suppression.cuh"

// A warp tests the 32 boxes from rank `32 * own` on against those from `32 * other` on. For each it
// writes a bit for the better boxes that overlap it, at `masks[other][rank]`.
template <class Ranked, class BoxOf>
DEVICE void mask_overlaps(int count, int own, int other, float overlap, int* masks, Ranked ranked,
                          BoxOf box_of) {
  if (other > own) return;
  __shared__ Box boxes[32];
  const int rank = 32 * own + threadIdx.x;
  const Box box = box_of(ranked(smaller(rank, count - 1)));
  boxes[threadIdx.x] = box_of(ranked(smaller<int>(32 * other + threadIdx.x, count - 1)));
  __syncwarp();
  u32 bits = 0;
  UNROLL_BY_4 for (int i = 0; i < 32; ++i) bits |= u32(box.overlaps(boxes[i], overlap)) << i;
  if (rank < count)
    masks[other * count + rank] = other < own ? bits : bits & ((1U << threadIdx.x) - 1);
}

// A box stays if none that stays overlaps it. 1,024 boxes at a time apply that rule together until
// nothing changes, which takes as many rounds as the longest chain of overlaps has links.
// `kept` is as for suppress(). There are at most `Words` times 32 boxes.
template <int Words, class Ranked, class IsCandidate>
DEVICE void settle_overlaps(int count, int most, const int* masks, int* kept, Ranked ranked,
                            IsCandidate is_candidate) {
  __shared__ u32 settled[Words];
  __shared__ Pack<u32, 32> guesses[2];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  int done = 0;

  KEEP_LOOP for (int first = 0; 32 * first < count && done < most; first += 32) {
    const int rank = smaller<int>(32 * first + threadIdx.x, count - 1), index = ranked(rank);
    u32 rivals[32], beaten = 0;
    UNROLL for (int i = 0; i < 32; ++i) rivals[i] =
        load(masks + (first + i) * count + rank, first + i <= rank / 32);
    UNROLL_BY_4 for (int i = 0; i < first; ++i) beaten |= masks[i * count + rank] & settled[i];
    const bool may_stay = 32 * first + threadIdx.x < count && beaten == 0 && is_candidate(index);

    bool stays = may_stay;
    u32 word = 0;
    KEEP_LOOP for (int round = 0;; ++round) {
      Pack<u32, 32>& guess = guesses[round % 2];
      const u32 own = lanes_where(stays);
      if (lane == 0) guess.units[warp] = own;
      __syncthreads();
      const bool has_changed = guess[lane] != word;
      word = guess[lane];
      if (lanes_where(has_changed) == 0) break;
      beaten = 0;
      UNROLL for (int i = 0; i < 32; ++i) beaten |= rivals[i] & guess[i];
      stays = may_stay && beaten == 0;
    }

    int counts[] = {__popc(word), __popc(lane < warp ? word : 0)};
    share<32, 1>(counts, sum<int>);
    const int place = done + counts[1] + __popc(lanes_where(stays) & ((1U << lane) - 1));
    if (stays && place < most) kept[place] = index + 1;
    done += counts[0];
    if (warp == 0) settled[first + lane] = word;
    __syncthreads();
  }
  for (int i = done + threadIdx.x; i < most; i += 1024) kept[i] = 0;
}
