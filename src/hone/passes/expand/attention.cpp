// ONNX Runtime's attention operators. Here queries, keys and values are [batch, head, token,
// feature].

#include <algorithm>
#include <limits>

#include "hone/passes/expand/builder.hpp"

namespace hone::expand {
namespace {

// In FP16, two of these and a score can be added without overflow.
Value* hiding(const Builder& b, DType type, float wanted = std::numeric_limits<float>::lowest()) {
  const float least = type == DType::Float16 ? -30000 : (type == DType::BFloat16 ? -1e38F : wanted);
  return b.scalar(std::max(wanted, least), type);
}

Value* scores_of(const Builder& b, Value* q, Value* k) {
  Value* dots = b("MatMul", {q, b.transpose(k, {0, 1, 3, 2})});
  if (const float scale = b.node().get("scale", 0.0F); scale != 0) return b.times(dots, scale);
  return b("Div", {dots, b.cast(b("Sqrt", {b.cast(b.size(q, 3), DType::Float32)}), q->type)});
}

Value* mix(const Builder& b, Value* scores, Value* v) {
  return merge_heads(b, b("MatMul", {b("Softmax", {scores}, {{"axis", int64_t{-1}}}), v}));
}

// Which keys a padding mask shows. One of rank 1 holds each sample's end, and may hold each one's
// start after those.
Value* unpadded_keys(const Builder& b, Value* mask, Value* k) {
  const int64_t rank = rank_of(mask).value_or(0);
  if (rank == 2 || rank == 3) {
    return b.unsqueeze(b.compare("Greater", mask, b.scalar(0, mask->type)),
                       rank == 2 ? Shape{1, 2} : Shape{1});
  }
  if (rank != 1) return nullptr;
  Value* batch = b.size(k, 0);
  Value* bounds =
      b.concat({b.cast(mask, DType::Int64), b("Expand", {b.scalar(0, DType::Int64), batch})}, 0);
  const auto bound = [&](Value* start, Value* end) {
    return b.unsqueeze(b.slice(bounds, 0, start, end), {1, 2, 3});
  };
  Value* keys = b.positions(b.size(k, 2));
  return b("And", {b.compare("Less", keys, bound(b.list({0}), batch)),
                   b.compare("GreaterOrEqual", keys, bound(batch, b.add(batch, batch)))});
}

// What Attention and MultiHeadAttention share. `past` counts the keys that come before the first
// query's, and may be null like `mask` and `bias`. Null if the mask's form is not known.
Value* attend(const Builder& b, const Values& qkv, Value* past, Value* mask, Value* bias) {
  Value* scores = b.add(scores_of(b, qkv[0], qkv[1]), bias);
  const DType type = scores->type;
  if (mask != nullptr) {
    Value* shown = unpadded_keys(b, mask, qkv[1]);
    if (shown == nullptr) return nullptr;
    scores = b.add(scores, b.where(shown, b.scalar(0, type),
                                   hiding(b, type, b.node().get("mask_filter_value", -10000.0F))));
  }
  if (b.integer("unidirectional") != 0) {
    Value* last = b.unsqueeze(b.add(b.positions(b.size(qkv[0], 2)), past), {1});
    scores = b.where(b.compare("LessOrEqual", b.positions(b.size(qkv[1], 2)), last), scores,
                     hiding(b, type));
  }
  return mix(b, scores, qkv[2]);
}

// `past` and the second result hold keys and values along their first axis.
Values attend_projected(const Builder& b, Value* projected, Value* mask, Value* past, Value* bias) {
  const int64_t heads = b.integer("num_heads");
  const Shape widths =
      b.node().get("qkv_hidden_sizes", Shape(3, fixed_size(b[1], 1).value_or(0) / 3));
  if (heads <= 0 || widths.size() != 3 || widths[0] == 0 || b.integer("do_rotary") != 0 ||
      b.integer("past_present_share_buffer") != 0)
    return {};
  Values qkv = b.split(projected, 2, widths);
  for (Value*& x : qkv) x = split_heads(b, x, heads);
  for (int i = 0; past != nullptr && i < 2; ++i)
    qkv[i + 1] = b.concat({b("Gather", {past, b.scalar(i, DType::Int64)}), qkv[i + 1]}, 2);
  return {attend(b, qkv, past != nullptr ? b.size(past, 3) : nullptr, mask, bias),
          b.concat({b.unsqueeze(qkv[1], {0}), b.unsqueeze(qkv[2], {0})}, 0)};
}

Values attention(const Builder& b) {
  return attend_projected(b, b.add(b("MatMul", {b[0], b[1]}), b[2]), b[3], b[4], b[5]);
}

Values quantized_attention(const Builder& b) {
  Value* product = b.cast(integer_product(b, b[0], b[1], b[6], b[7], b[3], b[4]), b[2]->type);
  return attend_projected(b, b.add(product, b[2]), b[5], b[8], nullptr);
}

Values multi_head_attention(const Builder& b) {
  const int64_t heads = b.integer("num_heads");
  // Keys and values of rank 4 have been through a first step, and have their bias.
  const bool cached = rank_of(b[1]) == 4;
  if (heads <= 0 || (!cached && rank_of(b[1]) != 3) || (b[6] == nullptr) != (b[7] == nullptr))
    return {};
  Values qkv{b[0], b[1], b[2]};
  Value* start = b.list({0});
  for (size_t i = 0; i < (cached ? 1 : 3); ++i) {
    Value* end = b.add(start, b.size(qkv[i], 2));
    if (b[3] != nullptr) qkv[i] = b.add(qkv[i], b.slice(b[3], 0, start, end));
    qkv[i] = split_heads(b, qkv[i], heads);
    start = end;
  }
  for (size_t i = 0; b[6] != nullptr && i < 2; ++i)
    qkv[i + 1] = b.concat({b[6 + i], qkv[i + 1]}, 2);
  return {attend(b, qkv, b[6] != nullptr ? b.size(b[6], 2) : nullptr, b[4], b[5]), qkv[1], qkv[2]};
}

// Each sample's `fresh` tokens go behind the first `kept` of its own in the cache, and zeros fill
// the `slots` that are left.
Value* append(const Builder& b, Value* cache, Value* fresh, Value* kept, Value* slots) {
  Value* tokens = b.size(fresh, 2);
  Value* slot = b.unsqueeze(slots, {1});
  Value* token = b("Sub", {slot, kept});
  Value* stored = b.size(cache, 2);
  Value* source = b.where(b.compare("Less", slot, kept), slot,
                          b.add(stored, b("Min", {token, b("Sub", {tokens, b.list({1})})})));
  Value* sizes = b.concat({b.list({1}), b.size(fresh, 1), b.list({1}), b.size(fresh, 3)}, 0);
  Value* moved = b("GatherElements", {b.concat({cache, fresh}, 2), b("Expand", {source, sizes})},
                   {{"axis", int64_t{2}}});
  return b.where(b.compare("Less", token, tokens), moved, b.scalar(0, fresh->type));
}

Value* repeat_heads(const Builder& b, Value* x, int64_t heads, int64_t times) {
  if (times == 1) return x;
  Value* repeated = b("Expand", {b.unsqueeze(x, {2}), b.list({1, 1, times, 1, 1})});
  return b("Reshape", {repeated, b.concat({b.list({0, heads}), b.size(x, 2), b.size(x, 3)}, 0)});
}

// Input 5 holds each sample's length less 1, and input 6 the greatest length. A step whose tokens
// are that many is the first, and starts at position 0 whatever the cache holds.
Values group_query_attention(const Builder& b) {
  const int64_t heads = b.integer("num_heads");
  const int64_t shared = b.integer("kv_num_heads");
  const bool rotates = b.integer("do_rotary") != 0;
  if (shared <= 0 || heads % shared != 0 || b.integer("smooth_softmax") > 0 ||
      (b[1] == nullptr) != (b[2] == nullptr) || (b[3] == nullptr) != (b[4] == nullptr) ||
      (rotates && (b[7] == nullptr || b[8] == nullptr)))
    return {};
  Values qkv = b[1] == nullptr
                   ? b.split(split_heads(b, b[0], heads + 2 * shared), 1, {heads, shared, shared})
                   : Values{split_heads(b, b[0], heads), split_heads(b, b[1], shared),
                            split_heads(b, b[2], shared)};

  Value* tokens = b.size(b[0], 1);
  Value* total = b.reshape(b.cast(b[6], DType::Int64), {1});
  Value* lengths = b.add(b.reshape(b.cast(b[5], DType::Int64), {-1, 1}), b.list({1}));
  Value* kept =
      b.where(b.compare("Equal", tokens, total), b.list({0}), b("Sub", {lengths, tokens}));
  Value* positions = b.add(kept, b.positions(tokens));
  for (size_t i = 0; rotates && i < 2; ++i) {
    const bool whole = fixed_size(b[3], 3) == 2 * fixed_size(b[7], 1).value_or(0);
    qkv[i] = rotate(b, qkv[i], b("Gather", {b[7], positions}), b("Gather", {b[8], positions}),
                    b.integer("rotary_interleaved") != 0, whole);
  }

  Value* slots = b.positions(b[3] != nullptr ? b("Max", {total, b.size(b[3], 2)}) : tokens);
  for (size_t i = 0; b[3] != nullptr && i < 2; ++i)
    qkv[i + 1] = append(b, b[3 + i], qkv[i + 1], b.unsqueeze(kept, {2, 3}), slots);

  Value* scores = scores_of(b, qkv[0], repeat_heads(b, qkv[1], heads, heads / shared));
  if (const float cap = b.node().get("softcap", 0.0F); cap > 0)
    scores = b.times(b("Tanh", {b.times(scores, 1 / cap)}), cap);
  Value* own = b.unsqueeze(positions, {1, 3});
  Value* shown = b.compare("LessOrEqual", slots, own);
  if (const int64_t window = b.integer("local_window_size", -1); window >= 0)
    shown = b("And", {shown, b.compare("Greater", b.add(slots, b.list({window})), own)});
  return {mix(b, b.where(shown, scores, hiding(b, scores->type)),
              repeat_heads(b, qkv[2], heads, heads / shared)),
          qkv[1], qkv[2]};
}

// Position ids of one number give that of the first token.
Values rotary(const Builder& b) {
  const bool packed = rank_of(b[0]) == 3;
  int64_t heads = b.integer("num_heads");
  if (const auto pairs = fixed_size(b[2], 1); heads == 0 && pairs > 0)
    heads = fixed_size(b[0], 2).value_or(0) / (2 * *pairs);
  if ((packed ? heads <= 0 : rank_of(b[0]) != 4) || !rank_of(b[1]) ||
      b.node().get("scale", 1.0F) != 1 || b.integer("is_packed_batching") != 0)
    return {};
  Value* positions = rank_of(b[1]) == 2 ? b[1]
                                        : b.add(b.reshape(b[1], {1, 1}),
                                                b.positions(b.size(b[0], packed ? 1 : 2)));
  Value* y = rotate(b, packed ? split_heads(b, b[0], heads) : b[0], b("Gather", {b[2], positions}),
                    b("Gather", {b[3], positions}), b.integer("interleaved") != 0,
                    b.integer("rotary_embedding_dim") == 0);
  return {packed ? merge_heads(b, y) : y};
}

}  // namespace

Rules attention_rules() {
  const std::vector<std::string_view> projecting{
      "do_rotary",        "mask_filter_value",    "num_heads", "past_present_share_buffer",
      "qkv_hidden_sizes", "rotary_embedding_dim", "scale",     "unidirectional"};
  return {
      {kMicrosoft, "Attention", attention, 2, 6, projecting},
      {kMicrosoft, "QAttention", quantized_attention, 5, 9, projecting},
      {kMicrosoft,
       "MultiHeadAttention",
       multi_head_attention,
       3,
       8,
       {"mask_filter_value", "num_heads", "scale", "unidirectional"}},
      {kMicrosoft,
       "GroupQueryAttention",
       group_query_attention,
       7,
       9,
       {"do_rotary", "kv_num_heads", "local_window_size", "num_heads", "qk_output",
        "rotary_interleaved", "scale", "smooth_softmax", "softcap"},
       17,
       0b11110},
      {kMicrosoft,
       "RotaryEmbedding",
       rotary,
       4,
       4,
       {"interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"}},
  };
}

}  // namespace hone::expand
