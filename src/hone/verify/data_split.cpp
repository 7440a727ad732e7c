#include "hone/verify/data_split.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include <fmt/format.h>
#include "hone/base/convert.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/metrics/statistics.hpp"
#include "hone/verify/reference.hpp"
#include "hone/verify/refolding.hpp"

namespace hone {
namespace {

constexpr size_t kFewestToSplit = 8;

void check_values(const std::string& input, const Tensor& tensor, const Batch& sample,
                  bool finite) {
  const Tensor floats = cast(tensor, DType::Float32);
  const auto values = floats.values<float>();
  for (size_t i = first_non_finite(floats); i < values.size(); ++i) {
    if (std::isfinite(values[i]) || (!finite && values[i] < 0)) continue;
    throw bad_input(fmt::format("the input '{}' holds {} in the sample '{}'", input,
                                std::isnan(values[i]) ? "NaN" : "infinity",
                                sample.rows.at(i * sample.rows.size() / values.size()).name),
                    "remove that sample, or fill the gap with what the model is given in use");
  }
}

void widen_range(ShapeRange& range, const Shape& shape) {
  for (size_t axis = 0; axis < std::min(shape.size(), range.min.size()); ++axis) {
    range.min[axis] = std::min(range.min[axis], shape[axis]);
    range.opt[axis] = range.max[axis] = std::max(range.max[axis], shape[axis]);
  }
}

// The other samples, and the outliers.
std::pair<Samples, Samples> part_outliers(const DataSurvey& survey) {
  if (!survey.outliers.empty()) {
    log_warning(
        "{} of {} samples, such as '{}', peak far above the rest; 8-bit scales would clip them, so "
        "they are left out in 8 bits ({} keeps them)",
        survey.outliers.size(), survey.samples.size(), survey.first_outlier,
        "method"_option("minmax"));
  }
  const auto outliers = [&](size_t i) { return std::ranges::binary_search(survey.outliers, i); };
  return {survey.samples.where(std::not_fn(outliers)), survey.samples.where(outliers)};
}

// Sets aside the last of every `period` samples.
std::pair<Samples, Samples> deal(const Samples& samples, size_t period) {
  return {samples.where([=](size_t i) { return i % period != period - 1; }),
          samples.where([=](size_t i) { return i % period == period - 1; })};
}

}  // namespace

DataSurvey survey(Samples samples, bool finite) {
  DataSurvey result{.samples = std::move(samples)};
  Hasher hasher;
  std::vector<std::string> ids;
  std::map<std::string, std::vector<float>> peaks;
  result.samples.for_each_batch("Reading samples", {}, [&](const Batch& sample) {
    result.rows.insert(result.rows.end(), sample.rows.begin(), sample.rows.end());
    hasher.add(ids.emplace_back(hash_tensors(sample.inputs))).add(sample.rows.at(0).name);
    for (const auto& [name, tensor] : sample.inputs) {
      const Shape& shape = tensor.shape();
      widen_range(result.seen.try_emplace(name, ShapeRange{shape, shape, shape}).first->second,
                  shape);
      if (!is_float(tensor.type())) continue;
      check_values(name, tensor, sample, finite);
      peaks[name].push_back(max_magnitude(tensor));
    }
  });
  result.fingerprint = hasher.hex();
  result.samples.identify(std::move(ids));
  std::set<size_t> outliers;
  for (const auto& [name, values] : peaks) {
    Histogram histogram;
    for (const float& peak : values) histogram.add({&peak, peak > 0 ? 1U : 0U});
    const float limit = outlier_limit(histogram);
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] > limit) outliers.insert(i);
    }
  }
  // More than a few are no outliers, but part of what the model has to handle.
  if (outliers.size() <= std::max<size_t>(1, result.samples.size() / 10))
    result.outliers.assign(outliers.begin(), outliers.end());
  if (!result.outliers.empty())
    result.first_outlier = result.samples.read(result.outliers[0]).rows.at(0).name;
  return result;
}

