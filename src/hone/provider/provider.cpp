#include "hone/provider/provider.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/provider/context_node.hpp"
#include "hone/provider/jobs.hpp"

namespace hone::provider {
namespace {

// Before, the names of the parts that two claims make can clash.
constexpr uint32_t kManyClaimsApi = 24;

Provider& self(OrtEp* own) { return static_cast<Provider&>(*own); }

// `outer` are the names in ONNX Runtime's graph of the engine's `inner` tensors.
std::map<std::string, Wiring::Place> places_of(const std::vector<std::string>& inner,
                                               const std::vector<Value*>& outer,
                                               const std::vector<Ort::ConstValueInfo>& fused) {
  std::map<std::string, Wiring::Place> places;
  for (size_t index = 0; index < fused.size(); ++index) {
    for (size_t i = 0; i < inner.size(); ++i) {
      if (outer[i] != nullptr && outer[i]->name() == fused[index].GetName())
        places[inner[i]] = {index, outer[i]->type};
    }
  }
  return places;
}

void report(const Partition& parted, const Model& model, const BackendInfo& backend) {
  size_t taken = 0;
  for (const auto& group : parted.groups) {
    taken += group.size();
    log_info("{} nodes from '{}' to '{}' go to {} on {}", group.size(), group.front()->name(),
             group.back()->name(), backend.name, backend.device.value().name);
  }
  for (const Node* node : model.graph->nodes()) {
    if (const auto reason = parted.left.find(node); reason != parted.left.end())
      log_info("'{}' ({}) is left to ONNX Runtime: {}", node->name(), node->op, reason->second);
  }
  log_info("Hone takes {} of {} nodes, in {} parts", taken, taken + parted.left.size(),
           parted.groups.size());
}

}  // namespace

std::shared_ptr<Backend> Placement::open(BackendOptions options) const {
  if (!gpu) {
    if (!is_one_of(options.name, {"auto", "ort"})) {
      throw Error(
          ErrorCode::Unavailable,
          {.cause = fmt::format("{} needs a GPU, and there is none: {}", options.name, no_gpu),
           .fix = "check that nvidia-smi shows one, or set backend to ort"});
    }
    if (options.name == "auto") log_warning("the model runs on the CPU, as {}", no_gpu);
    options.name = "ort";
    return open_backend(options);
  }
  if (options.name == "ort") {
    throw bad_input("the back end ort is for the CPU, and this session is on a GPU",
                    "use tensorrt or cuda, or hide the GPUs with CUDA_VISIBLE_DEVICES");
  }
  options.device = gpu->device->info().index;
  if (options.name != "auto") return open_backend(options);
  std::vector<std::string> reasons;
  for (const char* name : {"tensorrt", "cuda"}) {
    options.name = name;
    try {
      auto backend = open_backend(options);
      backend->check_runs();
      return backend;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Unavailable) throw;
      log_info("{}",
               reasons.emplace_back(fmt::format("{} is unavailable: {}", name, error.summary())));
    }
  }
  throw Error(ErrorCode::Unavailable, {.cause = fmt::format("{}", fmt::join(reasons, "; ")),
                                       .fix = "see what 'hone devices' says"});
}

std::string compatibility_of(const BackendInfo& backend) {
  return to_text(Json{{"backend", backend.name},
                      {"version", backend.version},
                      {"device", backend.device.value().name}},
                 -1);
}

