#pragma once

#include <map>

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"
#include "hone/backends/cuda/lower/guards.hpp"
#include "hone/backends/cuda/passes/fusion.hpp"
#include "hone/backends/cuda/passes/twins.hpp"

namespace hone::compiler {

/// The model's outputs on their way from arrays to a program.
struct Compilation {
  Target target;
  GuardSites guard_sites;
  /// By name; after claim_outputs(), the stored arrays that are the caller's memory.
  std::map<std::string, ArrayPtr> outputs;
  /// What the host reads and what it writes at each of the program's measurements.
  std::vector<std::pair<Arrays, Arrays>> measured;
  Twins twins;
  Program program;

  Arrays roots() const;
};

/// An output that is all of a stored array, in the right order, needs no copy.
void claim_outputs(Compilation& compilation);
/// Makes a step of each stored array: its plain kernel and, for a contraction, its tuning problem.
void schedule(Compilation& compilation);

}  // namespace hone::compiler
