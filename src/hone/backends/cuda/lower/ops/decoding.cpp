// The operators that only a decoder's step form has. See rewrite/steps.hpp.

#include "hone/backends/cuda/ir/matvec.hpp"
#include "hone/backends/cuda/kernels/decoding/emit.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/backends/cuda/rewrite/steps.hpp"

namespace hone::compiler {
namespace {

Results choose(const Op& op) {
  const Size count = op[0]->shape.back();
  if (count > kLargestVocabulary) throw unsupported("the vocabulary is too large");
  const Size rows = op[0]->size() / count;
  const ArrayPtr logits =
      map(DType::Float32, {reshape(settled(op[0]), {rows, count}), op[1]},
          [](const Scalars& v) { return select(v[1], lowest(DType::Float32), v[0]); });
  op[2]->typical_byte = 0;  // a greedy choice, as noise would often make it a slow draw
  return chosen_tokens(logits, op[2], reshape(op[3], {rows}));
}

Results multiply_packed(const Op& op) {
  const WeightEncoding encoding{op.text("format", ""), op.integer("block", 1),
                                op.integer("zero", 0)};
  const Size depth = op[0]->shape.back();
  if (!is_constant(op[0]->shape) ||
      !suits_matvec((op[0]->size() / depth).hint(), depth.hint(), encoding.piece()))
    throw unsupported("packed weights meet more than a token");
  const auto in_memory = [](const ArrayPtr& x) { return packed(x, {0, 1}); };
  return matvec_array(op[0], op.integer("columns", 0),
                      {nullptr, in_memory(op[1]), in_memory(op[2]), encoding});
}

}  // namespace

Rules decoding_rules() {
  const auto in_steps = [](const Rule& rule) {
    return [rule](const Op& op) {
      if (!op.target.steps) throw unsupported("it has no kernel for this operator");
      return rule(op);
    };
  };
  return {{kChooseToken, in_steps(choose)},
          {kCollect, in_steps([](const Op& op) { return collected(op.inputs); })},
          {kPackedMatMul, in_steps(multiply_packed)}};
}

}  // namespace hone::compiler
