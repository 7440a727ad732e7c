#pragma once

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// The landmarks of a squeeze-and-excitation block. Between one and the next lie only reshapes and
/// pointwise arrays, and the gates are repeated for each pixel.
struct Excitation {
  ArrayPtr image;  ///< [sample, channel, ...]
  ArrayPtr sums;   ///< Over its pixels.
  /// Contractions with a row for each sample: to the hidden units, and back to the channels.
  ArrayPtr reducing, expanding;
  ArrayPtr gates;
  ArrayPtr result;  ///< Of the image's shape.
};

/// An array with the block's results, which one kernel writes; or null where separate ones are
/// faster. `operands` are all that the block reads besides its image and its two matrices.
ArrayPtr excitation_array(const Excitation& block, Arrays operands, const Target& target);

}  // namespace hone::compiler
