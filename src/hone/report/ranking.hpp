#pragma once

#include "hone/report/results.hpp"

namespace hone {

struct Limits {
  /// For the 99th percentile, in milliseconds.
  std::optional<double> latency;
  std::optional<int64_t> memory;

  bool stated() const { return latency || memory; }
};

/// A narrower type must be this much faster to be worth its error; less is noise.
inline constexpr double kWorthwhile = 1.03;

/// Marks the verified results that no other beats in both latency and throughput.
void mark_front(Results& results);
/// Marks the front, and of the verified results within the limits the one with the most
/// throughput. Returns that one, or null.
const Result* rank(Results& results, const Limits& limits);

}  // namespace hone
