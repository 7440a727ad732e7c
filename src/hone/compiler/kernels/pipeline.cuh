// The product of tiles.cuh for compute capability 9.0. One warp feeds a ring of stages through the
// copy engine, and teams of warpgroups take turns on the tensor cores, so that one team's results
// are finished while the next multiplies.
//
// A block keeps its columns and walks down the rows. It can so hold on to its weights if they fit,
// and it starts to fetch them while the kernel before it still runs.

#pragma once

#include "hopper.cuh"
#include "results.cuh"

struct Pipeline {
  int stages;
  int resident;  // whether the weights stay in shared memory
  int windows;   // whether x is read as an image
  int walkers;   // blocks that take turns down the rows
  // Blocks in a cluster. Those above each other share their weights, and those abreast their rows.
  int cluster_down, cluster_across;
};

// A place along the sum.
template <int Span>
struct Progress {
  int byte = 0, tap = 0, tap_x = 0, tap_y = 0;

  DEVICE int in_weights(const Geometry& g) const { return tap * g.bytes + byte; }
  DEVICE void advance(const Geometry& g) {
    if ((byte += Span) < g.bytes) return;
    byte = 0, ++tap;
    if (++tap_x == g.taps_across) tap_x = 0, ++tap_y;
  }
};

struct Ring {
  int stage = 0, parity = 0;

  DEVICE void advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  DEVICE void skip(int steps, int stages) {
    parity ^= (stage + steps) / stages & 1;
    stage = (stage + steps) % stages;
  }
};

// What the warps of a block agree on. `Rows` and `Columns` are those of a tile.
template <int Rows, int Columns, int Span>
struct Layout {
  static constexpr int kRowBytes = Rows * Span, kColumnBytes = Columns * Span;

  DEVICE Layout(const Geometry& g, const Pipeline& p, int result_bytes)
      : steps(g.taps_down * g.taps_across * ((g.bytes + Span - 1) / Span)),
        blocks(p.cluster_down * p.cluster_across),
        down(blockIdx.x % blocks / p.cluster_across),
        across(blockIdx.x % p.cluster_across),
        rows(shared_address(shared_memory())),
        columns(rows + p.stages * kRowBytes),
        results(p.stages * kRowBytes + (p.resident ? steps : p.stages) * kColumnBytes),
        full{rows + results + result_bytes},
        empty(full + p.stages),
        weights(empty + p.stages),
        turns(weights + 1) {
    const int clusters_across = gridDim.x / (p.walkers * p.cluster_across);
    const int cluster = blockIdx.x / blocks, first = cluster / clusters_across * p.cluster_down;
    first_column = (cluster % clusters_across * p.cluster_across + across) * Columns;
    first_row = (first + down) * Rows;
    // The same for a whole cluster, so some of its blocks may end below the last row.
    tiles = ((g.rows + Rows - 1) / Rows - first + p.walkers - 1) / p.walkers;
  }

  int steps, blocks, down, across;
  u32 rows, columns, results;
  Barrier full, empty, weights, turns;
  int first_row, first_column, tiles;
};

template <int Rows, int Columns, int Span>
DEVICE void feed(const TensorMap& x, const TensorMap& w, const Geometry& g, const Pipeline& p,
                 const Layout<Rows, Columns, Span>& at) {
  constexpr int kRowBytes = Rows * Span, kColumnBytes = Columns * Span;
  // Each block of a cluster fetches a share, for all that need it.
  const int own_rows = Rows / p.cluster_across * at.across;
  const int own_columns = Columns / p.cluster_down * at.down;
  const u16 row_mask =
      p.cluster_across == 1 ? 0 : ((1 << p.cluster_across) - 1) << at.down * p.cluster_across;
  const u16 column_mask = p.cluster_down == 1 ? 0 : (1 | 1 << p.cluster_across) << at.across;
  const auto fetch_weights = [&](int slot, Barrier done, const Progress<Span>& k) {
    copy_rows(at.columns + slot * kColumnBytes + own_columns * Span, w, done, column_mask,
              k.in_weights(g), at.first_column + own_columns);
  };

  const int early = p.resident ? at.steps : smaller(p.stages, at.steps);
  if (p.resident) at.weights.expect(at.steps * kColumnBytes);
  Progress<Span> ahead;
  KEEP_LOOP for (int step = 0; step < early; ++step, ahead.advance(g)) {
    if (!p.resident) (at.full + step).expect(kRowBytes + kColumnBytes);
    fetch_weights(step, p.resident ? at.weights : at.full + step, ahead);
  }

  Ring ring;
  int begun = p.resident ? 0 : early;
  KEEP_LOOP for (int tile = 0; tile < at.tiles; ++tile) {
    const int row = at.first_row + tile * p.walkers * Rows + own_rows;
    const int line = quotient(row, g.out_width), sample = quotient(line, g.out_height);
    const int left = (row - line * g.out_width) * g.across - g.left;
    const int top = (line - sample * g.out_height) * g.down - g.top;
    if (tile == 0) follow();
    Progress<Span> k;
    KEEP_LOOP for (int step = 0; step < at.steps; ++step, k.advance(g), ring.advance(p.stages)) {
      const Barrier done = at.full + ring.stage;
      if (begun > 0) {
        --begun;
      } else {
        (at.empty + ring.stage).wait(ring.parity ^ 1);
        done.expect(kRowBytes + (p.resident ? 0 : kColumnBytes));
        if (!p.resident) fetch_weights(ring.stage, done, k);
      }
      const u32 target = at.rows + ring.stage * kRowBytes + own_rows * Span;
      if (p.windows) {
        copy_windows(target, x, done, row_mask, k.byte, left, top, sample, k.tap_x * g.gap_across,
                     k.tap_y * g.gap_down);
      } else {
        copy_rows(target, x, done, row_mask, k.byte, row);
      }
    }
  }
}

