// A convolution of an image with up to 4 channels on tensor cores, with its activation and a max
// pool. Libraries need the channels padded in a pass before, and the pool in a pass after.

#pragma once

// Sizes and steps of a window, and the padding in front of it.
template <int Height, int Width, int Down, int Across, int Top, int Left>
struct Window {
  static constexpr int kHeight = Height, kWidth = Width, kDown = Down, kAcross = Across, kTop = Top,
                       kLeft = Left;
};

struct Extent {
  int height, width;
};

// Fills `patch` from the image, with zeros beyond its edges. `pixel` gives the channels of one
// place as two words. Each thread has up to `AtOnce` loads under way before it needs the first.
template <int Rows, int Columns, int Threads, int AtOnce, class Pixel>
DEVICE void fetch_patch(Pack<u32, 2>* patch, Extent image, int sample, int top, int left,
                        Pixel pixel) {
  constexpr int kAll = (Rows * Columns + Threads - 1) / Threads,
                kBatches = (kAll + AtOnce - 1) / AtOnce, kRounds = (kAll + kBatches - 1) / kBatches;
  KEEP_LOOP for (int first = threadIdx.x; first < Rows * Columns; first += kRounds * Threads) {
    Pack<u32, 2> fetched[kRounds];
    UNROLL for (int round = 0; round < kRounds; ++round) {
      const int i = first + round * Threads;
      const int y = top + quotient(i, Columns), x = left + residue(i, Columns);
      const bool inside = u32(y) < u32(image.height) && u32(x) < u32(image.width);
      const Pack<u32, 2> words = pixel(sample, inside ? y : 0, inside ? x : 0);
      fetched[round] = {inside ? words[0] : 0, inside ? words[1] : 0};
    }
    UNROLL for (int round = 0; round < kRounds; ++round) {
      if (const int i = first + round * Threads; i < Rows * Columns) patch[i] = fetched[round];
    }
  }
}

// For each of 8 channels, the largest at the `Count` places that `place_of` points to.
template <int Count, class T, class Place>
DEVICE Pack<T, 8> largest_of(Place place_of) {
  auto best = load_pack<8>(place_of(0));
  UNROLL for (int i = 1; i < Count; ++i) {
    const auto next = load_pack<8>(place_of(i));
    UNROLL for (int k = 0; k < 4; ++k) best.units[k] =
        larger_pair(T(), best.units[k], next.units[k]);
  }
  return best;
}

// A block takes tiles of Rows x Columns results in turn. `weights` is [channel, tap, 4], and `put`
// stores neighbouring channels of one place.
template <class Filter, class Pool, int Rows, int Columns, int Channels, int Warps, class T,
          class Pixel, class Bias, class Activate, class Put>
