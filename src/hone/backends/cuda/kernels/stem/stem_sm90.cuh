// The stem of stem.cuh for compute capability 9.0, where the filter steps by 2 and a 3x3 max pool
// with steps of 2 follows.
//
// With 4 channels of 16 bits, neighbouring windows start 16 bytes apart, which is how far apart
// wgmma takes the rows of an unswizzled operand to be. It so reads the windows straight from a line
// of the image. The weights are its other operand and stay in registers, and so does the pool.

#pragma once

#include "staging.cuh"
#include "stem.cuh"

// A block is one warpgroup. It takes bands of `Rows` by `Columns` results in turn, of up to 31
// columns and 64 channels.
template <class Filter, class Pool, int Rows, int Columns, int Channels, class T, class Multiply,
          class Pixel, class Bias, class Activate, class Put>
DEVICE void convolve_strided_stem(const T* weights, Extent image, Extent convolved, Extent pooled,
                                  int bands, Multiply multiply, Pixel pixel, Bias bias,
                                  Activate activate, Put put) {
  constexpr int kSteps = (Filter::kWidth + 3) / 4, kTiles = Columns / 4 + 1;
  constexpr int kInRows = 2 * Rows * Filter::kDown + Filter::kHeight,
                kInColumns = 16 * kTiles + 4 * kSteps - 2;
  using Words = Pack<u32, 2>;
  Words* const patch = reinterpret_cast<Words*>(shared_memory());
  const int lane = threadIdx.x % 32, quad = lane % 4;
  // A thread's two rows of the contraction are neighbouring channels, so that they make one word.
  const int channel = threadIdx.x / 4 * 2;

  u32 own[Filter::kHeight][kSteps][4];
  UNROLL for (int i = 0; i < Filter::kHeight * kSteps * 4; ++i) {
    const int y = i / (4 * kSteps), x = i / 2 % (2 * kSteps) * 2 + quad / 2;
    const int tap = ((channel + i % 2) * Filter::kHeight + y) * Filter::kWidth + x;
    own[y][i / 4 % kSteps][i % 4] = load(reinterpret_cast<const u32*>(weights) + 2 * tap + quad % 2,
                                         x < Filter::kWidth && channel < Channels);
  }
  follow();
  const float start[2] = {bias(smaller(channel, Channels - 2)),
                          bias(smaller(channel, Channels - 2) + 1)};
  const u32 lowest = narrow_pair(T(), -infinity(), -infinity());

  const int across = (pooled.width + Columns - 1) / Columns,
            down = (pooled.height + Rows - 1) / Rows;
  KEEP_LOOP for (int band = blockIdx.x; band < bands; band += gridDim.x) {
    const int sample = band / (across * down), first_row = band / across % down * Rows,
              first_column = band % across * Columns;
    const int top = 2 * first_row - Pool::kTop, left = 2 * first_column - Pool::kLeft;
    __syncthreads();
    fetch_patch<kInRows, kInColumns, 128, 10>(
        patch, image, sample, top * Filter::kDown - Filter::kTop, 2 * left - Filter::kLeft, pixel);
    fence_proxy_async();
    __syncthreads();

    // The largest so far of this thread's two columns in each tile of 8.
    u32 peaks[kTiles][2];
    KEEP_LOOP for (int line = 0; line <= 2 * Rows && first_row + (line - 1) / 2 < pooled.height;
                   ++line) {
      const u64 windows =
          overlapping_wgmma_descriptor(shared_address(patch + line * Filter::kDown * kInColumns));
      float sums[kTiles][4];
      UNROLL for (int i = 0; i < 4 * kTiles; ++i) sums[i / 4][i % 4] = start[i / 2 % 2];
      pin(sums);
      wgmma_fence();
      UNROLL for (int i = 0; i < Filter::kHeight * kSteps; ++i)
          multiply(sums, own[i / kSteps][i % kSteps],
                   windows + i / kSteps * (kInColumns / 2) + i % kSteps * 2, 1);
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums);

      const bool exists = u32(top + line) < u32(convolved.height);
      u32 words[kTiles][2];
      UNROLL for (int i = 0; i < 2 * kTiles; ++i) {
        const float* const tile = sums[i / 2];
        const bool inside =
            exists && u32(left + i / 2 * 8 + 2 * quad + i % 2) < u32(convolved.width);
        const u32 word = narrow_pair(T(), activate(tile[i % 2]), activate(tile[i % 2 + 2]));
        words[i / 2][i % 2] = inside ? word : lowest;
        peaks[i / 2][i % 2] =
            larger_pair(T(), line == 0 ? lowest : peaks[i / 2][i % 2], words[i / 2][i % 2]);
      }
      if (line == 0 || line % 2 == 1) continue;
      // The third column of a window is the first of the next thread's.
      UNROLL for (int n = 0; n < kTiles; ++n) {
        const u32 offer = quad == 0 && n + 1 < kTiles ? peaks[n + 1][0] : peaks[n][0];
        const u32 next = __shfl_sync(~0U, offer, lane + 1, 4);
        const Pack<T, 2> best{larger_pair(T(), larger_pair(T(), peaks[n][0], peaks[n][1]), next)};
        const int column = 4 * n + quad;
        if (column < Columns && first_column + column < pooled.width && channel < Channels)
          put(sample, first_row + line / 2 - 1, first_column + column, channel, best);
      }
      UNROLL for (int i = 0; i < 2 * kTiles; ++i) peaks[i / 2][i % 2] = words[i / 2][i % 2];
    }
  }
}
