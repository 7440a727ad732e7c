// A few rows times constant weights, as in a decoder's step. That takes as long as reading the
// weights, so a warp starts on those before the kernel before it has ended, and has up to `Depth`
// loads under way. It also has the `Ahead` chunks behind its first loads brought into L2.
//
// A warp has 8 columns, and a share of K. Each thread loads 16 bytes of one column. The order of K
// does not matter to a sum, so those go to the tensor cores as they are, with the same part of the
// rows from shared memory.

#pragma once

enum class Format { Plain, Int8, Int4, Fp8 };

// Weights in fewer bits stand for (value - zero point) * scale, for each `Block` of K. A block has
// its scale in FP16, or else a word with that and 1024 + its zero point. `Zero` is that of all.
template <Format Kind, int Block, int Zero>
struct Encoding {
  static constexpr bool kIsPlain = Kind == Format::Plain;
  // The eights of weights in 16 bytes.
  static constexpr int kEights = kIsPlain ? 1 : (Kind == Format::Int4 ? 4 : 2);
  static constexpr int kBlock = Block;

  // The `eight`th eight as pairs in FP16. A small number in the last bits of 1024 is added to it.
  template <class Scale>
  DEVICE static Pack<u32, 4> decode(const Pack<u32, 4>& words, int eight, Scale block) {
    if constexpr (kIsPlain) return words;
    const u32 bits = bits_as<u32>(block), scale = __byte_perm(bits, 0, 0x1010);
    const u32 zero = sizeof(Scale) == 4 ? __byte_perm(bits, 0, 0x3232) : 0x10001 * (0x6400 + Zero);
    Pack<u32, 4> pairs;
    UNROLL for (int i = 0; i < 4; ++i) {
      const u32 word = words[Kind == Format::Int4 ? eight : 2 * eight % 4 + i / 2];
      const u32 raised = Kind == Format::Int4 ? (word >> 4 * i & 0xf000f) | 0x64006400
                                              : __byte_perm(word, 0x64, i % 2 ? 0x4342 : 0x4140);
      if constexpr (Kind == Format::Fp8) {
        pairs.units[i] = product_of_pairs(halves_of_fp8(u16(word >> i % 2 * 16)), scale);
      } else {
        pairs.units[i] = product_of_pairs(difference_of_pairs(raised, zero), scale);
      }
    }
    return pairs;
  }
};

template <class Scale>
struct WeightMatrix {
  const void* values;
  const Scale* scales;
};

// With two `Matrices`, as for a gate, each result is made of two sums.
template <class T, class Code, class Scale, int Matrices, int Rows, int K, int Warps, int Splits,
          int Depth, int Ahead>
class Matvec {
  static constexpr int kPiece = 8 * Code::kEights, kPieces = K / kPiece;
  static constexpr int kChunks = (kPieces + 3) / 4, kShare = (kChunks + Splits - 1) / Splits;
  static constexpr int kPitch = 4 * kChunks * kPiece + 8, kColumns = 8 * Warps / Splits;
  static constexpr int kBlocks = (K + Code::kBlock - 1) / Code::kBlock;

 public:
  DEVICE Matvec(const WeightMatrix<Scale> (&matrices)[Matrices], int columns)
      : columns_(columns),
        first_chunk_(threadIdx.x / 32 % Splits * kShare),
        end_chunk_(smaller(first_chunk_ + kShare, kChunks)) {
    const int own = threadIdx.x / 32 / Splits * 8 + threadIdx.x % 32 / 4;
    const i64 column = smaller<int>(blockIdx.x * kColumns + own, columns - 1);
    UNROLL for (int m = 0; m < Matrices; ++m) {
      values_[m] = static_cast<const Pack<u32, 4>*>(matrices[m].values) + column * kPieces;
      scales_[m] = matrices[m].scales + (Code::kIsPlain ? 0 : column * kBlocks);
    }
    UNROLL for (int slot = 0; slot < Depth; ++slot) fetch(slot, first_chunk_ + slot);
    const int first = 4 * (first_chunk_ + Depth);
    const int end = smaller(4 * smaller(first_chunk_ + Depth + Ahead, end_chunk_), kPieces);
    if (Ahead > 0 && threadIdx.x % 4 == 0 && first < end) {
      UNROLL for (int m = 0; m < Matrices; ++m)
          prefetch_range(values_[m] + first, 16 * (end - first));
    }
    launch_dependents();
    for (int i = threadIdx.x; i < Rows * (kPitch - K); i += 32 * Warps)
      row(i / (kPitch - K))[K + i % (kPitch - K)] = T{};
  }

