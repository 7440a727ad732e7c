#pragma once

#include "hone/backends/cuda/kernels/families.hpp"

namespace hone::compiler {

/// Whether attention_sm90.cuh takes these heads and this GPU.
bool suits_short_attention(const Request& request);
/// Its candidates for a rung of heads, queries and keys; none past 256 keys.
std::vector<Candidate> short_attention_candidates(const Request& request, const Shape& rung);

/// Keys that vary are tuned in steps of this many, up to the most that one pass holds.
inline constexpr int64_t kKeyStep = 32;
inline constexpr int64_t kMostShortKeys = 256;

}  // namespace hone::compiler
