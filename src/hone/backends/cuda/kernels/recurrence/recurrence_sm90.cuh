// All steps of one sample and direction of a recurrent layer, by a cluster that keeps the weights
// in registers. Each CTA has 32 units, and each unit 8 threads, which share the sums of its gates.
// After a step every CTA sends its units' state to the shared memory of all, so the only wait of a
// step is for that to arrive.

#pragma once

#include "hopper.cuh"
#include "recurrence.cuh"

// The weights are [gate, unit, unit], padded to 32 units for each CTA. All else is as for recur().
template <int Ctas, int Units, int Gates, class T, class Start, class Input, class Cell>
DEVICE void recur_in_cluster(const T* weights, T* out, i64 pitch, int steps, int length,
                             bool backwards, Start start, Input input, Cell cell) {
  constexpr int kPadded = 32 * Ctas, L = 4;
  // Steps take turns with two copies of the state. A CTA can be sent the next but one only after it
  // has sent the next, and so has read this one.
  float* const states = reinterpret_cast<float*>(shared_memory());
  const MBarrier arrived{shared_address(states + 2 * kPadded)};
  const int member = threadIdx.x % 8, unit = blockIdx.x % Ctas * 32 + threadIdx.x / 8;
  const int inside = smaller(unit, Units - 1);
  const auto step_at = [&](int done) { return backwards ? length - 1 - done : done; };

  if (threadIdx.x == 0) {
    arrived.start(1);
    (arrived + 1).start(1);
    MBarrier::publish();
  }
  if (threadIdx.x < kPadded)
    states[threadIdx.x] = threadIdx.x < Units ? start(threadIdx.x).hidden : 0;
  State own = start(inside);
  float factors[Gates][Ctas][L], ahead[Gates];
  UNROLL for (int gate = 0; gate < Gates; ++gate) {
    UNROLL for (int piece = 0; piece < Ctas; ++piece) {
      const auto pack =
          load_pack<L>(weights + (gate * kPadded + unit) * kPadded + 32 * piece + L * member);
      EACH_LANE factors[gate][piece][l] = pack[l];
    }
    ahead[gate] = length > 0 ? input(step_at(0), gate * Units + inside) : 0;
  }
  sync_cluster();

  KEEP_LOOP for (int done = 0; done < length; ++done) {
    const int now = done % 2, next = 1 - now;
    const bool is_last = done + 1 == length;
    if (done > 0) (arrived + now).wait_for_cluster((done - 1) / 2 % 2);
    if (threadIdx.x == 0 && !is_last) (arrived + next).expect(4 * kPadded);
    float given[Gates], sums[Gates] = {};
    UNROLL for (int gate = 0; gate < Gates; ++gate) {
      given[gate] = ahead[gate];
      ahead[gate] = input(step_at(is_last ? done : done + 1), gate * Units + inside);
    }
    UNROLL for (int piece = 0; piece < Ctas; ++piece) {
      const auto values = load_pack<L>(states + now * kPadded + 32 * piece + L * member);
      UNROLL for (int gate = 0; gate < Gates; ++gate) {
        EACH_LANE sums[gate] += factors[gate][piece][l] * values[l];
      }
    }
    share<8, 1>(sums, sum<float>);
    own = cell(inside, given, sums, 1, own);

    const u32 word = unit < Units ? bits_as<u32>(own.hidden) : 0;
    const u32 words[] = {word, shuffle_word(word, 8), shuffle_word(word, 16),
                         shuffle_word(word, 24)};
    if (const int rank = threadIdx.x % 32; rank < Ctas && !is_last)
      (arrived + next).send(rank, shared_address(states + next * kPadded + unit), words);
    if (member == 0 && unit < Units) store(out + step_at(done) * pitch + unit, own.hidden);
  }
  if (member == 0 && unit < Units) finish_unit(out + unit, pitch, steps, length, own);
}
