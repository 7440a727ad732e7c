#include "hone/backends/cuda/kernels/matvec/emit.hpp"

#include <fmt/format.h>

#include "hone/backends/cuda/kernels/matvec/fused_matvec.hpp"

namespace hone::compiler {

void write_by_matvec(const ArrayPtr& result, const Arrays& matvecs, const Target& target) {
  const FusedMatvec fused(result, matvecs);
  std::vector<OwnCandidate> all = warp_matvecs(fused, target);
  std::ranges::move(tensor_core_matvecs(fused, target), std::back_inserter(all));
  for (const ArrayPtr& matvec : matvecs) matvec->stored = false;
  result->stored = true;
  result->own_kernel = all[0].draft;
  all.erase(all.begin());
  const WeightEncoding& encoding = fused.first().encoding;
  offer_candidates(
      result,
      {fmt::format("matvec {} x {} by {} of {} {} in blocks of {}", fused.rows(), fused.depth(),
                   fused.count(), fused.columns(), encoding.format, encoding.block),
       matvecs[0]->type, 2 * fused.rows() * fused.depth() * fused.columns() * fused.count(), all},
      target);
}

}  // namespace hone::compiler
