#include "hone/backends/cuda/libraries/tensor_map.hpp"

#include <algorithm>
#include <array>
#include "hone/backends/gpu/driver.hpp"
#include "hone/base/bytes.hpp"

namespace hone::cuda {
namespace {

constexpr size_t kMostAxes = 5;

template <typename T>
std::array<T, kMostAxes> values_at(const compiler::Sizes& sizes, compiler::Point& point) {
  std::array<T, kMostAxes> values{};
  for (size_t i = 0; i < sizes.size(); ++i) values.at(i) = static_cast<T>(sizes[i].at(point));
  return values;
}

}  // namespace

std::string encode(const compiler::TensorMap& map, compiler::Point& point, void* buffer) {
  void* first = static_cast<char*>(buffer) + map.offset.at(point);
  const auto sizes = values_at<cuuint64_t>(map.sizes, point);
  const auto strides = values_at<cuuint64_t>(map.strides, point);
  std::array<cuuint32_t, kMostAxes> box{static_cast<cuuint32_t>(map.span), 1, 1, 1, 1};
  std::ranges::copy(map.rows, box.begin() + 1);
  std::array<cuuint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  std::ranges::copy(map.steps, steps.begin() + 1);
  const CUtensorMapSwizzle swizzle =
      map.span == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                      : (map.span == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B);
  CUtensorMap encoded{};
  const CUresult status =
      map.steps.empty()
          ? HONE_DRIVER(cuTensorMapEncodeTiled)(
                &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT8, map.sizes.size(), first, sizes.data(),
                strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
          : HONE_DRIVER(cuTensorMapEncodeIm2col)(
                &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, first, sizes.data(), strides.data(),
                values_at<int>(map.lower, point).data(), values_at<int>(map.upper, point).data(),
                box[0], box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw failure(fmt::format("the driver refuses a tensor map of {} with error {}",
                              to_string(shape_at(map.sizes, point)), static_cast<int>(status)));
  }
  return std::string(bytes_of(encoded));
}

}  // namespace hone::cuda
