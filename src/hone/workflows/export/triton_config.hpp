#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/base/shape.hpp"

namespace hone {

/// What goes into config.pbtxt.
struct TritonConfig {
  std::string name;
  /// tensorrt, onnxruntime or python.
  std::string backend;
  /// With the batch axis, if they have one.
  std::vector<TensorSpec> inputs, outputs;
  /// 0 leaves the batch to the client.
  int64_t max_batch = 0;
  std::optional<int64_t> preferred_batch;
  std::optional<int64_t> queue_microseconds;
  bool on_gpu = true;
  size_t plan_profiles = 0;
  /// The inputs of a plan whose values decide a shape.
  std::vector<std::string> shape_inputs;
};

/// Throws for a tensor that Triton cannot serve.
std::string to_pbtxt(const TritonConfig& config);

}  // namespace hone
