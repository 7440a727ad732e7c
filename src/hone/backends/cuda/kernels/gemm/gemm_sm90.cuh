// The GEMM for Hopper: persistent and warp-specialised. One producer warp fills a ring of stages in
// shared memory with TMA loads, in im2col mode for a convolution. Consumers, each of one or more
// warpgroups, take whole tiles in turn (ping-pong), so that one runs its epilogue while the next
// has the tensor cores. Two mbarriers for each stage, `full` and `empty`, pass it back and forth.
//
// A CTA keeps its columns and walks down the rows, or up. It can so keep its weights in shared
// memory if they fit, and under programmatic dependent launch it loads them while the kernel before
// it still runs. Clusters with multicast loads measured no faster.
//
// Where the tiles are too few to fill the GPU, the CTAs of a cluster share one tile and split its
// K.

#pragma once

#include "epilogue.cuh"
#include "split.cuh"
#include "staging.cuh"

struct Pipeline {
  int stages;
  int depth;            // slices of Span bytes in a stage; each wait costs as much as a small one
  int steps;            // stages in a tile, or in a CTA's part of one
  int resident;         // whether the weights stay in shared memory
  int windows;          // whether x is loaded in im2col mode
  int across;           // CTAs along N
  int persistent_ctas;  // CTAs along M, which take its tiles in turn
  int origin;           // the top of the tile to start at: 0, or that of the last to go backwards

  // The top of the tile that comes after so many rows.
  DEVICE int top_after(int rows) const { return abs(origin - rows); }
};

// A slice's place along K: a byte within a tap of the filter.
template <int Span>
struct Progress {
  int byte = 0, tap = 0, tap_x = 0, tap_y = 0;

  DEVICE static Progress after(int slices, const Geometry& g) {
    const int in_tap = (g.bytes + Span - 1) / Span, tap = quotient(slices, in_tap),
              line = quotient(tap, g.taps_across);
    return {(slices - tap * in_tap) * Span, tap, tap - line * g.taps_across, line};
  }
  DEVICE int in_weights(const Geometry& g) const { return tap * g.bytes + byte; }
  DEVICE void advance(const Geometry& g) {
    if ((byte += Span) < g.bytes) return;
    byte = 0, ++tap;
    if (++tap_x == g.taps_across) tap_x = 0, ++tap_y;
  }
};

// Where things lie in shared memory, and which tile the CTA starts at. `Rows` and `Columns` are
// those of a tile's results. Weights may come in two `Planes`: in FP32 themselves and their low
// parts, and in a gated product those of the gate and of the up projection.
template <int Rows, int Columns, int Span, int Planes>
struct Layout {
  static constexpr int kRowBytes = Rows * Span, kColumnBytes = Planes * Columns * Span;

  DEVICE Layout(const Geometry& g, const Pipeline& p, int tile, int result_bytes)
      : rows(shared_address(shared_memory())),
        columns(rows + p.stages * p.depth * kRowBytes),
        results((p.stages * kRowBytes + (p.resident ? p.steps : p.stages) * kColumnBytes) *
                p.depth),
        full{rows + results + result_bytes},
        empty(full + p.stages),
        weights(empty + p.stages),
        turns(weights + 1),
        first_row(quotient(tile, p.across) * Rows),
        own(columns_of<Columns>(g, residue(tile, p.across))) {}

  u32 rows, columns, results;
  MBarrier full, empty, weights, turns;
  int first_row;
  ColumnRange own;
};

// The producer, run by one thread. Weights depend on no earlier kernel, so their first loads are
// issued before follow() waits for it.
template <int Run, int Rows, int Columns, int Span, int Planes, int Parts>
DEVICE void produce(const Image<Parts>& x, const TensorMap* w, const Geometry& g, const Pipeline& p,
                    const Layout<Rows, Columns, Span, Planes>& at, const Progress<Span> start) {
  const int row_bytes = p.depth * at.kRowBytes, column_bytes = p.depth * at.kColumnBytes;
  const auto fetch_weights = [&](int slot, MBarrier done, Progress<Span>& k) {
    KEEP_LOOP for (int byte = 0; byte < column_bytes; byte += at.kColumnBytes, k.advance(g)) {
      UNROLL for (int plane = 0; plane < Planes; ++plane)
          load_weights<Run>(at.columns + slot * column_bytes + byte + plane * Columns * Span,
                            w[plane], done, k.in_weights(g), at.own.first);
    }
  };

  const int prefetched = p.resident ? p.steps : smaller(p.stages, p.steps);
  if (p.resident) at.weights.expect(p.steps * column_bytes);
  Progress<Span> in_weights = start;
  KEEP_LOOP for (int step = 0; step < prefetched; ++step) {
    if (!p.resident) (at.full + step).expect(row_bytes + column_bytes);
    fetch_weights(step, p.resident ? at.weights : at.full + step, in_weights);
  }

  Ring ring;
  int begun = p.resident ? 0 : prefetched;
  KEEP_LOOP for (int before = at.first_row; before < g.rows;
                 before += p.persistent_ctas * Rows, in_weights = start) {
    const int row = p.top_after(before);
    // Dividing takes this one thread longer than a short tile takes its consumer.
    int sample = 0, left = 0, top = 0;
    if (p.windows) {
      const int line = quotient(row, g.out_width);
      sample = quotient(line, g.out_height);
      left = (row - line * g.out_width) * g.across - g.left;
      top = (line - sample * g.out_height) * g.down - g.top;
    }
    if (before == at.first_row) follow();
    Progress<Span> k = start;
    KEEP_LOOP for (int step = 0; step < p.steps; ++step, ring.advance(p.stages)) {
      const MBarrier done = at.full + ring.stage;
      if (begun > 0) {
        --begun;
      } else {
        (at.empty + ring.stage).wait(ring.parity ^ 1);
        done.expect(row_bytes + (p.resident ? 0 : column_bytes));
        if (!p.resident) fetch_weights(ring.stage, done, in_weights);
      }
      KEEP_LOOP for (int byte = 0; byte < row_bytes; byte += at.kRowBytes, k.advance(g)) {
        const u32 target = at.rows + ring.stage * row_bytes + byte;
        int in_part = at.own.first_byte + k.byte;
        const TensorMap& part = x.part_of(in_part);
        if (p.windows) {
          tma_load_im2col(target, part, done, in_part, left, top, sample, k.tap_x * g.gap_across,
                          k.tap_y * g.gap_down);
        } else {
          tma_load_2d(target, part, done, in_part, row);
        }
      }
    }
  }
}

