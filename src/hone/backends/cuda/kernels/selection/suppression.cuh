// Greedy non-maximum suppression of one class, by one CTA. Each thread holds a box, in the order of
// their scores. The warps settle theirs in turn, from bits that all have worked out at once
// beforehand, and the later ones then test against just the boxes that stayed.

#pragma once

struct alignas(16) Box {
  float top, left, bottom, right;

  DEVICE static Box between(float y1, float x1, float y2, float x2) {
    return {fminf(y1, y2), fminf(x1, x2), fmaxf(y1, y2), fmaxf(x1, x2)};
  }
  DEVICE static Box around(float x, float y, float width, float height) {
    return {y - height / 2, x - width / 2, y + height / 2, x + width / 2};
  }

  DEVICE float area() const { return (bottom - top) * (right - left); }
  // Whether their intersection over their union is above `most`.
  DEVICE bool overlaps(const Box& other, float most) const {
    const float height = fminf(bottom, other.bottom) - fmaxf(top, other.top);
    const float width = fminf(right, other.right) - fmaxf(left, other.left);
    return height > 0 && width > 0 &&
           height * width / (area() + other.area() - height * width) > most;
  }
};

// Writes `most` numbers to `kept`: the boxes that stay, counted from 1, then zeros.
template <int Threads, class Ranked, class IsCandidate, class BoxOf>
DEVICE void suppress(int count, int most, float overlap, int* kept, Ranked ranked,
                     IsCandidate is_candidate, BoxOf box_of) {
  __shared__ Box boxes[Threads];
  // The bits of the boxes in its warp that would suppress a box. Its own is set if it is out
  // already.
  __shared__ u32 beaten[Threads];
  __shared__ u32 winners[Threads / 32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  int done = 0;

  KEEP_LOOP for (int first = 0; first < count && done < most && is_candidate(ranked(first));
                 first += Threads) {
    const int index = ranked(smaller<int>(first + threadIdx.x, count - 1));
    const Box own = box_of(index);
    bool stays = first + threadIdx.x < count && is_candidate(index);
    __syncthreads();
    KEEP_LOOP for (int i = 0; i < done && stays; ++i) stays =
        !own.overlaps(box_of(kept[i] - 1), overlap);
    boxes[threadIdx.x] = own;
    __syncwarp();
    u32 bits = 0;
    for (int i = 0; i < lane && stays; ++i)
      bits |= u32(own.overlaps(boxes[32 * warp + i], overlap)) << i;

    KEEP_LOOP for (int turn = 0; turn < Threads / 32 && first + 32 * turn < count && done < most;
                   ++turn) {
      if (warp == turn) {
        beaten[threadIdx.x] = bits | u32(!stays) << lane;
        __syncwarp();
        u32 chosen = 0;
        UNROLL for (int i = 0; i < 32; ++i) chosen |=
            u32((beaten[32 * warp + i] & (chosen | 1U << i)) == 0) << i;
        const int place = done + __popc(chosen & ((1U << lane) - 1));
        if ((chosen >> lane & 1) != 0 && place < most) kept[place] = index + 1;
        if (lane == 0) winners[warp] = chosen;
      }
      __syncthreads();
      done += __popc(winners[turn]);
      for (u32 left = warp > turn ? winners[turn] : 0; left != 0 && stays; left &= left - 1)
        stays = !own.overlaps(boxes[32 * turn + __ffs(left) - 1], overlap);
    }
  }
  for (int i = done + threadIdx.x; i < most; i += Threads) kept[i] = 0;
}
