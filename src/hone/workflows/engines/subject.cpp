#include "hone/workflows/engines/subject.hpp"

#include <fmt/format.h>
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/host.hpp"
#include "hone/base/os/platform.hpp"
#include "hone/data/preprocess/source.hpp"
#include "hone/graph/onnx/onnx.hpp"

namespace hone {
namespace {

std::map<std::string, std::string> metadata_of(const EngineFile& file) {
  std::map<std::string, std::string> metadata;
  const Json json =
      Json::parse(file.plan ? file.plan->metadata : "", nullptr, /*allow_exceptions=*/false);
  for (const auto& [key, value] : json.items()) {
    if (value.is_string()) metadata[key] = value;
  }
  return metadata;
}

Intake intake_of(const Job& job, const EngineFile& file, const EngineInfo& info) {
  const auto& manifest = file.manifest;
  if (manifest && !manifest->folds.empty())
    return {info.inputs, manifest->folds, job.data.preprocess};
  const Preprocess found =
      manifest && manifest->preprocess
          ? *manifest->preprocess
          : preprocess_of(metadata_of(file), info.inputs, info.outputs, job.subject);
  return {info.inputs, {}, completed(job.data.preprocess, found, job.subject)};
}

using Loader = std::function<std::shared_ptr<Engine>()>;

EngineFile read_settled_engine(const Job& job) {
  if (job.convert.precision != Precision::Fp32 || job.convert.half_io) {
    throw bad_input(
        fmt::format("'{}' is an engine, whose precision is settled", job.subject.string()),
        fmt::format("leave out {} and {}, or give the ONNX model", "precision"_option,
                    "io_type"_option));
  }
  if (!job.pins.empty()) {
    throw bad_input(
        fmt::format("'{}' is an engine, whose inputs are settled", job.subject.string()),
        fmt::format("leave out {}, or give the ONNX model", "pin"_option));
  }
  if (!job.zero_padding.empty()) {
    throw bad_input(
        fmt::format("'{}' is an engine, whose outputs are settled", job.subject.string()),
        fmt::format("leave out {}, or give the ONNX model", "zero_padding"_option));
  }
  if (job.convert.fold_preprocess || !job.convert.fold_inputs.empty()) {
    throw bad_input(
        fmt::format("'{}' is an engine, whose inputs are settled", job.subject.string()),
        fmt::format("leave out {} and {}, or give the ONNX model", "fold_preprocess"_option,
                    "fold_input"_option));
  }
  return read_engine(job.subject);
}

// With `reuse`, the engine that the check has loaded serves on.
Loader prepare_model(Job job, const Profile& seen, bool reuse, const TensorMap* run,
                     Subject& subject) {
  job.convert.data_only_judges = true;
  Workload workload(job, seen);
  subject.preprocess = workload.preprocess();
  const auto backend = subject.backend = open_backend(builder_backend(job));
  subject.domains = workload.domains();
  subject.profiles = workload.profiles();
  subject.folds = workload.folds();
  // ONNX Runtime takes a model as it is, so there is nothing to build or to check.
  if (backend->info().runs_onnx_directly && job.convert.precision == Precision::Fp32 &&
      !job.convert.half_io && !job.convert.fold_preprocess) {
    BuildOptions options = job.build;
    if (!job.shapes.flags.empty() || !job.shapes.dims.empty())
      options.profiles = workload.profiles();
    return [=, model = std::make_shared<Model>(workload.model().clone())] {
      return backend->compile(*model, options);
    };
  }
  Built built = build_engine(workload, job, *backend);
  if (built.miss) throw Error(*built.miss);
  if (run != nullptr && job.verify)
    built = rebuild_if_wrong(workload, job, *backend, built, workload.folding().reversed()(*run))
                .value_or(built);
  subject.manifest = built.file.manifest;
  return [backend, file = built.file, engine = reuse ? built.engine : nullptr] {
    return engine ? engine : load_engine(file, *backend);
  };
}

Subject open(const Job& job, const Profile& seen, const TensorMap* run,
             const std::function<void(const Backend&)>& before_load) {
  Subject subject;
  std::optional<EngineFile> file;
  if (is_engine_file(job.subject)) file = read_settled_engine(job);
  Loader load;
  if (file) {
    subject.backend = backend_for(*file, job.backend);
    subject.manifest = file->manifest;
    load = [file, backend = subject.backend] { return load_engine(*file, *backend); };
  } else {
    load = prepare_model(job, seen, !before_load, run, subject);
  }
  if (before_load) {
    release_free_memory();
    before_load(*subject.backend);
    subject.reload = load;
  }
  subject.engine = load();
  if (file) {
    const Intake intake = intake_of(job, *file, subject.engine->info());
    subject.folds = intake.folds;
    subject.preprocess = intake.preprocess;
  }
  if (subject.manifest) {
    subject.manifest = as_loaded(*subject.manifest, *subject.engine, *subject.backend);
    subject.domains = subject.manifest->domains;
  }
  if (subject.manifest || file) subject.profiles = subject.engine->info().profiles;
  for (size_t i = 0; subject.manifest && i < subject.manifest->usual_profiles.size(); ++i)
    subject.profiles.at(i) =
        within_reach(subject.profiles.at(i), subject.manifest->usual_profiles[i]);
  return subject;
}

}  // namespace

std::shared_ptr<Backend> backend_for(const EngineFile& file, BackendOptions options) {
  if (options.name == "auto") options.name = file.backend();
  if (backend_family(options.name) != backend_family(file.backend())) {
    throw bad_input(
        fmt::format("the engine is for {}, not {}", file.backend(), options.name),
        fmt::format("leave out {}, or build the model for that back end", "backend"_option));
  }
  try {
    return open_backend(options);
  } catch (const Error& error) {
    if (!file.plan) throw;
    throw Error(error.code(), {.cause = fmt::format("the plan, built by {}, cannot be loaded: {}",
                                                    builder_of(file.plan->header), error.summary()),
                               .fix = error.detail().fix});
  }
}

Subject open_subject(const Job& job, const Profile& seen,
                     const std::function<void(const Backend&)>& before_load) {
  return open(job, seen, nullptr, before_load);
}

Subject open_subject_for(const Job& job, const TensorMap& inputs) {
  return open(job, exact_profile(shapes_of(inputs)), &inputs, {});
}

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
    if (const auto axis = batch_axis(input, inputs); axis && job.batch)
      shapes[input.name][*axis] = *job.batch;
  }
  return shapes;
}

