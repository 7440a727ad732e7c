
#include <algorithm>

#include <fmt/format.h>
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/names.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/os/process.hpp"
#include "hone/base/text.hpp"
#include "hone/workflows/benchmark/interleaved.hpp"
#include "hone/workflows/engines/candidates.hpp"
#include "hone/workflows/engines/layers.hpp"
#include "hone/workflows/reports/sections.hpp"
#include "hone/workflows/sweep/shapes.hpp"
#include "hone/workflows/sweep/steps.hpp"

namespace hone {
namespace {

Job sized(Job job, const SweepOptions& options, const ShapeMap& samples, int64_t batch) {
  job.batch = batch;
  for (auto [name, shape] : samples) {
    shape.insert(shape.begin(), batch);
    job.shapes.flags.insert(job.shapes.flags.end(), {{"input", name}, {"shape", to_string(shape)}});
  }
  return shared_job(std::move(job), options.precisions);
}

template <typename T>
std::vector<T> distinct(const std::vector<T>& values) {
  std::vector<T> kept;
  std::ranges::copy_if(values, std::back_inserter(kept),
                       [&](const T& value) { return std::ranges::count(kept, value) == 0; });
  return kept;
}

SurveyedBackend describe(const BackendInfo& info) {
  const DeviceInfo& device = info.device.value();
  return {info.name,
          info.version,
          device_name(device),
          open_sensors(device)->name(),
          device.cuda_version,
          device.is_gpu() && !is_jetson() ? std::optional(device.total_memory) : std::nullopt};
}

SweepSetup setup_of(const Workload& workload, const Budget& budget, const Limits& limits) {
  const Json trial = Json::array({or_null(budget.max_drop), or_null(budget.min_cosine),
                                  or_null(budget.max_error), profile_table(workload.profiles())});
  return {.model = workload.name(),
          .weight_bytes = count_weights(*workload.model().graph).bytes,
          .data = workload.data_name(),
          .max_drop = budget.max_drop,
          .min_cosine = budget.min_cosine,
          .max_error = budget.max_error,
          .model_hash = workload.hash(),
          .trial_hash = Hasher().add(workload.fingerprint()).add(to_text(trial)).hex(),
          .max_latency_ms = limits.latency,
          .max_memory_bytes = limits.memory};
}

SweepSurvey survey(const Job& job, const SweepOptions& options) {
  const std::vector<TensorSpec> inputs = load_source(job).inputs();
  const ShapeMap samples = sample_shapes(inputs, job, options);
  const std::optional<int64_t> fixed = fixed_batch(inputs, job, options);
  const Job shared = sized(job, options, samples, fixed.value_or(1));
  Workload workload(shared);
  const TimingOptions& t = options.timing;
  const std::string timing = to_text(
      Json::array({t.warmup_ms, or_null(t.warmup_iterations), t.seconds, or_null(t.iterations),
                   t.streams, t.cuda_graph, t.power, job.backend.threads}));
  SweepSurvey found{setup_of(workload, job.convert.budget, options.limits), samples};
  for (const auto& backend : open_candidate_backends(job.backend, distinct(options.backends))) {
    const BackendInfo& info = backend->info();
    const SurveyedBackend row = found.backends.emplace_back(describe(info));
    for (const Precision precision : distinct(options.precisions)) {
      for (const int64_t batch : distinct(options.batches)) {
        Result cell{fmt::format("{} {} b{}", info.name, to_string(precision), batch),
                    info.name,
                    info.version,
                    row.device,
                    to_string(precision),
                    batch};
        if (fixed && batch != fixed) {
          cell.status = Status::Skipped;
          cell.reason = fmt::format("the model has a fixed batch of {}", *fixed);
        }
        found.cells.push_back(cell);
        found.keys[cell.name] = Hasher()
                                    .add(build_key(workload, job_in(shared, precision), info))
                                    .add(timing)
                                    .add(row.device)
                                    .add(row.sensors)
                                    .add(row.cuda)
                                    .hex();
      }
    }
  }
  return found;
}

struct Cell {
  Result result;
  Job shared;
  Path engine;
};

// An engine that misses its budget is written too, to be timed. The sweep does not keep it.
Result build_cell(Cell cell) {
  Workload workload(cell.shared);
  Job job = job_in(cell.shared, parse_precision(cell.result.precision));

  job.convert.timing_only = true;  // has no effect where there are real scales
  const Built built = build_engine(workload, job, *open_backend(builder_backend(job)));
  if (const auto gap = precision_gap(built.manifest(), job.convert.precision)) {
    cell.result.status = Status::Skipped;
    cell.result.reason = *gap;
    return cell.result;
  }
  write_engine(cell.engine, built.file);
  cell.result.add(built.manifest());
  if (built.miss) cell.result.reason = built.miss->summary();
  if (lacks_data_for(workload, job.convert.precision)) {
    cell.result.status = Status::TimingOnly;
    cell.result.reason = fmt::format("without {} its accuracy cannot be shown", "data"_option);
  }
  return cell.result;
}

Result measure_cell(const Cell& cell, const SweepOptions& options) {
  const Job job{
      .subject = cell.engine, .data = cell.shared.data, .backend = builder_backend(cell.shared)};
  std::vector<TimedSubject> timed_subjects{{cell.result.name, job}};
  time_interleaved(timed_subjects, options.timing, Gate(options.gate));
  if (timed_subjects[0].error) throw Error(*timed_subjects[0].error);
  Result& result = timed_subjects[0].result;
  result.status = cell.result.status;
  result.reason = cell.result.reason;
  return result;
}

LayerProfile profile_cell(const Cell& cell) {
  Workload workload(cell.shared);
  return profile_layers(workload, read_engine(cell.engine),
                        *open_backend(builder_backend(cell.shared)));
}

}  // namespace

std::string to_string(SweepStep::Kind kind) {
  using enum SweepStep::Kind;
  static constexpr Named<SweepStep::Kind> kKinds[] = {
      {"survey", Survey}, {"build", Build}, {"measure", Measure}, {"profile", Profile}};
  return name_of(kKinds, kind);
}

StepAnswer perform(const SweepRequest& request, const SweepStep& step) {
  using Kind = SweepStep::Kind;
  if (step.kind == Kind::Survey) return {.survey = survey(request.job, request.options)};
  Cell cell{step.cell.value()};
  cell.shared = sized(request.job, request.options, step.sample_shapes, cell.result.batch.value());
  cell.shared.backend.name = cell.result.backend;
  cell.engine = std::exchange(cell.result.engine, "");
  if (step.kind == Kind::Profile) return {.layers = profile_cell(cell)};
  return {.cell =
              step.kind == Kind::Build ? build_cell(cell) : measure_cell(cell, request.options)};
}

}  // namespace hone
