#include "hone/backends/cuda/passes/memory.hpp"

#include <algorithm>

#include <set>
#include "hone/base/bytes.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kAlignment = 256;

Size aligned(const Size& bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

size_t host_of(const Program& program, size_t buffer) {
  const auto& alias = program.buffers[buffer].alias;
  return alias ? alias->host : buffer;
}

bool is_in_arena(const Buffer& buffer) {
  return !buffer.alias &&
         (buffer.role == Buffer::Role::Scratch || buffer.role == Buffer::Role::PerShape);
}

struct Use {
  size_t step, buffer;
  bool writes;
};

// A buffer with its aliases, or after the buffers a step's workspace. Only those in the arena have
// a size.
struct Block {
  Size bytes;
  size_t size = 0;
  size_t offset = 0;
  std::vector<size_t> users;  // steps, in order
  std::vector<Use> uses;

  bool lives_with(const Block& other) const {
    return users.front() <= other.users.back() && other.users.front() <= users.back();
  }
  bool overlaps(const Block& other) const {
    return offset < other.offset + other.size && other.offset < offset + size;
  }
};

std::vector<Block> find_blocks(const Program& program, const Sizes& workspaces) {
  std::vector<Block> blocks;
  for (const Buffer& buffer : program.buffers)
    blocks.push_back({is_in_arena(buffer) ? buffer.bytes() : 0});
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const auto add = [&](size_t buffer, bool writes) {
      Block& block = blocks[host_of(program, buffer)];
      block.users.push_back(i);
      block.uses.push_back({i, buffer, writes});
    };
    for (const size_t buffer : program.steps[i].reads) add(buffer, false);
    for (const size_t buffer : program.steps[i].written()) add(buffer, true);
    blocks.push_back({.bytes = workspaces[i], .users = {i}, .uses = {{i, 0, true}}});
  }
  // Per-shape buffers outlive a run.
  for (size_t i = 0; i < program.buffers.size(); ++i) {
    if (program.buffers[i].role == Buffer::Role::PerShape)
      blocks[i].users = {0, std::max<size_t>(program.steps.size(), 1) - 1};
  }
  for (Block& block : blocks) {
    if (!surely(block.bytes == 0))
      block.size = aligned(std::max<int64_t>(block.bytes.hint(), 1)).hint();
  }
  return blocks;
}

// First-fit: each block goes into the lowest gap between those that are live at the same time.
// Returns the size in all.
size_t place_in_order(const std::vector<Block*>& order) {
  std::vector<Block*> placed;  // by offset
  size_t size = 0;
  for (Block* block : order) {
    block->offset = 0;
    for (const Block* other : placed) {
      if (block->lives_with(*other) && block->overlaps(*other))
        block->offset = other->offset + other->size;
    }
    placed.insert(std::ranges::upper_bound(placed, block->offset, {}, &Block::offset), block);
    size = std::max(size, block->offset + block->size);
  }
  return size;
}

// No one order is best for all models, so it tries the largest, the longest-lived and the earliest
// first.
size_t place_tightly(const std::vector<Block*>& by_size) {
  std::vector<std::vector<Block*>> orders{by_size};
  orders.resize(3, std::vector(orders[0]));
  std::ranges::stable_sort(orders[1], std::greater(), [](const Block* b) {
    return b->size * (b->users.back() - b->users.front() + 1);
  });
  std::ranges::stable_sort(orders[2], {}, [](const Block* b) { return b->users.front(); });
  return place_in_order(*std::ranges::min_element(orders, {}, place_in_order));
}

// Where sizes vary, blocks share slots, each as large as its largest block. Which blocks overlap,
// and so the CUDA graph's edges, are then the same at every shape. The slots follow the first
// `start` bytes, and a block's offset counts them from there. `starts` holds where each starts,
// then the end, and gains the new ones.
void place_in_slots(const std::vector<Block*>& by_size, size_t start, Sizes& starts) {
  for (Block* block : by_size) block->size = 1;
  Sizes sizes(place_in_order(by_size));
  std::set<std::pair<size_t, std::string>> seen;
  for (Block* block : by_size) {
    if (seen.emplace(block->offset, block->bytes.text()).second)
      sizes[block->offset] = max_of(sizes[block->offset], block->bytes);
    block->offset += start + starts.size() - 1;
  }

  for (const Size& size : sizes) starts.push_back(starts.back() + aligned(size));
}

bool are_apart(const Buffer& a, const Buffer& b) {
  return a.alias && b.alias &&
         (surely(a.alias->offset + a.bytes() <= b.alias->offset) ||
          surely(b.alias->offset + b.bytes() <= a.alias->offset));
}

