// The library's two entry points, and the devices that it offers.

#include <algorithm>

#include "hone/backends/ort/custom_ops.hpp"
#include "hone/base/log.hpp"
#include "hone/base/text.hpp"
#include "hone/provider/provider.hpp"

namespace hone::provider {
namespace {

constexpr uint32_t kOwnDeviceApi = 24;
constexpr const char* kIndexKey = "device_id";

using Hardware = std::span<const OrtHardwareDevice* const>;

Config config_of(const OrtKeyValuePairs* pairs) {
  if (pairs == nullptr) return {};
  const auto all = Ort::ConstKeyValuePairs(pairs).GetKeyValuePairs();
  return {all.begin(), all.end()};
}

class Factory final : public OrtEpFactory {
 public:
  explicit Factory(const OrtLogger* logger) : OrtEpFactory(), logger_(logger) {
    try {
      for (const DeviceInfo& gpu : list_gpus()) gpus_.push_back(std::make_shared<Gpu>(gpu.index));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Unavailable) throw;
      no_gpu_ = error.summary();
      log_info("Hone offers the CPU, as {}", no_gpu_);
    }
    ort_version_supported = api_version();
    describe_itself();
    serve_sessions();
    serve_memory();
  }

  ~Factory() {
    for (OrtHardwareDevice* device : own_hardware_) Ort::GetEpApi().ReleaseHardwareDevice(device);
  }
  Factory(const Factory&) = delete;
  Factory& operator=(const Factory&) = delete;

 private:
  static Factory& self(OrtEpFactory* own) { return static_cast<Factory&>(*own); }

  void describe_itself() {
    GetName = [](const OrtEpFactory*) noexcept { return kName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Hone"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return kNvidia; };
    GetVersion = [](const OrtEpFactory*) noexcept { return hone_version(); };
    GetSupportedDevices = [](OrtEpFactory* own, const OrtHardwareDevice* const* found, size_t count,
                             OrtEpDevice** offers, size_t most, size_t* offered) noexcept {
      return guarded(self(own).logger_,
                     [&] { *offered = self(own).offer({found, count}, {offers, most}); });
    };
    GetNumCustomOpDomains = [](OrtEpFactory* own, size_t* count) noexcept -> OrtStatus* {
      *count = self(own).custom_ops_.domains().size();
      return nullptr;
    };
    GetCustomOpDomains = [](OrtEpFactory* own, OrtCustomOpDomain** domains,
                            size_t count) noexcept -> OrtStatus* {
      std::copy_n(self(own).custom_ops_.domains().begin(), count, domains);
      return nullptr;
    };
  }

  void serve_sessions() {
    CreateEp = [](OrtEpFactory* own, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const* metadata, size_t count,
                  const OrtSessionOptions* options, const OrtLogger* logger,
                  OrtEp** made) noexcept {
      return guarded(logger, [&] {
        OrtKeyValuePairs* entries = nullptr;
        Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(options, &entries));
        const Config config = config_of(Ort::KeyValuePairs(entries));
        const size_t index = std::stoul(config_of(metadata[0]).at(kIndexKey));
        *made =
            std::make_unique<Provider>(self(own).placement(index), count, config, logger).release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      quietly(nullptr, [&] { delete static_cast<Provider*>(provider); });
    };
    ValidateCompiledModelCompatibilityInfo =
        [](OrtEpFactory* own, const OrtHardwareDevice* const* devices, size_t count,
           const char* text, OrtCompiledModelCompatibility* verdict) noexcept {
          return guarded(self(own).logger_,
                         [&] { *verdict = self(own).judge({devices, count}, text); });
        };
  }

  void serve_memory() {
    CreateAllocator = [](OrtEpFactory* own, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                         OrtAllocator** made) noexcept {
      const Factory& factory = self(own);
      return guarded(factory.logger_, [&] {
        const auto gpu = info != nullptr ? gpu_of(factory.gpus_,
                                                  Ort::GetEpApi().MemoryInfo_GetMemoryDevice(info))
                                         : nullptr;
        *made = create_allocator(gpu, info, factory.logger_);
      });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      quietly(nullptr, [&] { release_allocator(allocator); });
    };
    CreateDataTransfer = [](OrtEpFactory* own, OrtDataTransferImpl** made) noexcept {
      const Gpus& gpus = self(own).gpus_;
      return guarded(nullptr, [&] { *made = gpus.empty() ? nullptr : create_transfer(gpus); });
    };
    IsStreamAware = [](const OrtEpFactory* own) noexcept {
      return !static_cast<const Factory&>(*own).gpus_.empty() &&
             !Sharing::is_making_shared_session();
    };
    CreateSyncStreamForDevice = [](OrtEpFactory* own, const OrtMemoryDevice* memory,
                                   const OrtKeyValuePairs* options,
                                   OrtSyncStreamImpl** made) noexcept {
      return guarded(self(own).logger_, [&] {
        const std::string users = config_of(options)["user_compute_stream"];
        const auto gpu = gpu_of(self(own).gpus_, memory);
        *made = gpu ? create_stream(gpu, users.empty() ? nullptr : parse_stream(users)) : nullptr;
      });
    };
  }

  Placement placement(size_t index) const {
    return {gpus_.empty() ? nullptr : gpus_.at(index), no_gpu_};
  }

  // CUDA decides which GPUs there are: in a container ONNX Runtime may find none, or all of the
  // machine's. Where it cannot be told of one, the CPU's entry has to carry it.
  const OrtHardwareDevice* hardware_for(const DeviceInfo* gpu, Hardware found) {
    const OrtHardwareDevice* cpu = nullptr;
    for (const OrtHardwareDevice* native : found) {
      const Ort::ConstHardwareDevice device(native);
      if (device.Type() == OrtHardwareDeviceType_CPU) cpu = native;
      if (gpu == nullptr || device.VendorId() != kNvidia) continue;
      const std::string address = lowercase(config_of(device.Metadata())["pci_bus_id"]);
      if (address.empty() ? api_version() < kOwnDeviceApi : gpu->pci_address.ends_with(address))
        return native;
    }
    if (gpu == nullptr || api_version() < kOwnDeviceApi) return cpu;
    OrtHardwareDevice* made = nullptr;
    Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidia,
                                                           gpu->index, "NVIDIA", nullptr, &made));
    return own_hardware_.emplace_back(made);
  }

