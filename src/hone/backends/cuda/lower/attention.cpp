// softmax(f(q k)) v as one step, where f is any pointwise work: scales, masks, biases, caps.

#include <algorithm>
#include <set>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/lower/head_padding.hpp"
#include "hone/backends/cuda/lower/masks.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kWidestPortableHead = 128;
constexpr int64_t kWidestHead = 512;
// Up to here a tile map would cost more than it saves.
constexpr int64_t kMostKeysWithoutMap = 256;
// A pointwise chain from the scores to the softmax is short; this bounds the search for it.
constexpr int kLongestChain = 24;

// The contraction of two activations that `x` is pointwise in.
ArrayPtr find_scores(const ArrayPtr& x, std::set<const Array*>& seen, int reach = kLongestChain) {
  if (x->contraction)
    return !x->contraction->factors.empty() && !x->contraction->factors[1]->fixed ? x : nullptr;
  if (reach == 0 || (!x->formula && !x->reshapes) || !seen.insert(x.get()).second) return nullptr;
  for (const ArrayPtr& source : x->sources) {
    if (ArrayPtr scores = find_scores(source, seen, reach - 1)) return scores;
  }
  return nullptr;
}

bool reads(const ArrayPtr& x, const ArrayPtr& target, std::set<const Array*>& cleared) {
  if (x == target) return true;
  if (x->depth <= target->depth || cleared.contains(x.get())) return false;
  if (std::ranges::any_of(x->sources,
                          [&](const ArrayPtr& source) { return reads(source, target, cleared); }))
    return true;
  cleared.insert(x.get());
  return false;
}

// Collects what the chain reads besides the scores. False if it moves the scores about.
bool find_masks(const ArrayPtr& x, Contraction& contraction, std::set<const Array*>& cleared) {
  if (x == contraction.scores) return true;
  if (!reads(x, contraction.scores, cleared)) {
    contraction.masks.push_back(x);
    return true;
  }
  return (x->formula || x->reshapes) &&
         std::ranges::all_of(x->sources, [&](const ArrayPtr& source) {
           return find_masks(source, contraction, cleared);
         });
}

// `x` without the constant factors that lie beneath its views, and if asked without the casts.
ArrayPtr stripped(const ArrayPtr& x, double& scale, bool casts_too) {
  if (!x->stored && (x->factor || (casts_too && is_float_cast(x)))) {
    scale *= x->factor.value_or(1);
    return stripped(x->sources[0], scale, casts_too);
  }
  if (!x->locate) return x;
  const ArrayPtr source = stripped(x->sources[0], scale, casts_too);
  return source == x->sources[0] ? x : view(source, x->shape, x->locate);
}

// Conversion keeps a factor in FP32 if it is computed from a shape, as PyTorch's attention has it.
ArrayPtr unscaled(const ArrayPtr& x, double& scale) {
  double unused = 1;
  return stripped(x, scale, stripped(x, unused, true)->type == x->type);
}

// The most neighbouring heads that are one and the same in memory, in both `k` and `v`.
int64_t find_sharing(const ArrayPtr& k, const ArrayPtr& v) {
  const int64_t heads = k->shape[1].constant().value_or(1);
  for (int64_t sharing = heads; sharing > 1; --sharing) {
    const auto repeats = [&](const ArrayPtr& x) {
      const auto strided =
          as_strided(reshape(x, {x->shape[0], heads / sharing, sharing, x->shape[2], x->shape[3]}));
      return strided && surely(strided->strides[2] == 0);
    };
    if (heads % sharing == 0 && repeats(k) && repeats(v)) return sharing;
  }
  return 1;
}

// One element, in three passes over the keys.
Scalar attend_plainly(KernelWriter& writer, const Contraction& self, const Coordinates& at) {
  const Arrays& qkv = self.operands;
  const Size keys = qkv[1]->shape[2];
  const Index head = at[1] / sharing_of(self);
  const auto logit_of = [&](const Index& key) {
    const Scalar dot =
        writer.fold(Reducer::Sum, DType::Float32, qkv[0]->shape[3], [&](const Index& i) {
          return writer.at(qkv[0], {at[0], at[1], at[2], i}) *
                 writer.at(qkv[1], {at[0], head, key, i});
        });
    return logit(writer, self, {at[0], at[1], at[2], key}, writer.name(dot));
  };
  const Scalar peak =
      writer.name(finite_peak(writer.fold(Reducer::Max, DType::Float32, keys, logit_of)));
  const auto weight = [&](const Index& key) { return call("exp", {logit_of(key) - peak}); };
  const Scalar total = writer.fold(Reducer::Sum, DType::Float32, keys, weight);
  const Scalar sum = writer.fold(Reducer::Sum, DType::Float32, keys, [&](const Index& key) {
    return weight(key) * writer.at(qkv[2], {at[0], head, key, at[3]});
  });
  return self.zeroes_nan ? select(equal(total, 0), 0, sum / total) : sum / total;
}

}  // namespace

bool has_wide_heads(const Contraction& attention) {
  const Arrays& qkv = attention.operands;
  return std::max(qkv[0]->shape[3].pinned(), qkv[2]->shape[3].pinned()) > kWidestPortableHead;
}

