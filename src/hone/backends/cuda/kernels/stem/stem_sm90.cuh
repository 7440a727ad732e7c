// The stem of stem.cuh for compute capability 9.0, where the filter steps by 2 and a 3x3 max pool
// with steps of 2 follows.
//
// With 4 channels of 16 bits, neighbouring windows start 16 bytes apart, which is how far apart
// wgmma takes the rows of an unswizzled operand to be. It so reads the windows straight from a line
// of the image. The weights are its other operand and stay in registers.
//
// A CTA walks down the image, a row of pooled results at a time. Each thread fetches one column of
// the lines that the next row needs, into a ring, while the tensor cores work on this one. The pool
// runs down in registers, and across in shared memory, from which whole pixels are then stored.

#pragma once

#include "staging.cuh"
#include "stem.cuh"

// A block is one warpgroup. It takes bands of `Rows` by `Columns` results in turn, of up to 30
// columns and 64 channels.
template <class Filter, class Pool, int Rows, int Columns, int Channels, class T, class Multiply,
          class Pixel, class Bias, class Activate, class Put>
DEVICE void convolve_strided_stem(const T* weights, Extent image, Extent convolved, Extent pooled,
                                  int bands, Multiply multiply, Pixel pixel, Bias bias,
                                  Activate activate, Put put) {
  constexpr int kSteps = (Filter::kWidth + 3) / 4, kTiles = Columns / 4 + 1;
  constexpr int kRingLines = 16, kLinePixels = 128, kPitch = 72;
  // The image's lines that the first row needs, and that each further one adds.
  constexpr int kMore = 2 * Filter::kDown, kFirst = kMore + Filter::kHeight;
  static_assert(kFirst + kMore <= kRingLines && 4 * (Columns + kSteps) <= kLinePixels);
  using Words = Pack<u32, 2>;
  Words* const ring = reinterpret_cast<Words*>(shared_memory());
  // Two rows, so that one can be written while slower warps still read the other.
  T* const staged = reinterpret_cast<T*>(ring + (kRingLines + 1) * kLinePixels);
  const int quad = threadIdx.x % 4;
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
  const u64 windows = overlapping_wgmma_descriptor(shared_address(ring));

  const int across = (pooled.width + Columns - 1) / Columns,
            down = (pooled.height + Rows - 1) / Rows;
  int side = 0;
  KEEP_LOOP for (int band = blockIdx.x; band < bands; band += gridDim.x) {
    const int sample = band / (across * down), first_row = band / across % down * Rows,
              first_column = band % across * Columns;
    const int top = 2 * first_row - Pool::kTop, left = 2 * first_column - Pool::kLeft;
    const int x = 2 * left - Filter::kLeft + threadIdx.x;
    const auto fetch = [&](int line) {
      const int y = top * Filter::kDown - Filter::kTop + line;
      const bool inside = u32(y) < u32(image.height) && u32(x) < u32(image.width);
      const Words words = pixel(sample, inside ? y : 0, inside ? x : 0);
      return Words{inside ? words[0] : 0, inside ? words[1] : 0};
    };
    const auto keep = [&](int first, const auto& fetched) {
      UNROLL for (int i = 0; i < sizeof fetched / sizeof(Words); ++i)
          ring[residue(first + i, kRingLines) * kLinePixels + threadIdx.x] = fetched[i];
      fence_proxy_async();
      __syncthreads();
    };
    // One line of sums, as this thread's two columns in each tile of 8. Beyond the edge, the pool
    // takes the edge again.
    const auto convolve = [&](int line, u32(&words)[2 * kTiles]) {
      const int first = smaller(larger(line, -top), convolved.height - 1 - top) * Filter::kDown;
      float sums[kTiles][4];
      UNROLL for (int i = 0; i < 4 * kTiles; ++i) sums[i / 4][i % 4] = start[i / 2 % 2];
      pin(sums);
      wgmma_fence();
      UNROLL for (int i = 0; i < Filter::kHeight * kSteps; ++i) multiply(
          sums, own[i / kSteps][i % kSteps],
          windows + (residue(first + i / kSteps, kRingLines) * (kLinePixels / 2) + i % kSteps * 2),
          1);
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums);
      UNROLL for (int i = 0; i < 2 * kTiles; ++i) words[i] =
          narrow_pair(T(), activate(sums[i / 2][i % 2]), activate(sums[i / 2][i % 2 + 2]));
    };

    Words first_lines[kFirst];
    UNROLL for (int i = 0; i < kFirst; ++i) first_lines[i] = fetch(i);
    keep(0, first_lines);
    u32 last[2 * kTiles];
    convolve(0, last);
    const int rows = smaller(Rows, pooled.height - first_row);
    KEEP_LOOP for (int row = 0; row < rows; ++row, side ^= 1) {
      Words next_lines[kMore] = {};
      if constexpr (Rows > 1) {
        UNROLL for (int i = 0; i < kMore; ++i) next_lines[i] = fetch(kFirst + row * kMore + i);
      }
      u32 peaks[2 * kTiles];
      convolve(2 * row + 1, peaks);
      UNROLL for (int i = 0; i < 2 * kTiles; ++i) peaks[i] = larger_pair(T(), peaks[i], last[i]);
      convolve(2 * row + 2, last);
      T* const columns = staged + side * 8 * kTiles * kPitch;
      UNROLL for (int i = 0; i < 2 * kTiles; ++i) *
          reinterpret_cast<u32*>(columns + (i / 2 * 8 + 2 * quad + i % 2) * kPitch + channel) =
          larger_pair(T(), peaks[i], last[i]);
      keep(kFirst + row * kMore, next_lines);

      UNROLL for (int done = 0; done < Columns * Channels / 8; done += 128) {
        const int column = quotient(done + int(threadIdx.x), Channels / 8),
                  piece = residue(done + int(threadIdx.x), Channels / 8) * 8;
        if (column >= Columns || first_column + column >= pooled.width) continue;
        put(sample, first_row + row, first_column + column, piece, largest_of<3, T>([&](int tap) {
              return columns +
                     smaller(larger(2 * column + tap, -left), convolved.width - 1 - left) * kPitch +
                     piece;
            }));
      }
    }
  }
}
