#include "hone/python/arrays.hpp"

#include <fmt/format.h>

#include "hone/base/convert.hpp"

namespace hone::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::pair<DType, Code> kCodes[] = {
    {DType::Float16, Code::Float},  {DType::Float32, Code::Float}, {DType::Float64, Code::Float},
    {DType::Int8, Code::Int},       {DType::Int16, Code::Int},     {DType::Int32, Code::Int},
    {DType::Int64, Code::Int},      {DType::UInt8, Code::UInt},    {DType::UInt16, Code::UInt},
    {DType::UInt32, Code::UInt},    {DType::UInt64, Code::UInt},   {DType::Bool, Code::Bool},
    {DType::BFloat16, Code::Bfloat}};

nb::dlpack::dtype dlpack_type(DType type) {
  for (const auto& [known, code] : kCodes) {
    if (known == type)
      return {static_cast<uint8_t>(code), static_cast<uint8_t>(bit_width(type)), 1};
  }
  throw bad_input(
      fmt::format("a tensor of {} cannot be handed to Python on the GPU", to_string(type)),
      "give NumPy arrays as inputs");
}

template <typename Framework, typename Owner>
nb::object wrap(const View& view, Owner owner) {
  auto held = std::make_unique<Owner>(std::move(owner));
  const nb::capsule keeper(held.release(), [](void* p) noexcept { delete static_cast<Owner*>(p); });
  const std::vector<size_t> shape(view.shape.begin(), view.shape.end());
  const int device = view.gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value;
  return nb::ndarray<Framework>(const_cast<void*>(view.data), shape.size(), shape.data(), keeper,
                                nullptr, dlpack_type(view.type), device, std::max(view.gpu, 0))
      .cast();
}

}  // namespace

View view_of(const Foreign& array, const std::string& name) {
  const auto refuse = [&](const char* problem, const char* fix) {
    return bad_input(fmt::format("'{}' {}", name, problem), fix);
  };
  View view{.shape = Shape(array.ndim()), .data = array.data()};
  for (const auto& [type, code] : kCodes) {
    if (dlpack_type(type) == array.dtype()) view.type = type;
  }
  if (view.type == DType::Undefined)
    throw refuse("is not of plain numbers", "give floats or integers");
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0; stride *= view.shape[axis]) {
    view.shape[axis] = static_cast<int64_t>(array.shape(axis));
    if (array.size() > 0 && view.shape[axis] > 1 && array.stride(axis) != stride)
      throw refuse("is not contiguous", "call .contiguous() on it");
  }
  if (array.device_type() == nb::device::cuda::value) view.gpu = array.device_id();
  return view;
}

nb::dict to_numpy(const TensorMap& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) {
    const bool foreign = tensor.type() == DType::BFloat16 || tensor.type() == DType::Float8E4M3;
    const Tensor plain = cast(tensor, foreign ? DType::Float32 : tensor.type());
    const void* data = plain.bytes().data();
    arrays[name.c_str()] = wrap<nb::numpy>({plain.type(), plain.shape(), data}, plain);
  }
  return arrays;
}

nb::object to_dlpack(const View& view, const Buffer& memory) {
  return wrap<nb::array_api>(view, memory);
}

}  // namespace hone::python
