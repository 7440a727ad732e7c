// All steps of one sample and direction of a recurrent layer, by one CTA. Its state stays in shared
// memory in FP32, and so do as many of the weights as fit; the rest come from L2 at each step. A
// thread takes a row of the weights, which is one gate of one unit.

#pragma once

struct State {
  float hidden, memory;
};

// Writes what follows a unit's steps: zeros for those that it has not taken, and its last state.
template <class T>
DEVICE void finish_unit(T* out, i64 pitch, int steps, int length, State last) {
  for (int step = length; step < steps; ++step) store(out + step * pitch, 0.F);
  store(out + steps * pitch, length > 0 ? last.hidden : 0);
  store(out + (steps + 1) * pitch, length > 0 ? last.memory : 0);
}

// The weights lie in pieces of 16 bytes, of which the first `Cached` of each row go to shared
// memory. With `Resets`, those of the last gate multiply what `reset` gives. `out` gets a row of
// `Units` for each step, `pitch` apart, then the last hidden state and the last memory. Steps from
// `length` on give zeros.
template <int Threads, int Units, int Rows, int Cached, bool Resets, class T, class Start,
          class Input, class Cell, class Reset>
DEVICE void recur(const T* weights, T* out, i64 pitch, int steps, int length, bool backwards,
                  Start start, Input input, Cell cell, Reset reset) {
  constexpr int L = 16 / sizeof(T), kPieces = (Units + L - 1) / L, kPadded = kPieces * L,
                kAllRows = (Rows + 3) / 4 * 4;
  float* const hidden = reinterpret_cast<float*>(shared_memory());
  float* const memory = hidden + kPadded;
  float* const after_reset = memory + kPadded;
  float* const given = after_reset + kPadded;
  float* const recurrent = given + kAllRows;
  Pack<T, L>* const near = reinterpret_cast<Pack<T, L>*>(recurrent + kAllRows);
  const Pack<T, L>* const far = reinterpret_cast<const Pack<T, L>*>(weights);

  for (int i = threadIdx.x; i < Cached * Rows; i += Threads) near[i] = far[i];
  for (int unit = threadIdx.x; unit < kPadded; unit += Threads) {
    const State first = unit < Units ? start(unit) : State{};
    hidden[unit] = first.hidden, memory[unit] = first.memory, after_reset[unit] = 0;
  }

  const auto multiply = [&](int step, int first, int end, const float* vector) {
    __syncthreads();
    KEEP_LOOP for (int row = first + threadIdx.x; row < end; row += Threads) {
      const float own = input(step, row);
      float sums[4] = {};
      const auto add = [&](const Pack<T, L> factors, int piece) {
        const Pack<float, L> values = load_pack<L>(vector + piece * L);
        EACH_LANE sums[l % 4] += factors[l] * values[l];
      };
      UNROLL_BY_4 for (int piece = Cached; piece < kPieces; ++piece)
          add(far[piece * Rows + row], piece);
      UNROLL_BY_4 for (int piece = 0; piece < Cached; ++piece) add(near[piece * Rows + row], piece);
      given[row] = own, recurrent[row] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    __syncthreads();
  };

  KEEP_LOOP for (int done = 0; done < length; ++done) {
    const int step = backwards ? length - 1 - done : done;
    multiply(step, 0, Resets ? Rows - Units : Rows, hidden);
    if constexpr (Resets) {
      for (int unit = threadIdx.x; unit < Units; unit += Threads)
        after_reset[unit] =
            reset(unit, given + unit, recurrent + unit, Units, {hidden[unit], memory[unit]});
      multiply(step, Rows - Units, Rows, after_reset);
    }
    for (int unit = threadIdx.x; unit < Units; unit += Threads) {
      const State next =
          cell(unit, given + unit, recurrent + unit, Units, {hidden[unit], memory[unit]});
      hidden[unit] = next.hidden, memory[unit] = next.memory;
      store(out + step * pitch + unit, next.hidden);
    }
  }

  for (int unit = threadIdx.x; unit < Units; unit += Threads)
    finish_unit(out + unit, pitch, steps, length, {hidden[unit], memory[unit]});
}
