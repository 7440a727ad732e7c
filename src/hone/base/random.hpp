#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>

namespace hone {

/// Seeded numbers that are the same with every standard library, which its distributions are not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// In [0, 1).
  double uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  /// In [0, bound).
  uint64_t below(uint64_t bound) { return engine_() % bound; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace hone
