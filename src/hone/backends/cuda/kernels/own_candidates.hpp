#pragma once

// Autotuning for a kernel that has no plain form, and whose variants are checked against each
// other.

#include "hone/backends/cuda/codegen/generate.hpp"

namespace hone::compiler {

struct OwnCandidate {
  std::string label;
  std::function<Draft()> draft;
};

struct OwnProblem {
  std::string kind;  ///< See Problem.
  DType type;        ///< Of the operands.
  Size flops;
  std::vector<OwnCandidate> others;
};

/// Has the array's own kernel compete with these, if the target is tuned at all.
void offer_candidates(const ArrayPtr& array, OwnProblem problem, const Target& target);

}  // namespace hone::compiler
