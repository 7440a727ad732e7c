#include "hone/workflows/engines/build_engine.hpp"

#include <algorithm>

#include "hone/base/counters.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/progress.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/expand/expand.hpp"
#include "hone/passes/fold_preprocess.hpp"
#include "hone/precision/calibrate/int8_cache.hpp"
#include "hone/runtime/cache.hpp"
#include "hone/runtime/cuda_package.hpp"
#include "hone/verify/check.hpp"
#include "hone/workflows/engines/shared_builds.hpp"
#include "hone/workflows/files/shipping.hpp"
#include "hone/workflows/options/table.hpp"

namespace hone {
namespace {

BuildOptions options_for(const Workload& workload, const Job& job, const BackendInfo& backend) {
  BuildOptions build = job.build;
  build.profiles = workload.folding()(workload.profiles_for(backend));
  return build;
}

std::optional<std::string> run_obstacle(const BackendInfo& backend, const BuildOptions& build) {
  if (!backend.device) return "it was built with no GPU";
  if (build.targets.empty() ||
      std::ranges::count(build.targets, backend.device->compute_capability) > 0)
    return std::nullopt;
  return fmt::format("it was built for another GPU than this {}", backend.device->name);
}

// What the back end says of an anonymised graph is for the user, who knows the real names.
Blob build_bytes(const Backend& backend, const Model& model, const BuildOptions& options,
                 const NameMap& names) {
  try {
    return backend.build(model, options);
  } catch (const Error& error) {
    throw with_real_names(error, names);
  }
}

// Few samples cannot show what a formula that only comes close does to other inputs.
bool may_approximate(Workload& workload, const Job& job, const Conversion& conversion) {
  constexpr size_t kFewestSamples = 32;
  if (!job.approximate || !job.verify || conversion.timing_only || workload.check_obstacle())
    return false;
  const Samples& samples = test_samples(workload.data_split(), conversion);
  return samples.real() && samples.size() * workload.model_batching().least >= kFewestSamples;
}

std::vector<TensorMap> examples_of(Workload& workload) {
  std::vector<TensorMap> runs = workload.mixed_runs();
  runs.insert(runs.begin(), workload.folding()(workload.first_batch()));
  return runs;
}

// `clock` has run since the conversion began.
EngineFile build_conversion(Workload& workload, const Job& job, const BuildOptions& build,
                            const Backend& backend, Conversion& conversion, const Stopwatch& clock,
                            Built& built, Check& check, SharedBuilds& shared) {
  const BackendInfo& info = backend.info();
  Model model = conversion.model.clone();
  if (job.anonymize) built.names = anonymize(model);
  model = specialize(model, build.profiles);
  add_to_counter(Counter::EnginesBuilt);
  log_info("Building {} for {}", to_string(job.convert.precision), info.name);
  if (info.forces_tf32 && job.convert.precision == Precision::Fp32 && !build.tf32) {
    log_warning("{} may round FP32 matmuls and convolutions to TF32 even when told not to",
                info.version);
  }
  Manifest manifest{.hone_version = hone_version(),
                    .created = timestamp(),
                    .model_name = workload.name(),
                    .model_hash = workload.hash(),
                    .backend = info.name,
                    .backend_version = info.version,
                    .device = info.device ? info.device->name : "",
                    .precision = conversion.precision,
                    .options = build,
                    .inputs = conversion.model.inputs(),
                    .outputs = conversion.model.outputs(),
                    .domains = workload.folding()(workload.domains()),
                    .folds = workload.folds()};
  if (workload.opens_axes_for(info))
    manifest.usual_profiles = workload.folding()(workload.profiles());
  manifest.recipe = to_json(conversion.recipe);
  manifest.plugins = plugins_for(model, info.opaque_engines);
  if (info.opaque_engines) manifest.guards = find_guards(expanded_for_gpu(model));
  // The reference explains a shape that the model cannot take better than any builder does.
  if (job.verify && !workload.obstacle()) workload.reference().run(workload.first_batch());
  EngineFile file;
  double seconds = clock.seconds();
  const auto load = [&] { return built.engine = load_engine(file, backend); };
  const auto attempt = [&](bool approximate) {
    const Stopwatch build_clock;
    manifest.options.approximate = approximate;
    conversion.remeasured.reset();
    built.engine.reset();
    BuildOptions options = manifest.options;
    options.examples = [&] {
      const std::scoped_lock turn(shared.turn);
      return examples_of(workload);
    };
    file = make_engine_file(
        shared.apart([&] { return build_bytes(backend, model, options, built.names); }), manifest);
    seconds += build_clock.seconds();
    const auto obstacle = run_obstacle(info, build);
    check = obstacle && !conversion.timing_only
                ? unverified(*obstacle)
                : verify(workload, job, conversion,
                         {backend, manifest.options, workload.engine_batching(), load,
                          [&](const auto& overflowed) {
                            // Exact formulas are tried before any wider conversion.
                            const bool inexact = !built.engine->info().approximations.empty();
                            return inexact || plan_retry(workload, overflowed, conversion);
                          }});
  };
  attempt(info.approximates && may_approximate(workload, job, conversion));
  if (check.miss && !built.engine->info().approximations.empty()) {
    log_info("Building again with exact formulas, as {}", check.miss->summary());
    attempt(false);
    check.verification.held_out = false;
  }
  // Only loading shows whether ONNX Runtime has every operator.
  if (!built.engine && !file.plan) load();
  built.miss = check.miss;
  Manifest& stored = file.manifest.value();
  stored.build_seconds = seconds;
  stored.findings = findings_of(conversion, check);
  stored.verification = check.verification;
  if (built.engine) stored.verification.approximations = built.engine->info().approximations;
  return file;
}

EngineFile build_fresh(Workload& workload, const Job& job, const BuildOptions& build,
                       const Backend& backend, Built& built, SharedBuilds& shared) {
  const std::scoped_lock turn(shared.turn);
  const Stopwatch clock;
  const BackendInfo& info = backend.info();
  Conversion conversion =
      shared.convert(workload, job.convert,
                     {.gpu = info.targets_gpu,
                      .half_scales = info.half_scales,
                      .calibrator = info.targets_gpu && info.device ? &backend : nullptr,
                      .checked = job.verify && !run_obstacle(info, build),
                      .builder = &info});
  Check check;
  EngineFile file;
  do {
    file = build_conversion(workload, job, build, backend, conversion, clock, built, check, shared);
  } while (check.miss && widen_further(workload, *check.miss, conversion));
  return file;
}

// A cached engine was made from files that may have had other names.
void stamp(const Workload& workload, const Job& job, Manifest& manifest) {
  manifest.model_name = workload.name();
  manifest.preprocess = workload.preprocess();
  if (!manifest.verification.data.empty()) manifest.verification.data = workload.data_name();
  stamp_findings(workload, job.convert, manifest.findings);
}

}  // namespace

std::string build_key(const Workload& workload, const Job& job, const BackendInfo& backend) {
  const ConvertOptions& c = job.convert;
  const DeviceInfo device = backend.device.value_or(DeviceInfo());
  const Json settings =
      Json::array({hone_version(), backend.name, backend.version, device.name,
                   device.compute_capability, to_json(options_for(workload, job, backend).profiles),
                   engine_options(job), c.int8_cache.empty()});
  Hasher hasher;
  hasher.add(workload.hash()).add(workload.fingerprint()).add(to_text(settings));
  if (workload.opens_axes_for(backend)) hasher.add(to_text(to_json(workload.profiles())));
  for (const PluginFile& file : plugins_for(workload.model(), backend.opaque_engines))
    hasher.add(file.hash);
  if (!workload.folds().empty()) hasher.add(to_text(to_json(workload.folds())));
  for (const Path& path : {c.int8_cache, companion_path(c.int8_cache)}) {
    hasher.add(!c.int8_cache.empty() && std::filesystem::is_regular_file(path)
                   ? map_file(path).view()
                   : "");
  }
  return hasher.hex();
}

BackendOptions builder_backend(const Job& job) {
  BackendOptions options = job.backend;
  options.trust_engines |= job.build.version_compatible;
  return options;
}

Built build_engine(Workload& workload, const Job& job, const Backend& backend) {
  SharedBuilds alone;
  return build_engine(workload, job, backend, alone);
}

Built build_engine(Workload& workload, const Job& job, const Backend& backend,
                   SharedBuilds& shared) {
  std::unique_lock turn(shared.turn);
  const BuildOptions build = options_for(workload, job, backend.info());
  Built built{.cached = true};
  const auto fresh = [&] {
    built = {};
    return build_fresh(workload, job, build, backend, built, shared);
  };
  const auto loads = [&](const EngineFile& file) {
    if (!file.manifest || !file.manifest->verification.verified()) return;
    built.engine = load_engine(file, backend);
    if (built.engine->info().retuned) throw failure("it has to be tuned again");
  };
  // An entry would have to keep the real names, which go only where the user asks.
  // And no key can tell one user's metric from another.
  const bool uncached = job.anonymize || job.data.accuracy.task == Task::Custom;
  const EngineCache cache(uncached ? Path() : job.backend.cache_folder);
  const std::string key = build_key(workload, job, backend.info());
  // Not while it may wait for another process, whose other builds may wait for ours.
  turn.unlock();
  EngineFile file = cache.get_or_build(key, fresh, loads);
  turn.lock();
  built.file = std::move(file);
  stamp(workload, job, built.file.manifest.value());
  if (built.cached)
    log_info("Found the {} engine for {} in the cache", to_string(job.convert.precision),
             backend.info().name);
  if (!built.miss)
    save_calibration(workload, job.convert, recipe_from_json(built.manifest().recipe),
                     built.manifest().verification.verified());
  return built;
}

std::optional<Built> rebuild_if_wrong(Workload& workload, const Job& job, const Backend& backend,
                                      const Built& built, const TensorMap& inputs) {
  if (!can_check_runs(built.manifest().verification)) return std::nullopt;
  const auto miss_of = [&](const Built& candidate) {
    const auto engine = candidate.engine ? candidate.engine : load_engine(candidate.file, backend);
    return check_run(workload.reference(), workload.folding().before(runner(engine)),
                     candidate.manifest().verification, inputs);
  };
  const auto miss = miss_of(built);
  if (!miss) return std::nullopt;
  if (!job.convert.widen || job.convert.precision == Precision::Fp32) throw Error(*miss);
  log_warning("building again, as {}", miss->summary());
  workload.learn_from(inputs);
  Built next = build_engine(workload, job, backend);
  if (const auto still = next.miss ? next.miss : miss_of(next)) throw Error(*still);
  return next;
}

Model converted_model(const Model& source, const Manifest& manifest) {
  if (manifest.anonymized) {
    throw bad_input("the engine is anonymised, so its nodes cannot be traced to a model",
                    "give the model itself, with the options that built the engine");
  }
  if (content_hash(source) != manifest.model_hash) {
    throw bad_input(
        fmt::format("the engine was built from another model, '{}'", manifest.model_name),
        "give that model as the reference");
  }
  try {
    const Recipe recipe = recipe_from_json(manifest.recipe);
    Model model = apply_recipe(prepare(source, recipe, constant_evaluator()), recipe).model;
    if (folds_of(source).empty()) fold_preprocess(model, manifest.folds);
    mark_converted(model, recipe.precision);
    return model;
  } catch (const Json::exception& error) {
    throw bad_input(fmt::format("the engine's manifest is damaged: {}", error.what()),
                    "build the engine again");
  }
}

Model graph_in(const EngineFile& file) {
  return file.backend() == "cuda" ? compiler::read_package(file.bytes).model
                                  : unpack_model(file.bytes);
}

}  // namespace hone
