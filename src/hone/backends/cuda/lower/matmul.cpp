#include <fmt/format.h>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/matvec.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/lower/head_padding.hpp"
#include "hone/backends/cuda/lower/quantized.hpp"

namespace hone::compiler {
namespace {

Sizes batch_of(const ArrayPtr& x) { return {x->shape.begin(), x->shape.end() - 2}; }

Sizes joined(Sizes shape, std::initializer_list<Size> more) {
  shape.insert(shape.end(), more);
  return shape;
}

ArrayPtr without_axis(const ArrayPtr& x, int64_t from_end) {
  Sizes shape = x->shape;
  shape.erase(shape.end() - from_end);
  return reshape(x, shape);
}

bool takes_matvec(const ArrayPtr& a, const ArrayPtr& b) {
  const int64_t depth = a->shape.back().hint();
  return is_half(a->type) && !a->fixed && b->fixed && is_constant(a->shape) &&
         is_constant(b->shape) && !as_quantized(a) &&
         suits_matvec(a->size().hint() / depth, depth, WeightEncoding().piece());
}

}  // namespace

ArrayPtr matmul(ArrayPtr a, ArrayPtr b, const Target& target) {
  const auto refusal = [&] {
    return misfit(
        fmt::format("{} and {} cannot be multiplied", to_string(a->shape), to_string(b->shape)));
  };
  if (a->rank() == 0 || b->rank() == 0) throw refusal();
  if (b->rank() == 1) return without_axis(matmul(a, reshape(b, {b->size(), 1})), 1);
  if (a->rank() == 1) return without_axis(matmul(reshape(a, {1, a->size()}), b), 2);
  const Size m = a->shape.end()[-2];
  const Size k = b->shape.end()[-2];
  const Size n = b->shape.back();
  if (a->shape.back() != k) throw refusal();
  const Sizes batch = broadcast_shape(batch_of(a), batch_of(b));
  const Sizes shape = joined(batch, {m, n});
  if (a->empty() || b->empty()) return filled(shape, 0, a->type);

  const bool shared = surely(element_count(batch_of(b)) == 1);
  if (target.steps && shared && same(shape, joined(batch_of(a), {m, n})) && takes_matvec(a, b))
    return matvec_array(a, n.pinned(), {.weights = packed(reshape(b, {k, n}), {1, 0})});
  // Such as a rotary embedding's angles, which their readers can then work out.
  if (target.steps && surely(k == 1))
    return map(a->type, {a, b}, [](const Scalars& v) { return v[0] * v[1]; });
  if (ArrayPtr padded = multiply_padded_heads(a, b)) return padded;
  a = expand(a, joined(batch, {m, k}));
  Contraction contraction{.call = {Call::Kind::Matmul},
                          .flops = 2 * element_count(shape) * k,
                          .factors = {a, expand(b, joined(batch, {k, n}))}};
  if (ArrayPtr attention = fuse_attention(a, contraction.factors[1], target)) return attention;
  const Sizes flat =
      shared ? Sizes{1, element_count(batch) * m, n} : Sizes{element_count(batch), m, n};
  contraction.operands = {reshape(a, {flat[0], flat[1], k}),
                          reshape(shared ? b : contraction.factors[1], {flat[0], k, n})};
  const bool whole_pieces = shared && is_constant({k, n}) && k.hint() % 16 == 0 &&
                            n.hint() * bit_width(a->type) % 128 == 0;
  // So little work is done sooner by the plain kernel than the operands are dequantized.
  const bool is_light = shared && is_constant({k, n}) && std::min(k.hint(), n.hint()) < 16 &&
                        surely(contraction.flops <= 20'000'000);
  if (const auto quantized_values =
          whole_pieces || is_light ? take_quantized_operands(contraction, contraction.operands[0],
                                                             contraction.operands[1], 2)
                                   : std::nullopt)
    contraction.operands = {quantized_values->first, quantized_values->second};
  contraction.gemm = {
      .batches = flat[0],
      .rows = flat[1],
      .columns = n,
      .depth = k,
      .left = [](KernelWriter&, const Contraction& self, const Index& matrix, const Index& row,
                 const Index& i) { return Access{self.operands[0], {matrix, row, i}}; },
      .right = [](KernelWriter&, const Contraction& self, const Index& matrix, const Index& column,
                  const Index& i) { return Access{self.operands[1], {matrix, i, column}}; },
      .place =
          [=](const Index& matrix, const Index& row, const Index& column) {
            Coordinates at = unflatten(matrix * flat[1] + row, joined(batch, {m}));
            at.push_back(column);
            return at;
          }};
  contraction.sum = [=](KernelWriter& writer, const Contraction& self, const Coordinates& at) {
    const Coordinates c = unflatten(flatten(at, shape), flat);
    return writer.reduce(Reducer::Sum, self.sum_type(), k, [&](const Index& i) {
      return as(writer.at(self.operands[0], {c[0], c[1], i}), self.sum_type()) *
             writer.at(self.operands[1], {c[0], i, c[2]});
    });
  };
  const bool contiguous = b->fixed || contraction.operands[1]->order.back() == 1;
  return contraction_array(a->type, shape, row_major(shape.size()), contraction,
                           Reduction{k, contiguous ? k : 1});
}

}  // namespace hone::compiler