  size_t offer(Hardware found, std::span<OrtEpDevice*> offers) {
    if (gpus_.size() > offers.size()) {
      log_warning(
          "ONNX Runtime takes only {} of the {} GPUs; choose them with CUDA_VISIBLE_DEVICES",
          offers.size(), gpus_.size());
    }
    const size_t count = std::min(std::max<size_t>(gpus_.size(), 1), offers.size());
    hardware_.clear();
    for (size_t index = 0; index < count; ++index) {
      const Placement place = placement(index);
      Ort::ConstHardwareDevice hardware(
          hardware_for(place.gpu ? &place.gpu->device->info() : nullptr, found));
      ensure(hardware != nullptr, "ONNX Runtime lists no CPU");
      hardware_.push_back(hardware);
      const Ort::KeyValuePairs metadata(
          {{kIndexKey, std::to_string(index)}, {"device_name", place.device_name()}});
      Ort::EpDevice device(*this, hardware, metadata.GetConst());
      if (place.gpu) {
        for (const auto* info : {&place.gpu->memory_info, &place.gpu->pinned_info})
          Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(device, *info));
      }
      offers[index] = device.release();
    }
    return count;
  }

  OrtCompiledModelCompatibility judge(Hardware devices, const char* text) const {
    const Json json = Json::parse(text, nullptr, false);
    if (!json.is_object() || !json.contains("backend"))
      return OrtCompiledModelCompatibility_EP_NOT_APPLICABLE;
    const auto fits = [&](const OrtHardwareDevice* device) {
      try {
        const size_t index = std::ranges::find(hardware_, device) - hardware_.begin();
        return compatibility_of(placement(index).open({.name = json["backend"]})->info()) == text;
      } catch (const Error&) {
        return false;
      }
    };
    return std::ranges::all_of(devices, fits) ? OrtCompiledModelCompatibility_EP_SUPPORTED_OPTIMAL
                                              : OrtCompiledModelCompatibility_EP_UNSUPPORTED;
  }

  const OrtLogger* logger_;
  Gpus gpus_;
  std::string no_gpu_ = "CUDA finds no GPU";
  std::vector<const OrtHardwareDevice*> hardware_;  // of each offer
  std::vector<OrtHardwareDevice*> own_hardware_;
  ort::CustomOps custom_ops_;
};

}  // namespace
}  // namespace hone::provider

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names
extern "C" [[gnu::visibility("default")]] OrtStatus* CreateEpFactories(
    const char* /*registered_name*/, const OrtApiBase* base, const OrtLogger* logger,
    OrtEpFactory** factories, size_t most, size_t* count) {
  using namespace hone::provider;
  if (OrtStatus* refusal = adopt_host(*base)) return refusal;
  return guarded(logger, [&] {
    hone::ensure(most > 0, "ONNX Runtime has no room for a factory");
    hone::load_plugins_of_environment();
    factories[0] = new Factory(logger);
    *count = 1;
  });
}

extern "C" [[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  using namespace hone::provider;
  return guarded(nullptr, [&] { delete static_cast<Factory*>(factory); });
}
// NOLINTEND(readability-identifier-naming)
