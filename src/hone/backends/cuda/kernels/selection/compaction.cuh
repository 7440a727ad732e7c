// Stream compaction by one CTA of 1,024 threads, for up to 32 elements a thread.

#pragma once

// Writes `size + 1` numbers: the positions that are kept, zeros, and last their count.
template <int MostEach, class IsKept>
DEVICE void compact(int size, int* places, IsKept is_kept) {
  __shared__ int counts[32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int rounds = (size + 1023) / 1024, first = 32 * rounds * warp;
  // A warp has one stretch, so that its loads are coalesced and do not wait for each other.
  bool kept[MostEach];
  UNROLL for (int i = 0; i < MostEach; ++i) {
    const int place = first + 32 * i + lane;
    kept[i] = is_kept(smaller(place, size - 1)) & (i < rounds) & (place < size);
  }
  u32 words[MostEach];
  int own = 0;
  UNROLL for (int i = 0; i < MostEach; ++i) own += __popc(words[i] = lanes_where(kept[i]));
  if (lane == 0) counts[warp] = own;
  __syncthreads();

  int sums[] = {counts[lane], lane < warp ? counts[lane] : 0};
  share<32, 1>(sums, sum<int>);
  int next = sums[1];
  UNROLL for (int i = 0; i < MostEach; ++i) {
    if (kept[i]) places[next + __popc(words[i] & ((1U << lane) - 1))] = first + 32 * i + lane;
    next += __popc(words[i]);
  }
  for (int i = sums[0] + threadIdx.x; i < size; i += 1024) places[i] = 0;
  if (threadIdx.x == 0) places[size] = sums[0];
}
