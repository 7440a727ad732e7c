#pragma once

// What the two kinds of matvec kernel share: all but the multiplying.

#include "hone/backends/cuda/codegen/generate.hpp"
#include "hone/backends/cuda/ir/matvec.hpp"
#include "hone/backends/cuda/kernels/own_candidates.hpp"

namespace hone::compiler {

/// One or two matvecs of the same rows, and the result that is made of them. Their kernel has a
/// `matvec` of matvec.cuh or warp_matvec.cuh, and the `row` and `column` that a thread finishes.
/// This lives within the result, and so must not own that.
class FusedMatvec {
 public:
  FusedMatvec(const ArrayPtr& result, const Arrays& matvecs);

  const Matvec& first() const { return *matvecs_[0]; }
  const std::vector<std::shared_ptr<const Matvec>>& all() const { return matvecs_; }
  int64_t count() const { return std::ssize(matvecs_); }
  int64_t rows() const { return first().rows->shape[0].pinned(); }
  int64_t depth() const { return first().rows->shape[1].pinned(); }
  int64_t columns() const { return columns_; }

  /// 8 elements of a row: the `round`th piece that a thread has of it, if that `exists`.
  struct Piece {
    int64_t row, round;
    Index first;
    Scalar exists;
  };
  /// Waits for the kernel before, and then gives a line for each of this thread's pieces. `members`
  /// threads share a row. `before` comes between the two.
  void write_rows(KernelWriter& writer, int64_t members, const std::function<void()>& before,
                  const std::function<std::string(const Piece&, const Scalar&)>& take) const;
  /// Multiplies, finishes and stores.
  Draft finish(KernelWriter& writer, const Kernel& kernel, const std::string& header) const;

 private:
  Coordinates place_in(const Array& x) const;

  std::weak_ptr<Array> result_;
  std::vector<std::weak_ptr<Array>> sums_;
  std::vector<std::shared_ptr<const Matvec>> matvecs_;
  int64_t columns_;
};

/// The most promising first. Any matvec suits tensor cores.
std::vector<OwnCandidate> tensor_core_matvecs(const FusedMatvec& fused, const Target& target);
/// Only for one row, and plain weights that fit the GPU's registers.
std::vector<OwnCandidate> warp_matvecs(const FusedMatvec& fused, const Target& target);

}  // namespace hone::compiler
