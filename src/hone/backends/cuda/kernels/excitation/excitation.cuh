// Squeeze-and-excitation: the sum of each channel of an image, two small dense layers that make a
// gate of those, and the image scaled by its gates.
//
// A cluster takes one sample, and each of its CTAs a slice of the channels, with the weights of
// those in registers. A CTA so has a share of each hidden unit's sum. It sends those to all the
// others, which is the only time that they wait for each other.

#pragma once

#include "hopper.cuh"

// A dense layer of `Results`, each summed by `Members` neighbouring threads. A thread takes
// `Rounds` pieces of 8 inputs, and its weights are [round, thread, 8].
template <int Results, int Members, int Rounds>
struct Dense {
  static constexpr int kResults = Results, kMembers = Members, kRounds = Rounds;
  static constexpr int kInputs = 8 * Members * Rounds;

  // This thread's. Those that are left over repeat the last.
  DEVICE static int result() { return smaller(int(threadIdx.x) / Members, Results - 1); }
  DEVICE static bool leads() {
    return threadIdx.x % Members == 0 && threadIdx.x / Members < Results;
  }

  DEVICE static float total(float part) {
    float totals[] = {part};
    share<Members, 1>(totals, sum<float>);
    return totals[0];
  }

  template <class T>
  DEVICE static float multiply(const Pack<T, 8> (&weights)[Rounds], const float* inputs) {
    constexpr int L = 8;
    float parts[2] = {};
    UNROLL for (int round = 0; round < Rounds; ++round) {
      const auto x = load_pack<L>(inputs + L * (round * Members + threadIdx.x % Members));
      EACH_LANE parts[l % 2] += x[l] * weights[round][l];
    }
    return total(parts[0] + parts[1]);
  }
};

// `Reduce` gives the hidden units, and `Expand` the gates of a slice.
template <int Threads, int Ctas, int Channels, class Reduce, class Expand>
struct Excitation {
  static constexpr int L = 8, kSlice = Expand::kResults, kPieces = kSlice / L;
  static constexpr int kAbreast = Threads / kPieces;  // pixels
  static constexpr int kUnits = (Reduce::kResults + 3) / 4 * 4;
  static constexpr int kAtOnce = 4;
  using Values = Pack<float, L>;

  DEVICE static int rank() { return blockIdx.x % Ctas; }
  DEVICE static int sample() { return blockIdx.x / Ctas; }
  // What this thread works on. In the last slice they may lie past the end, and are then the last.
  DEVICE static int piece() {
    return smaller(rank() * kPieces + int(threadIdx.x % kPieces), Channels / L - 1);
  }
  DEVICE static int channel() { return smaller(rank() * kSlice + Expand::result(), Channels - 1); }
  DEVICE static int unit() { return Reduce::result(); }

