#include "hone/provider/runner.hpp"

#include <algorithm>

#include "hone/base/log.hpp"

namespace hone::provider {

Request::Request(OrtKernelContext* native, const Wiring& places) : kernel(native), wiring(places) {
  for (const auto& [name, place] : wiring.inputs) {
    const Ort::ConstValue value = kernel.GetInput(place.index);
    shapes[name] = value.GetTensorTypeAndShapeInfo().GetShape();
    addresses[name] = value.GetTensorRawData();
  }
}

Runner::Lane::~Lane() {
  try {
    if (end) end->synchronize();  // queued work may still use the context's memory
  } catch (const Error& error) {
    log_message(LogLevel::Debug, error.what());
  }
}

Runner::Runner(std::shared_ptr<const Engine> engine, const Wiring& wiring, std::shared_ptr<Gpu> gpu,
               bool cuda_graph)
    : engine_(std::move(engine)), gpu_(std::move(gpu)), cuda_graph_(cuda_graph) {
  for (const auto& [specs, places] :
       {std::pair{&info().inputs, &wiring.inputs}, {&info().outputs, &wiring.outputs}}) {
    for (const TensorSpec& spec : *specs) {
      const auto place = places->find(spec.name);
      if (place == places->end() || place->second.type == spec.type) continue;
      throw Error(ErrorCode::Unsupported,
                  {.cause = fmt::format("the engine has '{}' as {}, and the model as {}", spec.name,
                                        to_string(spec.type), to_string(place->second.type)),
                   .fix = "choose another --backend"});
    }
  }
}

// A builder may drop an input that it does not need.
ShapeMap Runner::own_shapes(const ShapeMap& shapes) const {
  ShapeMap own;
  for (const TensorSpec& input : info().inputs) own[input.name] = shapes.at(input.name);
  return own;
}

bool Runner::takes(const ShapeMap& shapes) const {
  const auto holds = [&](const Profile& profile) {
    return std::ranges::all_of(
        profile, [&](const auto& entry) { return entry.second.holds(shapes.at(entry.first)); });
  };
  if (!info().profiles.empty() && std::ranges::none_of(info().profiles, holds)) return false;
  try {
    check_shapes(info().inputs, own_shapes(shapes));
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::unique_ptr<Runner::Lane> Runner::take_lane(size_t profile) {
  {
    const std::scoped_lock lock(mutex_);
    for (auto lane = idle_.rbegin(); lane != idle_.rend(); ++lane) {
      if ((*lane)->profile != profile) continue;
      auto taken = std::move(*lane);
      idle_.erase(std::next(lane).base());
      return taken;
    }
  }
  auto lane = std::make_unique<Lane>();
  lane->profile = profile;
  lane->context = engine_->create_context({profile, cuda_graph_});
  return lane;
}

// Returns the addresses that the work uses.
std::vector<const void*> Runner::enqueue(Lane& lane, Request& request, Stream& stream) const {
  Context& context = *lane.context;
  std::vector<const void*> used;
  for (const TensorSpec& input : info().inputs) {
    used.push_back(request.addresses.at(input.name));
    context.set_input(input.name, {request.shapes.at(input.name), used.back()});
  }
  if (lane.inputs != request.shapes) lane.outputs = context.output_shapes(stream);
  lane.inputs = request.shapes;
  const auto allocate = [&](const Wiring::Place& place, const Shape& shape) {
    void* address = request.kernel.GetOutput(place.index, shape).GetTensorMutableRawData();
    used.push_back(address);
    return std::pair(address, byte_size(place.type, shape));
  };
  for (const auto& [name, place] : request.wiring.outputs) {
    const auto [address, size] =
        lane.outputs ? allocate(place, lane.outputs->at(name)) : std::pair<void*, size_t>();
    context.set_output(name, address, size);
  }
  context.enqueue(stream);
  if (lane.outputs) return used;
  stream.synchronize();
  for (const auto& [name, place] : request.wiring.outputs) {
    const DeviceTensor result = context.output(name);
    const auto [address, size] = allocate(place, result.shape);
    stream.copy(address, result.data, size);
  }
  return used;
}

void Runner::run(Request& request) {
  auto lane = take_lane(select_profile(info().profiles, request.shapes));
  void* handle = gpu_ ? request.kernel.GetGPUComputeStream() : nullptr;
  const auto stream = (gpu_ ? *gpu_->device : engine_->device()).borrow_stream(handle);
  if (lane->end) stream->wait(*lane->end);
  const std::vector<const void*> used = enqueue(*lane, request, *stream);
  if (gpu_) lane->end = gpu_->mark_uses(*stream, used);
  if (handle == nullptr) stream->synchronize();
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(lane));
}

}  // namespace hone::provider
