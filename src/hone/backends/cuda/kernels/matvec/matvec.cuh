// A few rows times constant weights, as in a decoder's step. That takes as long as reading the
// weights, so a warp starts on those before the kernel before it has ended, and has up to `Depth`
// loads under way. It also has the `Ahead` chunks behind its first loads brought into L2.
//
// A warp has 8 columns, and a share of K. It loads a chunk at a time, of which each thread has a
// piece: 16 bytes of one column. The order of K does not matter to a sum, so those go to the tensor
// cores as they are. Eight weights fill a thread's part of an MMA's left operand, four in each of
// its two rows. The right operand has the four matching inputs in each of two columns, so that the
// first and the last of the thread's results add up to a sum over all eight.

#pragma once

enum class Format { Plain, Int8, Int4, Fp8 };

// Weights in fewer bits stand for (value - zero point) * scale, for each `Block` of K. A block has
// its scale in FP16, or else a word with that and its zero point. `Zero` is that of all. They lie
// chunk by chunk in the order of a warp's threads, and their scales block by block for 8 columns.
template <Format Kind, int Block, int Zero>
struct Encoding {
  static constexpr bool kIsPlain = Kind == Format::Plain;
  static constexpr bool kIsInteger = Kind == Format::Int8 || Kind == Format::Int4;
  // The eights of weights in a piece.
  static constexpr int kEights = kIsPlain ? 1 : (Kind == Format::Int4 ? 4 : 2);
  static constexpr int kBlock = Block;

  // The `i`th pair of the `eight`th eight, in FP16. An integer is left in the last bits of a
  // subnormal, and the second four of 4 bits in those above.
  DEVICE static u32 pair(const Pack<u32, 4>& words, int eight, int i) {
    if constexpr (kIsPlain) return words[i];
    if constexpr (Kind == Format::Int4) return words[eight] >> i % 2 * 8 & 0xf000f << i / 2 * 4;
    const u32 word = words[2 * eight % 4 + i / 2];
    return kIsInteger ? __byte_perm(word, 0, i % 2 ? 0x4342 : 0x4140)
                      : halves_of_fp8(u16(word >> i % 2 * 16));
  }

