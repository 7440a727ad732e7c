#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/base/precision.hpp"
#include "hone/data/preprocess/preprocess.hpp"
#include "hone/metrics/accuracy.hpp"
#include "hone/passes/pin.hpp"
#include "hone/runtime/backend.hpp"

namespace hone {

struct DataOptions {
  /// Samples to judge by, and to calibrate with if there are no others.
  Path data;
  Path calibration_data;
  Preprocess preprocess;
  AccuracyOptions accuracy;
  uint64_t seed = 0;
  /// Samples in memory. The path of the same name is then what messages and reports call them.
  std::shared_ptr<const ArrayItems> data_in_memory;
  std::shared_ptr<const ArrayItems> calibration_data_in_memory;

  SampleSource source() const { return {data, data_in_memory}; }
  SampleSource calibration_source() const { return {calibration_data, calibration_data_in_memory}; }
};

struct ConvertOptions {
  Precision precision = Precision::Fp32;
  bool half_io = false;
  /// With FP16: Int4, Int8 or Float8E4M3 for the matmuls' weights alone, and the weights of a
  /// column that share a scale. By default those are 32 in 4 bits, and else 128.
  DType weights = DType::Undefined;
  std::optional<int> weight_block;
  /// Patterns for the names or operators of nodes.
  std::vector<std::string> keep_fp32;
  std::vector<std::string> keep_fp16;
  Method method = Method::Mse;
  double percentile = 99.99;
  /// Whether the user named those two, so that a cache which was made otherwise does not serve.
  bool method_stated = false;
  Path int8_cache;
  /// Whether `data` only judges the cache's scales, even if other data in its place made them.
  bool data_only_judges = false;
  /// Allow 8-bit scales from seeded inputs. The result is labelled as fit for timing alone.
  bool timing_only = false;
  /// Widen nodes until trial runs meet the budget.
  bool widen = true;
  /// Seconds for which that search may run.
  std::optional<double> time_limit;
  Budget budget;
  /// Move the images' layout, mean and scale into the graph, so that it takes uint8 NHWC pixels.
  /// The job's shapes stay in the layout of its model.
  bool fold_preprocess = false;
  /// The inputs to fold; by default, those that hold images.
  std::vector<std::string> fold_inputs;

  /// Whether it takes scales from samples, and is held to the tolerance of 8 bits.
  bool quantizes() const { return is_8bit(precision) || weights != DType::Undefined; }
};

/// What a user asks for. Each workflow reads the parts that concern it.
struct Job {
  /// An ONNX model, or an engine where the workflow takes one.
  Path subject;
  DataOptions data;
  ConvertOptions convert;
  /// Inputs of the model that become constants.
  Pins pins;
  /// The mask input at whose zeros the outputs become 0, or empty.
  std::string zero_padding;
  ShapeRequest shapes;
  /// The size of a free batch axis that `shapes` leaves out.
  std::optional<int64_t> batch;
  BackendOptions backend;
  /// Its profiles are made from `shapes`, unless they are set already.
  BuildOptions build;
  /// How much of each data set is kept in memory once it is read, for a job that reads it often.
  size_t kept_sample_bytes = 0;
  bool verify = true;
  /// Whether a failed check looks for the node that is to blame.
  bool blames = true;
  /// Let the back end use close formulas, where the check shows that the budget still holds.
  bool approximate = true;
  /// Replace the inner names in what is written, and leave out where it came from.
  bool anonymize = false;
  /// Where to keep the real names of what is anonymised. Empty keeps them nowhere.
  Path name_map;
  /// Let an output replace a file that Hone did not write. An input is never replaced.
  bool overwrite = false;

  /// Whether the user has said anything about shapes.
  bool states_shapes() const { return batch || !shapes.flags.empty() || !shapes.dims.empty(); }
};

}  // namespace hone
