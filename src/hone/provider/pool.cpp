#include "hone/provider/pool.hpp"

#include <algorithm>
#include <bit>

#include "hone/base/bytes.hpp"
#include "hone/base/error.hpp"

namespace hone::provider {
namespace {

// How many blocks of one size may wait for the GPU before the host does.
constexpr size_t kMostWaiting = 2;

// Four sizes to each doubling, so that tensors of varying shapes share blocks.
size_t size_class(size_t size) {
  return round_up(std::max<size_t>(size, 1), std::max<size_t>(std::bit_floor(size) / 4, 256));
}

}  // namespace

std::optional<Pool::Block> Pool::take_free(size_t size) {
  const std::scoped_lock lock(mutex_);
  std::deque<Block>& blocks = free_[size];
  auto found = std::ranges::find_if(blocks, [](const Block& block) {
    return std::ranges::all_of(block.uses, [](const auto& use) { return use.second->reached(); });
  });
  if (found == blocks.end() && blocks.size() < kMostWaiting) return std::nullopt;
  if (found == blocks.end()) found = blocks.begin();
  Block block = std::move(*found);
  blocks.erase(found);
  return block;
}

void* Pool::allocate(size_t size) {
  size = size_class(size);
  Block block = take_free(size).value_or(Block());
  for (const auto& [stream, end] : block.uses) end->synchronize();
  block.uses.clear();
  try {
    if (!block.memory.memory) block.memory = source_(size);
  } catch (const Error&) {
    trim();
    block.memory = source_(size);
  }
  void* address = block.memory.data();
  const std::scoped_lock lock(mutex_);
  used_[reinterpret_cast<uintptr_t>(address)] = std::move(block);
  return address;
}

void Pool::release(void* address) {
  const std::scoped_lock lock(mutex_);
  if (auto entry = used_.extract(reinterpret_cast<uintptr_t>(address)))
    free_[entry.mapped().memory.size].push_back(std::move(entry.mapped()));
}

void Pool::trim() {
  decltype(free_) spare;
  {
    const std::scoped_lock lock(mutex_);
    spare.swap(free_);
  }
  for (const auto& [size, blocks] : spare) {
    for (const Block& block : blocks) {
      for (const auto& [stream, end] : block.uses) end->synchronize();
    }
  }
}

// ONNX Runtime lays several tensors out in one block.
Pool::Block* Pool::block_at(const void* address) {
  const auto place = reinterpret_cast<uintptr_t>(address);
  auto entry = used_.upper_bound(place);
  if (entry == used_.begin()) return nullptr;
  --entry;
  return place - entry->first < entry->second.memory.size ? &entry->second : nullptr;
}

void Pool::note_use(const void* address, void* stream, const std::shared_ptr<const Event>& end) {
  const std::scoped_lock lock(mutex_);
  Block* block = block_at(address);
  if (block == nullptr) return;
  std::erase_if(block->uses,
                [&](const auto& use) { return use.first != stream && use.second->reached(); });
  block->uses[stream] = end;
}

void Pool::await_uses(const void* address) {
  decltype(Block::uses) uses;
  {
    const std::scoped_lock lock(mutex_);
    if (const Block* block = block_at(address)) uses = block->uses;
  }
  for (const auto& [stream, end] : uses) end->synchronize();
}

}  // namespace hone::provider
