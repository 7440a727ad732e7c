#include "hone/base/tensor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "hone/base/bytes.hpp"
#include "hone/base/limits.hpp"
#include "hone/base/text.hpp"

namespace hone {
namespace {

Blob allocate(size_t size) {
  if (size > kMostTensorBytes) {
    throw bad_input(fmt::format("a tensor of {} is beyond the limit of {}", format_bytes(size),
                                format_bytes(kMostTensorBytes)),
                    "use smaller shapes; a file that asks for this may be damaged");
  }
  const std::shared_ptr<char[]> memory(new char[std::max<size_t>(size, 1)]);
  return {memory, memory.get(), size};
}

}  // namespace

size_t byte_size(DType type, const Shape& shape) {
  return (static_cast<size_t>(element_count(shape)) * bit_width(type) + 7) / 8;
}

Tensor::Tensor(DType type, Shape shape)
    : type_(type), shape_(std::move(shape)), bytes_(allocate(byte_size(type_, shape_))) {}

Tensor::Tensor(DType type, Shape shape, Blob bytes)
    : type_(type), shape_(std::move(shape)), bytes_(std::move(bytes)) {
  ensure(type == DType::String || bytes_.size() == byte_size(type_, shape_),
         "bytes do not fill the shape");
  const size_t alignment = std::clamp(bit_width(type) / 8, 1, 8);
  if (reinterpret_cast<uintptr_t>(bytes_.data()) % alignment != 0) {
    const Blob unaligned = bytes_;
    bytes_ = allocate(unaligned.size());
    copy_bytes(unaligned.view(), writable<char>().data());
  }
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  ensure(!shape_.empty() && first >= 0 && first + count <= shape_[0], "rows out of range");
  Shape shape = shape_;
  shape[0] = 1;
  const size_t row = byte_size(type_, shape);
  shape[0] = count;
  return {type_, shape, bytes_.slice(first * row, count * row)};
}

Tensor concatenate(const std::vector<Tensor>& parts, size_t axis) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts.at(0).shape();
  shape.at(axis) = 0;
  for (const Tensor& part : parts) {
    Shape others = part.shape();
    others.at(axis) = shape[axis];
    ensure(others == shape && part.type() == parts[0].type(), "parts differ in shape");
    shape[axis] += part.shape()[axis];
  }
  Tensor joined(parts[0].type(), shape);
  const size_t outer = AxisView(shape, static_cast<int64_t>(axis)).outer;
  char* target = joined.writable<char>().data();
  for (size_t i = 0; i < outer; ++i) {
    for (const Tensor& part : parts) {
      const size_t run = part.bytes().size() / outer;
      target = copy_bytes(part.bytes().substr(i * run, run), target);
    }
  }
  return joined;
}

Tensor slice_cyclic(const Tensor& tensor, size_t axis, int64_t first, int64_t count) {
  const AxisView view(tensor.shape(), static_cast<int64_t>(axis));
  ensure(view.channels > 0 || count == 0, "an empty axis cannot be repeated");
  Shape shape = tensor.shape();
  shape[axis] = count;
  Tensor result(tensor.type(), shape);
  const size_t run = view.inner * bit_width(tensor.type()) / 8;
  char* target = result.writable<char>().data();
  for (size_t i = 0; i < view.outer; ++i) {
    for (int64_t j = first; j < first + count; ++j) {
      const size_t start = (i * view.channels + j % view.channels) * run;
      target = copy_bytes(tensor.bytes().substr(start, run), target);
    }
  }
  return result;
}

ShapeMap shapes_of(const TensorMap& tensors) {
  ShapeMap shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape();
  return shapes;
}

AxisView::AxisView(const Shape& shape, int64_t axis) {
  if (axis < 0) axis += std::ssize(shape);
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (i == axis) {
      channels = shape[i];
    } else {
      (i < axis ? outer : inner) *= shape[i];
    }
  }
}

}  // namespace hone
