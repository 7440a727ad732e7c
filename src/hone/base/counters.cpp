#include "hone/base/counters.hpp"

#include <array>
#include <atomic>

namespace hone {
namespace {

std::array<std::atomic<uint64_t>, static_cast<size_t>(Counter::Count)> totals;

}  // namespace

void add_to_counter(Counter counter, uint64_t amount) {
  totals.at(static_cast<size_t>(counter)) += amount;
}

}  // namespace hone

uint64_t hone_counter(hone::Counter counter) {
  return hone::totals.at(static_cast<size_t>(counter));
}
