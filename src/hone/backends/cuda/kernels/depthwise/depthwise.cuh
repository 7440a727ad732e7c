// A depthwise convolution. A thread computes `Results` neighbours in one line, for `L` channels, so
// that it loads and widens each pixel and each weight once for all of them. Neighbouring threads
// take the next channels and then the lines below, which share most of their pixels in L1.
//
// INT8 takes four taps of a line in one instruction. With gaps between its taps it is summed in
// floats, which hold up to 1,024 such products exactly.

#pragma once

#include "epilogue.cuh"

struct Depthwise {
  int height, width, out_height, out_width, top, left;
  int pieces;  // of L channels, that threads take side by side
  int threads;
};

template <int L, class T>
DEVICE void load_floats(float (&values)[L], const T* source, bool wanted = true) {
  const Pack<T, L> pack = load_pack<L>(source, wanted);
  UNROLL for (int l = 0; l < L; l += 2) {
    if constexpr (sizeof(T) == 1) {
      const Pack<float, 2> two = two_of(pack, l / 2);
      values[l] = two[0], values[l + 1] = two[1];
    } else {
      values[l] = pack[l], values[l + 1] = pack[l + 1];
    }
  }
}

// Gives each of L channels its bytes of `Count` pixels in a row, four to a word. `pixel` loads one.
template <int Count, int L, int Words, class Pixel>
DEVICE void transpose_bytes(u32 (&words)[L][Words], Pixel pixel) {
  UNROLL for (int word = 0; word < Words; ++word) {
    Pack<u32, L / 4> four[4] = {};
    UNROLL for (int i = 0; i < 4; ++i) {
      if (4 * word + i < Count) four[i] = pixel(4 * word + i);
    }
    UNROLL for (int l = 0; l < L; l += 2) {
      const u32 choice = l % 4 == 0 ? 0x5140 : 0x7362;
      const u32 left = __byte_perm(four[0][l / 4], four[1][l / 4], choice);
      const u32 right = __byte_perm(four[2][l / 4], four[3][l / 4], choice);
      words[l][word] = __byte_perm(left, right, 0x5410);
      words[l + 1][word] = __byte_perm(left, right, 0x7632);
    }
  }
}

// One line of the filter in INT8. `pixel` and `weight` load L bytes. Where the taps leave bytes of
// their words free, they are shifted to meet the pixels, which then serve several results as they
// lie.
template <int Taps, int Across, int Results, int L, class Pixel, class Weight>
DEVICE void add_bytes(int (&sums)[Results][L], Pixel pixel, Weight weight) {
  constexpr int kPixels = (Results - 1) * Across + Taps, kFours = (Taps + 3) / 4;
  constexpr int kShifts = Taps % 4 == 0 ? 1 : (Taps % 4 == 1 ? 4 : 2);
  u32 factors[L][kFours], values[L][(Results - 1) * Across / 4 + kFours + 1];
  transpose_bytes<Taps>(factors, weight);
  transpose_bytes<kPixels>(values, pixel);
  UNROLL for (int i = 0; i < Results * kFours; ++i) {
    const int result = i / kFours, word = i % kFours, shift = result * Across % kShifts;
    const int first = result * Across - shift + 4 * word;
    EACH_LANE {
      const u32* const from = values[l] + first / 4;
      sums[result][l] = dot_of_bytes(__byte_perm(from[0], from[1], 0x3210 + first % 4 * 0x1111),
                                     __byte_perm(word > 0 ? factors[l][word - 1] : 0,
                                                 factors[l][word], 0x7654 - shift * 0x1111),
                                     sums[result][l]);
    }
  }
}

// The filter has `Lines` by `Taps` weights. `finish` turns the sums of one pixel into results. With
// `Channels` known, a line's loads need no arithmetic for their addresses.
template <int Channels, int L, int Results, int Lines, int Taps, int Down, int Across, int GapDown,
          int GapAcross, class T, class Out, class Finish>
DEVICE void convolve_depthwise(const T* image, const T* weights, Out* out, const Depthwise g,
                               Finish finish) {
  int rest = blockIdx.x * 128 + threadIdx.x;
  const bool is_idle = rest >= g.threads;
  const auto digit = [&](int base) {
    const int all = rest;
    rest = quotient(all, base);
    return all - rest * base;
  };
  const int near = digit(g.pieces), y = digit(g.out_height);
  const int piece = digit(quotient(Channels / L, g.pieces)) * g.pieces + near;
  const int x = digit((g.out_width + Results - 1) / Results) * Results, sample = rest;
  const int top = y * Down - g.top, left = x * Across - g.left;
  follow();
  if (is_idle) return;

  constexpr bool kInBytes = SumOf<T>::kIsWhole && L % 4 == 0 && GapAcross == 1;
  float sums[Results][L] = {};
  int whole_sums[Results][L] = {};
  const auto add_line = [&](int line) {
    const int row = top + line * GapDown;
    const T* const pixels =
        image + ((i64(sample) * g.height + row) * g.width + left) * Channels + piece * L;
    const T* const filter = weights + (line * Taps * Channels + piece * L);
    const auto exists = [&](int i) {
      return u32(row) < u32(g.height) && u32(left + i) < u32(g.width);
    };
    if constexpr (kInBytes) {
      const auto words = [&](const T* first, int i, bool wanted) {
        return load_pack<L / 4>(reinterpret_cast<const u32*>(first + i * Channels), wanted);
      };
      return add_bytes<Taps, Across>(
          whole_sums, [&](int i) { return words(pixels, i, exists(i)); },
          [&](int tap) { return words(filter, tap, true); });
    }
    float factors[Taps][L];
    UNROLL for (int tap = 0; tap < Taps; ++tap) load_floats(factors[tap], filter + tap * Channels);
    // The compiler leaves out the pixels that no tap meets.
    UNROLL for (int i = 0; i <= (Results - 1) * Across + (Taps - 1) * GapAcross; ++i) {
      float values[L];
      load_floats(values, pixels + i * Channels, exists(i));
      UNROLL for (int r = 0; r < Results; ++r) {
        const int reach = i - r * Across, tap = reach / GapAcross;
        if (reach < 0 || reach % GapAcross != 0 || tap >= Taps) continue;
        EACH_LANE sums[r][l] += values[l] * factors[tap][l];
      }
    }
  };
  if constexpr (Lines * Taps <= 9) {
    UNROLL for (int line = 0; line < Lines; ++line) add_line(line);
  } else {
    KEEP_LOOP for (int line = 0; line < Lines; ++line) add_line(line);
  }

  if constexpr (kInBytes) {
    UNROLL for (int r = 0; r < Results; ++r) EACH_LANE sums[r][l] = float(whole_sums[r][l]);
  }

  // Stores come last: the compiler may not move a load past one.
  Pack<Out, L> results[Results];
  UNROLL for (int r = 0; r < Results; ++r) results[r] =
      finish(sample, y, smaller(x + r, g.out_width - 1), piece, sums[r]);
  Out* const target =
      out + ((i64(sample) * g.out_height + y) * g.out_width + x) * Channels + piece * L;
  UNROLL for (int r = 0; r < Results; ++r) {
    if (x + r < g.out_width) *reinterpret_cast<Pack<Out, L>*>(target + r * Channels) = results[r];
  }
}
