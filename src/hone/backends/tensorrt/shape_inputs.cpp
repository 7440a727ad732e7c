#include "hone/backends/tensorrt/shape_inputs.hpp"

#include <fmt/format.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <limits>

#include "hone/base/convert.hpp"
#include "hone/base/option.hpp"

#define HONE_TRT_WIDE_VALUES (HONE_TRT_RTX || NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1011)

namespace hone::tensorrt {
namespace {

using Point = nvinfer1::OptProfileSelector;

void set_values(nvinfer1::IOptimizationProfile& profile, const std::string& input, Point point,
                const Shape& values) {
  const auto count = static_cast<int32_t>(values.size());
#if HONE_TRT_WIDE_VALUES
  const bool accepted = profile.setShapeValuesV2(input.c_str(), point, values.data(), count);
#else
  const Tensor narrow = cast(Tensor::integers({count}, values), DType::Int32);
  const bool accepted =
      profile.setShapeValues(input.c_str(), point, narrow.values<int32_t>().data(), count);
#endif
  if (!accepted) throw failure("TensorRT refuses the values of a shape input: " + take_errors());
}

Shape get_values(const nvinfer1::ICudaEngine& engine, int profile, const std::string& input,
                 Point point, size_t count) {
#if HONE_TRT_WIDE_VALUES
  const auto* values = engine.getProfileTensorValuesV2(input.c_str(), profile, point);
#elif HONE_TRT_8
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // it has no other
  const int32_t binding = engine.getBindingIndex(input.c_str()) + profile * engine.getNbIOTensors();
  const auto* values = engine.getProfileShapeValues(profile, binding, point);
#pragma GCC diagnostic pop
#else
  const auto* values = engine.getProfileTensorValues(input.c_str(), profile, point);
#endif
  if (values == nullptr)
    throw failure("TensorRT does not tell the range of a shape input: " + take_errors());
  return {values, values + count};
}

}  // namespace

void set_value_range(nvinfer1::IOptimizationProfile& profile, const std::string& input,
                     const std::vector<TensorMap>& examples) {
  const auto values_in = [&](const TensorMap& run) {
    const Tensor& given = run.at(input);
    if (cast(cast(given, DType::Int64), given.type()) == given) return to_integers(given);
    throw Error(
        ErrorCode::Unsupported,
        {.cause = fmt::format(
             "the input '{}' decides a shape and holds fractions, which TensorRT does not take",
             input),
         .fix = fmt::format("{} it, or choose another {}", "pin"_option, "backend"_option)});
  };
  const Shape usual = values_in(examples.front());
  Shape least = usual;
  Shape most = usual;
  for (const TensorMap& run : examples) {
    const Shape values = values_in(run);
    for (size_t i = 0; i < usual.size(); ++i) {
      least[i] = std::min(least[i], values.at(i));
      most[i] = std::max(most[i], values.at(i));
    }
  }
  // A context holds memory for the largest values. So the batch and channels of a whole shape keep
  // to the examples, and three or more sides get less room than two.
  const size_t first = usual.size() >= 4 ? 2 : 0;
  const int64_t room = usual.size() - first <= 2 ? 4096 : 64;
  constexpr int64_t kLargestDoubled = std::numeric_limits<int32_t>::max() / 2;
  for (size_t i = first; i < usual.size(); ++i) {
    least[i] = std::min<int64_t>(least[i], 1);
    if (most[i] <= kLargestDoubled) most[i] = most[i] > room / 2 ? 2 * most[i] : room;
  }
  log_info("The input '{}' decides a shape; the plan takes its values from {} to {}", input, least,
           most);
  set_values(profile, input, Point::kMIN, least);
  set_values(profile, input, Point::kOPT, usual);
  set_values(profile, input, Point::kMAX, most);
}

void check_value_range(const nvinfer1::ICudaEngine& engine, int profile, const std::string& input,
                       const Tensor& values) {
  const Shape given = to_integers(HONE_TRT_WIDE_VALUES ? values : cast(values, DType::Int32));
  const Shape least = get_values(engine, profile, input, Point::kMIN, given.size());
  const Shape most = get_values(engine, profile, input, Point::kMAX, given.size());
  if (ShapeRange{least, least, most}.holds(given)) return;
  throw Error(ErrorCode::Unsupported,
              {.cause = fmt::format(
                   "the input '{}' decides a shape and holds {}, and the plan takes from {} to {}",
                   input, given, least, most),
               .fix = fmt::format("build again with such values in {}", "data"_option)});
}

}  // namespace hone::tensorrt