Provider::Provider(Placement placement, size_t device_count, const Config& config,
                   const OrtLogger* logger)
    : OrtEp(), placement_(std::move(placement)), logger_(logger) {
  ort_version_supported = api_version();
  GetName = [](const OrtEp*) noexcept { return kName; };
  GetCapability = [](OrtEp* own, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded(self(own).logger_, [&] { self(own).claim(Ort::ConstGraph(graph), support); });
  };
  Compile = [](OrtEp* own, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** infos, OrtNode** context_nodes) noexcept {
    return guarded(self(own).logger_,
                   [&] { self(own).compile({graphs, count}, fused, infos, context_nodes); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** infos, size_t count) noexcept {
    quietly(nullptr, [&] {
      for (size_t i = 0; i < count; ++i) delete static_cast<Part*>(infos[i]);
    });
  };
  serve_runs();
  GetCompiledModelCompatibilityInfo = [](OrtEp* own, const OrtGraph*) noexcept {
    return self(own).compatibility_.c_str();
  };
  try {
    configure(device_count, config);
  } catch (const std::exception&) {
    problem_ = current_error();
    log_message(LogLevel::Error, problem_->summary());
  }
}

void Provider::serve_runs() {
  CreateAllocator = [](OrtEp* own, const OrtMemoryInfo* info, OrtAllocator** made) noexcept {
    return guarded(self(own).logger_, [&] {
      // It may outlive the session's logger.
      *made = create_allocator(self(own).placement_.gpu, info, nullptr, self(own).sharing_);
    });
  };
  CreateSyncStreamForDevice = [](OrtEp* own, const OrtMemoryDevice*,
                                 OrtSyncStreamImpl** stream) noexcept {
    return guarded(self(own).logger_, [&] {
      const auto& gpu = self(own).placement_.gpu;
      *stream = gpu ? create_stream(gpu, self(own).settings_.stream) : nullptr;
    });
  };
  OnRunStart = [](OrtEp* own, const OrtRunOptions* options) noexcept {
    const Provider& provider = self(own);
    return guarded(provider.logger_, [&] {
      const char* leaves =
          Ort::GetApi().GetRunConfigEntry(options, "disable_synchronize_execution_providers");
      Runner::set_caller_waits(leaves == nullptr || std::string_view(leaves) != "1");
      // A shared session runs on CUDA's stream or on none, and neither need follow the user's.
      if (provider.sharing_->is_shared() && provider.settings_.stream != nullptr)
        provider.placement_.gpu->device->borrow_stream(provider.settings_.stream)->synchronize();
      provider.sharing_->start_run();
    });
  };
  OnRunEnd = [](OrtEp* own, const OrtRunOptions*, bool) noexcept -> OrtStatus* {
    self(own).sharing_->end_run();
    return nullptr;
  };
}

void Provider::configure(size_t device_count, const Config& config) {
  settings_ = read_settings(config);
  const int index = placement_.gpu ? placement_.gpu->device->info().index : 0;
  if (device_count > 1)
    throw bad_input("a session runs on one GPU, and several were given", "give one device");
  if (settings_.device.value_or(index) != index) {
    throw bad_input(fmt::format("device_id is {}, and the session was given device {} ({})",
                                *settings_.device, index, placement_.device_name()),
                    "give it the device that has this device_id in its ep_metadata");
  }
  for (const Path& path : settings_.plugins) load_plugin(path);
}

const std::shared_ptr<Backend>& Provider::backend() {
  if (backend_) return backend_;
  BackendOptions options = settings_.job.backend;
  options.cache_folder = settings_.timing_cache_folder;
  options.open_values = true;
  backend_ = placement_.open(options);
  compatibility_ = compatibility_of(backend_->info());
  return backend_;
}

std::vector<std::vector<const OrtNode*>> Provider::choose_groups(Ort::ConstGraph graph) {
  const bool is_body = provider::is_body(graph);
  if (is_body && settings_.dumps) return {};  // ONNX Runtime dumps contexts of the main graph alone
  if (api_version() < kManyClaimsApi && (is_body || parts_ > 0)) {
    log_info("ONNX Runtime 1.23 keeps the nodes of bodies, and those of functions that it inlines");
    return {};
  }
  Imported imported = import_graph(graph, false);
  const Model& model = imported.model;
  std::vector<std::vector<const OrtNode*>> groups;
  for (const Node* node : model.graph->nodes()) {
    if (is_own_context(*node)) groups.push_back({imported.natives.at(node)});
    if (is_context_node(*node)) imported.left.emplace(node, "it is another provider's context");
    if (settings_.excluded_ops.contains(node->op))
      imported.left.emplace(node, "trt_op_types_to_exclude lists it");
  }
  // What was left when the contexts were made stays left, so that nothing is built.
  has_contexts_ |= !groups.empty();
  if (has_contexts_) return groups;
  if (!is_body && !inputs_) {
    check_names(settings_, model);
    inputs_.emplace();
    for (const Ort::ConstValueInfo& input : graph.GetInputs()) {
      if (input.IsRequiredGraphInput()) inputs_->push_back(spec_of(input));
    }
  }
  const Partition parted = partition(model, *backend(), imported.left, settings_.fewest_nodes);
  report(parted, model, backend()->info());
  for (const auto& group : parted.groups) {
    auto& natives = groups.emplace_back();
    for (const Node* node : group) natives.push_back(imported.natives.at(node));
  }
  return groups;
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  std::vector<std::vector<const OrtNode*>> groups;
  try {
    if (!problem_) groups = choose_groups(graph);
  } catch (const std::exception&) {
    problem_ = current_error();
  }
  for (const Ort::ConstNode& node : problem_ ? graph.GetNodes() : std::vector<Ort::ConstNode>())
    groups.push_back({node});  // any one that is free leads to Compile
  size_t claimed = 0;
  for (const auto& group : groups) claimed += group.size();
  if (placement_.gpu && claimed < graph.GetNodes().size()) sharing_->leave_nodes();
  const OrtNodeFusionOptions options{.ort_version_supported = api_version(),
                                     .drop_constant_initializers = true};
  for (const auto& group : groups) {
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, group.data(),
                                                                        group.size(), &options));
  }
}

