#include "hone/python/loaded.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "hone/base/log.hpp"
#include "hone/base/text.hpp"
#include "hone/workflows/engines/subject.hpp"

namespace hone::python {

Loaded::Loaded(const Path& path, const BackendOptions& options) {
  const EngineFile file = read_engine(path);
  const auto backend = backend_for(file, options);
  engine_ = load_engine(file, *backend);
  if (file.manifest) manifest_ = as_loaded(*file.manifest, *engine_, *backend);
  if (manifest_ && manifest_->verification.timing_only)
    log_warning("the scales of '{}' come from noise: it is fit for timing only", path.string());
}

std::unique_ptr<Loaded::Worker> Loaded::take_worker() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Worker>(Worker{Session(engine_)});
  auto worker = std::move(idle_.back());
  idle_.pop_back();
  return worker;
}

void Loaded::put_back(std::unique_ptr<Worker> worker) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(worker));
}

TensorMap Loaded::run(const Views& inputs) {
  TensorMap tensors;
  for (const auto& [name, view] : inputs) tensors[name] = view.on_host();
  auto worker = take_worker();
  TensorMap outputs = worker->session.run(tensors);
  put_back(std::move(worker));
  return outputs;
}

void Loaded::check_place(const std::string& name, const View& view, DType type) const {
  const DeviceInfo& device = engine_->device().info();
  if (!device.is_gpu() || view.gpu != device.index) {
    const auto words = [](int gpu) { return gpu < 0 ? "the CPU" : fmt::format("GPU {}", gpu); };
    throw bad_input(fmt::format("'{}' is on {}, and the engine on {}", name, words(view.gpu),
                                words(device.index)),
                    "move it, or give NumPy arrays as inputs and no `out`");
  }
  if (view.type != type) {
    throw bad_input(fmt::format("'{}' is {}, and the engine has it as {}", name,
                                to_string(view.type), to_string(type)),
                    "convert it: a tensor on the GPU is used as it is");
  }
}

GpuResults Loaded::run_on_gpu(const Views& inputs, const Views& outputs, void* stream) {
  const EngineInfo& info = engine_->info();
  const Device& device = engine_->device();
  ShapeMap shapes;
  for (const auto& [name, view] : inputs) shapes[name] = view.shape;
  check_shapes(info.inputs, shapes);
  for (const auto& [name, view] : outputs) {
    if (std::ranges::count(info.outputs, name, &TensorSpec::name) > 0) continue;
    throw bad_input(fmt::format("there is no output named '{}'", name),
                    "use one of: " + quoted_list(names_of(info.outputs), 64));
  }
  const size_t profile = select_profile(info.profiles, shapes);
  auto worker = take_worker();
  auto& context = worker->contexts[profile];
  if (!context) context = engine_->create_context({.profile = profile});
  const auto queue = device.borrow_stream(stream);

  std::vector<Buffer> uploaded;
  for (const TensorSpec& input : info.inputs) {
    View view = inputs.at(input.name);
    if (view.gpu < 0) {
      const Tensor tensor = conform(view.on_host(), input);
      view.data = uploaded.emplace_back(device.allocate(tensor.bytes().size())).data();
      queue->copy(uploaded.back().data(), tensor.values<char>().data(), tensor.bytes().size());
    } else {
      check_place(input.name, view, input.type);
    }
    context->set_input(input.name, {view.shape, view.data});
  }

  // Asking for the shapes would cost a recorded graph, so it is done only where memory is needed.
  const auto planned =
      outputs.size() < info.outputs.size() ? context->output_shapes(*queue) : std::nullopt;
  GpuResults results;
  for (const TensorSpec& spec : info.outputs) {
    auto& [view, memory] =
        results[spec.name] = {{.type = spec.type, .gpu = device.info().index}, {}};
    if (const auto given = outputs.find(spec.name); given != outputs.end()) {
      check_place(spec.name, view = given->second, spec.type);
    } else if (planned) {
      view.shape = planned->at(spec.name);
      view.data = (memory = device.allocate(byte_size(spec.type, view.shape))).data();
    }
    context->set_output(spec.name, const_cast<void*>(view.data), byte_size(spec.type, view.shape));
  }
  context->enqueue(*queue);
  context->finish(*queue);
  for (auto& [name, result] : results) {
    auto& [view, memory] = result;
    const DeviceTensor made = context->output(name);
    if (outputs.contains(name) && made.shape != view.shape) {
      throw bad_input(fmt::format("the output '{}' has shape {}, and its tensor {}", name,
                                  to_string(made.shape), to_string(view.shape)),
                      "give a tensor of that shape, or none");
    }
    if (outputs.contains(name) || planned) continue;
    view.shape = made.shape;
    view.data = (memory = device.allocate(byte_size(view.type, view.shape))).data();
    queue->copy(memory.data(), made.data, memory.size);
    queue->synchronize();
  }
  put_back(std::move(worker));
  return results;
}

std::pair<View, Buffer> Loaded::join(const TensorSpec& input, const std::vector<Views>& requests,
                                     Stream& queue) const {
  const Device& device = engine_->device();
  View whole{input.type, requests[0].at(input.name).shape, nullptr, device.info().index};
  whole.shape[0] = 0;
  for (const Views& request : requests) whole.shape[0] += request.at(input.name).shape[0];
  const Buffer memory = device.allocate(byte_size(whole.type, whole.shape));
  whole.data = memory.data();
  auto* next = static_cast<char*>(memory.data());
  for (const Views& request : requests) {
    const View& part = request.at(input.name);
    const size_t size = byte_size(input.type, part.shape);
    if (part.gpu < 0) {
      queue.copy(next, conform(part.on_host(), input).bytes().data(), size);
    } else {
      check_place(input.name, part, input.type);
      queue.copy(next, part.data, size);
    }
    next += size;
  }
  return {whole, memory};
}

std::vector<GpuResults> Loaded::run_together(const std::vector<Views>& requests, void* stream) {
  const std::vector<TensorSpec>& specs = engine_->info().inputs;
  std::vector<int64_t> counts;
  for (const Views& request : requests) {
    ShapeMap shapes;
    for (const auto& [name, view] : request) shapes[name] = view.shape;
    check_shapes(specs, shapes);
    for (const auto& [name, shape] : shapes) {
      const Shape& first = requests[0].at(name).shape;
      if (shape.empty() || shape[0] != shapes.begin()->second[0] ||
          !std::ranges::equal(std::span(shape).subspan(1), std::span(first).subspan(1)))
        throw bad_input(fmt::format("the requests' '{}' cannot be joined into one batch", name),
                        "run those of each shape apart");
    }
    counts.push_back(shapes.begin()->second[0]);
  }
  const auto queue = engine_->device().borrow_stream(stream);
  Views inputs;
  std::vector<Buffer> joined;
  for (const TensorSpec& input : specs)
    std::tie(inputs[input.name], joined.emplace_back()) = join(input, requests, *queue);
  std::vector<GpuResults> results(requests.size());
  for (auto [name, result] : run_on_gpu(inputs, {}, stream)) {
    View& rows = result.first;
    if (rows.shape.empty() || rows.shape[0] != inputs.begin()->second.shape[0])
      throw bad_input(fmt::format("the output '{}' has no row for each sample", name),
                      "run each request apart");
    for (size_t i = 0; i < requests.size(); ++i) {
      rows.shape[0] = counts[i];
      results[i][name] = result;
      rows.data = static_cast<const char*>(rows.data) + byte_size(rows.type, rows.shape);
    }
  }
  return results;
}

}  // namespace hone::python
