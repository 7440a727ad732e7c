#include "hone/workflows/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "hone/base/convert.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/workflows/reference.hpp"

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

Samples without_strays(const Survey& survey, size_t& count) {
  count += survey.strays.size();
  if (!survey.strays.empty()) {
    log_warning(
        "{} of {} samples, such as '{}', peak far above the rest; 8-bit scales would clip them, so "
        "they are left "
        "out (--method minmax keeps them)",
        survey.strays.size(), survey.samples.size(), survey.first_stray);
  }
  return survey.samples.where(
      [&](size_t i) { return !std::ranges::binary_search(survey.strays, i); });
}

// Sets aside the last of every `period` samples.
std::pair<Samples, Samples> deal(const Samples& samples, size_t period) {
  return {samples.where([=](size_t i) { return i % period != period - 1; }),
          samples.where([=](size_t i) { return i % period == period - 1; })};
}

}  // namespace

Survey survey(Samples samples, bool finite) {
  Survey result{.samples = std::move(samples)};
  Hasher hasher;
  std::map<std::string, std::vector<float>> peaks;
  result.samples.for_each_batch("Reading samples", {}, [&](const Batch& sample) {
    result.rows += sample.rows.size();
    hasher.add(hash_tensors(sample.inputs)).add(sample.rows.at(0).name);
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
  std::set<size_t> strays;
  for (const auto& [name, values] : peaks) {
    Histogram histogram;
    for (const float& peak : values) histogram.add({&peak, peak > 0 ? 1U : 0U});
    const float limit = stray_limit(histogram);
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] > limit) strays.insert(i);
    }
  }
  // More than a few are no strays, but part of what the model has to handle.
  if (strays.size() <= std::max<size_t>(1, result.samples.size() / 10))
    result.strays.assign(strays.begin(), strays.end());
  if (!result.strays.empty())
    result.first_stray = result.samples.read(result.strays[0]).rows.at(0).name;
  return result;
}

Evidence divide_evidence(const Survey& data, const Survey& calibration, const Job& job,
                         bool calibrates) {
  Evidence evidence;
  const bool apart = !calibration.samples.empty();
  const Survey& learned = apart ? calibration : data;
  const bool clips = calibrates && job.convert.method != Method::MinMax;
  const Samples pool = clips ? without_strays(learned, evidence.strays) : learned.samples;
  evidence.calibration = evidence.choice = evidence.judgement = pool;
  if (apart && !data.samples.empty() && job.data.accuracy.task == Task::Custom) {
    // The user's metric knows the truth of `data` alone, so the choice is made on that too.
    evidence.choice = evidence.judgement = data.samples;
    evidence.held_out = data.samples.size() >= kFewestToSplit;
    if (evidence.held_out) std::tie(evidence.choice, evidence.judgement) = deal(data.samples, 2);
  } else if (apart && !data.samples.empty()) {
    evidence.judgement = data.samples;
  } else if (pool.size() < (calibrates ? kFewestToSplit : 4 * kFewestToSplit)) {
    evidence.held_out = false;
  } else if (!calibrates) {
    evidence.unsteered = pool;
    evidence.choice = pool.spread(2 * kFewestToSplit);
    const size_t chosen = evidence.choice.size();
    evidence.judgement = pool.where([&](size_t i) { return i * chosen % pool.size() >= chosen; });
  } else if (job.data.accuracy.labels.empty()) {
    std::tie(evidence.choice, evidence.judgement) = deal(pool, 4);
  } else {  // labels only serve the verdict, so it gets most of the samples
    std::tie(evidence.judgement, evidence.choice) =
        deal(pool, std::clamp<size_t>(pool.size() / 120, 2, 16));
  }
  if (calibrates && !apart) evidence.calibration = evidence.choice;
  return evidence;
}

Evidence seeded_evidence(const std::vector<TensorSpec>& inputs, const Domains& domains,
                         const std::vector<Profile>& profiles, uint64_t seed) {
  std::vector<TensorMap> choice;
  std::vector<TensorMap> judgement;
  uint64_t next = seed * 1000;
  ShapeMap small = shapes_at(profiles.at(0), &ShapeRange::opt);
  for (const TensorSpec& input : inputs) {
    const bool free_batch = is_batched(input, inputs) && !input.dims.value()[0].fixed();
    if (free_batch && input.dims.value().size() > 1)
      small[input.name][0] = std::min<int64_t>(small[input.name][0], 2);
  }
  for (int i = 0; i < 8; ++i) choice.push_back(seeded_inputs(inputs, small, domains, next++));
  for (const Profile& profile : profiles) {
    std::set<ShapeMap> done;
    for (const auto point : {&ShapeRange::opt, &ShapeRange::min, &ShapeRange::max}) {
      const ShapeMap shapes = shapes_at(profile, point);
      if (done.insert(shapes).second)
        judgement.push_back(seeded_inputs(inputs, shapes, domains, next++));
    }
  }
  // A second run at one shape also tries the recorded CUDA graph.
  judgement.push_back(seeded_inputs(inputs, shapes_of(judgement.back()), domains, next));
  const Samples small_runs = samples_from(choice, inputs, false);
  return {small_runs, small_runs.spread(2), samples_from(judgement, inputs, false)};
}

Samples open_data(const Path& path, std::vector<TensorSpec> inputs,
                  const std::vector<Profile>& profiles, Preprocess preprocess) {
  for (TensorSpec& input : inputs) {
    if (profiles.empty() || !profiles[0].contains(input.name)) continue;
    const ShapeRange& range = profiles[0].at(input.name);
    if (!input.dims) input.dims = Dims(range.opt.size());
    Dims& dims = *input.dims;
    for (size_t axis = 1; profiles.size() == 1 && axis < dims.size(); ++axis) {
      if (range.min[axis] == range.max[axis]) dims[axis] = {.size = range.min[axis]};
    }
    if (!preprocess.size.empty() || dims.size() != 4) continue;
    const bool channels_first =
        preprocess.layout.empty() ? range.opt[1] <= 3 : preprocess.layout == "nchw";
    preprocess.size =
        channels_first ? Shape{range.opt[2], range.opt[3]} : Shape{range.opt[1], range.opt[2]};
  }
  return open_samples(path, inputs, preprocess);
}

Batching batching_for(const std::vector<TensorSpec>& inputs, const std::vector<Profile>& profiles) {
  for (const TensorSpec& input : inputs) {
    if (!is_batched(input, inputs)) continue;
    const auto rows = [](int64_t size) { return static_cast<size_t>(std::max<int64_t>(size, 1)); };
    if (profiles.empty())
      return {rows(input.dims.value()[0].size), rows(input.dims.value()[0].size)};
    const ShapeRange& range = profiles[0].at(input.name);
    return {rows(range.min.at(0)), rows(range.opt.at(0))};
  }
  return {};
}

}  // namespace hone
