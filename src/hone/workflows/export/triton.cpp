#include "hone/workflows/export/triton.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/onnxruntime/forms.hpp"
#include "hone/report/files.hpp"
#include "hone/report/ranking.hpp"
#include "hone/workflows/export/triton_config.hpp"
#include "hone/workflows/files/outputs.hpp"
#include "hone/workflows/reports/reports.hpp"

namespace hone {
namespace {

constexpr std::string_view kPythonModel =
#include "hone/workflows/export/triton_model.py.inc"
    ;

// What is served: a plan or an engine as it is, or a graph.
struct Served {
  EngineFile file;
  std::optional<Model> graph;
  std::vector<Profile> profiles;
  TritonConfig config;
};

Error unfit(const Path& path) {
  return bad_input(
      fmt::format("the scales of '{}' come from noise: it is fit for timing only", path.string()),
      fmt::format("make it again with {}", "data"_option));
}

Served served_model(const Job& job) {
  Served served{.graph = load_source(job)};
  if (served.graph->metadata.contains("hone.timing_only")) throw unfit(job.subject);
  const std::vector<TensorSpec> inputs = served.graph->inputs();
  served.config = {.backend = "onnxruntime",
                   .inputs = inputs,
                   .outputs = served.graph->outputs(),
                   .on_gpu = job.backend.name != "ort"};
  if (job.states_shapes()) {
    // Only the batch counts here, so other dimensions may stay open.
    ShapeMap open;
    for (const TensorSpec& input : inputs)
      open[input.name] = Shape(input.dims.value_or(Dims()).size(), 1);
    served.profiles = job_profiles(job, inputs, exact_profile(open));
    for (Profile& profile : served.profiles) {
      for (const TensorSpec& input : inputs) {
        if (is_batched(input, inputs)) profile.at(input.name).min[0] = 1;
      }
    }
  }
  return served;
}

// A size that every profile pins is no longer free in the engine.
std::vector<TensorSpec> pinned(std::vector<TensorSpec> inputs,
                               const std::vector<Profile>& profiles) {
  for (TensorSpec& input : inputs) {
    if (profiles.empty()) break;
    const Shape& first = profiles[0].at(input.name).min;
    input.dims = to_dims(first);
    for (const Profile& profile : profiles) {
      const ShapeRange& range = profile.at(input.name);
      for (size_t axis = 0; axis < first.size(); ++axis) {
        if (range.min[axis] != first[axis] || range.max[axis] != first[axis])
          (*input.dims)[axis] = {};
      }
    }
  }
  return inputs;
}

// Triton refuses a plan if the configuration leaves a size free that the plan has fixed.
void pin_sizes(Served& served) {
  TritonConfig& config = served.config;
  const std::vector<TensorSpec> declared =
      std::exchange(config.inputs, pinned(config.inputs, served.profiles));
  if (served.graph) return;  // its outputs are inferred from pinned inputs already
  std::map<std::string, Dim> sizes;
  for (size_t i = 0; i < declared.size(); ++i) {
    for (size_t axis = 0; declared[i].dims && axis < declared[i].dims->size(); ++axis)
      sizes[(*declared[i].dims)[axis].name] = config.inputs[i].dims.value().at(axis);
  }
  sizes.erase("");
  for (TensorSpec& output : config.outputs) {
    for (size_t axis = 0; output.dims && axis < output.dims->size(); ++axis) {
      if (Dim& dim = (*output.dims)[axis]; sizes.contains(dim.name)) dim = sizes[dim.name];
    }
  }
}

// TensorRT has no FP64, and before release 10 no INT64.
void narrow_types(TritonConfig& config, const PlanHeader& header) {
  for (auto* specs : {&config.inputs, &config.outputs}) {
    for (TensorSpec& spec : *specs) {
      if (spec.type == DType::Float64) spec.type = DType::Float32;
      if (spec.type == DType::Int64 && !header.version) spec.type = DType::Int32;
    }
  }
}

// Triton holds the configuration to the plan's own tensors, which may differ from the model's.
void follow_plan(const Job& job, Served& served) {
  TritonConfig& config = served.config;
  try {
    const auto engine = load_engine(served.file, *backend_for(served.file, job.backend));
    const EngineInfo& info = engine->info();
    for (TensorSpec& input : config.inputs) input.type = find_input(info.inputs, input.name).type;
    config.outputs = info.outputs;
    config.shape_inputs = info.shape_inputs;
  } catch (const Error& error) {
    log_info("The tensors' types and shapes follow from the manifest, as {}", error.summary());
    narrow_types(config, served.file.plan.value().header);
  }
  if (served.file.manifest && served.file.manifest->options.version_compatible)
    log_warning(
        "Triton loads this plan only with the backend-config tensorrt,version-compatible=true");
}

Served served_engine(const Job& job, bool from_python) {
  if (job.states_shapes() || !job.pins.empty() || !job.zero_padding.empty())
    throw bad_input("an engine's shapes are settled",
                    "leave out the options for shapes, or give an ONNX file");
  Served served{read_engine(job.subject)};
  const EngineFile& file = served.file;
  TritonConfig& config = served.config;
  if (file.manifest && file.manifest->verification.timing_only) throw unfit(job.subject);
  if (!file.manifest || !file.manifest->verification.verified())
    log_warning("'{}' is not verified", job.subject.string());
  const EngineInfo info = file.manifest
                              ? EngineInfo{file.manifest->inputs, file.manifest->outputs,
                                           file.manifest->options.profiles}
                              : load_engine(file, *backend_for(file, job.backend))->info();
  served.profiles = info.profiles;
  config = {.backend = "python", .inputs = info.inputs, .outputs = info.outputs};
  if (from_python) {
    config.on_gpu = file.backend() != "ort";
  } else if (file.plan && !file.plan->header.is_rtx()) {
    config.backend = "tensorrt";
    config.plan_profiles = info.profiles.size();
  } else if (backend_family(file.backend()) == "ort") {
    const BackendInfo backend{.name = file.backend(), .targets_gpu = file.backend() != "ort"};
    if (const auto obstacle = stock_triton_obstacle(backend, file.manifest->precision))
      throw Error(ErrorCode::Unsupported,
                  {.cause = "this engine cannot be served: " + *obstacle,
                   .fix = "build it in another precision, or for another back end"});
    served.graph = graph_in(file);
    config.backend = "onnxruntime";
    config.outputs = served.graph->outputs();
    config.on_gpu = backend.targets_gpu;
  }
  return served;
}

void refuse_custom_operators(const Served& served) {
  std::vector<PluginFile> plugins;
  if (served.graph) plugins = plugins_for(*served.graph, false);
  if (served.file.manifest) plugins = served.file.manifest->plugins;
  for (const PluginFile& file : plugins) {
    if (file.operators.empty()) {
      log_warning("Triton has to load the TensorRT plugin '{}' itself", file.name);
    } else if (served.config.backend != "python") {
      throw Error(ErrorCode::Unsupported,
                  {.cause = fmt::format("Triton's {} back end cannot load the plugin '{}'",
                                        served.config.backend, file.name),
                   .fix = "export a cuda engine, and set HONE_PLUGINS for the server"});
    }
  }
}

// The largest n such that the profiles take every batch from 1 to n.
int64_t unbroken_batches(const std::vector<Profile>& profiles, const std::string& input) {
  int64_t most = 0;
  for (size_t round = 0; round < profiles.size(); ++round) {
    for (const Profile& profile : profiles) {
      const ShapeRange& range = profile.at(input);
      if (range.min[0] <= most + 1) most = std::max(most, range.max[0]);
    }
  }
  return most;
}

// Where names do not show that an output has a row for each sample, a run must.
bool has_rows_when_run(const Job& job, const Served& served, int64_t most) {
  Job plain = job;
  if (!is_engine_file(job.subject)) plain.backend.name = "ort";
  const Subject subject = open_subject(plain);
  const std::vector<TensorSpec>& inputs = subject.engine->info().inputs;
  return std::ranges::all_of(std::set<int64_t>{1, std::min<int64_t>(most, 3)}, [&](int64_t batch) {
    ShapeMap shapes = shapes_at(subject.profiles.at(0), &ShapeRange::opt);
    for (auto& [name, shape] : shapes) shape[0] = batch;
    const TensorMap outputs =
        runner(subject.engine)(seeded_inputs(inputs, shapes, subject.domains, 0));
    return std::ranges::all_of(served.config.outputs, [&](const TensorSpec& spec) {
      return outputs.at(spec.name).shape()[0] == batch;
    });
  });
}

// Why Triton may not join requests into batches of up to `most`, if it may not.
std::optional<std::string> batching_obstacle(const Job& job, const Served& served, int64_t most) {
  const TritonConfig& config = served.config;
  if (most < 2)
    return fmt::format(
        "it does not take both a batch of 1 and larger ones; build it with a range, as in {}",
        "dim"_option("batch=1:8:8"));
  const Dim& batch = config.inputs[0].dims.value()[0];
  bool proven = true;
  for (const TensorSpec& output : config.outputs) {
    if (!output.dims || output.dims->empty() || (*output.dims)[0].fixed())
      return fmt::format("the output '{}' has no batch axis", output.name);
    proven &= !batch.name.empty() && (*output.dims)[0] == batch;
  }
  try {
    if (!proven && !has_rows_when_run(job, served, most))
      return "an output does not have a row for each sample";
  } catch (const Error& error) {
    return "only a run could show that each output has a row for each sample, and " +
           error.summary();
  }
  return std::nullopt;
}

// The sweep's best batch for such an engine, and its largest within the limits.
std::pair<int64_t, int64_t> swept_batches(const Path& path, const Served& served, int64_t most) {
  const std::optional<SweepResult> swept = sweep_in(read_report(path));
  const auto& manifest = served.file.manifest;
  if (!swept ||
      (manifest && !manifest->anonymized && swept->sweep.model_hash != manifest->model_hash))
    throw bad_input(fmt::format("'{}' is no sweep of this engine's model", path.string()),
                    "give that sweep's report.json");
  Results results = swept->results;
  std::erase_if(results, [&](const Result& r) {
    const bool alike =
        manifest ? r.backend == manifest->backend && r.precision == to_string(manifest->precision)
                 : backend_family(r.backend) == (served.graph ? "ort" : "tensorrt");
    return !alike || r.status != Status::Verified || !r.over_limit.empty() || !r.batch ||
           r.batch > most;
  });
  const Result* best = rank(results, {});
  if (best == nullptr) {
    throw bad_input(fmt::format("'{}' has no verified cell within its limits for this back end, "
                                "precision and range of batches",
                                path.string()),
                    fmt::format("sweep those, or leave out {}", "sweep"_option));
  }
  const bool limited = swept->sweep.limits().stated();
  const int64_t largest = *std::ranges::max(results, {}, &Result::batch).batch;
  return {*best->batch, limited || most == INT64_MAX ? largest : most};
}

// Returns why there is no batching, if there is none.
std::optional<std::string> choose_batching(const Job& job, const TritonOptions& options,
                                           Served& served) {
  TritonConfig& config = served.config;
  const std::vector<TensorSpec>& inputs = config.inputs;
  const auto is_free = [&](const TensorSpec& input) {
    return is_batched(input, inputs) && !input.dims.value()[0].fixed();
  };
  if (inputs.empty() || !std::ranges::all_of(inputs, is_free))
    return "its inputs do not all start with one free batch axis";
  if (served.profiles.empty() && options.sweep.empty())
    return fmt::format("no largest batch is known; give {} or {}", "batch"_option, "sweep"_option);
  int64_t most =
      served.profiles.empty() ? INT64_MAX : unbroken_batches(served.profiles, inputs[0].name);
  if (auto obstacle = batching_obstacle(job, served, most)) return obstacle;
  if (!options.sweep.empty())
    std::tie(config.preferred_batch, most) = swept_batches(options.sweep, served, most);
  config.max_batch = most;
  return std::nullopt;
}

// The first line lets a later export tell whether the rest is still as Hone wrote it.
std::string signed_config(const std::string& text) {
  return fmt::format("# Written by Hone, with the hash {}\n{}", hash_bytes(text), text);
}

// False for one that has been edited since it held this very text: it still fits, and stays.
bool must_write_config(const Job& job, const Path& path, const std::string& text) {
  check_not_read(job, path);
  if (!exists(path) || job.overwrite) return true;
  const Blob bytes = map_file(path);
  const std::string_view old = bytes.view();
  const std::string fresh = signed_config(text);
  if (old.empty() || old == text ||
      old == signed_config(std::string(old.substr(old.find('\n') + 1))))
    return true;
  if (contains_any(old, {std::string_view(fresh).substr(0, fresh.find('\n'))})) return false;
  throw bad_input(
      fmt::format("'{}' has been written or edited by hand, and this model needs another",
                  path.string()),
      fmt::format("export into another folder and merge the two, or add {}", "overwrite"_option));
}

bool holds(const Path& path, std::string_view bytes) {
  return is_regular_file(path) && map_file(path).view() == bytes;
}

void write_model(const Job& job, Served& served, const Path& folder) {
  if (served.graph) {
    check_output(job, folder / "model.onnx", OutputKind::Model);
    harden_for_onnxruntime(*served.graph, !served.config.on_gpu);
    served.graph->metadata["hone.export"] = "triton";
    return save_model(*served.graph, folder / "model.onnx");
  }
  const bool plan = served.config.backend == "tensorrt";
  const Path engine = folder / (plan ? "model.plan" : "model.engine");
  if (!holds(engine, served.file.bytes.view())) check_output(job, engine, OutputKind::Engine);
  if (plan) return write_engine(engine, served.file);
  if (const Path script = folder / "model.py";
      exists(script) && !holds(script, kPythonModel) && !job.overwrite)
    throw foreign_file(script);
  write_engine(engine, served.file);
  write_file(folder / "model.py", kPythonModel);
  log_warning("this engine is served from Triton's Python, which must have Hone's package");
}

}  // namespace

std::optional<std::string> stock_triton_obstacle(const BackendInfo& backend, Precision precision) {
  if (backend.name == "tensorrt" && backend.version.find("RTX") == std::string::npos)
    return std::nullopt;
  if (!is_one_of(backend.name, {"ort", "ort:cuda", "ort:cuda,cpu"}))
    return "stock Triton has no back end for it";
  if (backend.targets_gpu && is_8bit(precision))
    return "ONNX Runtime's CUDA provider has no 8-bit kernels for Q/DQ nodes";
  if (!backend.targets_gpu && precision != Precision::Fp32 && precision != Precision::Int8)
    return "on the CPU it is Hone that emulates this type, and Triton would not";
  return std::nullopt;
}

ExportResult execute(const ExportRequest& request) {
  const auto& [job, options] = request;
  if (options.python && !is_engine_file(job.subject))
    throw bad_input(fmt::format("{} serves engines, and this is a model", "python"_option),
                    "build it first");
  Served served =
      is_engine_file(job.subject) ? served_engine(job, options.python) : served_model(job);
  refuse_custom_operators(served);
  TritonConfig& config = served.config;
  config.name = options.name.empty() ? job.subject.stem().string() : options.name;
  if (config.name.find_first_of("/\\") != std::string::npos || config.name.starts_with('.'))
    throw bad_input(fmt::format("'{}' cannot name a model's folder", config.name),
                    fmt::format("give a plain {}", "name"_option));
  config.queue_microseconds = options.queue_microseconds;
  const auto unbatched = choose_batching(job, options, served);
  if (unbatched) log_warning("Triton will not batch requests, as {}", *unbatched);
  if (served.file.bytes.size() > 0) pin_sizes(served);
  if (config.backend == "tensorrt") follow_plan(job, served);
  const std::string text = to_pbtxt(config);

  const Path folder = options.repository / config.name;
  const Path version = folder / std::to_string(options.version);
  const bool writes_config = must_write_config(job, folder / "config.pbtxt", text);
  write_model(job, served, version);
  if (writes_config) {
    write_file(folder / "config.pbtxt", signed_config(text));
  } else {
    log_info("The edited config.pbtxt stays as it is");
  }
  return {config, unbatched, folder / "config.pbtxt", version};
}

}  // namespace hone
