#pragma once

// Inputs whose values decide a shape, which TensorRT calls shape tensors. A plan is built for a
// range of their values, and reads them on the host.

#include <string>
#include <vector>

#include "hone/backends/tensorrt/library.hpp"

namespace hone::tensorrt {

/// Gives the input a generous range around its values in `examples`, which is not empty.
void set_value_range(nvinfer1::IOptimizationProfile& profile, const std::string& input,
                     const std::vector<TensorMap>& examples);

/// Throws unless the plan was built for these values of the input.
void check_value_range(const nvinfer1::ICudaEngine& engine, int profile, const std::string& input,
                       const Tensor& values);

}  // namespace hone::tensorrt
