#include "hone/runtime/engine.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/base/error.hpp"
#include "hone/base/tensor.hpp"
#include "hone/base/text.hpp"

namespace hone {

namespace {

bool overlap(const void* a, size_t a_size, const void* b, size_t b_size) {
  const auto first = reinterpret_cast<uintptr_t>(a);
  const auto second = reinterpret_cast<uintptr_t>(b);
  return std::max(first, second) < std::min(first + a_size, second + b_size);
}

}  // namespace

void Engine::declare(const EngineInfo& declared) {
  for (const auto side : {&EngineInfo::inputs, &EngineInfo::outputs}) {
    for (TensorSpec& spec : info_.*side) {
      const auto found = std::ranges::find(declared.*side, spec.name, &TensorSpec::name);
      if (found != (declared.*side).end() && found->dims) spec.dims = found->dims;
    }
  }
  if (info_.profiles.empty()) info_.profiles = declared.profiles;
  info_.guards = declared.guards;
}

Context::Context(std::shared_ptr<const Engine> engine, const ContextOptions& options)
    : engine_(std::move(engine)), options_(options) {
  const size_t count = std::max<size_t>(engine_->info().profiles.size(), 1);
  if (options.profile >= count) {
    throw bad_input(fmt::format("the engine has no profile {}", options.profile),
                    fmt::format("use one from 0 to {}", count - 1));
  }
}

void Context::set_input(const std::string& name, DeviceTensor tensor) {
  const auto [entry, added] = inputs_.try_emplace(find_input(engine_->info().inputs, name).name);
  changed_ |= added || entry->second != tensor;
  entry->second = std::move(tensor);
}

void Context::set_output(const std::string& name, void* data, size_t capacity) {
  const std::vector<std::string> names = names_of(engine_->info().outputs);
  if (std::ranges::count(names, name) == 0) {
    throw bad_input(fmt::format("there is no output named '{}'", name),
                    "use one of: " + quoted_list(names, 64));
  }
  const CallerMemory memory{data, capacity};
  changed_ |= std::exchange(outputs_[name], memory) != memory;
}

ShapeMap Context::input_shapes() const {
  ShapeMap shapes;
  for (const auto& [name, tensor] : inputs_) shapes[name] = tensor.shape;
  return shapes;
}

void Context::check_inputs() const {
  const EngineInfo& info = engine_->info();
  const ShapeMap shapes = input_shapes();
  check_shapes(info.inputs, shapes);
  if (!info.profiles.empty()) select_profile({info.profiles[options_.profile]}, shapes);
}

void Context::check_overlap(const std::string& output, const void* data, size_t size) const {
  const EngineInfo& info = engine_->info();
  for (size_t i = 0; i < input_memory_.size(); ++i) {
    if (!overlap(data, size, input_memory_[i].data(), input_memory_[i].size())) continue;
    const TensorSpec& spec = info.inputs[i];
    // Guards may read the inputs after the run.
    if ((info.guards.empty() || !options_.guarded) && may_overwrite(spec.name, output)) continue;
    throw bad_input(
        fmt::format("the memory of the output '{}' overlaps the input '{}', which the engine may "
                    "still read",
                    output, spec.name),
        "bind other memory to the output; to feed an output back, take turns with two buffers");
  }
}

void Context::check_caller_memory(Stream& stream) {
  input_memory_.clear();
  for (const TensorSpec& spec : engine_->info().inputs) {
    const DeviceTensor& input = inputs_.at(spec.name);
    input_memory_.emplace_back(static_cast<const char*>(input.data),
                               byte_size(spec.type, input.shape));
  }
  const auto check = [&](const std::optional<ShapeMap>& shapes) {
    std::vector<std::pair<const TensorSpec*, CallerMemory>> bound;
    for (const TensorSpec& spec : engine_->info().outputs) {
      const auto found = outputs_.find(spec.name);
      if (found == outputs_.end() || found->second.data == nullptr) continue;
      CallerMemory own = found->second;
      if (shapes)
        own.capacity = std::min(own.capacity, byte_size(spec.type, shapes->at(spec.name)));
      check_overlap(spec.name, own.data, own.capacity);
      for (const auto& [other, memory] : bound) {
        if (overlap(own.data, own.capacity, memory.data, memory.capacity))
          throw bad_input(fmt::format("the memory of the outputs '{}' and '{}' overlaps",
                                      other->name, spec.name),
                          "give each its own");
      }
      bound.emplace_back(&spec, own);
    }
  };
  try {
    check(std::nullopt);
  } catch (const Error&) {
    check(plan_outputs(stream));  // the outputs need not fill their memory
  }
}

std::optional<ShapeMap> Context::output_shapes(Stream& stream) {
  engine_->device().activate();
  check_inputs();
  changed_ = true;
  return plan_outputs(stream);
}

void Context::enqueue(Stream& stream) {
  engine_->device().activate();
  report_earlier_runs();
  guards_queued_ = false;
  if (changed_) {
    check_inputs();
    check_caller_memory(stream);
    rebind(stream);
    changed_ = false;
  }
  launch(stream);
}

std::vector<LayerTime> Context::profile(Stream& stream, int runs) {
  enqueue(stream);
  stream.synchronize();
  return average_layer_times(time_layers(stream, runs), runs);
}

void* Context::caller_memory(const std::string& name, size_t size) const {
  const auto found = outputs_.find(name);
  if (found == outputs_.end() || found->second.data == nullptr) return nullptr;
  if (found->second.capacity < size) {
    throw bad_input(fmt::format("the output '{}' needs {} bytes, and its buffer has {}", name, size,
                                found->second.capacity),
                    "bind a larger buffer, or none");
  }
  return found->second.data;
}

std::vector<LayerTime> average_layer_times(const std::vector<LayerTime>& times, int runs) {
  std::vector<LayerTime> means;
  std::map<std::string, size_t> places;
  for (const LayerTime& time : times) {
    const auto [place, added] = places.try_emplace(time.name, means.size());
    if (added) means.push_back({time.name});
    LayerTime& mean = means[place->second];
    mean.milliseconds += time.milliseconds / runs;
    for (const auto floor : {&LayerTime::memory_floor, &LayerTime::arithmetic_floor}) {
      if (const auto& part = time.*floor) mean.*floor = (mean.*floor).value_or(0) + *part / runs;
    }
  }
  return means;
}

}  // namespace hone
