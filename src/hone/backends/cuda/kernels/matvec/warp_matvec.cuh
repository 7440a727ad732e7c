// One row times weights so few that the GPU's registers hold them all. They arrive there while the
// kernels before this one run, so what counts is the time from the row to the result. A warp has
// `Columns` whole columns, and works out the row for itself: no warp waits for another.

#pragma once

// With two `Matrices`, as for a gate, each result is made of two sums.
template <class T, int Matrices, int K, int Warps, int Columns>
class WarpMatvec {
  static constexpr int kPieces = K / 8, kRounds = (kPieces + 31) / 32;

 public:
  DEVICE WarpMatvec(const T* const (&matrices)[Matrices], int columns) : columns_(columns) {
    Pack<T, 8> loaded[Matrices][Columns][kRounds];
    each_piece([&](int m, int c, int round) {
      const int piece = 32 * round + threadIdx.x % 32;
      load_once(loaded[m][c][round].units, matrices[m] + (first_column() + c) * K + 8 * piece,
                piece < kPieces && first_column() + c < columns);
    });
    launch_dependents();
    each_piece([&](int m, int c, int round) {
      UNROLL for (int l = 0; l < 8; ++l) weights_[m][c][round][l] =
          computed_here(loaded[m][c][round][l]);
    });
  }

  // The result that this thread finishes, if it has one.
  DEVICE int own_column() const { return smaller(wanted_column(), columns_ - 1); }
  DEVICE bool finishes() const { return threadIdx.x % 32 < Columns && wanted_column() < columns_; }

  // Takes this thread's `round`th 8 elements of the row, if the row goes that far.
  template <class Row>
  DEVICE void add(int round, bool exists, Row row) {
    UNROLL for (int m = 0; m < Matrices; ++m) {
      UNROLL for (int c = 0; c < Columns; ++c) {
        float dot = 0;
        UNROLL for (int l = 0; l < 8; ++l) dot += row(l) * weights_[m][c][round][l];
        sums_[m * Columns + c] += exists ? dot : 0;
      }
    }
  }

  // Gives the sums of this thread's result.
  DEVICE void run(float (&totals)[Matrices]) {
    share<32, 1>(sums_, [](float x, float y) { return x + y; });
    UNROLL for (int i = 0; i < Matrices * Columns; ++i) {
      if (threadIdx.x % Columns == i % Columns) totals[i / Columns] = sums_[i];
    }
  }

 private:
  DEVICE static int first_column() { return (blockIdx.x * Warps + threadIdx.x / 32) * Columns; }
  DEVICE static int wanted_column() { return first_column() + threadIdx.x % Columns; }

  template <class Visit>
  DEVICE static void each_piece(Visit visit) {
    UNROLL for (int i = 0; i < Matrices * Columns * kRounds; ++i)
        visit(i / (Columns * kRounds), i / kRounds % Columns, i % kRounds);
  }

  int columns_;
  float weights_[Matrices][Columns][kRounds][8];
  float sums_[Matrices * Columns] = {};
};

// Puts a row of `Pieces` times 8 elements in shared memory, with a thread for each piece.
template <class T, int Pieces, int Threads, class Piece>
DEVICE const T* stage_row(Piece piece_at) {
  auto* const row = reinterpret_cast<Pack<T, 8>*>(shared_memory());
  UNROLL for (int first = 0; first < Pieces; first += Threads) {
    if (const int piece = first + threadIdx.x; piece < Pieces) row[piece] = piece_at(piece);
  }
  __syncthreads();
  return reinterpret_cast<const T*>(row);
}
