#pragma once

#include <cstdint>
#include <vector>

#include "hone/base/error.hpp"
#include "hone/base/random.hpp"

namespace hone {

struct Sampling {
  /// 0 always takes the best token.
  double temperature = 0;
  /// Draw among this many best tokens; 0 is all.
  int64_t top_k = 0;
  /// Then among the fewest whose probabilities reach this.
  double top_p = 1;
  uint64_t seed = 0;
};

/// Throws if a field is out of its range.
void check_sampling(const Sampling& sampling);
/// The error for logits that no token can be chosen by.
Error logits_not_finite();
/// Throws if a logit is NaN, or none is finite.
int64_t sample_token(const std::vector<float>& logits, const Sampling& sampling, Random& random);

}  // namespace hone
