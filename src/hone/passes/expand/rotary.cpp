// Rotary embedding, and the layout of heads that it shares with attention.

#include "hone/passes/expand/builder.hpp"

namespace hone::expand {
namespace {

Values standard_rotary(const Builder& b) {
  const auto table = [&](size_t i) { return b[3] != nullptr ? b("Gather", {b[i], b[3]}) : b[i]; };
  const int64_t heads = b.integer("num_heads");
  const bool packed = rank_of(b[0]) == 3;
  if (packed ? heads <= 0 : rank_of(b[0]) != 4) return {};
  Value* y = rotate(b, packed ? split_heads(b, b[0], heads) : b[0], table(1), table(2),
                    b.integer("interleaved") != 0, b.integer("rotary_embedding_dim") == 0);
  return {packed ? merge_heads(b, y) : y};
}

}  // namespace

Value* split_heads(const Builder& b, Value* x, int64_t heads) {
  return b.transpose(b.reshape(x, {0, 0, heads, -1}), {0, 2, 1, 3});
}

Value* merge_heads(const Builder& b, Value* x) {
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {0, 0, -1});
}

Value* rotate(const Builder& b, Value* x, Value* cosines, Value* sines, bool interleaved,
              bool whole) {
  Value* half = b.size(cosines, -1);
  Value* end = b.add(half, half);
  Value* first =
      interleaved ? b.slice(x, 3, b.list({0}), end, 2) : b.slice(x, 3, b.list({0}), half);
  Value* second = interleaved ? b.slice(x, 3, b.list({1}), end, 2) : b.slice(x, 3, half, end);
  cosines = b.unsqueeze(cosines, {1});
  sines = b.unsqueeze(sines, {1});
  Values parts{b("Sub", {b("Mul", {first, cosines}), b("Mul", {second, sines})}),
               b("Add", {b("Mul", {second, cosines}), b("Mul", {first, sines})})};
  if (interleaved) {
    parts = {b.reshape(b.concat({b.unsqueeze(parts[0], {4}), b.unsqueeze(parts[1], {4})}, 4),
                       {0, 0, 0, -1})};
  }
  if (!whole) parts.push_back(b.slice(x, 3, end, nullptr));
  return parts.size() > 1 ? b.concat(parts, 3) : parts[0];
}

Rules rotary_rules() {
  return {{"",
           "RotaryEmbedding",
           standard_rotary,
           3,
           4,
           {"interleaved", "num_heads", "rotary_embedding_dim"}}};
}

}  // namespace hone::expand
