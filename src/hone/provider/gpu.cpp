#include "hone/provider/gpu.hpp"

#include <utility>

#include "hone/base/error.hpp"

namespace hone::provider {
namespace {

Ort::MemoryInfo describe(const char* name, int index, OrtDeviceMemoryType type) {
  return {name, OrtMemoryInfoDeviceType_GPU, kNvidia, static_cast<uint32_t>(index), type,
          0,    OrtDeviceAllocator};
}

bool is_pinned(const OrtMemoryDevice* memory) {
  return Ort::GetEpApi().MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

bool is_on_host(const OrtMemoryDevice* memory) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU ||
         is_pinned(memory);
}

// As it does for "cuda" in the Python packages of 1.23 and 1.24 that are built without CUDA.
bool lacks_vendor(const OrtMemoryDevice* memory) {
  return !is_on_host(memory) && Ort::GetEpApi().MemoryDevice_GetVendorId(memory) == 0;
}

struct Allocator final : OrtAllocator {
  Allocator(std::shared_ptr<Gpu> owner, bool pinned, const OrtLogger* log,
            std::shared_ptr<Sharing> session)
      : OrtAllocator(),
        gpu(std::move(owner)),
        pool(pinned ? gpu->pinned : gpu->memory),
        info(pinned ? gpu->pinned_info : gpu->memory_info),
        logger(log),
        sharing(std::move(session)) {
    version = api_version();
    Alloc = Reserve = [](OrtAllocator* own, size_t size) {
      auto& self = static_cast<Allocator&>(*own);
      void* address = nullptr;
      quietly(self.logger, [&] { address = self.pool.allocate(size); });
      return address;
    };
    AllocOnStream = [](OrtAllocator* own, size_t size, OrtSyncStream* stream) {
      const auto& self = static_cast<Allocator&>(*own);
      void* address = own->Alloc(own, size);
      if (self.sharing && stream != nullptr)
        self.sharing->note_allocation(address, Ort::GetApi().SyncStream_GetHandle(stream));
      return address;
    };
    Free = [](OrtAllocator* own, void* address) {
      const auto& self = static_cast<Allocator&>(*own);
      quietly(nullptr, [&] {
        if (const auto stream = self.sharing ? self.sharing->take_stream(address) : std::nullopt)
          self.gpu->mark_uses(*self.gpu->device->borrow_stream(*stream), {address});
        self.pool.release(address);
      });
    };
    Info = [](const OrtAllocator* own) { return static_cast<const Allocator&>(*own).info; };
  }

  std::shared_ptr<Gpu> gpu;
  Pool& pool;
  const OrtMemoryInfo* info;
  const OrtLogger* logger;
  std::shared_ptr<Sharing> sharing;
};

struct Transfer final : OrtDataTransferImpl {
  explicit Transfer(Gpus all) : OrtDataTransferImpl(), gpus(std::move(all)) {
    ort_version_supported = api_version();
    Release = [](OrtDataTransferImpl* own) noexcept { delete static_cast<Transfer*>(own); };
    CanCopy = [](const OrtDataTransferImpl* own, const OrtMemoryDevice* from,
                 const OrtMemoryDevice* to) noexcept {
      const Gpus& known = static_cast<const Transfer&>(*own).gpus;
      const bool source = gpu_of(known, from) != nullptr;
      const bool target = gpu_of(known, to) != nullptr;
      return (source || target) && (source || is_on_host(from)) && (target || is_on_host(to));
    };
    CopyTensors = [](OrtDataTransferImpl* own, const OrtValue** sources, OrtValue** targets,
                     OrtSyncStream** streams, size_t count) noexcept {
      return guarded(nullptr, [&] {
        for (size_t i = 0; i < count; ++i) {
          static_cast<Transfer&>(*own).copy(Ort::ConstValue(sources[i]),
                                            Ort::UnownedValue(targets[i]),
                                            streams != nullptr ? streams[i] : nullptr);
        }
      });
    };
  }

  void copy(Ort::ConstValue source, Ort::UnownedValue target, OrtSyncStream* queue) const {
    const OrtMemoryDevice* from = Ort::GetEpApi().Value_GetMemoryDevice(source);
    const OrtMemoryDevice* to = Ort::GetEpApi().Value_GetMemoryDevice(target);
    if (lacks_vendor(from) || lacks_vendor(to)) {
      throw bad_input(
          "this ONNX Runtime takes \"cuda\" for another device than Hone's GPU, and would bind a "
          "copy that later changes do not reach",
          "make an OrtValue on \"gpu\" with vendor_id=0x10DE, or use a newer ONNX Runtime");
    }
    const auto gpu = gpu_of(gpus, is_on_host(to) && gpu_of(gpus, from) ? from : to);
    const std::vector<const void*> addresses{source.GetTensorRawData(), target.GetTensorRawData()};
    void* handle = queue != nullptr ? Ort::GetApi().SyncStream_GetHandle(queue) : nullptr;
    if (handle == nullptr) {
      for (const auto& owner : gpus) {
        for (const void* address : addresses) {
          owner->memory.await_uses(address);
          owner->pinned.await_uses(address);
        }
      }
    }
    const auto stream = gpu->device->borrow_stream(handle);
    stream->copy(target.GetTensorMutableRawData(), addresses[0], source.GetTensorSizeInBytes());
    // Memory that is not the pools' may be freed or read as soon as this returns.
    const bool tracked = gpu_of(gpus, to) == gpu && (is_on_host(from) || gpu_of(gpus, from) == gpu);
    if (handle != nullptr && tracked) {
      gpu->mark_uses(*stream, addresses);
    } else {
      stream->synchronize();
    }
  }

