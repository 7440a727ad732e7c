#include "hone/backends/cuda/passes/matvecs.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/kernels/attention/emitters.hpp"
#include "hone/backends/cuda/kernels/matvec/emit.hpp"
#include "hone/backends/cuda/passes/chains.hpp"
#include "hone/backends/cuda/passes/fusion.hpp"
#include "hone/backends/cuda/rewrite/steps.hpp"

namespace hone::compiler {
namespace {

bool can_share_a_kernel(const Array& a, const Array& b) {
  const auto scale_type = [](const Array& x) {
    return x.matvec->scales ? x.matvec->scales->type : DType::Undefined;
  };
  return a.matvec->rows == b.matvec->rows && a.matvec->encoding == b.matvec->encoding &&
         scale_type(a) == scale_type(b) && same(a.shape, b.shape);
}

// Each CTA works out the rows anew, so it may reduce those but nothing larger.
void store_other_reductions(const ArrayPtr& x, const Size& most, std::set<const Array*>& seen) {
  if (x->stored || !seen.insert(x.get()).second) return;
  x->stored = x->reduction && !surely(x->size() * x->reduction->length <= most);
  for (const ArrayPtr& source : x->stored ? Arrays() : x->sources)
    store_other_reductions(source, most, seen);
}

// The attention whose results are the matvec's rows, if one kernel should do both. Each CTA of that
// reads all keys, and each of the next kernel every head's share, so both must be few.
ArrayPtr attention_before(const Array& array) {
  constexpr int64_t kMostShares = 8192;
  const Matvec& matvec = *array.matvec;
  const auto rows = as_strided(matvec.rows);
  if (matvec.scales || !rows || !rows->base->contraction) return nullptr;
  const ArrayPtr& attention = rows->base;
  const Contraction& contraction = *attention->contraction;
  const bool suits = contraction.computes_operands && attention->type == array.type &&
                     is_constant(attention->shape) && attention->order == Order{0, 2, 1, 3} &&
                     is_packed(*rows, matvec.rows->shape, {0, 1}) &&
                     surely(attention->size() == matvec.rows->size()) &&
                     surely(attention->shape[0] == matvec.rows->shape[0]) &&
                     contraction.operands[1]->shape[2].high() <= kLongPast &&
                     surely(attention->shape[1] * array.size() <= kMostShares);
  return suits ? attention : nullptr;
}

// In a small model, a kernel takes less time than the wait for the one before it. So the heads of
// attention multiply their own rows of its output projection, and the readers add up their shares.
void fuse_output_projections(const Arrays& outputs, const Target& target) {
  const Chains chains(outputs);
  for (Array* array : sorted(outputs)) {
    const ArrayPtr attention = array->matvec ? attention_before(*array) : nullptr;
    if (!attention || chains.is_output(array)) continue;
    const ArrayPtr shares = projected_heads(attention, array->matvec->weights, target);
    shares->name = array->name;
    for (const Array* link : chains.from(array)) chains.owner(link)->cheap = true;
    chains.owner(chains.from(array).back())->sums_shares = true;
    array->stored = false;
    array->matvec = nullptr;
    array->sources = {shares};
    array->element = [shares, shape = array->shape, type = array->type](KernelWriter& writer,
                                                                        const Coordinates& at) {
      const Coordinates place = unflatten(flatten(at, shape), {shares->shape[0], shares->shape[2]});
      Scalar sum = writer.at(shares, {place[0], 0, place[1]});
      for (int64_t head = 1; head < shares->shape[1].pinned(); ++head)
        sum = sum + writer.at(shares, {place[0], head, place[1]});
      return as(sum, type);
    };
  }
}

}  // namespace

void fuse_matvecs(const Arrays& outputs, const Target& target) {
  if (!target.steps) return;
  fuse_output_projections(outputs, target);
  const Chains chains(outputs);
  std::map<const Array*, Arrays> by_end;
  for (Array* array : sorted(outputs)) {
    array->cheap |= array->fixed && array->formula && !is_constant(array->shape);
    if (array->matvec) by_end[chains.from(array).back()].push_back(chains.owner(array));
  }
  for (auto& [end, matvecs] : by_end) {
    // The others are written first, each by a kernel of its own.
    std::ranges::stable_sort(matvecs, std::greater(), &Array::depth);
    const size_t fused = matvecs.size() > 1 && can_share_a_kernel(*matvecs[0], *matvecs[1]) ? 2 : 1;
    for (; matvecs.size() > fused; matvecs.pop_back())
      write_by_matvec(matvecs.back(), {matvecs.back()}, target);
    write_by_matvec(chains.owner(end), matvecs, target);
  }
  for (const Array* array : sorted(outputs)) {
    std::set<const Array*> seen;
    if (const auto& matvec = array->matvec)
      store_other_reductions(matvec->rows, matvec->rows->size(), seen);
  }
}

}  // namespace hone::compiler
