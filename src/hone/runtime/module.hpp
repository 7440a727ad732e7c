#pragma once

// What a module exports. Modules are built with the library and share its C++ types.

#include "hone/runtime/backend.hpp"
#include "hone/runtime/dimensions.hpp"

namespace hone {

/// Rises whenever a type that crosses the border changes.
inline constexpr int kModuleInterface = 8;

struct Module {
  int interface_version = kModuleInterface;
  std::shared_ptr<Backend> (*open_backend)(const BackendOptions&) = nullptr;
  std::vector<DeviceInfo> (*list_gpus)() = nullptr;
  std::shared_ptr<Device> (*open_gpu)(int index) = nullptr;
  ShapeCheck (*shape_check)(const Model&) = nullptr;
};

/// Where Hone is a guest of ONNX Runtime: its OrtApiBase, which the ort module then uses rather
/// than open a copy of its own. Else null.
void set_host_onnxruntime(const void* api_base);
const void* host_onnxruntime();

}  // namespace hone

extern "C" [[gnu::visibility("default")]] const hone::Module* hone_module();
