#pragma once

// A matvec is a matmul of a few rows with constant weights, in a decoder's step. Its kernel works
// out the rows itself, with the norm before it, and does the pointwise work after it.

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

inline constexpr int64_t kMostMatvecRows = 4;
/// The rows lie in shared memory, of which every GPU has this much for them.
inline constexpr int64_t kMostMatvecElements = 44 << 10;

/// See Encoding in matvec.cuh.
struct WeightEncoding {
  bool operator==(const WeightEncoding&) const = default;
  /// The weights in 16 bytes.
  int64_t piece() const { return format == "Plain" ? 8 : (format == "Int4" ? 32 : 16); }

  std::string format = "Plain";
  int64_t block = 1, zero = 0;
};

struct Matvec {
  ArrayPtr rows;     ///< [rows, K], in 16 bits.
  ArrayPtr weights;  ///< In memory: plain ones a column after a column, and others packed.
  ArrayPtr scales;   ///< Null for plain weights.
  WeightEncoding encoding;
};

/// Whether a matvec takes so many rows of `depth` elements.
constexpr bool suits_matvec(int64_t rows, int64_t depth, int64_t piece) {
  return rows <= kMostMatvecRows && depth % piece == 0 && rows * depth <= kMostMatvecElements;
}
/// `x` times weights of so many columns. The matvec's rows are filled in.
ArrayPtr matvec_array(const ArrayPtr& x, int64_t columns, Matvec matvec);

}  // namespace hone::compiler
