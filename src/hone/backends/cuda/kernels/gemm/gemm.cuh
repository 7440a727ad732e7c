// The GEMM for compute capability 8.0 and later: a matmul, or a convolution as an implicit GEMM,
// with constant weights, in 8 or 16 bits. cp.async fills a ring of stages in shared memory, which
// is swizzled so that ldmatrix meets no bank conflicts, and mma.sync does the rest.
//
// Where the tiles are few and K is long, groups of a CTA's warps split the K of each stage.

#pragma once

#include "epilogue.cuh"

// What one thread copies of each stage: 16 bytes of some of the tile's rows and columns.
template <int Threads, int Rows, int Columns, int Span>
class TileLoader {
  static constexpr int kAtOnce = Threads * 16 / Span;
  static constexpr int kRows = (Rows + kAtOnce - 1) / kAtOnce;

 public:
  DEVICE TileLoader(const void* x, const void* weights, const Geometry& g, int first_row,
                    const ColumnRange& own)
      : g_(g), own_(own), length_(g.taps_down * g.taps_across * g.bytes) {
    weights_ = static_cast<const char*>(weights) + i64(own.first + line()) * length_;
    UNROLL for (int i = 0; i < kRows; ++i) {
      const int row = smaller(first_row + i * kAtOnce + line(), g.rows - 1);
      const int down = quotient(row, g.out_width), sample = quotient(down, g.out_height);
      tops_[i] = (down - sample * g.out_height) * g.down - g.top;
      lefts_[i] = (row - down * g.out_width) * g.across - g.left;
      corners_[i] = static_cast<const char*>(x) + own.first_byte +
                    ((i64(sample) * g.height + tops_[i]) * g.width + lefts_[i]) * g.pitch;
    }
    advance(threadIdx.x * 16 % Span);
  }

  DEVICE int steps() const { return (length_ + Span - 1) / Span; }

  // The next part of K. Past its end, that is zeros.
  DEVICE void fetch(char* stage) {
    const int y = tap_y_ * g_.gap_down, x = tap_x_ * g_.gap_across;
    const i64 offset = (i64(y) * g_.width + x) * g_.pitch + byte_;
    const bool exists = k_ < length_ && own_.first_byte + byte_ < g_.pitch;
    char* const target = stage + swizzled<Span>(threadIdx.x * 16);
    UNROLL for (int i = 0; i < kRows; ++i) {
      if (Rows % kAtOnce == 0 || i * kAtOnce + line() < Rows)
        cp_async(
            target + i * kAtOnce * Span, corners_[i] + offset,
            exists && u32(tops_[i] + y) < u32(g_.height) && u32(lefts_[i] + x) < u32(g_.width));
    }
    UNROLL for (int i = 0; i < Columns; i += kAtOnce) {
      if (Columns % kAtOnce == 0 || i + line() < Columns)
        cp_async(target + (Rows + i) * Span, weights_ + i64(i) * length_ + k_,
                 k_ < length_ && own_.first + i + line() < g_.columns);
    }
    advance(Span);
  }

 private:
  DEVICE static int line() { return threadIdx.x * 16 / Span; }

  DEVICE void advance(int bytes) {
    k_ += bytes;
    KEEP_LOOP for (byte_ += bytes; byte_ >= g_.bytes; byte_ -= g_.bytes) {
      if (++tap_x_ == g_.taps_across) tap_x_ = 0, ++tap_y_;
    }
  }

  const Geometry& g_;
  const ColumnRange& own_;
  int length_;
  int k_ = 0, byte_ = 0, tap_x_ = 0, tap_y_ = 0;
  const char* weights_;
  const char* corners_[kRows];  // of the rows' windows
  int tops_[kRows], lefts_[kRows];
};

// Adds the sums of the other groups of `Warps` warps to those of the first, in a fixed order.
template <int Warps, int Splits, class Sum, int Strips, int Tiles>
DEVICE void add_splits(char* memory, Sum (&sums)[Strips][Tiles][4]) {
  constexpr int kThreads = 32 * Warps, kCount = 4 * Strips * Tiles;
  const int split = threadIdx.x / kThreads;
  Sum* const parts = reinterpret_cast<Sum*>(memory) + threadIdx.x % kThreads;
  const auto own = [&](int i) -> Sum& { return sums[i / 4 / Tiles][i / 4 % Tiles][i % 4]; };
  if (split > 0) {
    UNROLL for (int i = 0; i < kCount; ++i) parts[((split - 1) * kCount + i) * kThreads] = own(i);
  }
  __syncthreads();
  if (split > 0) return;
  UNROLL for (int i = 0; i < (Splits - 1) * kCount; ++i) own(i % kCount) += parts[i * kThreads];
}