// Adds one slice's products in FP32, as split.cuh has it. `rows` is the offset in shared memory of
// the warp's 16, and `high` and `low` describe the weights.
template <int Span, int Tiles, class Multiply>
DEVICE void multiply_split(float (&sums)[Tiles][4], u32 rows, u64 high, u64 low,
                           Multiply multiply) {
  constexpr int kSteps = Span / 32;
  const int lane = threadIdx.x % 32;
  u32 x[2][kSteps][4];
  UNROLL for (int k = 0; k < kSteps; ++k) {
    ldmatrix<false>(x[0][k], shared_memory() + rows +
                                 swizzled<Span>(lane % 16 * Span + 32 * k + lane / 16 * 16));
    split_tf32(x[0][k], x[1][k]);
  }
  float part[Tiles][4];
  pin(x);
  wgmma_fence();
  UNROLL for (int k = 0; k < kSteps; ++k) {
    multiply(part, x[1][k], high + 2 * k, k);
    multiply(part, x[0][k], low + 2 * k, 1);
  }
  UNROLL for (int k = 0; k < kSteps; ++k) multiply(part, x[0][k], high + 2 * k, 1);
  wgmma_commit();
  wgmma_wait<0>();
  pin(part);
  UNROLL for (int i = 0; i < 4 * Tiles; ++i) sums[i / 4][i % 4] += part[i / 4][i % 4];
}

// Adds the sums of a cluster's other CTAs to those of its last, in a fixed order.
template <int Threads, int Splits, class Sum, int Tiles>
DEVICE void collect_sums(const Cluster<Splits>& cluster, Sum (&sums)[Tiles][4]) {
  using Four = Pack<Sum, 4>;
  cluster.join();
  if (!cluster.collects()) {
    UNROLL for (int i = 0; i < Tiles; ++i)
        cluster.send((cluster.rank() * Tiles + i) * Threads + threadIdx.x,
                     Four{{sums[i][0], sums[i][1], sums[i][2], sums[i][3]}});
    return;
  }
  cluster.collect();
  UNROLL for (int i = 0; i < (Splits - 1) * Tiles; ++i) {
    const Four part = cluster.template parts<Four>()[i * Threads + threadIdx.x];
    UNROLL for (int l = 0; l < 4; ++l) sums[i % Tiles][l] += part[l];
  }
}

// A consumer's warpgroups are arranged `Down` along M by `Across` along N, and each computes
// 64 * Strips rows by `Columns`. `multiply` issues one wgmma. With `Splits` CTAs in a cluster,
// there is one consumer, one strip and one tile. A gated product has one warpgroup across, and half
// as many results as sums.
template <int Consumers, int Down, int Across, int Strips, int Columns, int Span, int Splits,
          int Run, class T, int Parts, class Out, class Residual, class Multiply, class Describe,
          class Finish>