void Provider::compile(std::span<const OrtGraph*> graphs, const OrtNode** fused,
                       OrtNodeComputeInfo** infos, OrtNode** context_nodes) {
  if (problem_) throw Error(*problem_);
  std::vector<std::unique_ptr<Part>> parts;
  std::vector<Ort::Node> contexts(graphs.size());
  for (size_t i = 0; i < graphs.size(); ++i) {
    const Ort::ConstGraph graph(graphs[i]);
    const Ort::ConstNode node(fused[i]);
    const Model model = import_graph(graph, true).model;
    const std::vector<Node*> nodes = model.graph->nodes();
    parts.push_back(is_context_node(*nodes.at(0)) ? load_part(*nodes[0], node, graph.GetModelPath())
                                                  : build_part(extract(model, nodes), node,
                                                               graph.GetModelPath(), contexts[i]));
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    infos[i] = parts[i].release();
    if (settings_.dumps) context_nodes[i] = contexts[i].release();
  }
  release_free_memory();
}

std::unique_ptr<Part> Provider::load_part(const Node& node, Ort::ConstNode fused,
                                          const Path& model_path) {
  ++parts_;
  const EngineFile file = read_context(node, settings_, model_path);
  const Manifest& manifest = file.manifest.value();
  check_machine(node, manifest, {placement_.device_name()});
  std::string& wanted = settings_.job.backend.name;
  if (wanted == "auto" && is_one_of(manifest.backend, {"tensorrt", "cuda", "ort"}))
    wanted = manifest.backend;
  if (wanted != manifest.backend) {
    throw bad_input(
        fmt::format("the context '{}' is for {}, not {}", node.name(), manifest.backend, wanted),
        "leave out the option backend");
  }
  check_machine(node, manifest, {placement_.device_name(), backend()->info().version});
  const Wiring wiring{places_of(names_of(manifest.inputs), node.inputs(), fused.GetInputs()),
                      places_of(names_of(manifest.outputs), node.outputs(), fused.GetOutputs())};
  if (wiring.inputs.size() != manifest.inputs.size()) {
    throw bad_input(fmt::format("an input of the context '{}' is missing or constant", node.name()),
                    "dump the context again, from the original model");
  }
  auto part = std::make_unique<Part>(wiring, placement_.gpu, settings_.cuda_graph, logger_);
  const auto engine = load_engine(file, *backend());
  part->pin(engine);
  log_info("Loaded the {} engine of '{}', which is {}", to_string(manifest.precision), node.name(),
           as_loaded(manifest, *engine, *backend()).status());
  return part;
}

// Only ONNX Runtime can take a graph as it is, at any shape.
EngineFile Provider::unbuilt_context(const EngineSeries& series, const Job& job,
                                     const std::string& obstacle) {
  const BackendInfo& info = backend()->info();
  const Model& model = series.model();
  if (!info.runs_onnx_directly || job.convert.precision != Precision::Fp32) {
    throw bad_input(
        fmt::format("{} cannot be dumped before it has run, as {}", job.subject.string(), obstacle),
        "give trt_profile_min_shapes, opt and max for that tensor, or samples in the option data");
  }
  return make_engine_file(backend()->build(model, job.build),
                          {.hone_version = hone_version(),
                           .model_name = job.subject.string(),
                           .backend = info.name,
                           .backend_version = info.version,
                           .device = info.device.value().name,
                           .inputs = model.inputs(),
                           .outputs = model.outputs(),
                           .plugins = plugins_for(model, false)});
}

std::unique_ptr<Part> Provider::build_part(Model model, Ort::ConstNode fused,
                                           const Path& model_path, Ort::Node& context_node) {
  const std::vector<TensorSpec> inputs = inputs_.value_or(std::vector<TensorSpec>());
  const std::string name = fmt::format(
      "part {} of {}", ++parts_, model_path.empty() ? "the model" : model_path.filename().string());
  const Wiring wiring{
      places_of(names_of(model.inputs()), model.graph->inputs(), fused.GetInputs()),
      places_of(names_of(model.outputs()), model.graph->outputs(), fused.GetOutputs())};
  ensure(wiring.inputs.size() == model.inputs().size() &&
             wiring.outputs.size() == fused.GetOutputs().size(),
         "a fused node differs from its graph");
  const bool settled =
      reads_only(model, inputs) && std::ranges::all_of(model.inputs(), [](const TensorSpec& input) {
        return fixed_shape(input.dims) && !input.dims->empty();
      });
  std::unique_ptr<TemporaryFolder> files;
  const Job job = job_for(model, name, settings_, inputs, files);
  EngineSeries series(std::move(model), job, backend());
  auto part = std::make_unique<Part>(wiring, placement_.gpu, settings_.cuda_graph, logger_);
  std::string obstacle;
  const std::optional<Built> built = series.build_ahead(obstacle);
  if (built) part->pin(*built);
  if (settings_.dumps) {
    context_node = write_context(built ? built->file : unbuilt_context(series, job, obstacle),
                                 fused.GetName(), settings_, model_path);
  }
  if (!built) {
    log_message(job.build.profiles.empty() ? LogLevel::Info : LogLevel::Warning,
                fmt::format("{} is built when it first runs, as {}", name, obstacle));
  }
  part->keep_building(std::move(series), std::move(files), built && settled);
  return part;
}

}  // namespace hone::provider
