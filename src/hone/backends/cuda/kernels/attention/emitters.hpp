#pragma once

#include "hone/backends/cuda/kernels/families.hpp"

namespace hone::compiler {

/// Whether flash_sm90.cuh takes these operands and this GPU.
bool suits_flash_attention(const Request& request);
/// Its candidates for a rung of heads, queries and keys.
std::vector<Candidate> flash_attention_candidates(const Request& request, const Shape& rung);

/// Whether attention_sm90.cuh takes them too.
bool suits_short_attention(const Request& request);
/// Its candidates for a rung of heads, queries and keys; none past 256 keys.
std::vector<Candidate> short_attention_candidates(const Request& request, const Shape& rung);

/// The map of q, k or v, for loads of so many bytes and tokens.
TensorMap map_of_heads(KernelWriter& writer, const ArrayPtr& x, int64_t span, int64_t tokens);
/// The lambda that turns the scores of neighbouring keys into logits. Returns how many it takes at
/// once.
int64_t write_mask(KernelWriter& writer, const Array& array);
/// The lambda that gives the output scale of a head's feature.
void write_gain(KernelWriter& writer, const Array& array);

/// Those of few_queries.cuh for a rung, which need no Hopper.
std::vector<Candidate> few_queries_candidates(const Request& request, const Shape& rung);
/// The same for a bucket that deals its keys out to clusters at every rung.
std::vector<Candidate> few_queries_in_clusters(const Request& request);
inline constexpr int64_t kFewQueries = 4;
/// Attention for one query and its output projection as one kernel, which gives each head's share
/// of the result: [batch, heads, columns], typed as `weights`, which lie a column after a column.
ArrayPtr projected_heads(const ArrayPtr& attention, const ArrayPtr& weights, const Target& target);

/// Keys that vary are tuned in steps of this many, up to the most that one pass holds.
inline constexpr int64_t kKeyStep = 32;
inline constexpr int64_t kMostShortKeys = 256;

}  // namespace hone::compiler