  // `squeeze`, `activate` and `gate` each take a sum, of the channel or unit above. `pixel` loads
  // the thread's piece of one, and `scale` gives its results.
  template <class T, class Out, class Pixel, class Squeeze, class Activate, class Gate, class Scale>
  DEVICE static void run_in_cluster(const T* reducing, const T* expanding, Out* out, int pixels,
                                    Pixel pixel, Squeeze squeeze, Activate activate, Gate gate,
                                    Scale scale) {
    float* const sums = reinterpret_cast<float*>(shared_memory());  // [pixel abreast, channel]
    float* const squeezed = sums + Threads * L;
    float* const hidden = squeezed + Reduce::kInputs;
    float* const shares = hidden + Expand::kInputs;  // [rank, unit], and then this CTA's
    const MBarrier arrived{shared_address(shares + (Ctas + 1) * kUnits)};

    Pack<T, L> first[Reduce::kRounds], second[Expand::kRounds];
    load_weights(first, reducing), load_weights(second, expanding);
    for (int i = threadIdx.x; i < Reduce::kInputs + Expand::kInputs; i += Threads) squeezed[i] = 0;
    if constexpr (Ctas > 1) {
      if (threadIdx.x == 0)
        arrived.start(1), arrived.expect(4 * Ctas * kUnits), MBarrier::publish();
      sync_cluster();
    }
    follow();

    const bool is_busy =
        threadIdx.x < kAbreast * kPieces && rank() * kPieces + threadIdx.x % kPieces < Channels / L;
    const int start = is_busy ? threadIdx.x / kPieces : pixels;
    // The last pixels to be added stay in registers, and are the first to be scaled.
    Values own{}, values[kAtOnce];
    int next = start;
    KEEP_LOOP for (; next < pixels; next += kAtOnce * kAbreast) {
      load_pixels(values, next, pixels, pixel);
      UNROLL for (int i = 0; i < kAtOnce; ++i) {
        EACH_LANE own.units[l] += next + i * kAbreast < pixels ? values[i][l] : 0;
      }
    }
    *reinterpret_cast<Values*>(sums + threadIdx.x * L) = own;
    __syncthreads();

    float part = 0;
    for (int i = threadIdx.x % Expand::kMembers; i < kAbreast; i += Expand::kMembers)
      part += sums[i * kSlice + Expand::result()];
    const float input = squeeze(Expand::total(part));
    if (Expand::leads() && rank() * kSlice + Expand::result() < Channels)
      squeezed[Expand::result()] = input;
    __syncthreads();

    const float activated =
        activate(add_shares(Reduce::multiply(first, squeezed), shares, arrived));
    if (Reduce::leads()) hidden[unit()] = activated;
    __syncthreads();

    const float factor = gate(Expand::multiply(second, hidden));
    if (Expand::leads()) squeezed[Expand::result()] = factor;
    __syncthreads();

    const auto gates = load_pack<L>(squeezed + threadIdx.x % kPieces * L);
    Out* const image = out + sample() * pixels * Channels + piece() * L;
    KEEP_LOOP while (next > start) {
      next -= kAtOnce * kAbreast;
      Pack<Out, L> results[kAtOnce];
      UNROLL for (int i = 0; i < kAtOnce; ++i) results[i] =
          scale(smaller(next + i * kAbreast, pixels - 1), values[i].units, gates.units);
      if (next > start) load_pixels(values, next - kAtOnce * kAbreast, pixels, pixel);
      UNROLL for (int i = 0; i < kAtOnce; ++i) {
        if (const int place = next + i * kAbreast; place < pixels)
          *reinterpret_cast<Pack<Out, L>*>(image + place * Channels) = results[i];
      }
    }
  }

 private:
  template <class T, int Rounds>
  DEVICE static void load_weights(Pack<T, L> (&own)[Rounds], const T* all) {
    UNROLL for (int round = 0; round < Rounds; ++round) own[round] =
        load_pack<L>(all + ((rank() * Rounds + round) * Threads + threadIdx.x) * L);
  }

  // Several pixels at once, so that their loads overlap. Those past the end repeat the last.
  template <class Pixel>
  DEVICE static void load_pixels(Values (&values)[kAtOnce], int first, int pixels, Pixel pixel) {
    UNROLL for (int i = 0; i < kAtOnce; ++i) values[i] =
        pixel(smaller(first + i * kAbreast, pixels - 1));
  }

  // Over the cluster, in the same order in each CTA.
  DEVICE static float add_shares(float own, float* shares, MBarrier arrived) {
    if constexpr (Ctas == 1) return own;
    float* const outgoing = shares + Ctas * kUnits;
    if (Reduce::leads()) outgoing[unit()] = own;
    __syncthreads();
    for (int i = threadIdx.x; i < Ctas * kUnits / 4; i += Threads) {
      const int first = i / Ctas * 4;
      arrived.send(i % Ctas, shared_address(shares + rank() * kUnits + first),
                   load_pack<4>(reinterpret_cast<const u32*>(outgoing + first)).units);
    }
    arrived.wait_for_cluster(0);
    float total = 0;
    UNROLL for (int i = 0; i < Ctas; ++i) total += shares[i * kUnits + unit()];
    return total;
  }
};