  Gpus gpus;
};

struct Notification final : OrtSyncNotificationImpl {
  Notification(std::shared_ptr<Gpu> owner, void* stream)
      : OrtSyncNotificationImpl(), gpu(std::move(owner)), producer(stream) {
    using Own = OrtSyncNotificationImpl*;
    ort_version_supported = api_version();
    Release = [](Own own) noexcept { delete static_cast<Notification*>(own); };
    Activate = [](Own own) noexcept {
      auto& self = static_cast<Notification&>(*own);
      return guarded(nullptr,
                     [&] { self.event = self.gpu->device->borrow_stream(self.producer)->mark(); });
    };
    WaitOnHost = [](Own own) noexcept {
      const auto& self = static_cast<Notification&>(*own);
      return guarded(nullptr, [&] {
        if (self.event) self.event->synchronize();
      });
    };
    WaitOnDevice = [](Own own, OrtSyncStream* consumer) noexcept {
      const auto& self = static_cast<Notification&>(*own);
      return guarded(nullptr, [&] {
        if (!self.event) return;
        if (consumer == nullptr) return self.event->synchronize();  // a reader on the CPU
        void* handle = Ort::GetApi().SyncStream_GetHandle(consumer);
        self.gpu->device->borrow_stream(handle)->wait(*self.event);
      });
    };
  }

  std::shared_ptr<Gpu> gpu;
  void* producer;
  std::shared_ptr<const Event> event;
};

struct Queue final : OrtSyncStreamImpl {
  Queue(std::shared_ptr<Gpu> owner, void* users)
      : OrtSyncStreamImpl(),
        gpu(std::move(owner)),
        stream(users != nullptr ? gpu->device->borrow_stream(users)
                                : gpu->device->create_stream()) {
    using Own = OrtSyncStreamImpl*;
    ort_version_supported = api_version();
    Release = [](Own own) noexcept { delete static_cast<Queue*>(own); };
    GetHandle = [](Own own) noexcept { return static_cast<Queue&>(*own).stream->handle(); };
    Flush = [](Own own) noexcept {
      return guarded(nullptr, [&] { static_cast<Queue&>(*own).stream->synchronize(); });
    };
    OnSessionRunEnd = [](Own) noexcept -> OrtStatus* { return nullptr; };
    CreateNotification = [](Own own, OrtSyncNotificationImpl** made) noexcept {
      const auto& self = static_cast<Queue&>(*own);
      return guarded(nullptr, [&] { *made = self.notification(); });
    };
  }

  Notification* notification() const { return new Notification(gpu, stream->handle()); }

  std::shared_ptr<Gpu> gpu;
  std::unique_ptr<Stream> stream;
};

}  // namespace

Gpu::Gpu(int index)
    : device(open_gpu(index)),
      memory_info(describe("Hone", index, OrtDeviceMemoryType_DEFAULT)),
      pinned_info(describe("HonePinned", index, OrtDeviceMemoryType_HOST_ACCESSIBLE)),
      memory([this](size_t size) { return device->allocate(size); }),
      pinned([this](size_t size) { return device->allocate_pinned(size); }) {}

bool Gpu::holds(const OrtValue* tensor) const {
  const OrtMemoryDevice* place = Ort::GetEpApi().Value_GetMemoryDevice(tensor);
  return !is_on_host(place) &&
         std::cmp_equal(Ort::GetEpApi().MemoryDevice_GetDeviceId(place), device->info().index);
}

std::shared_ptr<const Event> Gpu::mark_uses(Stream& stream,
                                            const std::vector<const void*>& addresses) {
  auto end = stream.mark();
  for (const void* address : addresses) {
    memory.note_use(address, stream.handle(), end);
    pinned.note_use(address, stream.handle(), end);
  }
  return end;
}

std::shared_ptr<Gpu> gpu_of(const Gpus& gpus, const OrtMemoryDevice* memory) {
  const OrtEpApi& api = Ort::GetEpApi();
  const uint32_t vendor = api.MemoryDevice_GetVendorId(memory);
  const uint32_t index = api.MemoryDevice_GetDeviceId(memory);
  const bool ours = api.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
                    (vendor == kNvidia || lacks_vendor(memory)) && index < gpus.size();
  return ours ? gpus[index] : nullptr;
}

OrtAllocator* create_allocator(const std::shared_ptr<Gpu>& gpu, const OrtMemoryInfo* info,
                               const OrtLogger* logger, std::shared_ptr<Sharing> sharing) {
  if (!gpu || info == nullptr) return nullptr;
  return new Allocator(gpu, is_pinned(Ort::GetEpApi().MemoryInfo_GetMemoryDevice(info)), logger,
                       std::move(sharing));
}

void release_allocator(OrtAllocator* allocator) {
  const std::unique_ptr<Allocator> owned(static_cast<Allocator*>(allocator));
  if (owned) owned->pool.trim();
}

OrtDataTransferImpl* create_transfer(const Gpus& gpus) { return new Transfer(gpus); }

OrtSyncStreamImpl* create_stream(const std::shared_ptr<Gpu>& gpu, void* users) {
  return new Queue(gpu, users);
}

}  // namespace hone::provider
