// The epilogue of the tiled kernels: from the accumulators in a warp's registers, through scale,
// bias, residual and activation, to whole rows in memory.

#pragma once

// A contraction as a convolution over pixels of `bytes` bytes. A matrix is an image of one line.
struct Geometry {
  int rows, columns;  // of the result
  int bytes, pitch;
  int height, width, out_height, out_width;
  int taps_down, taps_across, down, across, gap_down, gap_across, top, left;
  // A grouped convolution is a row of dense ones, its bands. Each gives so many columns, from the
  // `bytes` of a pixel that start `band_bytes` after those of the one before. Without groups, the
  // latter is 0.
  int band_columns, band_bytes;
};

// The columns of a CTA's tiles, and where its `bytes` start in a pixel.
struct ColumnRange {
  int first, end, first_byte;
};

// `tile` counts along N. No tile spans two bands.
template <int Columns>
DEVICE ColumnRange columns_of(const Geometry& g, int tile) {
  if (g.band_bytes == 0) return {tile * Columns, g.columns, 0};
  const int tiles = (g.band_columns + Columns - 1) / Columns, band = quotient(tile, tiles);
  return {band * g.band_columns + (tile - band * tiles) * Columns,
          smaller((band + 1) * g.band_columns, g.columns), band * g.band_bytes};
}

// What the epilogue knows of one column. `gain` is the output scale of results that it quantizes.
struct Channel {
  float scale, bias, gain;
  float up_scale, up_bias;  // see Gated
};

struct NoResidual {};
// A gated product has two sums for each result. The second, the up projection's, takes the place of
// a residual, and its columns follow all those of the first in a warp's registers.
struct Gated {};

template <class Residual>
constexpr int kSumsFor = 1;
template <>
inline constexpr int kSumsFor<Gated> = 2;

template <class T>
constexpr int kSizeOf = sizeof(T);
template <>
inline constexpr int kSizeOf<NoResidual> = 0;
template <>
inline constexpr int kSizeOf<Gated> = 0;

// The two neighbours that are a pack's `i`th.
template <class T, int N>
DEVICE Pack<float, 2> two_of(const Pack<T, N>& pack, int i) {
  return {pack[2 * i], pack[2 * i + 1]};
}
template <int N>
DEVICE Pack<float, 2> two_of(const Pack<fp8, N>& pack, int i) {
  const u32 halves = halves_of_fp8(pack.units[i]);
  return {widen(half{u16(halves)}), widen(half{u16(halves >> 16)})};
}
// Converting an integer would take the slowest unit, so each byte is put into a float's last
// digits.
template <int N>
DEVICE Pack<float, 2> two_of(const Pack<i8, N>& pack, int i) {
  const u32 raised = bits_as<Pack<u32, (N + 3) / 4>>(pack)[i / 2] ^ 0x80808080;
  return {bits_as<float>(__byte_perm(raised, 0x4b000000, 0x7650 + i % 2 * 2)) - 8388736.F,
          bits_as<float>(__byte_perm(raised, 0x4b000000, 0x7651 + i % 2 * 2)) - 8388736.F};
}

// Which rows of the result a strip of 16 is: up to `count` that follow each other,
struct OneRun {
  int first, count;

  DEVICE int offset(int row) const { return row; }
  DEVICE bool has(int row) const { return row < count; }
};
// or two runs of up to 8, whose starts are `step` rows apart.
struct TwoRuns {
  int first, step, upper, lower;

  DEVICE int offset(int row) const { return row % 8 + row / 8 * step; }
  DEVICE bool has(int row) const { return row % 8 < (row < 8 ? upper : lower); }
};
DEVICE auto strips_from(int first, int spacing, int rows) {
  return [=](int strip) { return OneRun{first + strip * spacing, rows - first - strip * spacing}; };
}