// A CTA computes one tile. Its warps are arranged `Down` along M by `Across` along N by `Splits`
// along K, and each has 16 * Strips rows by `Columns`. A stage holds `Span` bytes of K. `describe`
// gives a column's scale and bias, and `finish` is the epilogue for one sum.
template <int Down, int Across, int Splits, int Strips, int Columns, int Span, int Stages, class T,
          class Out, class Residual, class Describe, class Finish>
DEVICE void multiply_tiles(const T* x, const T* weights, const Residual* residual, Out* out,
                           const Geometry g, int across, Describe describe, Finish finish) {
  constexpr int kRows = 16 * Strips * Down, kWarps = Down * Across, kThreads = 32 * kWarps * Splits;
  constexpr int kStage = (kRows + Across * Columns) * Span;
  using Own = Epilogue<Columns, Strips, Out, Residual>;
  char* const channels = shared_memory();
  char* const stages = channels + Across * Own::kChannelBytes;
  const int warp = threadIdx.x / 32 % kWarps, split = threadIdx.x / 32 / kWarps,
            lane = threadIdx.x % 32;
  const int own_row = warp / Across * 16 * Strips, side = warp % Across;
  const ColumnRange own = columns_of<Across * Columns>(g, residue(int(blockIdx.x), across));
  const int first_row = quotient(int(blockIdx.x), across) * kRows;
  Own::load_channels(channels, Across, kThreads, own.first, g.columns, describe);
  TileLoader<kThreads, kRows, Across * Columns, Span> loader(x, weights, g, first_row, own);
  const int steps = loader.steps();
  const auto fetch = [&](int step, int stage) {
    if (step < steps) loader.fetch(stages + stage * kStage);
    cp_async_commit();
  };

  follow();
  UNROLL for (int step = 0; step < Stages - 1; ++step) fetch(step, step);
  typename SumOf<T>::Type sums[Strips][Columns / 8][4] = {};
  const u32 in_rows = swizzled<Span>((own_row + lane % 16) * Span + lane / 16 * 16);
  const u32 in_columns = swizzled<Span>((kRows + side * Columns + lane / 16 * 8 + lane % 8) * Span +
                                        lane / 8 % 2 * 16);
  KEEP_LOOP for (int step = 0, stage = 0; step < steps;
                 ++step, stage = stage + 1 == Stages ? 0 : stage + 1) {
    cp_async_wait<Stages - 2>();
    __syncthreads();
    const char* const tile = stages + stage * kStage;
    UNROLL for (int first = 0; first < Span; first += 32 * Splits) {
      const int k = first + 32 * split;
      u32 a[Strips][4], b[Columns / 16][4];
      UNROLL for (int m = 0; m < Strips; ++m)
          ldmatrix<false>(a[m], tile + 16 * m * Span + (in_rows ^ k));
      UNROLL for (int n = 0; n < Columns / 16; ++n)
          ldmatrix<false>(b[n], tile + 16 * n * Span + (in_columns ^ k));
      // While those are on their way.
      if (first == 0) fetch(step + Stages - 1, stage == 0 ? Stages - 1 : stage - 1);
      UNROLL for (int i = 0; i < Strips * Columns / 8; ++i) {
        const int n = i / Strips;
        mma(T(), sums[i % Strips][n], a[i % Strips], b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
      }
    }
  }

  // The epilogue takes over the stages' memory.
  __syncthreads();
  const Own results(channels + side * Own::kChannelBytes, stages + warp * Own::kWarpBytes,
                    g.columns, own.first + side * Columns, own.end, out, residual);
  const auto strips = strips_from(first_row + own_row, 16, g.rows);
  if (split == 0) results.fetch_residual(strips);
  if constexpr (Splits > 1) add_splits<kWarps, Splits>(stages + kWarps * Own::kWarpBytes, sums);
  if (split == 0) results.write(sums, strips, finish);
}