DataSplit split_data(const DataSurvey& data, const DataSurvey& calibration, const Job& job,
                     bool calibrates) {
  DataSplit data_split;
  const bool apart = !calibration.samples.empty();
  const DataSurvey& learned = apart ? calibration : data;
  const bool clips = calibrates && job.convert.method != Method::MinMax;
  Samples pool = learned.samples;
  if (clips) std::tie(pool, data_split.outliers) = part_outliers(learned);
  data_split.calibration = data_split.validation = data_split.test = pool;
  if (apart && !data.samples.empty() && job.data.accuracy.task == Task::Custom) {
    // The user's metric knows the truth of `data` alone, so the choice is made on that too.
    data_split.validation = data_split.test = data.samples;
    if (data.samples.size() >= kFewestToSplit)
      std::tie(data_split.validation, data_split.test) = deal(data.samples, 2);
  } else if (apart && !data.samples.empty()) {
    data_split.test = data.samples;
  } else if (pool.size() < (calibrates ? kFewestToSplit : 4 * kFewestToSplit)) {
    return data_split;
  } else if (!calibrates) {
    data_split.full_test = pool;
    data_split.validation = pool.spread(2 * kFewestToSplit);
    const size_t chosen = data_split.validation.size();
    data_split.test = pool.where([&](size_t i) { return i * chosen % pool.size() >= chosen; });
  } else if (job.data.accuracy.labels.empty()) {
    std::tie(data_split.validation, data_split.test) = deal(pool, 4);
  } else {  // labels only serve the verdict, so it gets most of the samples
    std::tie(data_split.test, data_split.validation) =
        deal(pool, std::clamp<size_t>(pool.size() / 120, 2, 16));
  }
  if (calibrates && !apart) data_split.calibration = data_split.validation;
  return data_split;
}

DataSplit seeded_split(const std::vector<TensorSpec>& inputs, const Domains& domains,
                       const std::vector<Profile>& profiles, uint64_t seed, const Folds& folds) {
  const ShapeMap opt = shapes_at(profiles.at(0), &ShapeRange::opt);
  ShapeMap small = opt;
  for (const TensorSpec& input : inputs) {
    const auto axis = batch_axis(input, inputs);
    if (axis && !input.dims.value()[*axis].fixed() && input.dims.value().size() > 1)
      small[input.name][*axis] = std::min<int64_t>(small[input.name][*axis], 2);
  }
  constexpr size_t kSmallRuns = 8;
  const Samples small_runs =
      seeded_samples(inputs, domains, std::vector(kSmallRuns, small), seed * 1000, folds);
  // A second run at one shape also tries the recorded CUDA graph.
  return {.calibration = small_runs,
          .validation = small_runs.spread(2),
          .test = seeded_samples(inputs, domains, {opt, opt}, seed * 1000 + kSmallRuns, folds),
          .seeded = true};
}

namespace {

// Those of the first input whose last axis is a free length.
Lengths lengths_in(const std::vector<Profile>& profiles, const std::vector<TensorSpec>& inputs) {
  for (const TensorSpec& input : inputs) {
    if (input.dims && !input.dims->empty() && input.dims->back().fixed()) continue;
    std::vector<int64_t> ends;
    for (const Profile& profile : profiles) {
      const auto range = profile.find(input.name);
      if (range == profile.end() || range->second.min.size() < 2) continue;
      ends.insert(ends.end(), {range->second.min.back(), range->second.max.back()});
    }
    if (!ends.empty()) return {std::ranges::min(ends), std::ranges::max(ends)};
  }
  return {};
}

}  // namespace

Samples open_data(const SampleSource& source, std::vector<TensorSpec> inputs,
                  const std::vector<Profile>& profiles, Preprocess preprocess) {
  const std::vector<TensorSpec> declared = inputs;
  preprocess.lengths = lengths_in(profiles, inputs);
  for (TensorSpec& input : inputs) {
    const size_t batch = batch_axis(input, declared).value_or(0);
    if (profiles.empty() || !profiles[0].contains(input.name)) continue;
    const ShapeRange& range = profiles[0].at(input.name);
    if (!input.dims) input.dims = Dims(range.opt.size());
    Dims& dims = *input.dims;
    for (size_t axis = 0; profiles.size() == 1 && axis < dims.size(); ++axis) {
      if (axis != batch && range.min[axis] == range.max[axis])
        dims[axis] = {.size = range.min[axis]};
    }
    if (!preprocess.size.empty() || dims.size() != 4 || lets_images_decide(preprocess)) continue;
    const bool channels_first =
        preprocess.layout.empty() ? range.opt[1] <= 3 : preprocess.layout == "nchw";
    preprocess.size =
        channels_first ? Shape{range.opt[2], range.opt[3]} : Shape{range.opt[1], range.opt[2]};
  }
  return open_samples(source, inputs, preprocess);
}

Batching batching_for(const std::vector<TensorSpec>& inputs, const std::vector<Profile>& profiles) {
  const auto lead = find_batch(inputs);
  if (!lead) return {};
  const auto& [input, axis] = *lead;
  const auto rows = [](int64_t size) { return static_cast<size_t>(std::max<int64_t>(size, 1)); };
  if (profiles.empty())
    return {rows(input->dims.value()[axis].size), rows(input->dims.value()[axis].size)};
  const ShapeRange& range = profiles[0].at(input->name);
  return {rows(range.min.at(axis)), rows(range.opt.at(axis))};
}

}  // namespace hone