// The most bytes up to 128 that divide a row, and are a multiple of `Step`.
template <int RowBytes, int Step, int Bytes = 128, bool Fits = RowBytes % Bytes == 0>
struct ChunkOf : ChunkOf<RowBytes, Step, Bytes - Step> {};
template <int RowBytes, int Step, int Bytes>
struct ChunkOf<RowBytes, Step, Bytes, true> {
  static constexpr int kBytes = Bytes;
};

// Each warp has `Strips` strips of 16 rows, and `strip_of` says where each lies. Tensor cores give
// a thread two columns in each tile of 8, and memory is written in pieces of 16 bytes.
//
// With a `Run` of 0, the warp turns one into the other in shared memory. Otherwise the weights were
// loaded in such an order that a thread's columns in `Run / 2` tiles are `Run` neighbours, which
// make a piece. The residual must then have the size of the results.
template <int Columns, int Strips, class Out, class Residual, int Run = 0>
class Epilogue {
  static constexpr int kRowBytes = Columns * sizeof(Out);
  static constexpr int kChunk = ChunkOf<kRowBytes, 16 * sizeof(Out)>::kBytes;
  static constexpr int kPitch = Run > 0 ? 0 : 144;
  static constexpr bool kGated = kSumsFor<Residual> > 1;
  static constexpr int kSums = kSumsFor<Residual> * Columns / 8;  // tiles of them
  static constexpr int kResidualBytes = Columns * kSizeOf<Residual>;
  static constexpr int kResidualPitch = kResidualBytes + (kResidualBytes > 0 && Run == 0 ? 16 : 0);
  using Two = Pack<float, 2>;

 public:
  static constexpr int kChannelBytes = (kGated ? 20 : 12) * Columns;
  static constexpr int kWarpBytes = 16 * (kPitch + Strips * kResidualPitch);

  // For `sets` sets of columns from `first` on, by the block's first `threads`, which must then
  // meet.
  template <class Describe>
  DEVICE static void load_channels(char* shared, int sets, int threads, int first, int columns,
                                   Describe describe) {
    for (int i = threadIdx.x; i < sets * Columns; i += threads) {
      const Channel channel = describe(smaller(first + column_of_sum(i), columns - 1));
      float* const set = reinterpret_cast<float*>(shared + i / Columns * kChannelBytes);
      const int own = i % Columns;
      set[own / 2 * 4 + own % 2] = channel.scale;
      set[own / 2 * 4 + own % 2 + 2] = channel.bias;
      set[2 * Columns + own] = channel.gain;
      if constexpr (kGated) {
        set[3 * Columns + own / 2 * 4 + own % 2] = channel.up_scale;
        set[3 * Columns + own / 2 * 4 + own % 2 + 2] = channel.up_bias;
      }
    }
  }

  // A row has `columns`, of which this warp writes from `column` on and none from `end` on.
  DEVICE Epilogue(const char* channels, char* staging, int columns, int column, int end, Out* out,
                  const Residual* residual)
      : channels_(reinterpret_cast<const float*>(channels)),
        staging_(staging),
        out_(reinterpret_cast<char*>(out + column)),
        residual_(reinterpret_cast<const char*>(residual) + column * kSizeOf<Residual>),
        columns_(columns),
        left_(end - column) {}

  template <class StripOf>
  DEVICE void fetch_residual(StripOf strip_of) const {
    if constexpr (kResidualBytes > 0) {
      const int pitch = columns_ * kSizeOf<Residual>;
      UNROLL for (int strip = 0; strip < Strips; ++strip) {
        const auto rows = strip_of(strip);
        const char* const source = residual_ + i64(rows.first) * pitch;
        each_piece<kResidualBytes>([&](int row, int byte) {
          const bool wanted = rows.has(row) && byte < left_ * kSizeOf<Residual>;
          cp_async(residual_at(strip, row, byte), source + (rows.offset(row) * pitch + byte),
                   wanted);
        });
      }
      cp_async_commit();
    }
  }

