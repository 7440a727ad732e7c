#pragma once

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

/// Non-maximum suppression. A row is one class of one sample.
struct Suppression {
  ArrayPtr boxes;   ///< [sample, box, 4]
  ArrayPtr scores;  ///< [row, box]
  ArrayPtr order;   ///< [row, rank]: the boxes from the best on.
  Size most;        ///< To keep in a row.
  /// Scalars, or null.
  ArrayPtr most_overlap, least_score;
  /// Whether a box is its centre and sides, and not two corners.
  bool has_centres = false;
};

/// As [row, most], in int32: the boxes that stay, from the best on and counted from 1, then zeros.
ArrayPtr suppress_overlaps(const Suppression& given);

}  // namespace hone::compiler
