#include "hone/backends/cuda/passes/alias.hpp"

#include <algorithm>

namespace hone::compiler {
namespace {

// Kernels load up to 16 bytes at once.
constexpr int64_t kAlignment = 16;

size_t host_of(const Program& program, size_t buffer) {
  const auto& alias = program.buffers[buffer].alias;
  return alias ? alias->host : buffer;
}

bool can_alias(const Program& program, size_t copy) {
  const Step& step = program.steps[copy];
  std::set<size_t> parts;
  for (const auto& [part, offset] : step.copies) {
    const Buffer& buffer = program.buffers[part];
    if (buffer.role != Buffer::Role::Scratch || buffer.alias ||
        offset.alignment() % kAlignment != 0 || !parts.insert(part).second)
      return false;
  }
  // A scatter is the step after its copy, and changes what later readers of the part would find.
  const auto later = std::span(program.steps).subspan(copy + 1);
  if (later.empty() || later[0].writes != step.writes) return true;
  return std::ranges::none_of(later, [&](const Step& other) {
    return std::ranges::any_of(other.reads,
                               [&](size_t read) { return parts.contains(host_of(program, read)); });
  });
}

}  // namespace

void alias_buffers(Program& program) {
  if (!program.measurements.empty())
    return;  // a part may be written before the size of the whole is known
  for (size_t i = 0; i < program.steps.size(); ++i) {
    Step& step = program.steps[i];
    if (!step.copies.empty() && !can_alias(program, i)) step.copies.clear();
    for (const auto& [part, offset] : step.copies) {
      for (Buffer& buffer : program.buffers) {
        if (buffer.alias && buffer.alias->host == part)
          buffer.alias = {step.writes, buffer.alias->offset + offset};
      }
      program.buffers[part].alias = {step.writes, offset};
    }
  }
  std::erase_if(program.steps, [](const Step& step) { return !step.copies.empty(); });
}

}  // namespace hone::compiler