  // Into L2, for a later tile: where K is short, the main loop does not hide the wait for memory.
  template <class StripOf>
  DEVICE void prefetch_residual(StripOf strip_of) const {
    const int pitch = columns_ * kSizeOf<Residual>, row = threadIdx.x % 16;
    const int bytes = smaller(kResidualBytes, left_ * kSizeOf<Residual>);
    UNROLL for (int strip = 0; strip < Strips; ++strip) {
      const auto rows = strip_of(strip);
      UNROLL for (int done = 0; done < kResidualBytes; done += 256) {
        if (const int byte = done + threadIdx.x % 32 / 16 * 128; rows.has(row) && byte < bytes)
          prefetch_line(residual_ + i64(rows.first) * pitch + (rows.offset(row) * pitch + byte));
      }
    }
  }

  template <class Sum, class StripOf, class Finish>
  DEVICE void write(const Sum (&sums)[Strips][kSums][4], StripOf strip_of, Finish finish) const {
    if constexpr (kResidualBytes > 0) {
      cp_async_wait<0>();
      __syncwarp();
    }
    UNROLL for (int strip = 0; strip < Strips; ++strip) {
      if constexpr (Run > 0) {
        write_runs(sums[strip], strip, strip_of(strip), finish);
      } else {
        write_staged(sums[strip], strip, strip_of(strip), finish);
      }
    }
  }

 private:
  DEVICE static int column_of_sum(int i) {
    if constexpr (Run == 0) {
      return i;
    } else {
      return i / (4 * Run) * 4 * Run + i / 2 % 4 * Run + i / 8 % (Run / 2) * 2 + i % 2;
    }
  }

