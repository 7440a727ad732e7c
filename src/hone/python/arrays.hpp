#pragma once

// Tensors as Python has them. All of this needs the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "hone/base/tensor.hpp"
#include "hone/runtime/device.hpp"

namespace hone::python {

namespace nb = nanobind;

/// Any library's tensor, on any device.
using Foreign = nb::ndarray<nb::ro>;

/// What is read of one, for use without the GIL while it lives.
struct View {
  DType type = DType::Undefined;
  Shape shape;
  const void* data = nullptr;
  /// -1 on the host.
  int gpu = -1;

  Tensor on_host() const { return {type, shape, Blob(nullptr, data, byte_size(type, shape))}; }
};

/// Throws unless it is dense, row-major and of a type that Hone has.
View view_of(const Foreign& array, const std::string& name);
/// The arrays share the tensors' elements, and Python may change those. NumPy lacks BF16 and FP8:
/// they become FP32.
nb::dict to_numpy(const TensorMap& tensors);
/// An object with __dlpack__, which keeps the memory alive.
nb::object to_dlpack(const View& view, const Buffer& memory);

}  // namespace hone::python