std::vector<TensorSpec> subject_inputs(const Job& job) { return subject_intake(job).inputs; }

Intake subject_intake(const Job& job) {
  if (!is_engine_file(job.subject)) {
    const Model model = load_source(job);
    const Folds folds = job_folds(job, model);
    return {Refolding(folds_of(model), folds)(model.inputs()), folds, job_preprocess(job, model)};
  }
  const EngineFile file = read_engine(job.subject);
  return intake_of(job, file,
                   file.manifest ? EngineInfo{file.manifest->inputs, file.manifest->outputs}
                                 : load_engine(file, *backend_for(file, job.backend))->info());
}

SubjectInfo describe(const Subject& subject, const Path& path) {
  if (subject.manifest && subject.manifest->verification.timing_only)
    log_warning("the scales of '{}' come from noise: it is fit for timing only", path.string());
  SubjectInfo info{path, subject.backend->info(), subject.engine->device().info().name,
                   subject.manifest};
  for (const FoldedInput& fold : subject.folds) info.folded_inputs.push_back(fold.name);
  return info;
}

std::vector<TensorSpec> with_shapes(std::vector<TensorSpec> specs, const TensorMap& tensors) {
  for (TensorSpec& spec : specs) spec.dims = to_dims(tensors.at(spec.name).shape());
  return specs;
}

}  // namespace hone