  // With runs, each thread visits the pieces that it has the sums of.
  template <int Bytes, class Visit>
  DEVICE static void each_piece(Visit visit) {
    constexpr int kPieces = Bytes / 16;
    const int lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < 16 * kPieces; i += 32) {
      if (i + 32 > 16 * kPieces && lane >= 16) continue;
      if constexpr (Run > 0) {
        visit(i / (8 * kPieces) * 8 + lane / 4, i % (8 * kPieces) * 2 + lane % 4 * 16);
      } else if constexpr (32 % kPieces == 0) {
        visit(i / kPieces + lane / kPieces, lane % kPieces * 16);
      } else {
        visit((i + lane) / kPieces, (i + lane) % kPieces * 16);
      }
    }
  }

  // In shared memory. With runs, the pieces that a warp takes at once follow each other.
  DEVICE char* residual_at(int strip, int row, int byte) const {
    char* const first = staging_ + 16 * (kPitch + strip * kResidualPitch);
    if constexpr (Run > 0) return first + u32(byte) / 64 * 1024 + row * 64 + u32(byte) % 64;
    return first + row * kResidualPitch + byte;
  }

  // This thread's two results in a tile of 8 columns, in the upper or the lower of its rows.
  template <class Sum, class Finish>
  DEVICE Pack<Out, 2> finished(const Sum (&sums)[kSums][4], int tile, int lower, Two other,
                               Finish finish) const {
    const int column = 8 * tile + threadIdx.x % 4 * 2;
    const auto affine = load_pack<4>(channels_ + 2 * column);
    const auto gains = load_pack<2>(channels_ + 2 * Columns + column);
    if constexpr (kGated) {
      const auto up = load_pack<4>(channels_ + 3 * Columns + 2 * column);
      UNROLL for (int l = 0; l < 2; ++l) other.units[l] =
          float(sums[kSums / 2 + tile][2 * lower + l]) * up[l] + up[2 + l];
    }
    return pack_of<Out, 2>([&](int l) {
      return finish(float(sums[tile][2 * lower + l]), Channel{affine[l], affine[2 + l], gains[l]},
                    other[l]);
    });
  }

  template <class Sum, class Rows, class Finish>
  DEVICE void write_runs(const Sum (&sums)[kSums][4], int strip, Rows rows, Finish finish) const {
    const int upper = threadIdx.x % 32 / 4, piece = threadIdx.x % 4 * 16;
    const int pitch = columns_ * sizeof(Out);
    char* const target = out_ + i64(rows.first + rows.offset(upper)) * pitch + piece;
    UNROLL for (int column = 0; column < Columns; column += 4 * Run) {
      const int byte = column * sizeof(Out);
      Pack<Out, Run> runs[2];
      UNROLL for (int i = 0; i < Run; ++i) {
        Two other{};
        if constexpr (kResidualBytes > 0) {
          const char* const run = residual_at(strip, upper + i % 2 * 8, piece) + 16 * byte;
          other = two_of(load_pack<Run>(reinterpret_cast<const Residual*>(run)), i / 2);
        }
        runs[i % 2].units[i / 2] =
            finished(sums, column / 8 + i / 2, i % 2, other, finish).units[0];
      }
      // Else each row is computed under its own condition, and the constants of both spill.
      const auto words = bits_as<Pack<float, 8>>(runs);
      Pack<float, 4> pieces[2];
      UNROLL for (int i = 0; i < 8; ++i) pieces[i / 4].units[i % 4] = computed_here(words[i]);
      UNROLL for (int lower = 0; lower < 2; ++lower) {
        if (rows.has(upper + 8 * lower) && column < left_)
          *reinterpret_cast<Pack<float, 4>*>(target + rows.offset(8 * lower) * pitch + byte) =
              pieces[lower];
      }
    }
    if constexpr (Strips > 1) __syncwarp();  // so that no constants are held for the next strip
  }

  template <class Sum, class Rows, class Finish>
  DEVICE void write_staged(const Sum (&sums)[kSums][4], int strip, Rows rows, Finish finish) const {
    constexpr int kTiles = kChunk / sizeof(Out) / 8, kAtOnce = kTiles % 4 == 0 ? 4 : 2;
    const int pitch = columns_ * sizeof(Out);
    UNROLL for (int done = 0; done < kRowBytes; done += kChunk) {
      UNROLL for (int tile = 0; tile < kTiles; tile += kAtOnce)
          stage<kAtOnce>(sums, strip, done / sizeof(Out) / 8, tile, finish);
      __syncwarp();
      char* const target = out_ + i64(rows.first) * pitch + done;
      each_piece<kChunk>([&](int row, int byte) {
        const auto piece = load_pack<4>(reinterpret_cast<u32*>(staging_ + row * kPitch + byte));
        if (rows.has(row) && done + byte < left_ * int(sizeof(Out)))
          *reinterpret_cast<Pack<u32, 4>*>(target + (rows.offset(row) * pitch + byte)) = piece;
      });
      __syncwarp();
    }
  }

  // Several tiles of 8 columns are read before the first is written, so that their loads overlap.
  template <int Count, class Sum, class Finish>
  DEVICE void stage(const Sum (&sums)[kSums][4], int strip, int chunk, int tile,
                    Finish finish) const {
    const int row = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    Pack<Out, 2> results[2 * Count];
    UNROLL for (int i = 0; i < 2 * Count; ++i) {
      const int own = chunk + tile + i / 2;
      Two other{};
      if constexpr (kResidualBytes > 0) {
        const char* const two =
            residual_at(strip, row + i % 2 * 8, (8 * own + pair) * kSizeOf<Residual>);
        other = two_of(load_pack<2>(reinterpret_cast<const Residual*>(two)), 0);
      }
      results[i] = finished(sums, own, i % 2, other, finish);
    }
    UNROLL for (int i = 0; i < 2 * Count; ++i) {
      Out* const line = reinterpret_cast<Out*>(staging_ + (row + i % 2 * 8) * kPitch);
      *reinterpret_cast<Pack<Out, 2>*>(line + 8 * (tile + i / 2) + pair) = results[i];
    }
  }

  const float* channels_;
  char* staging_;
  char* out_;
  const char* residual_;
  int columns_, left_;
};

template <class T>
struct SumOf {
  using Type = float;
  static constexpr bool kIsWhole = false;
};
template <>
struct SumOf<i8> {
  using Type = int;
  static constexpr bool kIsWhole = true;
};