Size sharing_of(const Contraction& attention) {
  const Size& heads = attention.operands[0]->shape[1];
  return heads.constant() ? heads / attention.operands[1]->shape[1] : 1;
}

double factor_of(const Contraction& attention, ArrayPtr x) {
  double factor = attention.score_scale;
  for (; x->factor || x->reshapes || is_float_cast(x); x = x->sources[0])
    factor *= x->factor.value_or(1);
  return x == attention.scores ? factor : 0;
}

Scalar logit(KernelWriter& writer, const Contraction& contraction, const Coordinates& at,
             const Scalar& dot) {
  if (contraction.plain) return dot * contraction.call.scale;
  writer.substitute(contraction.scores, contraction.has_full_bias ? Scalar(0, DType::Float32)
                                                                  : dot * contraction.score_scale);
  Scalar whole = as(writer.at(contraction.logits, at), DType::Float32);
  if (!contraction.has_full_bias) return whole;
  // The bias is added in FP32, as tensor cores do it. A row that is wholly hidden must still come
  // out even, so a mask that would swallow the scores in FP16 is made large enough to do so there.
  if (std::ranges::count(contraction.masks, DType::Float16, &Array::type) > 0)
    whole = select(whole <= -0x1p14 && -0x1p64 < whole, whole * 0x1p40, whole);
  return dot * contraction.call.scale + whole;
}

ArrayPtr fuse_attention(const ArrayPtr& probabilities, const ArrayPtr& values,
                        const Target& target) {
  ArrayPtr softmax = probabilities;
  while (!softmax->logits && (softmax->reshapes || is_float_cast(softmax)))
    softmax = softmax->sources[0];
  if (!softmax->logits || !is_half(values->type)) return nullptr;
  std::set<const Array*> seen;
  Contraction contraction{.call = {Call::Kind::Attention},
                          .scores = find_scores(softmax->logits, seen),
                          .zeroes_nan = softmax->zeroes_nan};
  const Sizes& shape = probabilities->shape;
  const Size queries = shape.end()[-2];
  const Size keys = shape.back();
  seen.clear();
  if (!contraction.scores || contraction.scores->type != values->type ||
      !surely(contraction.scores->size() == probabilities->size()) ||
      !surely(contraction.scores->shape.back() == keys) ||
      !surely(contraction.scores->shape.end()[-2] == queries) ||
      !surely(softmax->shape.back() == keys) || !find_masks(softmax->logits, contraction, seen))
    return nullptr;
  const Arrays& factors = contraction.scores->contraction->factors;
  if (!is_constant({factors[0]->shape.back(), values->shape.back()})) return nullptr;
  const int64_t depth = factors[0]->shape.back().pinned();
  const int64_t width = values->shape.back().pinned();
  if (std::max(depth, width) > (target.has_tma_and_wgmma() ? kWidestHead : kWidestPortableHead))
    return nullptr;

  const Size heads = shape.size() > 2 ? shape.end()[-3] : 1;
  const Size batch = element_count(between(shape, 0, std::max<size_t>(shape.size(), 3) - 3));
  double scale = 1;
  contraction.operands = {
      reshape(unscaled(factors[0], scale), {batch, heads, queries, depth}),
      reshape(transpose(unscaled(factors[1], scale)), {batch, heads, keys, depth}),
      reshape(values, {batch, heads, keys, width})};
  const int64_t sharing = find_sharing(contraction.operands[1], contraction.operands[2]);
  for (const size_t i : {1, 2})
    contraction.operands[i] = slice(contraction.operands[i], 1, 0, heads / sharing, sharing);
  for (ArrayPtr& x : contraction.operands) x = with_whole_pieces(x);
  contraction.logits = reshape(softmax->logits, {batch, heads, queries, keys});
  contraction.score_scale = scale;
  contraction.plain = factor_of(contraction, softmax->logits) != 0;
  const auto masking = find_masking(contraction, softmax->logits);
  const double factor = factor_of(contraction, masking ? masking->unmasked : softmax->logits);
  contraction.call.scale = static_cast<float>(factor);
  if (masking && target.has_tma_and_wgmma() && keys.hint() > kMostKeysWithoutMap &&
      queries.hint() >= kMapTile)
    summarize_masks(contraction, masking->masks);
  contraction.has_full_bias =
      masking && factor > 0 &&
      std::ranges::none_of(masking->masks,
                           [](const Mask& mask) { return mask.fill.has_value(); }) &&
      std::ranges::any_of(masking->masks,
                          [](const Mask& mask) { return !surely(mask.array->shape[2] == 1); });
  contraction.flops = 2 * probabilities->size() * (depth + width);
  contraction.sum = attend_plainly;
  contraction.computes_operands =
      target.steps && surely(queries == 1) && !has_wide_heads(contraction);
  Sizes result = shape;
  result.back() = width;
  const ArrayPtr whole =
      contraction_array(values->type, {batch, heads, queries, contraction.operands[2]->shape[3]},
                        {0, 2, 1, 3}, contraction, std::nullopt);
  return reshape(slice(whole, 3, 0, width), result);
}

}  // namespace hone::compiler
