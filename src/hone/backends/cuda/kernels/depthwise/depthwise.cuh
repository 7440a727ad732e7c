// A depthwise convolution. A thread computes `Results` neighbours in one line, for `L` channels, so
// that it loads and widens each pixel and each weight once for all of them. Neighbouring threads
// take the next channels and then the lines below, which share most of their pixels in L1.
//
// INT8 is summed in floats too, which hold up to 1,024 such products exactly.

#pragma once

#include "epilogue.cuh"

struct Depthwise {
  int channels, height, width, out_height, out_width, top, left;
  int pieces;  // of L channels, that threads take side by side
  int threads;
};

template <int L, class T>
DEVICE void load_floats(float (&values)[L], const T* source, bool wanted = true) {
  const Pack<T, L> pack = load_pack<L>(source, wanted);
  UNROLL for (int l = 0; l < L; l += 2) {
    if constexpr (sizeof(T) == 1) {
      const Pack<float, 2> two = load_two<T>(reinterpret_cast<const char*>(&pack.units[l / 2]));
      values[l] = two[0], values[l + 1] = two[1];
    } else {
      values[l] = pack[l], values[l + 1] = pack[l + 1];
    }
  }
}

// The filter has `Lines` by `Taps` weights. `finish` turns the sums of one pixel into results.
template <int L, int Results, int Lines, int Taps, int Down, int Across, int GapDown, int GapAcross,
          class T, class Out, class Finish>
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
  const int piece = digit(quotient(g.channels / L, g.pieces)) * g.pieces + near;
  const int x = digit((g.out_width + Results - 1) / Results) * Results, sample = rest;
  const int top = y * Down - g.top, left = x * Across - g.left;
  follow();
  if (is_idle) return;

  float sums[Results][L] = {};
  const auto add_line = [&](int line) {
    const int row = top + line * GapDown;
    const T* const pixels =
        image + ((i64(sample) * g.height + row) * g.width + left) * g.channels + piece * L;
    float factors[Taps][L];
    UNROLL for (int tap = 0; tap < Taps; ++tap)
        load_floats(factors[tap], weights + ((line * Taps + tap) * g.channels + piece * L));
    // The compiler leaves out the pixels that no tap meets.
    UNROLL for (int i = 0; i <= (Results - 1) * Across + (Taps - 1) * GapAcross; ++i) {
      float values[L];
      load_floats(values, pixels + i * g.channels,
                  u32(row) < u32(g.height) && u32(left + i) < u32(g.width));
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

  // Stores come last: the compiler may not move a load past one.
  Pack<Out, L> results[Results];
  UNROLL for (int r = 0; r < Results; ++r) results[r] =
      finish(sample, y, smaller(x + r, g.out_width - 1), piece, sums[r]);
  Out* const target =
      out + ((i64(sample) * g.out_height + y) * g.out_width + x) * g.channels + piece * L;
  UNROLL for (int r = 0; r < Results; ++r) {
    if (x + r < g.out_width) *reinterpret_cast<Pack<Out, L>*>(target + r * g.channels) = results[r];
  }
}