DEVICE void multiply_pipelined(const TensorMap* w, const Image<Parts> x, const Residual* residual,
                               Out* out, const Geometry g, const Pipeline p, Multiply multiply,
                               Describe describe, Finish finish) {
  constexpr int kRows = 64 * Down * Strips, kConsumerWarps = 4 * Down * Across,
                kWarps = Consumers * kConsumerWarps;
  constexpr bool kSplit = sizeof(T) == 4;
  constexpr int kPlanes = kSplit ? 2 : kSumsFor<Residual>, kResults = Columns / kSumsFor<Residual>;
  static_assert(kResults == Columns || (Across == 1 && Splits == 1));
  using Own = Epilogue<kResults, Strips, Out, Residual, Run>;
  constexpr int kEpilogueBytes = Across * Own::kChannelBytes + kWarps * Own::kWarpBytes;
  constexpr int kPartBytes = (Splits - 1) * kRows * Across * Columns * 4;
  const Layout<kRows, Across * kResults, Span, kPlanes> at(
      g, p, blockIdx.x / Splits, kEpilogueBytes + (Splits > 1 ? 16 + kPartBytes : 0));
  const Cluster<Splits> cluster(shared_memory() + at.results + kEpilogueBytes, kPartBytes);
  const int warp = warp_number(), lane = threadIdx.x % 32;
  if (warp == kWarps) {
    if (lane < kPlanes + Parts) prefetch_map(lane < kPlanes ? w[lane] : x.maps[lane - kPlanes]);
    if (lane < p.stages) (at.full + lane).start(1), (at.empty + lane).start(kConsumerWarps);
    if (lane <= Consumers) (at.weights + lane).start(lane == 0 ? 1 : kConsumerWarps);
    MBarrier::publish();
  }
  __syncthreads();
  if (warp == kWarps) {
    const int skipped = cluster.rank() * p.steps * p.depth;
    if (is_elected())
      produce<Run>(x, w, g, p, at,
                   Splits > 1 ? Progress<Span>::after(skipped, g) : Progress<Span>());
    return;
  }

  launch_dependents();
  char* const channels = shared_memory() + at.results;
  Own::load_channels(channels, Across, 32 * kWarps, at.own.first, g.columns, describe);
  sync_named_barrier(32 * kWarps);
  const int consumer = warp / kConsumerWarps, side = warp / 4 % Across;
  const int own_rows = warp / (4 * Across) % Down * 64 * Strips;
  const Own results(channels + side * Own::kChannelBytes,
                    channels + Across * Own::kChannelBytes + warp * Own::kWarpBytes, g.columns,
                    at.own.first + side * Columns, at.own.end, out, residual);
  const u64 first_rows = wgmma_descriptor<Span>(at.rows + own_rows * Span);
  const u64 first_columns = wgmma_descriptor<Span>(at.columns + side * Columns * Span);
  Ring ring;
  ring.skip(consumer * p.steps, p.stages);
  if (p.resident) at.weights.wait(0);
  follow();
  const int stride = Consumers * p.persistent_ctas * kRows;
  const auto strips_after = [&](int rows) {
    return strips_from(p.top_after(rows) + own_rows + warp % 4 * 16, 64, g.rows);
  };
  // The barriers `turns` hand the tensor cores from each consumer to the next. The first starts
  // without waiting.
  int turn = consumer == 0 ? 1 : 0;
  KEEP_LOOP for (int before = at.first_row + consumer * p.persistent_ctas * kRows; before < g.rows;
                 before += stride, turn ^= 1) {
    if (before + stride < g.rows) results.prefetch_residual(strips_after(before + stride));
    const auto strips = strips_after(before);
    if (cluster.collects()) results.fetch_residual(strips);
    if (Consumers > 1) (at.turns + consumer).wait(turn);
    typename SumOf<T>::Type sums[Strips][Columns / 8][4];
    if constexpr (kSplit) {
      UNROLL for (int i = 0; i < Columns / 2; ++i) sums[0][i / 4][i % 4] = 0;
    }
    int previous = 0;
    KEEP_LOOP for (int step = 0; step < p.steps; ++step, ring.advance(p.stages)) {
      u64 a = first_rows + ring.stage * p.depth * (at.kRowBytes / 16);
      u64 b = first_columns + (p.resident ? step : ring.stage) * p.depth * (at.kColumnBytes / 16);
      (at.full + ring.stage).wait(ring.parity);
      int slice = 0;
      KEEP_LOOP do {
        if constexpr (kSplit) {
          const u32 rows =
              (ring.stage * p.depth + slice) * at.kRowBytes + (own_rows + warp % 4 * 16) * Span;
          multiply_split<Span>(sums[0], rows, b, b + at.kColumnBytes / 32, multiply);
          if (slice + 1 == p.depth && lane == 0) (at.empty + ring.stage).arrive();
        } else {
          wgmma_fence();
          UNROLL for (int k = 0; k < Span / 16; k += 2) {
            UNROLL for (int m = 0; m < Strips; ++m)
                multiply(sums[m], a + 4 * Span * m + k, b + k, k > 0 ? 1 : step | slice);
          }
          wgmma_commit();
          wgmma_wait<1>();
          if (slice == 0 && step > 0 && lane == 0) (at.empty + previous).arrive();
        }
        a += at.kRowBytes / 16, b += at.kColumnBytes / 16;
      }
      while (++slice < p.depth);
      previous = ring.stage;
    }
    if (Consumers > 1 && lane == 0) (at.turns + (consumer + 1) % Consumers).arrive();
    wgmma_wait<0>();
    UNROLL for (int m = 0; m < Strips; ++m) pin(sums[m]);
    if (!kSplit && lane == 0) (at.empty + previous).arrive();
    if constexpr (Splits > 1) collect_sums<32 * kWarps>(cluster, sums[0]);
    if (cluster.collects()) results.write(sums, strips, finish);
    ring.skip((Consumers - 1) * p.steps, p.stages);
  }
}
