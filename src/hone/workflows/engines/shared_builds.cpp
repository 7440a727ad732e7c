#include "hone/workflows/engines/shared_builds.hpp"

#include "hone/base/option.hpp"

namespace hone {
namespace {

Conversion copy_of(const Conversion& x) {
  return {
      {x.model.clone(), x.precision, x.timing_only, x.steered, x.learned_from, x.scales_verified},
      x.recipe,
      x.findings,
      x.reserves,
      x.last_search,
      x.remeasured};
}

}  // namespace

Conversion SharedBuilds::convert(Workload& workload, const ConvertOptions& options,
                                 const Target& target) {
  // BF16's depends on the builder. What 8 bits give is small, and what FP16 gives may not be.
  constexpr uint64_t kMostWeightBytes = 256 << 20;
  const bool is_kept = is_8bit(options.precision) ||
                       (options.precision == Precision::Fp16 &&
                        count_weights(*workload.model().graph).bytes <= kMostWeightBytes);
  if (!keeps_ || !is_kept) return convert_model(workload, options, target);
  const std::tuple key(options.precision, options.weights, target.gpu, target.half_scales,
                       target.checked);
  auto found = conversions_.find(key);
  if (found == conversions_.end())
    found = conversions_.emplace(key, convert_model(workload, options, target)).first;
  return copy_of(found->second);
}

Blob SharedBuilds::apart(const std::function<Blob()>& build) {
  turn.unlock();
  const std::shared_ptr<void> back(nullptr, [&](void*) { turn.lock(); });
  let_next_start();
  return build();
}

void SharedBuilds::let_next_start() {
  const std::scoped_lock lock(mutex_);
  if (leading_ == std::this_thread::get_id()) leading_ = {};
  started_.notify_all();
}

void SharedBuilds::overlap(const std::vector<std::function<void()>>& jobs) {
  std::vector<std::exception_ptr> errors(jobs.size());
  {
    std::vector<std::jthread> threads;
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < jobs.size(); ++i) {
      const auto work = [&, i, spelling = current_spelling()] {
        const SpellingScope words(spelling);
        try {
          jobs[i]();
        } catch (...) {
          errors[i] = std::current_exception();
        }
        let_next_start();
      };
      leading_ = threads.emplace_back(work).get_id();
      started_.wait(lock, [&] { return leading_ == std::thread::id(); });
    }
  }
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace hone