  // A piece's share of a result, from the MMA's sums of its products and of its inputs.
  template <class Scale>
  DEVICE static float scaled(const float (&products)[4], const float (&inputs)[4], Scale block) {
    const float scale = widen(bits_as<half>(u16(block)));
    const float sum = products[0] + products[3] * (Kind == Format::Int4 ? 0x1p-4F : 1);
    const float zero = sizeof(Scale) == 4 ? u32(block) >> 16 : Zero;
    return scale * (kIsInteger ? 0x1p24F * sum - zero * (inputs[0] + inputs[3]) : sum);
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
  static constexpr int kChunkStride = Code::kIsPlain ? 4 : 32;

 public:
  DEVICE Matvec(const WeightMatrix<Scale> (&matrices)[Matrices], int columns)
      : columns_(columns),
        first_chunk_(threadIdx.x / 32 % Splits * kShare),
        end_chunk_(smaller(first_chunk_ + kShare, kChunks)) {
    const int lane = threadIdx.x % 32;
    const i64 group =
        smaller<int>(blockIdx.x * kColumns + threadIdx.x / 32 / Splits * 8, columns - 1) / 8;
    const i64 start = Code::kIsPlain
                          ? smaller<i64>(8 * group + lane / 4, columns - 1) * kPieces + lane % 4
                          : group * kChunks * 32 + lane;
    UNROLL for (int m = 0; m < Matrices; ++m) {
      values_[m] = static_cast<const Pack<u32, 4>*>(matrices[m].values) + start;
      scales_[m] = matrices[m].scales + (Code::kIsPlain ? 0 : group * kBlocks * 8 + lane / 4);
    }
    UNROLL for (int slot = 0; slot < Depth; ++slot) fetch(slot, first_chunk_ + slot);
    const int first = kChunkStride * (first_chunk_ + Depth);
    const int end = smaller(kChunkStride * smaller(first_chunk_ + Depth + Ahead, end_chunk_),
                            Code::kIsPlain ? kPieces : 32 * kChunks);
    if (Ahead > 0 && lane % kChunkStride == 0 && first < end) {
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
    const T* const x = row(Code::kIsPlain ? smaller(lane / 8, Rows - 1) : 0) + lane % 4 * kPiece +
                       lane / 4 % 2 * 4;
    float sums[Matrices][2][4] = {};
    __syncthreads();
    KEEP_LOOP for (int done = 0; done < kShare; done += Depth) {
      UNROLL for (int slot = 0; slot < Depth; ++slot) {
        const int chunk = first_chunk_ + done + slot;
        if (chunk < end_chunk_) add_chunk(sums, x + 4 * kPiece * chunk, slot);
        // Loads share a few scoreboards, so a wait for one is a wait for any that is issued beside
        // it. The slots are therefore refilled half at a time.
        if (kShare <= Depth || (slot + 1 != Depth / 2 && slot + 1 != Depth)) continue;
        UNROLL for (int i = slot + 1 == Depth ? Depth / 2 : 0; i <= slot; ++i)
            fetch(i, first_chunk_ + done + i + Depth);
      }
    }

    auto& parts = *reinterpret_cast<float (*)[Warps][Matrices][Rows][8]>(row(Rows));
    UNROLL for (int m = 0; m < Matrices; ++m) {
      const auto& [even, odd] = sums[m];
      float total = even[0] + even[3] + odd[0] + odd[3];
      UNROLL for (int r = 0; !Code::kIsPlain && r < Rows; ++r) {
        const float half_total = even[r] + shuffle(even[r], 1);
        const float whole = half_total + shuffle(half_total, 2);
        if (lane % 4 == r) total = whole;
      }
      if (lane % 4 < Rows) parts[warp][m][lane % 4][lane / 4] = total;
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

  DEVICE void multiply(float (&sums)[4], int slot, int m, int eight, const Pack<u32, 2>& x) const {
    const auto pair = [&](int i) { return Code::pair(loaded_[slot][m], eight, i); };
    mma(T(), sums, {pair(0), pair(2), pair(1), pair(3)}, x[0], x[1]);
  }

  // For plain weights, each pair of the right operand's columns is one of the rows, and `sums` are
  // the MMA's. For others, it holds one thread's inputs alone, so that each thread gets the sum of
  // its own piece and can scale that. The first of `sums` are then the thread's, row by row.
  DEVICE void add_chunk(float (&sums)[Matrices][2][4], const T* x, int slot) const {
    const auto inputs_at = [&](int offset, bool wanted) {
      return load_pack<2>(reinterpret_cast<const u32*>(x + offset), wanted);
    };
    if constexpr (Code::kIsPlain) {
      const auto inputs = inputs_at(0, true);
      UNROLL for (int m = 0; m < Matrices; ++m) multiply(sums[m][slot % 2], slot, m, 0, inputs);
    } else {
      constexpr u32 kOnes = 0x3c003c00;
      UNROLL for (int r = 0; r < Rows; ++r) {
        float products[Matrices][4] = {}, total[4] = {};
        UNROLL for (int eight = 0; eight < Code::kEights; ++eight) {
          const auto inputs =
              inputs_at(r * kPitch + 8 * eight, threadIdx.x % 32 / 8 == threadIdx.x % 4);
          UNROLL for (int m = 0; m < Matrices; ++m) multiply(products[m], slot, m, eight, inputs);
          if (Code::kIsInteger) mma(T(), total, {kOnes, kOnes, kOnes, kOnes}, inputs[0], inputs[1]);
        }
        UNROLL for (int m = 0; m < Matrices; ++m) sums[m][0][r] +=
            Code::scaled(products[m], total, blocks_[slot][m]);
      }
    }
  }

  DEVICE void fetch(int slot, int chunk) {
    const int piece = 4 * chunk + threadIdx.x % 4;
    const bool exists = chunk < end_chunk_ && piece < kPieces;
    UNROLL for (int m = 0; m < Matrices; ++m) {
      load_once(loaded_[slot][m].units, values_[m] + kChunkStride * chunk, exists);
      blocks_[slot][m] =
          load(scales_[m] + 8 * quotient(piece * kPiece, Code::kBlock), exists && !Code::kIsPlain);
    }
  }

  int columns_, first_chunk_, end_chunk_;
  const Pack<u32, 4>* values_[Matrices];
  const Scale* scales_[Matrices];
  Pack<u32, 4> loaded_[Depth][Matrices];
  Scale blocks_[Depth][Matrices];
};
