// The timing of one subject.

#include <fmt/format.h>

#include "hone/base/option.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/random.hpp"
#include "hone/runtime/dimensions.hpp"
#include "hone/verify/coverage.hpp"
#include "hone/workflows/benchmark/benchmark.hpp"
#include "hone/workflows/benchmark/interleaved.hpp"

namespace hone {
namespace {

using NextInputs = std::function<TensorMap()>;

// Each dimension is drawn evenly from the sizes that the model takes. Of a TensorRT plan only the
// names of its axes are known, and that unnamed ones with one range may be tied.
// Checking a shape takes far longer than a run, and would leave the host's caches cold for it. So
// all are drawn before the first run.
std::vector<ShapeMap> random_shapes(const Dimensions& dimensions, const ShapeCheck& takes,
                                    size_t count, uint64_t seed) {
  constexpr size_t kMostMisses = 1000;
  Random random(seed);
  std::vector<ShapeMap> found;
  for (size_t misses = 0; found.size() < count;) {
    std::vector<ShapeMap> drawn(count - found.size());
    for (ShapeMap& shapes : drawn) {
      Shape values;
      for (const Dimension& d : dimensions.free)
        values.push_back(
            d.least + d.step * static_cast<int64_t>(random.below((d.most - d.least) / d.step + 1)));
      shapes = dimensions.shapes(values);
    }
    parallel_for(drawn.size(), [&](size_t i) {
      if (!takes(drawn[i])) drawn[i].clear();
    });
    for (ShapeMap& shapes : drawn) {
      misses = shapes.size() == dimensions.inputs.size() ? 0 : misses + 1;
      if (misses == 0) found.push_back(std::move(shapes));
      if (misses == kMostMisses)
        throw bad_input(
            fmt::format("the model takes none of {} random shapes from its profile", kMostMisses),
            fmt::format("give {}", "data"_option));
    }
  }
  return found;
}

NextInputs random_inputs(const Job& job, const Subject& subject, size_t runs) {
  std::vector<TensorSpec> specs = subject.engine->info().inputs;
  const Profile& profile = subject.profiles.at(0);
  const Model* graph = subject.engine->graph();
  for (TensorSpec& input : specs) {
    const ShapeRange& range = profile.at(input.name);
    Dims& dims = input.dims.emplace(input.dims.value_or(Dims(range.min.size())));
    for (size_t i = 0; graph == nullptr && i < dims.size(); ++i) {
      if (!dims[i].fixed() && dims[i].name.empty())
        dims[i].name = fmt::format("{} to {}", range.min[i], range.max[i]);
    }
  }
  const ShapeCheck takes =
      graph != nullptr ? shape_check(*graph) : [](const ShapeMap&) { return true; };
  const Dimensions dimensions =
      find_dimensions(specs, takes, shapes_at(profile, &ShapeRange::opt)).within(profile);
  // Drawing values would take far longer than the runs, so each input is the start of one long
  // draw.
  const auto inputs_at = [specs, domains = subject.domains, seed = job.data.seed,
                          drawn = std::make_shared<TensorMap>()](const ShapeMap& shapes) {
    TensorMap inputs;
    for (const TensorSpec& input : specs) {
      const Shape& shape = shapes.at(input.name);
      const int64_t count = element_count(shape);
      Tensor& values = (*drawn)[input.name];
      if (!is_float(input.type) ||
          (domains.contains(input.name) && domains.at(input.name).kind == Domain::Kind::Mask)) {
        inputs.merge(seeded_inputs({input}, shapes, domains, seed));
        continue;
      }
      if (values.rank() != 1 || values.shape()[0] < count)
        values = seeded_inputs({input}, {{input.name, {count + count / 4}}}, domains, seed)
                     .at(input.name);
      inputs[input.name] = values.rows(0, count).reshaped(shape);
    }
    return inputs;
  };
  const auto fits = [&](const ShapeMap& shapes) { return holds(profile, shapes) && takes(shapes); };
  return [inputs_at, all = random_shapes(dimensions, fits, runs, job.data.seed),
          next = size_t{0}]() mutable { return inputs_at(all.at(next++)); };
}

// The samples in their order, over and over, each repeated to fill the batch that is timed.
NextInputs replayed_inputs(const Job& job, const Subject& subject, const TensorMap& timed) {
  const std::vector<TensorSpec>& specs = subject.engine->info().inputs;
  const Samples samples = open_data(job.data.source(), specs, subject.engine->info().profiles,
                                    subject.preprocess, subject.folds);
  return [=, next = size_t{0}]() mutable {
    const Batch sample = samples.read(next++ % samples.size());
    ShapeMap shapes = shapes_of(sample.inputs);
    for (const TensorSpec& input : specs) {
      if (const auto axis = batch_axis(input, specs))
        shapes.at(input.name).at(*axis) = timed.at(input.name).shape().at(*axis);
    }
    return fit_samples(samples_from({sample.inputs}, specs, false), specs, shapes);
  };
}

}  // namespace

BenchmarkResult execute(const BenchmarkRequest& request) {
  const bool several = request.subjects.size() > 1 || request.backends.size() > 1;
  TimingOptions timing = request.timing;
  timing.power = request.power.value_or(several);
  if (several && (request.profile_layers || timing.mixed_runs > 0))
    throw bad_input(fmt::format("{} and {} are for one subject on one back end", "profile"_option,
                                "mixed_shapes"_option),
                    "benchmark each by itself");
  if (several)
    return compare_subjects(request.job, request.subjects, request.backends, timing, request.gate);
  Job job = request.job;
  if (!request.subjects.empty()) job.subject = request.subjects[0];
  if (!request.backends.empty()) job.backend.name = request.backends[0];
  return time_subject(job, timing, request.profile_layers, request.gate);
}

SubjectTiming time_subject(const Job& job, const TimingOptions& timing, bool profile_layers,
                           const GateOptions& gate_options) {
  const Gate gate(gate_options);
  std::vector<TimedSubject> timed_subjects{{job.subject.filename().string(), job}};
  timed_subjects[0].job.convert.timing_only = true;  // has no effect where there are real scales
  time_interleaved(timed_subjects, timing, gate);
  const TimedSubject& only = timed_subjects[0];
  if (only.error) throw Error(*only.error);
  const Subject& subject = only.subject;
  const EngineInfo& info = subject.engine->info();

  SubjectTiming result{.subject = describe(subject, job.subject),
                       .inputs = with_shapes(info.inputs, only.inputs),
                       .on_gpu = subject.engine->device().info().is_gpu(),
                       .context_memory = info.context_memory,
                       .timing = only.timing,
                       .tokens = time_tokens(subject.engine, only.inputs),
                       .result = only.result,
                       .system = describe_system({only.result.device}, {only.sensors})};
  if (timing.mixed_runs > 0) {
    result.mixed = time_mixed(subject.engine,
                              job.data.data.empty() ? random_inputs(job, subject, timing.mixed_runs)
                                                    : replayed_inputs(job, subject, only.inputs),
                              timing);
  }
  if (profile_layers) {
    check_profiles_layers(subject.manifest);
    result.layers.layers = layer_times(subject.engine, only.inputs);
    if (!is_engine_file(job.subject) && only.result.max_error) {
      Workload workload(only.job);
      result.layers.layer_errors =
          layer_errors(workload, subject.manifest.value(), *subject.backend);
    }
  }
  result.gate = gate.judge({only.result});
  return result;
}

}  // namespace hone
