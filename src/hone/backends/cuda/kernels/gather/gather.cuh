#pragma once

// A GEMM that asks lambdas where each piece of its operands lies. It so takes what gemm.cuh does
// not: FP32, two activations, batches, sizes that are odd or vary, and grouped, transposed and 3-D
// convolutions. Pieces go through registers into two stages of shared memory, which feed mma.sync.

#include "split.cuh"

constexpr int kGatherPitch = 80;  // of a row of 64 bytes along K, spread over the banks

// One operand's tile. A piece is `Lanes` elements that lie side by side, along K or across the
// rows.
template <class Bits, int Rows, int Lanes, bool AlongK, int Threads>
struct Gathered {
  static constexpr int kDepth = 64 / sizeof(Bits), kPieces = Rows * kDepth / Lanes;
  static constexpr int kRounds = (kPieces + Threads - 1) / Threads;

  template <class Visit>
  DEVICE static void each_piece(Visit visit) {
    UNROLL for (int round = 0; round < kRounds; ++round) {
      const int i = round * Threads + threadIdx.x;
      if (kPieces % Threads != 0 && i >= kPieces) continue;
      visit(round, AlongK ? i / (kDepth / Lanes) : i % (Rows / Lanes) * Lanes,
            AlongK ? i % (kDepth / Lanes) * Lanes : i / (Rows / Lanes));
    }
  }

  // `locate` counts in pieces along the axis of the lanes, and gives null for padding.
  template <class Locate>
  DEVICE void fetch(int batch, int first_row, int rows, int first_k, int depth, Locate locate) {
    each_piece([&](int round, int row, int k) {
      row += first_row, k += first_k;
      const bool inside = row < rows && k < depth;
      row = smaller(row, rows - 1), k = smaller(k, depth - 1);
      const void* const source =
          AlongK ? locate(batch, row, k / Lanes) : locate(batch, row / Lanes, k);
      held[round] = load_pack<Lanes>(static_cast<const Bits*>(source), inside && source != nullptr);
    });
  }

  DEVICE void deposit(char* tile) const {
    each_piece([&](int round, int row, int k) {
      Bits* const target = reinterpret_cast<Bits*>(tile + row * kGatherPitch) + k;
      if constexpr (AlongK) {
        *reinterpret_cast<Pack<Bits, Lanes>*>(target) = held[round];
      } else {
        UNROLL for (int l = 0; l < Lanes; ++l) target[l * kGatherPitch / int(sizeof(Bits))] =
            held[round].units[l];
      }
    });
  }

  Pack<Bits, Lanes> held[kRounds];
};

// Adds the product of 16 rows by 8 columns over 64 bytes of K; with `Split`, at FP32's accuracy. An
// infinite operand can make the small terms NaN, and is left to the large one.
template <class T, bool Split>
DEVICE void multiply_step(float (&sums)[4], const u32 (&a)[2][2][4], const u32 (&b)[2][2][4],
                          int n) {
  if constexpr (Split) {
    float part[4] = {};
    UNROLL for (int k = 0; k < 2; ++k) {
      mma(T(), part, a[k][1], b[k][0][2 * n], b[k][0][2 * n + 1]);
      mma(T(), part, a[k][0], b[k][1][2 * n], b[k][1][2 * n + 1]);
    }
    UNROLL for (int i = 0; i < 4; ++i) part[i] = fabsf(part[i]) < infinity() ? part[i] : 0;
    UNROLL for (int k = 0; k < 2; ++k) mma(T(), part, a[k][0], b[k][0][2 * n], b[k][0][2 * n + 1]);
    UNROLL for (int i = 0; i < 4; ++i) sums[i] += part[i];
  } else {
    UNROLL for (int k = 0; k < 2; ++k) mma(T(), sums, a[k][0], b[k][0][2 * n], b[k][0][2 * n + 1]);
  }
}

// The warps are arranged `Down` by `Across`, and each computes 16 * Strips rows by 16 * Bands
// columns. `Left` and `Right` are the operands' Gathered. `put` takes `Lanes` sums of one row.
template <int Down, int Across, int Strips, int Bands, class T, bool Split, class Left, class Right,
          int Lanes, class LocateLeft, class LocateRight, class Put>
DEVICE void multiply_gathered(int rows, int columns, int depth, LocateLeft locate_left,
                              LocateRight locate_right, Put put) {
  constexpr int kRows = 16 * Strips * Down, kOwn = 16 * Bands, kColumns = kOwn * Across;
  constexpr int kStage = (kRows + kColumns) * kGatherPitch;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int own_row = warp / Across * 16 * Strips, own_column = warp % Across * kOwn;
  const u32 across = (columns + kColumns - 1) / kColumns, down = (rows + kRows - 1) / kRows;
  const int batch = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * kRows;
  const int first_column = blockIdx.x % across * kColumns;

  Left left;
  Right right;
  const auto fetch = [&](int k) {
    left.fetch(batch, first_row, rows, k, depth, locate_left);
    right.fetch(batch, first_column, columns, k, depth, locate_right);
  };
  follow();
  fetch(0);
  float sums[Strips][2 * Bands][4] = {};
  KEEP_LOOP for (int k = 0; k < depth; k += Left::kDepth) {
    char* const stage = shared_memory() + k / Left::kDepth % 2 * kStage;
    left.deposit(stage);
    right.deposit(stage + kRows * kGatherPitch);
    __syncthreads();
    if (k + Left::kDepth < depth) fetch(k + Left::kDepth);

    // By half of the step, then the high and the low part.
    const auto read = [&](u32(&fragments)[2][2][4], int row, int byte) {
      UNROLL for (int i = 0; i < 2; ++i) {
        ldmatrix<false>(fragments[i][0], stage + row * kGatherPitch + 32 * i + byte);
        if constexpr (sizeof(T) == 4) split_tf32(fragments[i][0], fragments[i][1]);
      }
    };
    u32 a[2][2][4], b[Bands][2][2][4];
    UNROLL for (int n = 0; n < Bands; ++n)
        read(b[n], kRows + own_column + 16 * n + lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16);
    UNROLL for (int m = 0; m < Strips; ++m) {
      read(a, own_row + 16 * m + lane % 16, lane / 16 * 16);
      UNROLL for (int n = 0; n < 2 * Bands; ++n)
          multiply_step<T, Split>(sums[m][n], a, b[n / 2], n % 2);
    }
  }

  // Each warp turns a strip at a time into pieces of rows, through shared memory of its own.
  __syncthreads();
  constexpr int kPitch = kOwn + 8;
  float* const staging = reinterpret_cast<float*>(shared_memory()) + warp * 16 * kPitch;
  UNROLL for (int m = 0; m < Strips; ++m) {
    UNROLL for (int i = 0; i < 4 * Bands; ++i) {
      float* const target = staging + (lane / 4 + i % 2 * 8) * kPitch + i / 2 * 8 + lane % 4 * 2;
      store_pack<2>(target, [&](int l) { return sums[m][i / 2][i % 2 * 2 + l]; });
    }
    __syncwarp();
    KEEP_LOOP for (int i = lane * Lanes; i < 16 * kOwn; i += 32 * Lanes) {
      const int row = first_row + own_row + 16 * m + i / kOwn;
      const int column = first_column + own_column + i % kOwn;
      if (row < rows && column < columns)
        put(batch, row, column / Lanes, load_pack<Lanes>(staging + i / kOwn * kPitch + i % kOwn));
    }
    __syncwarp();
  }
}
