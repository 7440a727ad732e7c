#include "hone/runtime/session.hpp"

#include <algorithm>

#include "hone/base/bytes.hpp"
#include "hone/base/log.hpp"
#include "hone/data/samples.hpp"

namespace hone {

namespace {

// Allocating waits for the GPU, so a buffer that has been too small once at least doubles.
size_t grown(const Buffer& buffer, size_t size) { return std::max(size, 2 * buffer.size); }

}  // namespace

Session::Session(std::shared_ptr<const Engine> engine, bool cuda_graph, bool guarded,
                 bool frozen_noise)
    : engine_(std::move(engine)),
      options_{0, cuda_graph, guarded, frozen_noise},
      on_gpu_(engine_->device().info().is_gpu()),
      is_unified_(engine_->device().info().unified_memory),
      stream_(engine_->device().create_stream()) {}

Session::~Session() {
  try {
    if (stream_) stream_->synchronize();  // queued work may still use the buffers
  } catch (const Error& error) {
    log_message(LogLevel::Debug, error.what());
  }
}

void Session::stage(const TensorMap& inputs, const std::map<std::string, DeviceTensor>& resident) {
  const EngineInfo& info = engine_->info();
  ShapeMap shapes = shapes_of(inputs);
  for (const auto& [name, tensor] : resident) shapes[name] = tensor.shape;
  check_shapes(info.inputs, shapes);
  options_.profile = select_profile(info.profiles, shapes);
  if (!contexts_.contains(options_.profile))
    contexts_[options_.profile] = engine_->create_context(options_);
  stream_->synchronize();
  for (const TensorSpec& input : info.inputs) {
    if (const auto found = resident.find(input.name); found != resident.end()) {
      inputs_.erase(input.name);
      context().set_input(input.name, found->second);
      continue;
    }
    const Tensor tensor = conform(inputs.at(input.name), input);
    Slot& slot = inputs_[input.name];
    slot.size = tensor.bytes().size();
    if (!slot.host.memory || slot.host.size < slot.size) {
      slot.host = engine_->device().allocate_pinned(grown(slot.host, slot.size));
      slot.device =
          on_gpu_ && !is_unified_ ? engine_->device().allocate(slot.host.size) : slot.host;
    }
    copy_bytes(tensor.bytes(), slot.host.data());
    context().set_input(input.name, {tensor.shape(), slot.device.data()});
  }
  // A caller with inputs on the device binds its outputs itself.
  if (is_unified_ && resident.empty() && bound_for_ != shapes) bind_pinned_outputs(shapes);
}

Buffer& Session::pinned_output(const std::string& name, size_t size) {
  Buffer& host = outputs_[name];
  if (!host.memory || host.size < size) host = engine_->device().allocate_pinned(grown(host, size));
  return host;
}

// Where the inputs' values may decide a size, the outputs stay in the context's memory.
void Session::bind_pinned_outputs(const ShapeMap& input_shapes) {
  bound_for_.reset();
  const std::vector<TensorSpec>& specs = engine_->info().outputs;
  for (const TensorSpec& spec : specs) context().set_output(spec.name, nullptr, 0);
  const auto planned = context().output_shapes(*stream_);
  for (const TensorSpec& spec : planned ? specs : std::vector<TensorSpec>()) {
    const Buffer& host = pinned_output(spec.name, byte_size(spec.type, planned->at(spec.name)));
    context().set_output(spec.name, host.data(), host.size);
  }
  bound_for_ = input_shapes;
}

void Session::upload() {
  if (!on_gpu_ || is_unified_) return;
  for (const auto& [name, slot] : inputs_)
    stream_->copy(slot.device.data(), slot.host.data(), slot.size);
}

void Session::download() {
  if (!on_gpu_) return;
  for (const TensorSpec& spec : engine_->info().outputs) {
    const DeviceTensor output = context().output(spec.name);
    const size_t size = byte_size(spec.type, output.shape);
    void* host = pinned_output(spec.name, size).data();
    if (host != output.data) stream_->copy(host, output.data, size);
  }
}

TensorMap Session::run(const TensorMap& inputs) {
  stage(inputs);
  upload();
  enqueue();
  context().queue_guards(*stream_);
  download();
  context().finish(*stream_);
  TensorMap outputs;
  for (const TensorSpec& spec : engine_->info().outputs) {
    const DeviceTensor output = context().output(spec.name);
    Tensor& tensor = outputs[spec.name] = Tensor(spec.type, output.shape);
    const void* source = on_gpu_ ? outputs_.at(spec.name).data() : output.data;
    copy_bytes({static_cast<const char*>(source), tensor.bytes().size()},
               tensor.writable<char>().data());
  }
  return outputs;
}

}  // namespace hone
