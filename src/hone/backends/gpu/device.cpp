// Memory, streams, timers and graphs on CUDA. The other modules use these instead of linking CUDA.

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/backends/gpu/check.hpp"
#include "hone/backends/gpu/rows.hpp"
#include "hone/backends/gpu/scan.hpp"
#include "hone/base/counters.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/platform.hpp"
#include "hone/base/text.hpp"
#include "hone/runtime/module.hpp"

namespace hone {
namespace {

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

Owned<cudaEvent_t> create_event(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return {event, cudaEventDestroy};
}

Owned<cudaStream_t> new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, cudaStreamDestroy};
}

struct GpuEvent final : Event {
  bool reached() const override { return cudaEventQuery(native.get()) != cudaErrorNotReady; }
  void synchronize() const override { check(cudaEventSynchronize(native.get()), "running"); }

  Owned<cudaEvent_t> native = create_event(cudaEventDisableTiming);
};

class GpuTimer final : public Timer {
 public:
  explicit GpuTimer(cudaStream_t stream) : stream_(stream) {}
  void start() override { check(cudaEventRecord(start_.get(), stream_), "starting a timer"); }
  void stop() override { check(cudaEventRecord(stop_.get(), stream_), "stopping a timer"); }
  double milliseconds() override {
    float elapsed = 0;
    check(cudaEventSynchronize(stop_.get()), "running");
    check(cudaEventElapsedTime(&elapsed, start_.get(), stop_.get()), "reading a timer");
    return elapsed;
  }

 private:
  cudaStream_t stream_;
  Owned<cudaEvent_t> start_ = create_event();
  Owned<cudaEvent_t> stop_ = create_event();
};

class GpuStream final : public Stream {
 public:
  GpuStream(int device, Owned<cudaStream_t> stream, bool borrowed)
      : device_(device), stream_(std::move(stream)), borrowed_(borrowed) {}

  void* handle() const override { return stream_.get(); }
  void copy(void* target, const void* source, size_t size) override {
    if (size > 0)
      check(cudaMemcpyAsync(target, source, size, cudaMemcpyDefault, current()), "copying");
  }
  void copy_rows(std::span<const RowCopy> copies) override {
    if (!std::ranges::all_of(copies, suits_row_kernel)) return Stream::copy_rows(copies);
    launch_row_copies(current(), copies);
  }
  void synchronize() override { check(cudaStreamSynchronize(current()), "running"); }
  void scan(const void* data, DType type, size_t count, const Bounds& bounds,
            uint32_t* flag) override {
    launch_scan(current(), data, type, count, bounds, flag);
  }

  std::shared_ptr<const Event> mark() override {
    cudaStream_t stream = current();
    const auto event = std::make_shared<GpuEvent>();
    check(cudaEventRecord(event->native.get(), stream), "marking a stream");
    return event;
  }
  void wait(const Event& event) override {
    check(cudaStreamWaitEvent(current(), dynamic_cast<const GpuEvent&>(event).native.get()),
          "ordering two streams");
  }
  std::unique_ptr<Timer> create_timer() override { return std::make_unique<GpuTimer>(current()); }

  // A caller's stream is not recorded: it may be the default one, or take other threads' work.
  Replay capture(const std::function<bool()>& enqueue) override {
    if (!borrowed_) return record(enqueue);
    current();
    Owned<cudaStream_t> theirs = std::exchange(stream_, new_stream());
    const std::shared_ptr<void> restore(nullptr, [&](void*) { stream_ = theirs; });
    return record(enqueue);
  }

