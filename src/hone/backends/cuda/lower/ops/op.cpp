#include "hone/backends/cuda/lower/ops/op.hpp"

#include <fmt/format.h>

namespace hone::compiler {

const ArrayPtr& Op::operator[](size_t index) const {
  require(optional(index) != nullptr, fmt::format("input {} is missing", index));
  return inputs[index];
}

size_t Op::axis(int64_t fallback) const {
  return axis_in(integer("axis", fallback), (*this)[0]->rank());
}

Scalars Op::values(size_t index) const {
  if (!optional(index) || inputs[index]->empty()) return {};
  const auto found = host_values(inputs[index]);
  return found ? *found : measure().values(inputs[index], node.name());
}

Measurer& Op::measure() const {
  if (measurer == nullptr)
    throw unsupported("a size that it needs does not follow from shapes by arithmetic");
  return *measurer;
}

Sizes Op::sizes(size_t index) const {
  Sizes all;
  for (const Scalar& value : values(index)) all.push_back(to_size(value).value());
  return all;
}

Shape Op::integers(const std::string& name, size_t index) const {
  return node.get(name, integers(index));
}

Error unsupported(const std::string& what) { return {ErrorCode::Unsupported, {.cause = what}}; }

void require(bool holds, const std::string& what) {
  if (!holds) throw bad_input(what, "check the input shapes");
}

size_t axis_in(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, fmt::format("there is no axis {} among {}", axis, rank));
  return axis < 0 ? axis + rank : axis;
}

std::vector<size_t> axes_in(const Shape& axes, int64_t rank) {
  std::vector<size_t> result;
  for (const int64_t axis : axes) result.push_back(axis_in(axis, rank));
  return result;
}

Size count_between(const Sizes& shape, size_t begin, size_t end) {
  return element_count(between(shape, begin, end));
}

ArrayPtr positions(const Sizes& shape, size_t axis) {
  Sizes own(shape.size(), 1);
  own[axis] = shape[axis];
  ArrayPtr result =
      computed(DType::Int64, own, {},
               [=](KernelWriter& writer, const Coordinates& at) { return writer.value(at[axis]); });
  result->cheap = true;
  return expand(result, shape);
}

}  // namespace hone::compiler
