// One inference, and timing.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/base/file.hpp"
#include "hone/base/random.hpp"
#include "hone/data/arrays.hpp"
#include "hone/report/sections.hpp"
#include "hone/workflows/engines.hpp"
#include "hone/workflows/workflows.hpp"

namespace hone {
namespace {

// The job's shapes, or else those that the engine is tuned for.
ShapeMap wanted_shapes(const Job& job, const Subject& subject) {
  const std::vector<TensorSpec>& inputs = subject.engine->info().inputs;
  const Profile tuned = subject.profiles.empty()
                            ? Profile()
                            : exact_profile(shapes_at(subject.profiles[0], &ShapeRange::opt));
  // A job that folds gives its shapes in the model's layout, and the engine was built for them.
  ShapeMap shapes =
      shapes_at(job.convert.fold_preprocess ? tuned : job_profiles(job, inputs, tuned).at(0),
                &ShapeRange::opt);
  for (const TensorSpec& input : inputs) {
    if (job.batch && is_batched(input, inputs)) shapes[input.name][0] = *job.batch;
  }
  return shapes;
}

TensorMap timing_inputs(const Job& job, const Subject& subject, const ShapeMap& shapes,
                        int64_t batch) {
  const std::vector<TensorSpec>& inputs = subject.engine->info().inputs;
  if (job.data.data.empty()) return seeded_inputs(inputs, shapes, subject.domains, job.data.seed);
  const auto rows = static_cast<size_t>(batch);
  TensorMap first;
  open_data(job.data.data, inputs, {exact_profile(shapes)}, job.data.preprocess, subject.folds)
      .spread(rows)
      .for_each_batch("Reading samples", {rows, rows}, [&](const Batch& run) {
        first.insert(run.inputs.begin(), run.inputs.end());
      });
  return first;
}

Json layer_table(const Subject& subject, const TensorMap& inputs) {
  constexpr int kRuns = 20;
  Session session(subject.engine);
  session.run(inputs);
  std::vector<LayerTime> times = session.context().profile(session.stream(), kRuns);
  std::ranges::stable_sort(times, std::greater(), &LayerTime::milliseconds);
  double total = 0;
  for (const LayerTime& time : times) total += time.milliseconds;
  Json table = Json::array();
  for (const LayerTime& time : times) {
    Json row{{"time_ms", time.milliseconds},
             {"share_percent", total > 0 ? 100 * time.milliseconds / total : 0}};
    if (time.memory_floor && time.arithmetic_floor) {
      const double floor = std::max(*time.memory_floor, *time.arithmetic_floor);
      row.update(Json{{"floor_ms", floor},
                      {"above_floor_ms", time.milliseconds - floor},
                      {"bound_by", *time.memory_floor < floor ? "arithmetic" : "memory"}});
    }
    row["name"] = time.name;
    table.push_back(std::move(row));
  }
  return table;
}

// Axes with one name, or with none and one range, get one size.
ShapeMap random_shapes(const std::vector<TensorSpec>& inputs, const Profile& profile,
                       Random& random) {
  std::map<std::string, int64_t> sizes;
  ShapeMap shapes;
  for (const TensorSpec& input : inputs) {
    const ShapeRange& range = profile.at(input.name);
    Shape& shape = shapes[input.name];
    for (size_t axis = 0; axis < range.min.size(); ++axis) {
      const int64_t least = range.min[axis];
      const std::string key = fmt::format("{} {} {}", input.dims ? (*input.dims)[axis].name : "",
                                          least, range.max[axis]);
      shape.push_back(
          sizes.try_emplace(key, least + random.below(range.max[axis] - least + 1)).first->second);
    }
  }
  return shapes;
}

Json mixed_table(const Job& job, const Subject& subject, const TimingOptions& timing) {
  const std::vector<TensorSpec>& specs = subject.engine->info().inputs;
  Random random(job.data.seed);
  const auto next_inputs = [&] {
    return seeded_inputs(specs, random_shapes(specs, subject.profiles.at(0), random),
                         subject.domains, job.data.seed);
  };
  const MixedTiming measured = time_mixed(subject.engine, next_inputs, timing);
  return {phase_row("first_of_a_shape", measured.first),
          phase_row("repeated_shape", measured.repeated), phase_row("all", measured.all)};
}

Json shape_table(const TensorMap& tensors, const std::vector<TensorSpec>& order) {
  std::vector<TensorSpec> specs = order;
  for (TensorSpec& spec : specs) spec.dims = to_dims(tensors.at(spec.name).shape());
  return tensor_table(specs);
}

}  // namespace

Report run(const Job& job, const Path& inputs, const Path& output) {
  if (!output.empty()) check_writable(output);
  TensorMap values;
  if (!inputs.empty()) {
    const auto [specs, folds] = subject_intake(job);
    values = read_run(inputs, specs, job.data.preprocess, folds);
    check_shapes(specs, shapes_of(values));
  }
  const Subject subject = open_subject(job, exact_profile(shapes_of(values)));
  const EngineInfo& info = subject.engine->info();
  if (inputs.empty())
    values =
        seeded_inputs(info.inputs, wanted_shapes(job, subject), subject.domains, job.data.seed);
  const TensorMap results = Session(subject.engine).run(values);
  if (!output.empty()) write_arrays(output, results);

  Report report("run");
  report["subject"] = describe(subject, job.subject);
  report["inputs"] = shape_table(values, info.inputs);
  report["outputs"] = shape_table(results, info.outputs);
  for (size_t i = 0; i < info.outputs.size(); ++i) {
    std::vector<float> numbers = to_floats(results.at(info.outputs[i].name));
    const size_t non_finite =
        std::erase_if(numbers, [](float value) { return !std::isfinite(value); });
    if (!numbers.empty())
      report["outputs"][i].update(
          Json{{"min", std::ranges::min(numbers)}, {"max", std::ranges::max(numbers)}});
    report["outputs"][i]["nan_count"] = non_finite;
  }
  if (!output.empty()) report["output"] = {{"path", output.string()}};
  return report;
}

Report benchmark(const Job& job, const TimingOptions& timing, bool profile_layers) {
  Job timed = job;
  timed.convert.timing_only = true;  // has no effect where there are real scales
  const Subject subject = open_subject(timed);
  const std::optional<uint64_t>& before = subject.memory_before;
  const std::vector<TensorSpec>& specs = subject.engine->info().inputs;
  const ShapeMap shapes = wanted_shapes(job, subject);
  const auto batch = static_cast<int64_t>(batching_for(specs, {exact_profile(shapes)}).least);
  const TensorMap inputs = timing_inputs(job, subject, shapes, batch);
  const Timing measured = time_engine(subject.engine, inputs, timing);

  Report report("benchmark");
  report["subject"] = describe(subject, job.subject);
  report["inputs"] = shape_table(inputs, specs);
  const bool has_memory = before && measured.used_memory && *measured.used_memory >= *before;
  report["setup"] = {
      {"batch", batch},
      {"streams", timing.streams},
      {"gpu_memory_bytes", has_memory ? Json(*measured.used_memory - *before) : Json()},
      {"context_memory_bytes", or_null(subject.engine->info().context_memory)}};
  report["timing"] = timing_table(measured, batch);
  if (timing.mixed_runs > 0) report["mixed_shapes"] = mixed_table(job, subject, timing);
  if (profile_layers) report["layers"] = layer_table(subject, inputs);
  return report;
}

}  // namespace hone
