#pragma once

#include "hone/backends/cuda/ir/program.hpp"

namespace hone::compiler {

/// Where a program's scratch and per-shape buffers lie in one block of memory, the arena, and what
/// that means for the order of its steps.
struct MemoryPlan {
  Size size;
  /// For each stage, the part of that which it needs. No later stage's sizes have a part in it.
  Sizes stage_sizes;
  /// At the hints, the most bytes that are in use at once, which no plan can go below.
  size_t peak = 0;
  Sizes offsets;     ///< By buffer.
  Sizes workspaces;  ///< By step.
  /// For each step, those that must end before it starts, without any that follow from the others.
  std::vector<std::vector<size_t>> waits;
};

/// `workspaces` holds the bytes that each step needs while it runs.
MemoryPlan plan_memory(const Program& program, const Sizes& workspaces);

/// The address of each buffer. `outside` gives those that are neither in the arena nor aliases.
std::vector<void*> buffer_addresses(const Program& program, const MemoryPlan& plan, Point& point,
                                    void* arena,
                                    const std::function<void*(size_t buffer)>& outside);

/// Whether every step that reads the input has ended before any writes the output, so that the two
/// may be the same memory.
bool may_overwrite(const Program& program, const MemoryPlan& plan, const std::string& input,
                   const std::string& output);

}  // namespace hone::compiler
