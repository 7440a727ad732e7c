#include "hone/backends/cuda/passes/matvecs.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "hone/backends/cuda/kernels/matvec/emit.hpp"
#include "hone/backends/cuda/passes/fusion.hpp"

namespace hone::compiler {
namespace {

class Chains {
 public:
  explicit Chains(const Arrays& outputs) {
    for (const ArrayPtr& output : outputs) {
      owners_[output.get()] = output;
      readers_[output.get()].insert(nullptr);  // the caller
    }
    for (Array* array : sorted(outputs)) {
      for (const ArrayPtr& source : array->sources) {
        owners_[source.get()] = source;
        readers_[source.get()].insert(array);
      }
    }
  }

  const ArrayPtr& owner(const Array* array) const { return owners_.at(array); }

  // The last of the pointwise arrays that alone read the matvec, and then each other.
  const Array* end_of(const Array* matvec) {
    const Array* end = matvec;
    for (const Array* at = matvec; readers_[at].size() == 1 && (at == matvec || !at->stored);) {
      at = *readers_[at].begin();
      if (at == nullptr || (!at->formula && !at->reshapes)) break;
      if (at->formula) end = at;
    }
    return end;
  }

 private:
  std::map<const Array*, ArrayPtr> owners_;
  std::map<const Array*, std::set<const Array*>> readers_;
};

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

}  // namespace

void fuse_matvecs(const Arrays& outputs, const Target& target) {
  if (!target.steps) return;
  Chains chains(outputs);
  std::map<const Array*, Arrays> by_end;
  for (Array* array : sorted(outputs)) {
    array->cheap |= array->fixed && array->formula && !is_constant(array->shape);
    if (array->matvec) by_end[chains.end_of(array)].push_back(chains.owner(array));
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
