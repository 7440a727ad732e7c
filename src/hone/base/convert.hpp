#pragma once

#include <vector>

#include "hone/base/tensor.hpp"

namespace hone {

/// The tensor in another numeric type. Floats round to nearest; integers saturate.
Tensor cast(const Tensor& tensor, DType type);
std::vector<float> to_floats(const Tensor& tensor);
std::vector<int64_t> to_integers(const Tensor& tensor);
/// The largest finite magnitude.
float max_magnitude(const Tensor& tensor);

}  // namespace hone
