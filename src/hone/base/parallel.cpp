#include "hone/base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "hone/base/option.hpp"
#include "hone/base/os/platform.hpp"

namespace hone {
namespace {

void run_all(size_t count, const std::function<void(size_t)>& work, size_t threads,
             bool background) {
  std::atomic<size_t> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto drain = [&, spelling = current_spelling()] {
    const SpellingScope words(spelling);
    for (size_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
        next = count;
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    const size_t wanted = std::min(count, threads > 0 ? threads : core_count());
    for (size_t i = background ? 0 : 1; i < wanted; ++i) {
      helpers.emplace_back([&] {
        if (background) lower_thread_priority();
        drain();
      });
    }
    if (!background) drain();
  }
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace

void parallel_for(size_t count, const std::function<void(size_t)>& work, size_t threads) {
  run_all(count, work, threads, false);
}

void parallel_for_in_background(size_t count, const std::function<void(size_t)>& work) {
  run_all(count, work, 0, true);
}

}  // namespace hone
