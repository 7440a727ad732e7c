#include "hone/backends/cuda/exec/preparation.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "hone/backends/cuda/exec/plan.hpp"
#include "hone/base/bytes.hpp"
#include "hone/base/hash.hpp"

namespace hone::cuda {
namespace {

using Role = compiler::Buffer::Role;

// Smaller buffers lie together in one block of their plan's.
constexpr size_t kSharedFrom = 64 << 10;

// By buffer: equal for those that the same kernels compute from the same weights.
std::map<size_t, std::string> content_keys(const Program& program) {
  std::map<size_t, std::string> keys;
  for (const Step& step : program.preparation) {
    Hasher hasher;
    hasher.add(step.kernel.source)
        .add(fmt::format("{} {} {}", pinned(step.kernel.numbers), step.kernel.blocks.pinned(),
                         pinned(program.buffers[step.writes].shape)));
    for (const size_t buffer : step.kernel.buffers)
      hasher.add(program.buffers[buffer].role == Role::Prepared ? keys[buffer]
                                                                : program.buffers[buffer].name);
    keys[step.writes] = hasher.hex();
  }
  return keys;
}

void run_steps(EngineResources& resources, const Program& program, const std::vector<Step>& steps,
               const std::vector<std::shared_ptr<void>>& resident) {
  const std::vector<Method> methods = methods_at_once(resources, program, steps);
  std::vector<uint32_t> flags(program.guards.size());
  const Buffer device_flags = resources.device->allocate(flags.size() * sizeof(uint32_t));
  std::vector<void*> buffers;
  for (size_t i = 0; i < resident.size(); ++i)
    buffers.push_back(program.buffers[i].role == Role::Flags ? device_flags.data()
                                                             : resident[i].get());
  const auto stream = resources.device->create_stream();
  stream->copy(device_flags.data(), flags.data(), device_flags.size);
  Point point;
  for (size_t i = 0; i < steps.size(); ++i)
    methods[i].bind(steps[i], {point, buffers}).run(native(*stream));
  stream->copy(flags.data(), device_flags.data(), device_flags.size);
  stream->synchronize();
  if (const auto set = std::ranges::find(flags, 1); set != flags.end())
    throw guard_error(program.guards[set - flags.begin()]);
}

}  // namespace

size_t run_preparation(EngineResources& resources, const Program& program,
                       std::vector<std::shared_ptr<void>>& resident) {
  const std::map<size_t, std::string> keys = content_keys(program);
  std::set<size_t> kept;
  for (const auto* steps : {&program.per_shape, &program.steps}) {
    for (const Step& step : *steps) kept.insert(step.reads.begin(), step.reads.end());
  }

  // From the last step back: what a shared buffer was made from is not needed again.
  std::set<size_t> wanted = kept;
  std::set<size_t> fresh;
  std::vector<Step> steps;
  for (const Step& step : std::views::reverse(program.preparation)) {
    if (!wanted.contains(step.writes)) continue;
    if (!fresh.contains(step.writes)) {
      resident[step.writes] = resources.find_prepared(keys.at(step.writes));
      if (resident[step.writes]) continue;
    }
    fresh.insert(step.writes);
    wanted.insert(step.reads.begin(), step.reads.end());
    steps.push_back(step);
  }
  if (steps.empty()) return 0;
  std::ranges::reverse(steps);

  size_t own_bytes = 0;
  size_t block_size = 0;
  std::map<size_t, size_t> offsets;
  for (const size_t buffer : fresh) {
    const size_t size =
        round_up(program.buffers[buffer].bytes().pinned(), EngineResources::kAlignment);
    if (size < kSharedFrom) {
      offsets[buffer] = std::exchange(block_size, block_size + size);
      continue;
    }
    resident[buffer] = resources.device->allocate(size).memory;
    own_bytes += kept.contains(buffer) ? size : 0;
  }
  const Buffer block = resources.device->allocate(block_size);
  for (const auto& [buffer, offset] : offsets)
    resident[buffer] = {block.memory, static_cast<char*>(block.data()) + offset};

  run_steps(resources, program, steps, resident);
  for (const auto& [buffer, key] : keys) {
    if (!kept.contains(buffer)) resident[buffer].reset();
    if (resident[buffer] && !offsets.contains(buffer))
      resources.share_prepared(key, resident[buffer]);
  }
  return own_bytes + block_size;
}

}  // namespace hone::cuda