DEVICE void convolve_stem(const T* weights, Extent image, Extent convolved, Extent pooled,
                          int tiles, int blocks, Pixel pixel, Bias bias, Activate activate,
                          Put put) {
  constexpr int kRows = (Rows - 1) * Pool::kDown + Pool::kHeight,
                kColumns = (Columns - 1) * Pool::kAcross + Pool::kWidth;
  constexpr int kInRows = (kRows - 1) * Filter::kDown + Filter::kHeight,
                kInColumns = (kColumns - 1) * Filter::kAcross + Filter::kWidth;
  constexpr int kTaps = Filter::kHeight * Filter::kWidth, kSteps = (kTaps + 3) / 4;
  constexpr int kOwn = (Channels < 32 ? Channels : 32) / 8, kGroups = Channels / (8 * kOwn);
  constexpr int kStrips = (kRows * kColumns + 15) / 16, kPitch = Channels + 8,
                kThreads = 32 * Warps;
  using Words = Pack<u32, 2>;
  T* const sums = reinterpret_cast<T*>(shared_memory());
  Words* const patch = reinterpret_cast<Words*>(sums + 16 * kStrips * kPitch);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int first_channel = warp % kGroups * 8 * kOwn;

  // A step of the contraction takes 4 taps, one for each thread of a quad. The weights stay in
  // registers.
  Words own[kSteps][kOwn];
  int offsets[kSteps];
  UNROLL for (int step = 0; step < kSteps; ++step) {
    const int tap = 4 * step + lane % 4;
    offsets[step] = tap < kTaps ? tap / Filter::kWidth * kInColumns + tap % Filter::kWidth : 0;
    UNROLL for (int n = 0; n < kOwn; ++n) own[step][n] =
        load_pack<2>(reinterpret_cast<const u32*>(weights) +
                         2 * ((first_channel + 8 * n + lane / 4) * kTaps + tap),
                     tap < kTaps);
  }
  follow();
  float start[kOwn][2];
  UNROLL for (int i = 0; i < 2 * kOwn; ++i) start[i / 2][i % 2] =
      bias(first_channel + i / 2 * 8 + lane % 4 * 2 + i % 2);

  const int across = (pooled.width + Columns - 1) / Columns,
            down = (pooled.height + Rows - 1) / Rows;
  for (int tile = blockIdx.x; tile < tiles; tile += blocks) {
    const int sample = tile / (across * down), first_row = tile / across % down * Rows,
              first_column = tile % across * Columns;
    const int top = first_row * Pool::kDown - Pool::kTop,
              left = first_column * Pool::kAcross - Pool::kLeft;
    fetch_patch<kInRows, kInColumns, kThreads, 16>(patch, image, sample,
                                                   top * Filter::kDown - Filter::kTop,
                                                   left * Filter::kAcross - Filter::kLeft, pixel);
    __syncthreads();

    for (int strip = warp / kGroups; strip < kStrips; strip += Warps / kGroups) {
      const Words* corners[2];
      UNROLL for (int r = 0; r < 2; ++r) {
        const int place = smaller(16 * strip + lane / 4 + 8 * r, kRows * kColumns - 1);
        corners[r] = patch + place / kColumns * Filter::kDown * kInColumns +
                     place % kColumns * Filter::kAcross;
      }
      float c[kOwn][4];
      UNROLL for (int i = 0; i < 4 * kOwn; ++i) c[i / 4][i % 4] = start[i / 4][i % 2];
      UNROLL for (int step = 0; step < kSteps; ++step) {
        const Words upper = corners[0][offsets[step]], lower = corners[1][offsets[step]];
        const u32 a[4] = {upper[0], lower[0], upper[1], lower[1]};
        UNROLL for (int n = 0; n < kOwn; ++n) mma(T(), c[n], a, own[step][n][0], own[step][n][1]);
      }
      UNROLL for (int i = 0; i < 2 * kOwn; ++i) {
        const float* pair = &c[i / 2][i % 2 * 2];
        *reinterpret_cast<u32*>(sums + (16 * strip + lane / 4 + i % 2 * 8) * kPitch +
                                first_channel + i / 2 * 8 + lane % 4 * 2) =
            narrow_pair(T(), activate(pair[0]), activate(pair[1]));
      }
    }
    __syncthreads();

    for (int i = threadIdx.x; i < Rows * Columns * Channels / 8; i += kThreads) {
      const int channel = i % (Channels / 8) * 8, column = i / (Channels / 8) % Columns,
                row = i / (Channels / 8 * Columns);
      if (first_row + row >= pooled.height || first_column + column >= pooled.width) continue;
      const auto best = largest_of<Pool::kHeight * Pool::kWidth, T>([&](int tap) {
        // Beyond the edge, the edge is read again.
        const int y = smaller(larger(row * Pool::kDown + tap / Pool::kWidth, -top),
                              convolved.height - 1 - top);
        const int x = smaller(larger(column * Pool::kAcross + tap % Pool::kWidth, -left),
                              convolved.width - 1 - left);
        return sums + (y * kColumns + x) * kPitch + channel;
      });
      put(sample, first_row + row, first_column + column, channel, best);
    }
  }
}