// A tile has 64 * Strips rows for each of a team's warpgroups. `multiply` is one wgmma.
template <int Teams, int Groups, int Strips, int Columns, int Span, class T, class Out,
          class Residual, class Multiply, class Describe, class Finish>
DEVICE void multiply_pipelined(const TensorMap& x, const TensorMap& w, const Residual* residual,
                               Out* out, const Geometry g, const Pipeline p, Multiply multiply,
                               Describe describe, Finish finish) {
  constexpr int kRows = 64 * Groups * Strips, kTeamWarps = 4 * Groups, kWarps = Teams * kTeamWarps;
  using Own = Results<Columns, Strips, 64, Out, Residual>;
  const Layout<kRows, Columns, Span> at(g, p, Own::bytes(kWarps));
  // The shuffle tells the compiler that a warp does not diverge on this.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (warp == kWarps) {
    if (lane < 2) prefetch_map(lane == 0 ? w : x);
    if (lane < p.stages) (at.full + lane).start(1), (at.empty + lane).start(kTeamWarps * at.blocks);
    if (lane <= Teams) (at.weights + lane).start(lane == 0 ? 1 : kTeamWarps);
    Barrier::publish();
  }
  __syncthreads();
  if (at.blocks > 1) meet_cluster();

  if (warp == kWarps) {
    if (is_elected()) feed(x, w, g, p, at);
    __syncwarp();
  } else {
    const Own results(shared_memory() + at.results, warp, g, at.first_column, out, residual);
    announce();
    results.load_channels(32 * kWarps, describe);
    meet_threads(32 * kWarps);
    const int team = warp / kTeamWarps, own_rows = warp / 4 % Groups * 64 * Strips;
    const auto release = [&](int stage) {
      if (lane < at.blocks) (at.empty + stage).arrive_in(lane);
    };
    Ring ring;
    if (Teams > 1) ring.skip(team * at.steps, p.stages);
    if (p.resident) at.weights.wait(0);
    follow();
    KEEP_LOOP for (int tile = team; tile < at.tiles; tile += Teams) {
      const int row = at.first_row + tile * p.walkers * kRows + own_rows + warp % 4 * 16;
      results.fetch_residual(row);
      if (Teams > 1) (at.turns + team).wait((tile / Teams + (team == 0 ? 1 : 0)) & 1);
      typename SumOf<T>::Type sums[Strips][Columns / 8][4];
      int previous = 0;
      KEEP_LOOP for (int step = 0; step < at.steps; ++step, ring.advance(p.stages)) {
        const u64 a = describe_rows<Span>(at.rows + ring.stage * at.kRowBytes + own_rows * Span);
        const u64 b =
            describe_rows<Span>(at.columns + (p.resident ? step : ring.stage) * at.kColumnBytes);
        (at.full + ring.stage).wait(ring.parity);
        begin_products();
        UNROLL for (int k = 0; k < Span / 16; k += 2) {
          UNROLL for (int m = 0; m < Strips; ++m)
              multiply(sums[m], a + 4 * Span * m + k, b + k, k > 0 ? 1 : step);
        }
        commit_products();
        await_products<1>();
        if (step > 0) release(previous);
        previous = ring.stage;
      }
      if (Teams > 1 && lane == 0) (at.turns + (team + 1) % Teams).arrive();
      if (Teams > 1) ring.skip((Teams - 1) * at.steps, p.stages);
      await_products<0>();
      UNROLL for (int i = 0; i < Strips * Columns / 2; ++i)
          pin(sums[i / (Columns / 2)][i % (Columns / 2) / 4][i % 4]);
      release(previous);
      results.write(sums, row, finish);
    }
  }
  // The other blocks of the cluster may still be writing to this one's barriers.
  if (at.blocks > 1) meet_cluster();
}
