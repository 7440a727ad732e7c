#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "hone/precision/conversion.hpp"

namespace hone {

/// Lets several builds of one workload and one job, in any precisions and on any back ends, share
/// their conversions and run on threads of their own. They take turns at all but the back end's
/// build, which does not touch the workload.
class SharedBuilds {
 public:
  /// convert_model(), or a copy of what that gave for an equal target. For one who has the turn.
  Conversion convert(Workload& workload, const ConvertOptions& options, const Target& target);
  /// Gives up the turn for as long as `build` takes.
  Blob apart(const std::function<Blob()>& build);
  /// Runs the jobs on a thread each. One starts when that before it is building, or has ended.
  void overlap(const std::vector<std::function<void()>>& jobs);

  /// With `keeps`, conversions are kept for later builds.
  explicit SharedBuilds(bool keeps = false) : keeps_(keeps) {}

  std::mutex turn;

 private:
  void let_next_start();

  std::map<std::tuple<Precision, DType, bool, bool, bool>, Conversion> conversions_;
  bool keeps_;
  std::mutex mutex_;
  std::condition_variable started_;
  std::thread::id leading_;  // the thread that the next waits for
};

}  // namespace hone
