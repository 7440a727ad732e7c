// A convolution with steps of 1 for Hopper, where few output channels would leave an implicit GEMM
// waiting for L2: that loads each pixel once for every tap, and this kernel once in all.
//
// A stage holds a patch of the image, for one slice of its channels. Each tap's wgmma reads the
// patch from another start, which works as the swizzle follows from addresses alone. The weights
// stay in shared memory. Producer and consumers are as in gemm_sm90.cuh.

#pragma once

#include "epilogue.cuh"
#include "staging.cuh"

struct Patches {
  int stages, slices;
  int lines, pixels;             // of a patch
  int tiles_down, tiles_across;  // of one image
  int tiles;
  int across;  // CTAs along N
  int first;   // the tile to start at: 0, or the last to go backwards
};

// One wgmma computes a block of 64 results, in `Lines` lines. A tile is `Down` by `Across` blocks.
// The loop over a line of the filter is unrolled by `Taps`. Weights are loaded in rows of `Wide`
// bytes, which may hold several slices.
template <int Consumers, int Lines, int Down, int Across, int Columns, int Span, int Wide, int Taps,
          int Run, class T, int Parts, class Out, class Residual, class Multiply, class Describe,
          class Finish>
DEVICE void convolve_patches(const TensorMap& w, const Image<Parts> x, const Residual* residual,
                             Out* out, const Geometry g, const Patches p, Multiply multiply,
                             Describe describe, Finish finish) {
  constexpr int kPixels = 64 / Lines, kStrips = Down * Across, kWarps = 4 * Consumers;
  constexpr int kTapBytes = Columns * Wide, kSlicesInRow = Wide / Span;
  using Own = Epilogue<Columns, kStrips, Out, Residual, Run>;
  const int warp = warp_number(), lane = threadIdx.x % 32;
  const int taps = g.taps_down * g.taps_across;
  const int patch_bytes = p.lines * p.pixels * Span, stage_bytes = (patch_bytes + 1023) & ~1023;
  const int loads = (p.slices + kSlicesInRow - 1) / kSlicesInRow;  // of a tap's weights
  const int weight_bytes = loads * taps * kTapBytes;
  const u32 patches = shared_address(shared_memory()), weights = patches + p.stages * stage_bytes;
  char* const channels = shared_memory() + p.stages * stage_bytes + weight_bytes;
  const MBarrier full{weights + weight_bytes + Own::kChannelBytes + kWarps * Own::kWarpBytes};
  const MBarrier empty = full + p.stages, weights_in = empty + p.stages, turns = weights_in + 1;
  const int first_tile = blockIdx.x / p.across, walkers = gridDim.x / p.across;
  const ColumnRange own = columns_of<Columns>(g, blockIdx.x % p.across);
  const int first_column = own.first;

  struct Corner {
    int sample, top, left;
  };
  const auto corner_of = [&](int earlier_tiles) {
    const int tile = abs(p.first - earlier_tiles);
    const int band = quotient(tile, p.tiles_across), sample = quotient(band, p.tiles_down);
    return Corner{sample, (band - sample * p.tiles_down) * Down * Lines,
                  (tile - band * p.tiles_across) * Across * kPixels};
  };

  if (warp == kWarps) {
    if (lane <= Parts) prefetch_map(lane == Parts ? w : x.maps[lane]);
    if (lane < p.stages) (full + lane).start(1), (empty + lane).start(4);
    if (lane <= Consumers) (weights_in + lane).start(lane == 0 ? 1 : 4);
    MBarrier::publish();
  }
  __syncthreads();
  Ring ring;
  if (warp == kWarps) {
    if (!is_elected()) return;
    weights_in.expect(weight_bytes);
    KEEP_LOOP for (int i = 0; i < loads; ++i) {
      KEEP_LOOP for (int tap = 0; tap < taps; ++tap)
          load_weights<Run>(weights + (i * taps + tap) * kTapBytes, w, weights_in,
                            tap * g.bytes + i * Wide, first_column);
    }
    KEEP_LOOP for (int tile = first_tile; tile < p.tiles; tile += walkers) {
      Corner corner = corner_of(tile);
      pin(corner.sample), pin(corner.top), pin(corner.left);
      if (tile == first_tile) follow();
      KEEP_LOOP for (int slice = 0; slice < p.slices; ++slice, ring.advance(p.stages)) {
        int byte = own.first_byte + slice * Span;
        const TensorMap& part = x.part_of(byte);
        (empty + ring.stage).wait(ring.parity ^ 1);
        (full + ring.stage).expect(patch_bytes);
        tma_load_4d(patches + ring.stage * stage_bytes, part, full + ring.stage, byte,
                    corner.left - g.left, corner.top - g.top, corner.sample);
      }
    }
    return;
  }

  launch_dependents();
  Own::load_channels(channels, 1, 32 * kWarps, first_column, g.columns, describe);
  sync_named_barrier(32 * kWarps);
  const Own results(channels, channels + Own::kChannelBytes + warp * Own::kWarpBytes, g.columns,
                    first_column, own.end, out, residual);
  const int consumer = warp / 4, line_step = p.pixels * (Span / 16);
  const u64 first_patch = wgmma_descriptor<Span>(patches, (Lines == 1 ? 8 : p.pixels) * Span);
  const u64 first_weights = wgmma_descriptor<Wide>(weights);
  ring.skip(consumer * p.slices, p.stages);
  weights_in.wait(0);
  follow();
  int turn = consumer == 0 ? 1 : 0;
  KEEP_LOOP for (int tile = first_tile + consumer * walkers; tile < p.tiles;
                 tile += Consumers * walkers, turn ^= 1) {
    const Corner corner = corner_of(tile);
    const auto strip_of = [&](int strip) {
      const int y = corner.top + strip / Across * Lines + (Lines == 1 ? 0 : warp % 4 * 2);
      const int z = corner.left + strip % Across * kPixels + (Lines == 1 ? warp % 4 * 16 : 0);
      const int left = y < g.out_height ? g.out_width - z : 0;
      return TwoRuns{(corner.sample * g.out_height + y) * g.out_width + z,
                     Lines == 1 ? 8 : g.out_width, left,
                     Lines == 1 ? left - 8 : (y + 1 < g.out_height ? left : 0)};
    };
    results.fetch_residual(strip_of);
    if (Consumers > 1) (turns + consumer).wait(turn);
    typename SumOf<T>::Type sums[kStrips][Columns / 8][4];
    int previous = 0;
    KEEP_LOOP for (int slice = 0; slice < p.slices; ++slice, ring.advance(p.stages)) {
      u64 line = first_patch + ring.stage * (stage_bytes / 16);
      u64 b = first_weights + quotient(slice, kSlicesInRow) * taps * (kTapBytes / 16) +
              residue(slice, kSlicesInRow) * (Span / 16);
      (full + ring.stage).wait(ring.parity);
      int tap = 0, tap_x = 0;
      KEEP_LOOP do {
        wgmma_fence();
        UNROLL for (int i = 0; i < Taps; ++i, b += kTapBytes / 16) {
          const u64 a = line + (tap_x + i) * g.gap_across * (Span / 16);
          UNROLL for (int k = 0; k < Span / 16; k += 2) {
            UNROLL for (int m = 0; m < kStrips; ++m) multiply(
                sums[m],
                a + (m / Across * Lines * line_step + m % Across * kPixels * Span / 16 + k), b + k,
                i + k > 0 ? 1 : slice | tap);
          }
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (tap == 0 && slice > 0 && lane == 0) (empty + previous).arrive();
        if ((tap_x += Taps) == g.taps_across) tap_x = 0, line += g.gap_down * line_step;
      }
      while ((tap += Taps) < taps);
      previous = ring.stage;
    }
    if (Consumers > 1 && lane == 0) (turns + (consumer + 1) % Consumers).arrive();
    wgmma_wait<0>();
    pin(sums);
    if (lane == 0) (empty + previous).arrive();
    results.write(sums, strip_of, finish);
    ring.skip((Consumers - 1) * p.slices, p.stages);
  }
}
