#include "hone/runtime/decoding/sampler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "hone/base/option.hpp"

namespace hone {

void check_sampling(const Sampling& sampling) {
  if (!(sampling.temperature >= 0) || sampling.top_k < 0 || !(sampling.top_p > 0) ||
      sampling.top_p > 1) {
    throw bad_input("the sampling's settings are out of range",
                    fmt::format("give {} and {} from 0, and {} above 0 and up to 1",
                                "temperature"_option, "top_k"_option, "top_p"_option));
  }
  if (sampling.temperature == 0 && (sampling.top_k > 1 || sampling.top_p < 1)) {
    throw bad_input(fmt::format("{} and {} are for drawing tokens, and the best is always taken",
                                "top_k"_option, "top_p"_option),
                    fmt::format("give a {} above 0", "temperature"_option));
  }
}

Error logits_not_finite() {
  return failure("the decoder's logits are not finite",
                 fmt::format("build it in a wider {}", "precision"_option));
}

int64_t sample_token(const std::vector<float>& logits, const Sampling& sampling, Random& random) {
  const auto best = std::ranges::max_element(logits);
  if (std::ranges::any_of(logits, [](float x) { return std::isnan(x); }) || !std::isfinite(*best))
    throw logits_not_finite();
  if (sampling.temperature == 0) return best - logits.begin();

  std::vector<int64_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const int64_t count =
      std::min(sampling.top_k > 0 ? sampling.top_k : INT64_MAX, std::ssize(tokens));
  if (count < std::ssize(tokens) || sampling.top_p < 1) {
    std::ranges::partial_sort(tokens, tokens.begin() + count, {},
                              [&](int64_t token) { return std::pair(-logits[token], token); });
  }
  std::vector<double> sums(count);
  for (int64_t i = 0; i < count; ++i)
    sums[i] =
        (i > 0 ? sums[i - 1] : 0) + std::exp((logits[tokens[i]] - *best) / sampling.temperature);
  const double whole = *std::ranges::lower_bound(sums, sampling.top_p * sums.back());
  return tokens[std::ranges::upper_bound(sums, random.uniform() * whole) - sums.begin()];
}

}  // namespace hone
