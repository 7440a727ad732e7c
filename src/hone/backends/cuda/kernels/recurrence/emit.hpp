#pragma once

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// What a cell is given for one of its units, at one step.
struct CellInputs {
  Index direction, unit;
  /// By gate: the part that comes from the input, and the part that comes from the state.
  Scalars given, recurrent;
  Scalar hidden, memory;  ///< Of the step before.
};

/// The steps of an LSTM, a GRU or a plain RNN, once the inputs have been multiplied by their
/// weights.
struct Recurrence {
  ArrayPtr given;    ///< [step, sample, direction, gate * unit]
  ArrayPtr weights;  ///< [direction, gate * unit, unit]
  /// [direction, sample, unit], or null for zeros.
  ArrayPtr hidden, memory;
  ArrayPtr lengths;  ///< By sample, or null.
  /// Whether the last direction goes from the end to the start.
  bool reverses = false;
  /// Gives the hidden state and the memory.
  std::function<std::pair<Scalar, Scalar>(KernelWriter&, const CellInputs&)> cell;
  /// If set, the last gate's weights multiply this in place of the hidden state. It may use the
  /// other gates.
  std::function<Scalar(KernelWriter&, const CellInputs&)> reset;
  /// What those two read.
  Arrays sources;
};

/// As [step, direction, sample, unit]: the hidden states, and after them the last one and the last
/// memory.
ArrayPtr recur(Recurrence given, const Target& target);

}  // namespace hone::compiler
