#pragma once

#include <cstddef>
#include <functional>

namespace hone {

/// Calls `work(i)` for every i below `count`, on up to `threads` threads (0: one per core).
/// Rethrows the exception of the lowest index that threw one.
void parallel_for(size_t count, const std::function<void(size_t)>& work, size_t threads = 0);
/// The same on a thread for each core, which give way to the caller's other threads.
void parallel_for_in_background(size_t count, const std::function<void(size_t)>& work);

}  // namespace hone
