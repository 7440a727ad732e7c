#include <algorithm>

#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"
#include "hone/data/formats/calibration_cache.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/expand/expand.hpp"
#include "hone/precision/calibrate/int8_cache.hpp"
#include "hone/runtime/blockers.hpp"
#include "hone/workflows/engines/subject.hpp"
#include "hone/workflows/inspect.hpp"

namespace hone {
namespace {

std::vector<std::pair<std::string, size_t>> count_operators(const Model& model) {
  std::map<std::string, size_t> counts;
  for (const Node* node : model.graph->all_nodes())
    ++counts[node->domain.empty() ? node->op : node->domain + "." + node->op];
  std::vector<std::pair<std::string, size_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) { return entry.second; });
  return sorted;
}

// The FLOPs at the job's shapes and a note on those, or why they are not known.
std::pair<std::optional<double>, std::string> count_work(const Job& job, const Model& model) {
  try {
    const ShapeMap shapes = shapes_at(job_profiles(job, model.inputs()).at(0), &ShapeRange::opt);
    Model sized = specialize(expanded_for_gpu(model), {exact_profile(shapes)});
    simplify(sized, constant_evaluator());
    double total = 0;
    for (const Node* node : sized.graph->all_nodes()) {
      const auto flops = count_flops(*node);
      if (!flops)
        return {std::nullopt,
                fmt::format("unknown: the shapes at '{}' cannot be inferred", node->name())};
      total += *flops;
    }
    std::string at;
    for (const auto& [name, shape] : shapes) at += (at.empty() ? "at " : ", ") + to_string(shape);
    return {total, at};
  } catch (const Error& error) {
    if (job.states_shapes()) throw;
    return {std::nullopt, fmt::format("unknown: {}", error.summary())};
  }
}

ModelDetails inspect_model(const Job& job, bool check_support) {
  const Model model = load_source(job);
  const auto [parameters, bytes] = count_weights(*model.graph);
  const auto [flops, note] = count_work(job, model);
  ModelDetails details{.path = job.subject,
                       .producer = model.producer,
                       .ir_version = model.ir_version,
                       .opset = model.opset(),
                       .nodes = model.graph->all_nodes().size(),
                       .parameters = parameters,
                       .weight_bytes = bytes,
                       .hash = content_hash(model),
                       .flops = flops,
                       .flops_note = note,
                       .inputs = model.inputs(),
                       .outputs = model.outputs(),
                       .folds = folds_of(model),
                       .operators = count_operators(model)};
  if (!check_support) return details;
  BackendOptions options = job.backend;
  options.build_only = options.name != "auto";
  const auto backend = open_backend(options);
  const Model prepared = prepare(model, {}, constant_evaluator());
  details.support = {backend->info().name, backend->info().version,
                     trace_to_source(backend->unsupported_nodes(prepared), prepared, model)};
  return details;
}

std::vector<Layer> layers_to_show(const Engine& engine, Verbosity verbosity) {
  if (verbosity == Verbosity::None) return {};
  std::vector<Layer> layers = engine.layers();
  for (Layer& layer : layers) {
    if (verbosity != Verbosity::Detailed) layer = {layer.name};
  }
  return layers;
}

EngineDetails inspect_engine(const Job& job) {
  EngineDetails details{job.subject, read_engine(job.subject)};
  const auto& manifest = details.file.manifest;
  if (manifest) details.info = {manifest->inputs, manifest->outputs, manifest->options.profiles};
  try {
    const auto engine = load_engine(details.file, *backend_for(details.file, job.backend));
    details.info = engine->info();
    details.layers =
        layers_to_show(*engine, manifest ? manifest->options.verbosity : Verbosity::Detailed);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::BadInput) throw;
    details.load_error = error;
  }
  return details;
}

}  // namespace

InspectResult execute(const InspectRequest& request) {
  const Path& path = request.job.subject;
  if (request.exposure) return find_exposure(path, request.source);
  if (is_engine_file(path)) return inspect_engine(request.job);
  if (const Blob bytes = read_file(path, "file"); is_calibration_cache(bytes.view()))
    return CalibrationDetails{path, parse_calibration_cache(bytes.view(), path.string()),
                              read_companion(path)};
  return inspect_model(request.job, request.check_support);
}

}  // namespace hone
