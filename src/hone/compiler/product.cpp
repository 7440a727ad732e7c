#include "hone/compiler/product.hpp"

#include <algorithm>

#include "hone/compiler/code.hpp"
#include "hone/compiler/views.hpp"

namespace hone::compiler {
namespace {

size_t channel_axis(const Product& product, size_t rank) {
  return product.call.kind == Call::Kind::Matmul ? rank - 1 : 1;
}

void adopt(Array& array, Product product) {
  array.sources = product.operands;
  array.sources.insert(array.sources.end(), product.masks.begin(), product.masks.end());
  for (const ArrayPtr& extra : {product.bias, product.residual}) {
    if (extra) array.sources.push_back(extra);
  }
  array.product = std::make_shared<Product>(std::move(product));
  array.element = [self = array.product](Code& code, const Coordinates& at) {
    const auto whole = [&](const Coordinates& place) {
      return finish(code, *self, place, self->sum(code, *self, place));
    };
    if (!self->stem || !self->stem->pool) return whole(at);
    const Shape& sums = self->stem->filter.output;
    return over_window(code, *self->stem->pool, Reducer::Max, self->call.type, at,
                       [&](const Coordinates& place) {
                         return whole(nearest_inside(code, place, {0, 0, sums[0], sums[1]}));
                       });
  };
}

ArrayPtr extended(const Array& array, Product product) {
  product.factors.clear();
  return product_array(array.type, array.shape, array.order, std::move(product), array.reduction);
}

bool takes_epilogue(const ArrayPtr& x) {
  return x->product && x->product->call.kind != Call::Kind::Attention &&
         !(x->product->stem && x->product->stem->pool);
}

// A part of something that is computed is computed alone; storing the whole would be waste.
ArrayPtr place(const ArrayPtr& x, const Order& order,
               const std::function<bool(const Strided&)>& fits) {
  const auto strided = as_strided(x);
  const bool aligned = strided && strided->offset * bit_width(x->type) % 128 == 0;
  if (aligned && fits(*strided) && (strided->base->stored || strided->base->size() <= x->size())) {
    strided->base->stored = true;
    return x;
  }
  if (x->stored || x->locate) {
    ArrayPtr copy = x->reordered[order].lock();
    if (!copy) x->reordered[order] = copy = stored_copy(x, order);
    return copy;
  }
  x->order = order;
  x->stored = true;
  return x;
}

// One of the two axes is contiguous, and the other steps over whole runs of it.
ArrayPtr place_matrix(const ArrayPtr& x, const Order& order) {
  if (x->fixed && x->shape[0] == 1) return packed(x, order);
  return place(x, order, [&](const Strided& strided) {
    const auto runs = [&](size_t inner, size_t outer) {
      return (x->shape[inner] == 1 || strided.strides[inner] == 1) &&
             (x->shape[outer] == 1 || strided.strides[outer] >= x->shape[inner]);
    };
    return strided.strides[0] >= 0 && (runs(1, 2) || runs(2, 1));
  });
}

ArrayPtr place_heads(const ArrayPtr& x) {
  return place(x, {0, 2, 1, 3}, [](const Strided& strided) {
    return strided.strides[3] == 1 &&
           std::all_of(strided.strides.begin(), strided.strides.end() - 1,
                       [](int64_t stride) { return stride >= 0 && stride % 8 == 0; });
  });
}

}  // namespace

ArrayPtr stored_copy(const ArrayPtr& x, const Order& order) {
  ArrayPtr copy = computed(x->type, x->shape, {x},
                           [x](Code& code, const Coordinates& at) { return code.at(x, at); });
  copy->order = order;
  copy->stored = copy->copies = true;
  copy->name = x->name;
  return copy;
}

ArrayPtr packed(const ArrayPtr& x, const Order& order) {
  return place(x, order,
               [&](const Strided& strided) { return is_packed(strided, x->shape, order); });
}

ArrayPtr product_array(DType type, const Shape& shape, const Order& order, Product product,
                       std::optional<Reduction> reduction) {
  product.call.type = type;
  Array parts;
  adopt(parts, std::move(product));
  ArrayPtr array = computed(type, shape, parts.sources, parts.element);
  array->product = parts.product;
  array->order = order;
  array->reduction = reduction;
  array->stored = true;
  return array;
}

ArrayPtr with_addend(const ArrayPtr& product, const ArrayPtr& addend, bool residual_too) {
  if (!takes_epilogue(product) || product->product->residual || addend->type != product->type ||
      product->rank() == 0 || broadcast_shape(product->shape, addend->shape) != product->shape)
    return nullptr;
  Product next = *product->product;
  // What is added to a product of two activations is mostly a mask, which attention takes over.
  if (!next.factors.empty() && !next.factors[1]->fixed) return nullptr;
  const size_t axis = channel_axis(next, product->shape.size());
  const int64_t channels = product->shape[axis];
  const int64_t own_axis = static_cast<int64_t>(axis) - (product->rank() - addend->rank());
  const bool per_channel =
      addend->size() == channels && own_axis >= 0 && addend->shape[own_axis] == channels;
  if (per_channel && addend->fixed && !next.bias && !next.activate) {
    next.bias = reshape(addend, {channels});
  } else if (residual_too && !next.stem && addend->shape == product->shape && !addend->broadcasts) {
    next.residual = addend;
    next.call.residual_last = next.activate != nullptr;
  } else {
    return nullptr;
  }
  return extended(*product, std::move(next));
}

ArrayPtr with_activation(const ArrayPtr& product, const Formula& formula, Activation activation,
                         float low, float high) {
  if (!takes_epilogue(product) || product->product->activate) return nullptr;
  Product next = *product->product;
  next.activate = formula;
  next.call.activation = activation;
  next.call.low = low;
  next.call.high = high;
  return extended(*product, std::move(next));
}

Scalar finish(Code& code, const Product& product, const Coordinates& at, Scalar sum) {
  if (product.bias) sum = sum + code.at(product.bias, {at[channel_axis(product, at.size())]});
  if (product.residual && !product.call.residual_last) sum = sum + code.at(product.residual, at);
  if (product.activate) sum = product.activate({code.name(sum)});
  return product.call.residual_last ? sum + code.at(product.residual, at) : sum;
}

void place_operands(Array& array) {
  Product product = *array.product;
  Arrays& operands = product.operands;
  if (product.call.kind == Call::Kind::Matmul) {
    operands = {place_matrix(operands[0], {0, 1, 2}), place_matrix(operands[1], {0, 2, 1})};
  } else if (product.call.kind == Call::Kind::Attention) {
    for (ArrayPtr& operand : operands) operand = place_heads(operand);
    for (const ArrayPtr& mask : product.masks) settled(mask);
  } else {
    for (size_t i = product.stem ? 1 : 0; i < 2; ++i)
      operands[i] = packed(operands[i], channels_last(array.shape.size()));
  }
  if (product.bias) product.bias = packed(product.bias, {0});
  if (product.residual) product.residual = packed(product.residual, array.order);
  adopt(array, std::move(product));
}

}  // namespace hone::compiler
