#include "hone/backends/cuda/exec/engine.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "hone/backends/cuda/buckets/tuned_shapes.hpp"
#include "hone/backends/cuda/exec/size_table.hpp"
#include "hone/backends/cuda/exec/staged_context.hpp"
#include "hone/backends/cuda/ir/print.hpp"
#include "hone/backends/cuda/lower/host_parts.hpp"
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/backends/cuda/tune/slow_layers.hpp"
#include "hone/backends/cuda/tune/tuning.hpp"
#include "hone/base/counters.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/precision.hpp"
#include "hone/base/progress.hpp"
#include "hone/data/seeded.hpp"

namespace hone::cuda {
namespace {

constexpr int kDefaultEffort = 2;
constexpr uint64_t kDefaultWorkspace = uint64_t{32} << 20;

// A context sets memory aside for the largest shapes if that is at most this part of the GPU's.
constexpr uint64_t kReserveShare = 32;

std::string key_of_traces(const Model& model) {
  Hasher hasher;
  for (const Value* input : model.graph->inputs()) hasher.add(input->name());
  for (const Node* node : model.graph->all_nodes()) hasher.add(node->name());
  return "traces " + hasher.hex();
}

bool fits(const Program& program, Point point, uint64_t memory) {
  return std::ranges::all_of(program.buffers, [&](const compiler::Buffer& buffer) {
    return std::cmp_less(buffer.bytes().at(point), memory);
  });
}

Program dumped(Program program) {
  if (const auto folder = environment("HONE_DUMP_KERNELS")) {
    const std::string text = print(program);
    write_file(Path(*folder) / ("program-" + hash_bytes(text).substr(0, 8) + ".txt"), text);
  }
  return program;
}

// Names all the nodes that neither the GPU nor ONNX Runtime can run.
void check_host_runs(const Model& model, const std::vector<UnsupportedNode>& refused) {
  if (refused.empty()) return;
  std::vector<UnsupportedNode> lacking = open_backend({.name = "ort"})->unsupported_nodes(model);
  std::erase_if(lacking, [&](const UnsupportedNode& node) {
    return std::ranges::count(refused, node.name, &UnsupportedNode::name) == 0;
  });
  if (!lacking.empty()) throw unsupported_error("cuda, even with ONNX Runtime's help,", lacking);
}

}  // namespace

CudaEngine::CudaEngine(const Model& model, const BuildOptions& options,
                       const std::shared_ptr<Device>& device)
    : Engine(device),
      shared_resources_(std::make_shared<EngineResources>(
          device, Search{std::clamp(options.effort.value_or(kDefaultEffort), 0, 3), options.tf32,
                         options.workspace.value_or(kDefaultWorkspace)})),
      model_(model.clone()),
      prepared_(compiler::prepare_for_lowering(model, options.approximate)) {
  refused_ = options.gpu_only ? compiler::find_gaps(prepared_.model)
                              : compiler::find_unsupported(prepared_.model);
  if (options.gpu_only && !refused_.empty()) throw unsupported_error("cuda", refused_);
  compiler::check_types(prepared_.model, resources_.target, device->info().name);
  info_ = {model.inputs(), model.outputs(), options.profiles, std::nullopt,
           prepared_.approximations};
  check_host_runs(prepared_.model, refused_);
  if (refused_.empty() && !compiler::runs_in_stages(prepared_.model)) return;
  compiler::Target target = resources_.target;
  target.on_host = compiler::nodes_for_host(prepared_.model, refused_);
  for (const Profile& profile : info_.profiles)
    staged_.push_back(std::make_unique<StagedPlans>(resources_, prepared_.model, profile, target));
  if (staged_.empty())
    staged_.push_back(
        std::make_unique<StagedPlans>(resources_, prepared_.model, std::nullopt, target));
}

CudaEngine::CudaEngine(compiler::StepForm form, const std::shared_ptr<EngineResources>& resources)
    : Engine(resources->device), shared_resources_(resources), prepared_{std::move(form.model)} {
  target_.steps = true;
  info_ = {prepared_.model.inputs(), prepared_.model.outputs(), std::move(form.profiles)};
}

// Returns, for each profile, the 8-bit layers that are faster in floats at its opt shapes.
std::vector<std::set<std::string>> CudaEngine::tune_single_shapes() {
  std::vector<ShapeMap> shapes;
  for (size_t i = 0; i < info_.profiles.size(); ++i) {
    for (const ShapeMap& own : compiler::tuned_shapes(info_.profiles[i], dimensions_[i])) {
      if (std::ranges::count(shapes, own) == 0) shapes.push_back(own);
    }
  }
  std::vector<Program> programs(shapes.size());
  parallel_for(shapes.size(), [&](size_t i) {
    programs[i] = dumped(compiler::compile(prepared_.model, shapes[i], resources_.target));
  });
  std::vector<Tunable> plans;
  for (size_t i = 0; i < shapes.size(); ++i)
    plans.push_back(
        {(tuned_[shapes[i]] = std::make_shared<Plan>(resources_, std::move(programs[i]))).get()});
  cuda::tune(resources_, plans);

  std::vector<std::set<std::string>> in_floats(info_.profiles.size());

  for (auto& entry : tuned_) {
    if (resources_.search.effort == 0) break;
    const auto replan = [&](const std::set<std::string>& origins) {
      compiler::Target target = resources_.target;
      target.in_floats = origins;
      auto next = std::make_shared<Plan>(resources_,
                                         compiler::compile(prepared_.model, entry.first, target));
      cuda::tune(resources_, {{next.get()}});
      return next;
    };
    const std::set<std::string> slow = find_slow_layers(resources_, *entry.second, replan);
    if (!slow.empty()) entry.second = replan(slow);
    for (size_t i = 0; i < info_.profiles.size(); ++i) {
      if (shapes_at(info_.profiles[i], &ShapeRange::opt) == entry.first) in_floats[i] = slow;
    }
  }
  return in_floats;
}

void CudaEngine::tune_buckets(const std::vector<std::set<std::string>>& in_floats) {
  const Stopwatch clock;
  for (size_t i = 0; i < info_.profiles.size(); ++i) {
    compiler::Target target = target_;
    target.in_floats = in_floats[i];
    buckets_.push_back(
        {compiler::cover(prepared_.model, info_.profiles[i], dimensions_[i], target)});
  }
  std::vector<Tunable> plans;
  for (auto& [cover, own] : buckets_) {
    std::erase_if(cover.parts, [&](const compiler::Cover::Part& part) {
      return std::ranges::none_of(part.samples, [&](const Shape& sample) {
        return fits(part.program, Point(sample), device().info().total_memory);
      });
    });
    for (compiler::Cover::Part& part : cover.parts) {
      log_debug("a program for {}", fmt::join(part.program.bucket->conditions(), ", "));
      own.push_back(std::make_shared<Plan>(resources_, dumped(std::move(part.program))));
      plans.push_back({own.back().get(), part.samples});
    }
  }
  log_debug("the {} programs of the buckets took {:.1f} s", plans.size(), clock.seconds());
  cuda::tune(resources_, plans);
}

void CudaEngine::tune_without_padding() {
  if (dimensions_.empty()) return;
  if (!packed_) packed_ = compiler::without_padding(prepared_.model, dimensions_[0]);
  for (size_t i = 0; packed_ && i < info_.profiles.size(); ++i) {
    packed_plans_.push_back(std::make_unique<StagedPlans>(resources_, packed_->model,
                                                          info_.profiles[i], resources_.target));
    packed_plans_[i]->tune(packed_->typical_runs(info_.profiles[i], dimensions_[i]));
  }
}

void CudaEngine::tune_steps() {
  if (!steps_) {
    auto form = compiler::step_form(prepared_.model, info_.profiles);
    if (!form || !refused_.empty() || compiler::runs_in_stages(form->model)) return;
    steps_ = std::make_shared<CudaEngine>(std::move(*form), shared_resources_);
  }
  steps_->tune();
  if (std::ranges::none_of(steps_->buckets_, [](const Buckets& own) { return own.plans.empty(); }))
    return;
  log_info("The decoder's steps cannot keep their past in place, and will copy it");
  steps_ = nullptr;
}

// Growing memory within a run would stall it.
void CudaEngine::set_reserves() {
  size_t arena = 0;
  std::map<std::string, size_t> outputs;
  const auto add = [&](const Plan& plan, Point point) {
    arena = std::max(arena, plan.arena_bytes(point));
    for (const compiler::Buffer& buffer : plan.program().buffers) {
      if (buffer.role == compiler::Buffer::Role::Output)
        outputs[buffer.name] = std::max<size_t>(outputs[buffer.name], buffer.bytes().at(point));
    }
  };
  for (const auto& [shapes, plan] : tuned_) add(*plan, {});
  info_.context_memory = arena;
  for (const auto& [cover, plans] : buckets_) {
    for (size_t i = 0; i < plans.size(); ++i) {
      for (const Shape& sample : cover.parts[i].samples) add(*plans[i], Point(sample));
    }
  }
  const uint64_t affordable = device().info().total_memory / kReserveShare;
  if (arena <= affordable) info_.context_memory = arena;
  size_t sum = 0;
  for (const auto& [name, bytes] : outputs) sum += bytes;
  output_reserves_ = sum <= affordable ? outputs : decltype(outputs)();
}

std::vector<TensorMap> CudaEngine::seeded_runs() const {
  const auto domains = infer_domains(model_);
  std::vector<TensorMap> runs;
  for (const Profile& profile : info_.profiles)
    runs.push_back(
        seeded_inputs(model_.inputs(), shapes_at(profile, &ShapeRange::opt), domains, 0));
  return runs;
}

void CudaEngine::tune_stages(const std::function<std::vector<TensorMap>()>& examples) {
  const std::string key = key_of_traces(model_);
  const auto trace = [&](const std::vector<TensorMap>& runs) {
    return to_text(trace_runs(*this, runs, host_milliseconds_));
  };
  // The sizes belong to the data too, so a build does not take another's from the cache.
  if (examples) resources_.tuning_cache.put(key, trace(examples()));
  const auto traces =
      parse_traces(resources_.tuning_cache.find_or_make(key, [&] { return trace(seeded_runs()); }));
  for (size_t i = 0; i < info_.profiles.size(); ++i) {
    std::vector<compiler::Trace> own = traces;
    std::erase_if(
        own, [&](const compiler::Trace& run) { return !holds(info_.profiles[i], run.shapes); });
    staged_[i]->tune(own);
  }
  if (const auto plan = typical_plan()) {
    Point hints = plan->program().bucket->hints();
    info_.context_memory = plan->arena_bytes(hints);
  }
}

void CudaEngine::tune(const std::function<std::vector<TensorMap>()>& examples) {
  device().activate();
  if (!staged_.empty()) {
    tune_stages(examples);
    return tune_steps();  // which leave out the If of a merged decoder
  }
  for (const Profile& profile : std::span(info_.profiles).subspan(dimensions_.size()))
    dimensions_.push_back(compiler::dimensions_within(prepared_.model, profile));
  if (runs_steps()) {
    tune_buckets(std::vector<std::set<std::string>>(info_.profiles.size()));
  } else {
    tune_buckets(tune_single_shapes());
    tune_without_padding();
    tune_steps();
  }
  set_reserves();
  if (runs_steps()) SizeTable{resources_};  // so that its kernel is among those of the engine
}

void CudaEngine::drop_plans() {
  tuned_.clear();
  buckets_.clear();
  packed_plans_.clear();
  if (steps_) steps_->drop_plans();
}

// Null with no profile, and for a model in stages that no example has run.
std::shared_ptr<const Plan> CudaEngine::typical_plan() const {
  if (!staged_.empty()) return staged_[0]->typical();
  return info_.profiles.empty() ? nullptr
                                : select(0, shapes_at(info_.profiles[0], &ShapeRange::opt)).plan;
}

void CudaEngine::report_shortfalls() const {
  for (const UnsupportedNode& node : refused_) {
    const auto time = host_milliseconds_.find(node.name);
    log_warning("the {} '{}' runs on the CPU{}, as {}; {} forbids that", node.op, node.name,
                time != host_milliseconds_.end() ? fmt::format(" for {:.3f} ms", time->second) : "",
                node.reason, "gpu_only"_option);
  }
  const auto plan = typical_plan();
  if (!plan) return;
  for (const Buckets& buckets : buckets_) {
    if (const auto& gap = buckets.cover.gap) {
      log_warning(
          "the model's form changes with its shapes too often to compile for all, so the first run "
          "at some, such as {}, "
          "waits for the compiler; a narrower range may avoid that",
          shapes_text(*gap));
    }
  }
  if (const auto names = compiler::contractions_in_floats(prepared_.model, plan->program());
      !names.empty())
    log_warning(
        "{} quantised layers, such as '{}', run in floats, where 8-bit kernels are slower or "
        "missing; "
        "`hone inspect` shows each step",
        names.size(), names[0]);
}

Selection CudaEngine::select(size_t profile, const ShapeMap& shapes) const {
  if (const auto found = tuned_.find(shapes); found != tuned_.end()) return {found->second};
  if (const auto values =
          buckets_.empty() ? std::nullopt : dimensions_[profile].values_if_related(shapes)) {
    Point point(*values);
    for (const auto& plan : buckets_[profile].plans) {
      if (plan->program().bucket->holds(point)) return {plan, *values};
    }
  }
  return {untuned_plan_for(shapes)};
}

std::vector<std::shared_ptr<const Plan>> CudaEngine::plans_of(size_t profile) const {
  if (buckets_.empty()) return {};
  std::vector<std::shared_ptr<const Plan>> plans(buckets_[profile].plans.begin(),
                                                 buckets_[profile].plans.end());
  for (const auto& [shapes, plan] : tuned_) {
    if (holds(info_.profiles[profile], shapes)) plans.push_back(plan);
  }
  return plans;
}

size_t CudaEngine::output_reserve(const std::string& name) const {
  const auto found = output_reserves_.find(name);
  return found != output_reserves_.end() ? found->second : 0;
}

// Shapes that the model does not take come here too, and get the compiler's error.
std::shared_ptr<const Plan> CudaEngine::untuned_plan_for(const ShapeMap& shapes) const {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, shapes, &decltype(recent_)::value_type::first);
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return found->second;
    }
  }
  compiler::Target target = target_;
  target.generic = true;
  // Only an engine that was never tuned, and so serves a build's own trials, may capture a stream.
  std::shared_ptr<const Plan> plan =
      untuned_plan(resources_, compiler::compile(prepared_.model, shapes, target),
                   tuned_.empty() && !runs_steps());
  if (!tuned_.empty()) add_to_counter(Counter::ProgramsCompiledInRuns);
  const std::scoped_lock lock(mutex_);
  recent_.emplace_front(shapes, plan);
  size_t bytes = 0;
  for (const auto& entry : recent_) bytes += entry.second->own_bytes();
  for (; recent_.size() > kRemembered || (bytes > kRememberedBytes && recent_.size() > 1);
       recent_.pop_back())
    bytes -= recent_.back().second->own_bytes();
  return plan;
}

std::vector<Layer> CudaEngine::layers() const {
  std::vector<Layer> layers;
  const auto plan = typical_plan();
  if (!plan) return layers;
  Point point = plan->program().bucket->hints();
  for (size_t i = 0; i < plan->program().steps.size(); ++i) {
    const Step& step = plan->program().steps[i];
    layers.push_back(
        {step.name, step.problem ? step.kind + ": " + plan->method_at(i, point).label() : step.kind,
         precision_name(step.type)});
  }
  for (const compiler::Measurement& measurement :
       std::views::reverse(plan->program().measurements)) {
    if (measurement.part)
      layers.insert(layers.begin() + measurement.end,
                    {measurement.part->node, "ONNX Runtime on the CPU"});
  }
  return layers;
}

}  // namespace hone::cuda
