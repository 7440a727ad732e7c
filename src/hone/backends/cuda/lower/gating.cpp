#include "hone/backends/cuda/lower/gating.hpp"

#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/views.hpp"

namespace hone::compiler {
namespace {

// In 16 bits, the passes that fusion saves are under a tenth of a longer sum's time, which the
// libraries' kernels can make up.
constexpr int64_t kLongestSum = 2048;

// The contraction that gives `x` alone: all the columns of a projection, or half of them.
std::optional<Contraction> projection_of(const ArrayPtr& x, int steps = 3) {
  if (x->shared || x->rank() < 2 || x->empty() || !x->shape.back().constant()) return std::nullopt;
  if (x->formula) {
    const bool unary = steps > 0 && x->sources.size() == 1 && x->sources[0]->type == x->type;
    auto inner = unary ? projection_of(x->sources[0], steps - 1) : std::nullopt;
    if (!inner) return std::nullopt;
    inner->activate = [first = inner->activate, then = x->formula](const Scalars& v) {
      return then({first ? first(v) : v[0]});
    };
    inner->call.activation = Activation::Other;
    return inner;
  }
  const auto strided = as_strided(x);
  if (!strided || !strided->base->contraction) return std::nullopt;
  const Array& whole = *strided->base;
  Contraction part = *whole.contraction;
  if (part.call.kind != Call::Kind::Matmul || part.residual || part.up || !is_float(whole.type) ||
      is_8bit_operand(whole.type) || !suits_tiles(whole, whole.type))
    return std::nullopt;
  if (&whole == x.get()) return part;

  const Size columns = x->shape.back();
  Sizes doubled = x->shape;
  doubled.back() = 2 * columns;
  const Size& first = strided->offset;
  if (!same(doubled, whole.shape) || !is_packed(*strided, doubled, row_major(doubled.size())) ||
      !(surely(first == 0) || surely(first == columns)))
    return std::nullopt;
  // As a part of the whole in memory, which other programs of the model may share.
  part.operands[1] = slice(packed(part.operands[1], {0, 2, 1}), 2, first, columns);
  for (ArrayPtr* term : {&part.scale, &part.bias}) {
    if (*term) *term = slice(*term, 0, first, columns);
  }
  part.flops = part.flops / 2;
  return part;
}

const ArrayPtr& input_of(const Contraction& projection) {
  const ArrayPtr& x = projection.operands[0];
  return x->reshapes ? x->sources[0] : x;
}

}  // namespace

ArrayPtr gated_product(const ArrayPtr& a, const ArrayPtr& b, const Target& target) {
  if (!target.has_tma_and_wgmma() || target.prefers_libraries || a == b || a->fixed ||
      !same(a->shape, b->shape))
    return nullptr;
  auto gate = projection_of(a);
  auto up = gate ? projection_of(b) : std::nullopt;
  if (!gate || !up) return nullptr;
  if (up->activate) std::swap(gate, up);
  if (up->activate || input_of(*gate) != input_of(*up) || a->shape.back().pinned() % 16 != 0 ||
      (!gate->scale && gate->operands[1]->shape[1] > kLongestSum))
    return nullptr;
  gate->up = {up->operands[1], up->scale, up->bias, up->origin};
  gate->flops += up->flops;
  gate->gemm.reset();
  gate->factors.clear();
  const Size depth = gate->operands[1]->shape[1];
  return contraction_array(a->type, a->shape, row_major(a->shape.size()), std::move(*gate),
                           Reduction{depth, depth});
}

}  // namespace hone::compiler
