#include "hone/provider/part.hpp"

#include <algorithm>

namespace hone::provider {
namespace {

// Each holds a copy of the weights.
constexpr size_t kMostEngines = 8;

}  // namespace

Part::Part(Wiring wiring, std::shared_ptr<Gpu> gpu, bool cuda_graph, const OrtLogger* logger)
    : OrtNodeComputeInfo(),
      wiring_(std::move(wiring)),
      gpu_(std::move(gpu)),
      cuda_graph_(cuda_graph),
      logger_(logger) {
  ort_version_supported = api_version();
  CreateState = [](OrtNodeComputeInfo* own, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = own;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* own, void*, OrtKernelContext* kernel) {
    auto& self = static_cast<Part&>(*own);
    return guarded(self.logger_, [&] { self.run(kernel); });
  };
}

void Part::pin(const std::shared_ptr<const Engine>& engine) {
  pinned_ = std::make_shared<Runner>(engine, wiring_, gpu_, cuda_graph_);
}

void Part::keep_building(EngineSeries series, std::unique_ptr<TemporaryFolder> its_files) {
  series_.emplace(std::move(series));
  files_ = std::move(its_files);
}

void Part::run(OrtKernelContext* kernel) {
  Request request(kernel, wiring_);
  // With no way to build, the engine's own error tells what it takes.
  auto runner = series_ ? find(request.shapes) : pinned_;
  if (!runner) runner = build(request);
  runner->run(request);
}

std::shared_ptr<Runner> Part::find(const ShapeMap& shapes) {
  if (pinned_ && pinned_->takes(shapes)) return pinned_;
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(later_, [&](const auto& runner) { return runner->takes(shapes); });
  return found != later_.end() ? *found : nullptr;
}

std::shared_ptr<Runner> Part::build(const Request& request) {
  const std::scoped_lock building(building_);
  if (auto runner = find(request.shapes)) return runner;  // another thread was building it
  const Built built = series_->build_for(request.shapes, [&] { return read_inputs(request); });
  auto runner = std::make_shared<Runner>(built.engine, wiring_, gpu_, cuda_graph_);
  const Profile& range = runner->info().profiles.at(0);
  const std::scoped_lock lock(mutex_);
  std::erase_if(later_, [&](const auto& old) {
    return std::ranges::all_of(old->info().profiles,
                               [&](const Profile& profile) { return covers(range, profile); });
  });
  if (later_.size() == kMostEngines) later_.erase(later_.begin());
  return later_.emplace_back(std::move(runner));
}

TensorMap Part::read_inputs(const Request& request) const {
  const auto device = gpu_ ? gpu_->device : open_cpu();
  const auto stream = device->borrow_stream(request.kernel.GetGPUComputeStream());
  TensorMap tensors;
  for (const auto& [name, place] : wiring_.inputs) {
    Tensor& tensor = tensors[name] = Tensor(place.type, request.shapes.at(name));
    stream->copy(tensor.writable<char>().data(), request.addresses.at(name), tensor.bytes().size());
  }
  stream->synchronize();
  return tensors;
}

}  // namespace hone::provider