 private:
  Replay record(const std::function<bool()>& enqueue) {
    add_to_counter(Counter::StreamsCaptured);
    // Relaxed, so that other threads and the vendor's library may allocate meanwhile.
    if (cudaStreamBeginCapture(current(), cudaStreamCaptureModeRelaxed) != cudaSuccess)
      return abandon();
    const bool queued = enqueue();
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(stream_.get(), &graph) != cudaSuccess) return abandon();
    const Owned<cudaGraph_t> recorded(graph, cudaGraphDestroy);
    cudaGraphExec_t ready = nullptr;
    if (!queued || cudaGraphInstantiateWithFlags(&ready, graph, 0) != cudaSuccess) return abandon();
    return [executable = Owned<cudaGraphExec_t>(ready, cudaGraphExecDestroy)](Stream& stream) {
      check(cudaGraphLaunch(executable.get(), static_cast<cudaStream_t>(stream.handle())),
            "launching a graph");
    };
  }

  static Replay abandon() {
    cudaGetLastError();
    return {};
  }
  cudaStream_t current() const {
    check(cudaSetDevice(device_), "selecting the GPU");
    return stream_.get();
  }

  int device_;
  Owned<cudaStream_t> stream_;
  bool borrowed_;
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(DeviceInfo info) : info_(std::move(info)) {}

  const DeviceInfo& info() const override { return info_; }
  void activate() const override { check(cudaSetDevice(info_.index), "selecting the GPU"); }
  Buffer allocate(size_t size) const override {
    Buffer buffer = allocate_with(cudaMalloc, cudaFree, size);
    add_to_counter(Counter::GpuBytesAllocated, size);
    return {{buffer.data(),
             [buffer](void*) mutable {
               add_to_counter(Counter::GpuBytesFreed, buffer.size);
               buffer = {};
             }},
            size};
  }
  Buffer allocate_pinned(size_t size) const override {
    return allocate_with(cudaMallocHost, cudaFreeHost, size);
  }

  std::unique_ptr<Stream> create_stream() const override {
    activate();
    return std::make_unique<GpuStream>(info_.index, new_stream(), false);
  }
  std::unique_ptr<Stream> borrow_stream(void* handle) const override {
    return std::make_unique<GpuStream>(
        info_.index, Owned<cudaStream_t>(static_cast<cudaStream_t>(handle), [](cudaStream_t) {}),
        true);
  }
  std::optional<uint64_t> used_memory() const override {
    activate();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "reading the free memory");
    return total - free;
  }

 private:
  // Even an empty tensor needs an address.
  Buffer allocate_with(cudaError_t (*reserve)(void**, size_t), cudaError_t (*release)(void*),
                       size_t size) const {
    activate();
    void* memory = nullptr;
    check(reserve(&memory, std::max<size_t>(size, 1)), "allocating " + format_bytes(size));
    return {{memory, release}, size};
  }

  DeviceInfo info_;
};

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version / 10 % 100);
}

std::vector<DeviceInfo> find_gpus() {
  int driver = 0;
  int count = 0;
  cudaDriverGetVersion(&driver);
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    std::string cause = cudaGetErrorString(status);
    if (status == cudaErrorInsufficientDriver) {
      cause = driver == 0 ? "no NVIDIA driver is installed"
                          : fmt::format("the driver supports CUDA {}, and Hone was built with {}",
                                        version_text(driver), version_text(CUDART_VERSION));
    }
    throw Error(ErrorCode::Unavailable,
                {.cause = cause,
                 .fix = fmt::format("check that nvidia-smi shows a GPU, or use {}",
                                    "backend"_option("ort"))});
  }
  std::vector<DeviceInfo> gpus;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp gpu{};
    check(cudaGetDeviceProperties(&gpu, index), "describing the GPU");
    gpus.push_back(
        {index, gpu.name, 10 * gpu.major + gpu.minor, gpu.totalGlobalMem, version_text(driver),
         fmt::format("{:08x}:{:02x}:{:02x}.0", gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID),
         gpu.integrated != 0 || environment("HONE_UNIFIED_MEMORY").has_value()});
  }
  return gpus;
}

std::shared_ptr<Device> open_device(int index) {
  const std::vector<DeviceInfo> gpus = find_gpus();
  if (index < 0 || index >= std::ssize(gpus)) {
    throw bad_input(fmt::format("there is no GPU {}; this machine has {}", index, gpus.size()),
                    "count from 0, as 'hone devices' does");
  }
  return std::make_shared<GpuDevice>(gpus[index]);
}

}  // namespace
}  // namespace hone

const hone::Module* hone_module() {
  static constexpr hone::Module kModule{.list_gpus = hone::find_gpus,
                                        .open_gpu = hone::open_device};
  return &kModule;
}
