// The portable GEMM: a matmul, or a convolution as an implicit GEMM, with constant weights, in 8 or
// 16 bits. Three stages of cp.async feed mma.sync, so it runs on compute capability 8.0 and later.

#pragma once

#include "epilogue.cuh"

// A CTA computes one tile of 16 * Strips * Warps rows by Columns, in steps of 64 bytes along K.
// `describe` gives a column's scale and bias, and `finish` is the epilogue for one sum.
template <int Warps, int Strips, int Columns, class T, class Out, class Residual, class Describe,
          class Finish>
DEVICE void multiply_tiles(const T* x, const T* weights, const Residual* residual, Out* out,
                           const Geometry g, int across, Describe describe, Finish finish) {
  constexpr int kRows = 16 * Strips * Warps, kStages = 3, kPitch = 80;
  constexpr int kStage = (kRows + Columns) * kPitch, kRowsAtOnce = 8 * Warps;
  char* const stages = shared_memory();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const ColumnRange own = columns_of<Columns>(g, blockIdx.x % across);
  const int first_row = blockIdx.x / across * kRows, first_column = own.first;
  using Own = Epilogue<Columns, Strips, Out, Residual>;
  char* const channels = stages + kStages * kStage;
  Own::load_channels(channels, 1, 32 * Warps, first_column, g.columns, describe);
  const Own results(channels, channels + Own::kChannelBytes + warp * Own::kWarpBytes, g.columns,
                    first_column, own.end, out, residual);
  const auto strips = strips_from(first_row + 16 * Strips * warp, 16, g.rows);

  // The corners of the windows whose pieces this thread fetches.
  int samples[2 * Strips], tops[2 * Strips], lefts[2 * Strips];
  UNROLL for (int i = 0; i < 2 * Strips; ++i) {
    const int row = smaller<int>(first_row + i * kRowsAtOnce + threadIdx.x / 4, g.rows - 1);
    samples[i] = row / g.out_width / g.out_height;
    tops[i] = row / g.out_width % g.out_height * g.down - g.top;
    lefts[i] = row % g.out_width * g.across - g.left;
  }
  const int length = g.taps_down * g.taps_across * g.bytes;
  const auto fetch = [&](int step) {
    char* const target =
        stages + step % kStages * kStage + threadIdx.x / 4 * kPitch + threadIdx.x % 4 * 16;
    const int k = 64 * step + threadIdx.x % 4 * 16, tap = k / g.bytes;
    const int byte = own.first_byte + k % g.bytes;
    if (64 * step < length) {
      UNROLL for (int i = 0; i < 2 * Strips; ++i) {
        const int y = tops[i] + tap / g.taps_across * g.gap_down,
                  z = lefts[i] + tap % g.taps_across * g.gap_across;
        const i64 place = (i64(samples[i]) * g.height + y) * g.width + z;
        cp_async(target + i * kRowsAtOnce * kPitch,
                 reinterpret_cast<const char*>(x) + place * g.pitch + byte,
                 k < length && byte < g.pitch && u32(y) < u32(g.height) && u32(z) < u32(g.width));
      }
      UNROLL for (int i = 0; i < Columns; i += kRowsAtOnce) {
        const int column = first_column + i + threadIdx.x / 4;
        cp_async(target + (kRows + i) * kPitch,
                 reinterpret_cast<const char*>(weights) + i64(column) * length + k,
                 k < length && column < g.columns);
      }
    }
    cp_async_commit();
  };

  follow();
  results.fetch_residual(strips);
  UNROLL for (int step = 0; step < kStages - 1; ++step) fetch(step);
  typename SumOf<T>::Type sums[Strips][Columns / 8][4] = {};
  KEEP_LOOP for (int step = 0; 64 * step < length; ++step) {
    cp_async_wait<kStages - 2>();
    __syncthreads();
    fetch(step + kStages - 1);
    const char* const stage = stages + step % kStages * kStage;
    UNROLL for (int k = 0; k < 64; k += 32) {
      u32 a[Strips][4], b[4];
      UNROLL for (int m = 0; m < Strips; ++m) ldmatrix<false>(
          a[m], stage + (16 * (Strips * warp + m) + lane % 16) * kPitch + k + lane / 16 * 16);
      UNROLL for (int n = 0; n < Columns / 16; ++n) {
        ldmatrix<false>(b, stage + (kRows + 16 * n + lane / 16 * 8 + lane % 8) * kPitch + k +
                               lane / 8 % 2 * 16);
        UNROLL for (int m = 0; m < Strips; ++m) {
          mma(T(), sums[m][2 * n], a[m], b[0], b[1]);
          mma(T(), sums[m][2 * n + 1], a[m], b[2], b[3]);
        }
      }
    }
  }
  results.write(sums, strips, finish);
}
