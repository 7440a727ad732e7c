#include "hone/precision/calibrate/probe.hpp"

#include <algorithm>
#include <unordered_set>

#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/base/parallel.hpp"
#include "hone/graph/ops.hpp"
#include "hone/runtime/stages.hpp"

namespace hone {

namespace {

// All the tensors of a model at once can be a hundred times the memory that a run needs. With more
// than so many, the model runs in stages, and each one's tensors are freed before the next starts.
constexpr size_t kMostTensorsAtOnce = 128;
constexpr size_t kMostStages = 32;
// Each stage has threads of its own, and waking more takes longer than they save in its short run.
constexpr size_t kMostThreadsOfAStage = 8;
// Less is read sooner than a thread starts.
constexpr size_t kBytesForAThread = 1 << 20;

}  // namespace

Probe::Probe(Workload& workload, const Model& model, std::vector<std::string> tensors,
             const Backend* gpu)
    : tensors_(std::move(tensors)),
      batching_(workload.model_batching()),
      threads_(workload.threads()) {
  std::vector<std::string> inner = tensors_;
  for (const TensorSpec& input : model.inputs()) std::erase(inner, input.name);
  if (inner.empty()) return;
  const Model exposed = expose(model, inner);
  try {
    if (gpu != nullptr) {
      const std::vector<Profile> profiles{workload.calibration_shapes()};
      stages_.push_back(
          {runner(gpu->compile(specialize(exposed, profiles), {.profiles = profiles})),
           names_of(exposed.inputs())});
      backend_ = gpu->info().name;
      return;
    }
  } catch (const Error& error) {
    log_warning("calibrating on the CPU, as {} cannot: {}", gpu->info().name, error.summary());
  }
  StageLimits limits;
  if (inner.size() > kMostTensorsAtOnce)
    limits.nodes = std::max(kMostTensorsAtOnce / 4, exposed.graph->nodes().size() / kMostStages);
  const std::vector<Model> parts = split_into_stages(exposed, limits);
  const auto emulator = open_emulator(
      static_cast<int>(parts.size() > 1 ? std::min(threads_, kMostThreadsOfAStage) : threads_));
  stages_.resize(parts.size());
  const auto open = [&](size_t i) {
    // A session would hold on to the results of its last run.
    const auto run = [engine = emulator->compile(parts[i], {})](const TensorMap& inputs) {
      return runner(engine)(inputs);
    };
    stages_[i] = {run, names_of(parts[i].inputs())};
  };
  parallel_for(parts.size(), open, threads_);
}

void Probe::stream(const std::string& label, const Samples& samples, const Visit& visit) const {
  std::multimap<std::string, size_t> positions;
  for (size_t i = 0; i < tensors_.size(); ++i) positions.emplace(tensors_[i], i);
  std::map<std::string, size_t> last_readers;
  for (size_t i = 0; i < stages_.size(); ++i) {
    for (const std::string& name : stages_[i].inputs) last_readers[name] = i;
  }
  samples.for_each_batch(label, batching_, [&](const Batch& batch) {
    const auto visit_all = [&](const TensorMap& values) {
      std::vector<std::pair<size_t, const Tensor*>> found;
      size_t bytes = 0;
      for (const auto& [name, tensor] : values) {
        for (auto [at, end] = positions.equal_range(name); at != end; ++at)
          found.emplace_back(at->second, &tensor);
        bytes += tensor.bytes().size();
      }
      parallel_for(
          found.size(),
          [&](size_t i) { visit(found[i].first, cast(*found[i].second, DType::Float32), batch); },
          std::min(threads_, bytes / kBytesForAThread + 1));
    };
    visit_all(batch.inputs);
    TensorMap needed = batch.inputs;
    for (size_t i = 0; i < stages_.size(); ++i) {
      TensorMap inputs;
      for (const std::string& name : stages_[i].inputs) inputs[name] = needed.at(name);
      TensorMap outputs = stages_[i].run(inputs);
      visit_all(outputs);
      needed.merge(outputs);
      std::erase_if(needed, [&](const auto& entry) {
        const auto reader = last_readers.find(entry.first);
        return reader == last_readers.end() || reader->second <= i;
      });
    }
  });
}

Peaks measure_peaks(Workload& workload, const Model& model, const Samples& samples) {
  std::unordered_set<const Value*> varying(model.graph->inputs().begin(),
                                           model.graph->inputs().end());
  for (const Node* node : model.graph->nodes()) {
    if (!node->bodies.empty() || is_random(*node) ||
        std::ranges::any_of(node->inputs(), [&](const Value* x) { return varying.contains(x); }))
      varying.insert(node->outputs().begin(), node->outputs().end());
    varying.erase(nullptr);
  }
  Peaks peaks{.real = samples.real()};
  // Dequantised weights are the same for every sample, and can be far larger than all the rest.
  for (const bool varies : {false, true}) {
    std::vector<std::string> names;
    for (const Value* value : model.graph->values()) {
      if (is_wide_activation(value) && value->is_used() && varying.contains(value) == varies)
        names.push_back(value->name());
    }
    if (names.empty()) continue;
    std::vector<float> largest(names.size());
    Probe(workload, model, names)
        .stream("Measuring ranges", varies ? samples : samples.spread(1),
                [&](size_t i, const Tensor& values, const Batch&) {
                  largest[i] = std::max(largest[i], max_magnitude(values));
                });
    for (size_t i = 0; i < names.size(); ++i) peaks.by_tensor[names[i]] = largest[i];
  }
  return peaks;
}

}  // namespace hone
