#include "hone/base/tensor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <span>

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
    std::ranges::copy(unaligned.view(), writable<char>().begin());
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

Tensor concatenate(const std::vector<Tensor>& parts) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts.at(0).shape();
  for (size_t i = 1; i < parts.size(); ++i) shape.at(0) += parts[i].shape().at(0);
  Tensor joined(parts[0].type(), shape);
  std::span<char> left = joined.writable<char>();
  for (const Tensor& part : parts) {
    ensure(part.bytes().size() <= left.size(), "parts differ in shape");
    std::ranges::copy(part.bytes(), left.begin());
    left = left.subspan(part.bytes().size());
  }
  return joined;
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