  // Where the kernel is to put a row before run().
  DEVICE static T* row(int number) {
    return reinterpret_cast<T*>(shared_memory()) + number * kPitch;
  }

  // The result that this thread finishes, if it has one.
  DEVICE static int own_row() { return threadIdx.x / kColumns % Rows; }
  DEVICE int own_column() const { return smaller(wanted_column(), columns_ - 1); }
  DEVICE bool finishes() const {
    return threadIdx.x < Rows * kColumns && wanted_column() < columns_;
  }

  // Gives the sums of that result.
  DEVICE void run(float (&totals)[Matrices]) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const T* const x = row(smaller(lane / 4, Rows - 1)) + lane % 4 * kPiece;
    float sums[Matrices][2][4] = {};
    __syncthreads();
    KEEP_LOOP for (int done = 0; done < kShare; done += Depth) {
      UNROLL for (int slot = 0; slot < Depth; ++slot) {
        const int chunk = first_chunk_ + done + slot;
        if (chunk < end_chunk_) multiply(sums, x + 4 * kPiece * chunk, slot);
        // Loads share a few scoreboards, so a wait for one is a wait for any that is issued beside
        // it. The slots are therefore refilled half at a time.
        if (kShare <= Depth || (slot + 1 != Depth / 2 && slot + 1 != Depth)) continue;
        UNROLL for (int i = slot + 1 == Depth ? Depth / 2 : 0; i <= slot; ++i)
            fetch(i, first_chunk_ + done + i + Depth);
      }
    }

    auto& parts = *reinterpret_cast<float (*)[Warps][Matrices][Rows][8]>(row(Rows));
    UNROLL for (int i = 0; i < 2 * Matrices; ++i) {
      if (lane / 4 < Rows)
        parts[warp][i / 2][lane / 4][lane % 4 * 2 + i % 2] =
            sums[i / 2][0][i % 2] + sums[i / 2][1][i % 2];
    }
    __syncthreads();
    const int own = threadIdx.x % kColumns;
    UNROLL for (int m = 0; m < Matrices; ++m) {
      totals[m] = 0;
      UNROLL for (int i = 0; i < Splits; ++i) totals[m] +=
          parts[own / 8 * Splits + i][m][own_row()][own % 8];
    }
  }

 private:
  DEVICE static int wanted_column() { return blockIdx.x * kColumns + threadIdx.x % kColumns; }

  DEVICE void multiply(float (&sums)[Matrices][2][4], const T* x, int slot) const {
    UNROLL for (int eight = 0; eight < Code::kEights; ++eight) {
      const auto a = load_pack<4>(reinterpret_cast<const u32*>(x + 8 * eight));
      UNROLL for (int m = 0; m < Matrices; ++m) {
        const auto b = Code::decode(loaded_[slot][m], eight, blocks_[slot][m]);
        mma(T(), sums[m][0], {a[0], 0, a[1], 0}, b[0], b[1]);
        mma(T(), sums[m][1], {a[2], 0, a[3], 0}, b[2], b[3]);
      }
    }
  }

  DEVICE void fetch(int slot, int chunk) {
    const int piece = 4 * chunk + threadIdx.x % 4;
    const bool exists = chunk < end_chunk_ && piece < kPieces;
    UNROLL for (int m = 0; m < Matrices; ++m) {
      load_once(loaded_[slot][m].units, values_[m] + piece, exists);
      blocks_[slot][m] =
          load(scales_[m] + quotient(piece * kPiece, Code::kBlock), exists && !Code::kIsPlain);
    }
  }

  int columns_, first_chunk_, end_chunk_;
  const Pack<u32, 4>* values_[Matrices];
  const Scale* scales_[Matrices];
  Pack<u32, 4> loaded_[Depth][Matrices];
  Scale blocks_[Depth][Matrices];
};
