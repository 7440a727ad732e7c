#include "hone/backends/cuda/ir/array.hpp"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include <bit>
#include "hone/backends/cuda/codegen/generate.hpp"
#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/base/convert.hpp"

namespace hone::compiler {
namespace {

// An array owns its sources. They are freed one after another, as a deep model would overflow the
// stack if each freed the next.
void release(const Array* dead) {
  thread_local std::queue<const Array*> waiting;
  waiting.push(dead);
  if (waiting.size() > 1) return;
  for (; !waiting.empty(); waiting.pop()) delete waiting.front();
}

ArrayPtr share(Array array) {
  // Comparing settles for the whole bucket which axes are empty.
  for (const Size& size : array.shape) {
    if (size <= 0 && size != 0) throw misfit(to_string(array.shape) + " is not a possible shape");
  }
  return {new Array(std::move(array)), release};
}

ArrayPtr leaf(DType type, const Sizes& shape, const std::string& name) {
  return share(Array{.type = type,
                     .shape = shape,
                     .order = row_major(shape.size()),
                     .stored = true,
                     .name = name});
}

bool is_repeated(const Tensor& tensor) {
  const std::string_view bytes = tensor.bytes();
  const size_t width = bit_width(tensor.type()) / 8;
  return tensor.size() > 1 && bytes.substr(width) == bytes.substr(0, bytes.size() - width);
}

// The reduction in one stage: `part` of `parts` is an axis of its own, in front of the others.
ArrayPtr reduce_parts(const ArrayPtr& x, Reducer reducer, const Order& axes, const Size& run,
                      int64_t parts) {
  Sizes shape = x->shape;
  Sizes sizes;
  for (const size_t axis : axes) sizes.push_back(std::exchange(shape[axis], 1));
  const Size all = element_count(sizes);
  // A length that varies is cut at whole vectors, and the last part may be short.
  const bool even = exact_quotient(all, parts).has_value();
  const int64_t vector = std::gcd<int64_t>(run.alignment(), 8);
  const Size length = even ? all / parts : ceil_div(all, parts * vector) * vector;
  shape.insert(shape.begin(), parts);
  const DType type = computed_as(x->type);
  ArrayPtr result = computed(type, shape, {x}, [=](KernelWriter& writer, const Coordinates& at) {
    return writer.reduce(reducer, type, length, [&](const Index& step) {
      const Index position = at[0] * length + step;
      const Coordinates within = unflatten(position, sizes);
      Coordinates from(at.begin() + 1, at.end());
      for (size_t i = 0; i < axes.size(); ++i) from[axes[i]] = within[i];
      return even ? writer.at(x, from)
                  : writer.at_if(writer.within(position, all), x, from, neutral(reducer, type));
    });
  });
  for (size_t i = 0; i < x->order.size(); ++i) result->order[i + 1] = x->order[i] + 1;
  result->reduction = {length, even || surely(run == 1) ? common_divisor(run, length) : length};
  return result;
}

std::optional<Scalars> fold(const ArrayPtr& x, KernelWriter writer) {
  if (!x->fixed || x->size().hint() > 4096) return std::nullopt;
  Scalars values;
  for (int64_t i = 0; i < x->size().pinned(); ++i) {
    const Scalar& value = values.emplace_back(writer.at(x, unflatten(i, pinned(x->shape))));
    if (!value.known && !value.host) return std::nullopt;
  }
  return values;
}

}  // namespace

bool Array::empty() const {
  return std::ranges::any_of(shape, [](const Size& size) { return size.constant() == 0; });
}

bool Array::is_single() const {
  return std::ranges::all_of(shape, [](const Size& size) { return size.constant() == 1; });
}

Index Array::offset(const Coordinates& at) const {
  Index position;
  for (const size_t axis : order) position = position * shape[axis] + at[axis];
  return position.joined();
}

Order row_major(size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(size_t rank) {
  Order order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Sizes strides_of(const Sizes& shape, const Order& order) {
  Sizes strides(shape.size());
  Size stride = 1;
  for (size_t i = order.size(); i-- > 0; stride *= shape[order[i]]) strides[order[i]] = stride;
  return strides;
}

ArrayPtr input_array(const std::string& name, DType type, const Sizes& shape) {
  return leaf(type, shape, name);
}

ArrayPtr constant_array(const Tensor& tensor, const std::string& name) {
  if (is_repeated(tensor)) {
    const Shape flat{static_cast<int64_t>(tensor.size())};
    return expand(constant_array(tensor.reshaped(flat).rows(0, 1).reshaped({})), tensor.shape());
  }
  ArrayPtr array = leaf(tensor.type(), tensor.shape(), name);
  array->constant = tensor;
  array->fixed = true;
  return array;
}

ArrayPtr filled(const Sizes& shape, const Scalar& value, DType type) {
  ArrayPtr one = computed(type, {}, {},
                          [=](KernelWriter&, const Coordinates&) { return convert(value, type); });
  one->cheap = true;
  return expand(one, shape);
}

ArrayPtr computed(DType type, const Sizes& shape, const Arrays& sources, Element element) {
  auto array = share(Array{.type = type,
                           .shape = shape,
                           .order = row_major(shape.size()),
                           .sources = sources,
                           .element = std::move(element),
                           .fixed = true});
  int64_t largest = 0;
  for (const ArrayPtr& source : sources) {
    array->fixed &= source->fixed;
    array->depth = std::max(array->depth, source->depth + 1);
    const int64_t size =
        element_count(hints((source->broadcasts ? source->sources[0] : source)->shape));
    if (source->rank() == array->rank() && size > largest) {
      largest = size;
      array->order = source->order;
    }
  }
  return array;
}

ArrayPtr written_by(DType type, const Sizes& shape, const Arrays& sources,
                    std::function<Draft()> kernel) {
  ArrayPtr array = computed(type, shape, sources, [type](KernelWriter&, const Coordinates&) {
    return Scalar("unknown", computed_as(type));
  });
  array->order = row_major(shape.size());
  array->stored = true;
  array->own_kernel = std::move(kernel);
  return array;
}

ArrayPtr map(DType type, const Arrays& sources, const Formula& formula) {
  // What is only repeated along an axis is computed once, and the result repeated.
  Sizes full;
  Sizes shape;
  Arrays operands;
  for (const ArrayPtr& source : sources) {
    operands.push_back(source->broadcasts ? source->sources[0] : source);
    full = broadcast_shape(full, source->shape);
    shape = broadcast_shape(shape, operands.back()->shape);
  }
  for (ArrayPtr& operand : operands) operand = expand(operand, shape);
  ArrayPtr result =
      computed(type, shape, operands, [=](KernelWriter& writer, const Coordinates& at) {
        Scalars x;
        for (const ArrayPtr& operand : operands) x.push_back(writer.at(operand, at));
        return formula(x);
      });
  result->formula = formula;
  return expand(result, full);
}

ArrayPtr cast_array(const ArrayPtr& x, DType type) {
  if (x->type == type) return x;
  if (x->broadcasts) return expand(cast_array(x->sources[0], type), x->shape);
  ArrayPtr result = map(type, {x}, [type](const Scalars& v) { return convert(v[0], type); });
  result->cheap = true;
  return result;
}

bool is_float_cast(const ArrayPtr& x) {
  const auto is_real = [](DType type) { return is_float(type) && !is_8bit_operand(type); };
  return x->formula && x->cheap && is_real(x->type) && is_real(x->sources[0]->type);
}

ArrayPtr reduce(const ArrayPtr& x, Reducer reducer, const std::vector<size_t>& axes) {
  Order in_memory;
  Sizes shape = x->shape;
  Size length = 1;
  Size run = 1;
  for (const size_t axis : x->order) {
    if (std::ranges::count(axes, axis) == 0) {
      if (!surely(shape[axis] <= 1)) run = 1;
      continue;
    }
    in_memory.push_back(axis);
    length *= shape[axis];
    run *= std::exchange(shape[axis], 1);
  }
  if (surely(length == 0)) return filled(shape, neutral(reducer, x->type), computed_as(x->type));
  // Few long reductions would leave most of the GPU idle, so they are done in parts.
  int64_t parts = 1;
  // In a bucket, a length may be several times its hint.
  const int64_t likely = std::min(length.high(), 3 * length.hint());
  if (likely > (surely(run == 1) ? 2048 : kLongestRow)) {
    parts = std::clamp<int64_t>(16384 / std::max<int64_t>(element_count(shape).hint(), 1), 1,
                                likely / 512);
    if (!length.constant())
      parts = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(parts)));
    while (length.constant().value_or(0) % parts != 0) --parts;
  }
  ArrayPtr result = reduce_parts(x, reducer, in_memory, run, parts);
  if (parts > 1) {
    result->stored = true;
    result = reduce(result, reducer, {0});
  }
  if (reducer == Reducer::Sum) (result->reshapes ? result->sources[0] : result)->summand = x;
  return reshape(result, shape);
}

ArrayPtr derive(const ArrayPtr& x, const std::string& key, const std::function<ArrayPtr()>& make) {
  ArrayPtr found = x->derived[key].lock();
  if (!found) x->derived[key] = found = make();
  return found;
}

ArrayPtr settled(const ArrayPtr& x) {
  if (x->stored) return x;
  if (x->locate || x->cheap) {
    for (const ArrayPtr& source : x->sources) settled(source);
  } else {
    x->stored = !x->fixed || !(x->is_single() || x->empty());
  }
  return x;
}

std::optional<Scalars> host_values(const ArrayPtr& x) {
  return fold(x, KernelWriter::for_folding(/*may_pin=*/true));
}

std::optional<Scalar> host_value(const ArrayPtr& x, const Coordinates& at) {
  if (!x->fixed) return std::nullopt;
  const Scalar value = KernelWriter::for_folding(/*may_pin=*/true).at(x, at);
  return value.known || value.host ? std::optional(value) : std::nullopt;
}

std::optional<Number> uniform_value(const ArrayPtr& x) {
  if (!x->is_single()) return x->locate ? uniform_value(x->sources[0]) : std::nullopt;
  const auto values = fold(x, KernelWriter::for_folding(/*may_pin=*/false));
  return values ? values->front().known : std::nullopt;
}

}  // namespace hone::compiler