// A step waits for those that wrote a range which it uses, or used one that it writes, and for all
// users of the memory that it takes over.
std::vector<std::vector<size_t>> find_waits(const Program& program,
                                            const std::vector<Block>& blocks,
                                            const std::vector<Block*>& placed) {
  const size_t steps = program.steps.size();
  std::vector needs(steps, std::vector<bool>(steps));
  for (const Block& block : blocks) {
    for (const Use& write : block.uses) {
      if (!write.writes) continue;
      for (const Use& other : block.uses) {
        if (other.step != write.step &&
            !are_apart(program.buffers[write.buffer], program.buffers[other.buffer]))
          needs[std::max(write.step, other.step)][std::min(write.step, other.step)] = true;
      }
    }
  }
  for (const Block* later : placed) {
    for (const Block* earlier : placed) {
      if (earlier->users.back() >= later->users.front() || !later->overlaps(*earlier)) continue;
      for (const Use& use : later->uses) {
        for (const size_t user : earlier->users)
          needs[use.step][user] = needs[use.step][user] || use.writes;
      }
    }
  }
  std::vector<std::vector<size_t>> waits(steps);
  for (size_t step = 0; step < steps; ++step) {
    std::vector<bool> implied(steps);
    for (size_t other = step; other-- > 0;) {
      if (!needs[step][other] || implied[other]) continue;
      waits[step].push_back(other);
      implied[other] = true;
      for (size_t i = 0; i < other; ++i) implied[i] = implied[i] || needs[other][i];
    }
    needs[step] = implied;
  }
  return waits;
}

}  // namespace

MemoryPlan plan_memory(const Program& program, const Sizes& workspaces) {
  std::vector<Block> blocks = find_blocks(program, workspaces);
  std::vector<Block*> placed;
  MemoryPlan plan;
  std::vector<size_t> live(program.steps.size() + 1);
  for (Block& block : blocks) {
    if (block.size == 0 || block.users.empty()) continue;
    placed.push_back(&block);
    for (size_t step = block.users.front(); step <= block.users.back(); ++step)
      plan.peak = std::max(plan.peak, live[step] += block.size);
  }
  std::ranges::stable_sort(placed, std::greater(), &Block::size);

  // Blocks of constant size come first, so that the steps which use only those never change.
  std::vector<Block*> constant;
  std::vector<Block*> varying;
  for (Block* block : placed) (block->bytes.constant() ? constant : varying).push_back(block);
  const size_t start = place_tightly(constant);
  Sizes slots{static_cast<int64_t>(start)};
  for (size_t stage = 0; stage <= program.measurements.size(); ++stage) {
    const auto [first, end] = program.steps_of(stage);
    std::vector<Block*> own = varying;
    std::erase_if(own, [&](const Block* block) {
      return block->users.front() < first ||
             (block->users.front() >= end && stage < program.measurements.size());
    });
    place_in_slots(own, start, slots);
    plan.stage_sizes.push_back(slots.back());
  }
  plan.size = slots.back();
  for (size_t i = 0; i < blocks.size(); ++i) {
    const size_t offset = blocks[i].offset;
    (i < program.buffers.size() ? plan.offsets : plan.workspaces)
        .push_back(offset < start ? static_cast<int64_t>(offset) : slots[offset - start]);
  }
  plan.waits = find_waits(program, blocks, placed);
  return plan;
}

std::vector<void*> buffer_addresses(const Program& program, const MemoryPlan& plan, Point& point,
                                    void* arena,
                                    const std::function<void*(size_t buffer)>& outside) {
  std::vector<void*> all(program.buffers.size());
  for (size_t i = 0; i < all.size(); ++i) {
    if (program.buffers[i].alias) continue;
    all[i] = is_in_arena(program.buffers[i]) ? static_cast<char*>(arena) + plan.offsets[i].at(point)
                                             : outside(i);
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (const auto& alias = program.buffers[i].alias)
      all[i] = static_cast<char*>(all[alias->host]) + alias->offset.at(point);
  }
  return all;
}

bool may_overwrite(const Program& program, const MemoryPlan& plan, const std::string& input,
                   const std::string& output) {
  const auto has = [&](const std::vector<size_t>& buffers, Buffer::Role role,
                       const std::string& name) {
    return std::ranges::any_of(buffers, [&](size_t i) {
      const Buffer& buffer = program.buffers[host_of(program, i)];
      return buffer.role == role && buffer.name == name;
    });
  };
  for (size_t writer = 0; writer < program.steps.size(); ++writer) {
    if (!has(program.steps[writer].written(), Buffer::Role::Output, output)) continue;
    std::vector<bool> ended(program.steps.size());
    for (size_t step = program.steps.size(); step-- > 0;) {
      if (!ended[step] && has(program.steps[step].reads, Buffer::Role::Input, input)) return false;
      if (step != writer && !ended[step]) continue;
      for (const size_t before : plan.waits[step]) ended[before] = true;
    }
  }
  return true;
}

}  // namespace hone::compiler
