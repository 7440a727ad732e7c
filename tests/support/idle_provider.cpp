// A plugin provider for ONNX Runtime that attaches to the CPU and takes no node.

#include <onnxruntime_c_api.h>

namespace {

const OrtApi* api = nullptr;

OrtStatus* create_provider(OrtEpFactory* /*factory*/, const OrtHardwareDevice* const* /*devices*/,
                           const OrtKeyValuePairs* const* /*metadata*/, size_t /*count*/,
                           const OrtSessionOptions* /*options*/, const OrtLogger* /*logger*/,
                           OrtEp** result) noexcept {
  static OrtEp provider{};
  provider.ort_version_supported = 23;
  provider.GetName = [](const OrtEp*) noexcept { return "IdleExecutionProvider"; };
  provider.GetCapability = [](OrtEp*, const OrtGraph*,
                              OrtEpGraphSupportInfo*) noexcept -> OrtStatus* { return nullptr; };
  *result = &provider;
  return nullptr;
}

OrtStatus* offer_first_device(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                              size_t /*count*/, OrtEpDevice** offered, size_t /*room*/,
                              size_t* used) noexcept {
  *used = 1;
  return api->GetEpApi()->CreateEpDevice(factory, devices[0], nullptr, nullptr, offered);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
extern "C" OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                        const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                        size_t /*room*/, size_t* count) {
  static OrtEpFactory factory{};
  api = base->GetApi(23);
  factory.ort_version_supported = 23;
  factory.GetName = [](const OrtEpFactory*) noexcept { return "IdleExecutionProvider"; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Hone"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return 0U; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return "1.0.0"; };
  factory.GetSupportedDevices = offer_first_device;
  factory.CreateEp = create_provider;
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp*) noexcept {};
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factories[0] = &factory;
  *count = 1;
  return nullptr;
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) { return nullptr; }
// NOLINTEND(readability-identifier-naming)
