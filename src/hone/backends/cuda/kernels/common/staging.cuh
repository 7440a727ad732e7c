// How Hopper's kernels stage tiles in shared memory: a ring for the TMA to fill, and descriptors
// for wgmma to read it by.

#pragma once

#include "hopper.cuh"

// A place in a ring of stages. The parity flips on each lap, as an mbarrier's phase does.
struct Ring {
  int stage = 0, parity = 0;

  DEVICE void advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  DEVICE void skip(int steps, int stages) {
    for (stage += steps; stage >= stages; stage -= stages) parity ^= 1;
  }
};

// The matrix descriptor for rows of `Span` bytes that the TMA has swizzled. Groups of 8 rows start
// `stride` bytes apart. A transposed operand that is wider than a row goes on `panel` bytes later.
template <int Span>
DEVICE u64 wgmma_descriptor(u32 address, u32 stride = 8 * Span, u32 panel = 16) {
  constexpr u64 kSwizzle = Span == 128 ? 1 : (Span == 64 ? 2 : 3);
  return kSwizzle << 62 | u64(stride / 16) << 32 | panel / 16 << 16 | (address & 0x3ffff) / 16;
}
// The same of rows that start 16 bytes apart, and so overlap.
DEVICE u64 overlapping_wgmma_descriptor(u32 address) {
  return u64(8) << 32 | 1 << 16 | (address & 0x3ffff) / 16;
}

// A slice of the weights for the columns from `first` on. With runs, the map permutes them as the
// epilogue wants.
template <int Run>
DEVICE void load_weights(u32 target, const TensorMap& map, MBarrier done, int byte, int first) {
  if constexpr (Run > 0) {
    tma_load_5d(target, map, done, byte, quotient(first, 4 * Run));
  } else {
    tma_load_2d(target, map, done, byte, first);
  }
}

// An image whose channels are those of several tensors, one after another. Each begins at a
// multiple of the bytes that one load takes.
template <int Parts>
struct Image {
  const TensorMap* maps;
  int starts[Parts];

  // The part that has this byte of a pixel, which then counts from the part's start.
  DEVICE const TensorMap& part_of(int& byte) const {
    int part = 0, start = 0;
    UNROLL for (int i = 1; i < Parts; ++i) {
      if (byte >= starts[i]) part = i, start = starts[i];
    }
    byte -= start;
    return maps[part];
  }
};
