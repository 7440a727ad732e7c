#include "hone/backends/tensorrt/plugins.hpp"

#include <mutex>
#include <set>

namespace hone::tensorrt {
namespace {

nvinfer1::IPluginRegistry& registry() {
  return *core_library().symbol<nvinfer1::IPluginRegistry*()>("getPluginRegistry")();
}

// Most models need none of them, and RTX ships none.
void register_stock_plugins() {
  if (HONE_TRT_RTX) return;
  try {
    const auto init =
        open_library("libnvinfer_plugin").symbol<bool(void*, const char*)>("initLibNvInferPlugins");
    if (!init(logger(), "")) log_warning("NVIDIA's plugins were not registered: {}", take_errors());
  } catch (const Error& error) {
    log_debug("NVIDIA's plugins are missing: {}", error.summary());
  }
}

// Older libraries register themselves as they are opened; newer ones wait to be asked.
void register_library(const Path& path) {
  try {
    [[maybe_unused]] const SharedLibrary library(path);
#if !HONE_TRT_8_5
    if (!library.has("getCreators") && !library.has("getPluginCreators")) return;
    const QuietErrors quiet;
    if (registry().loadLibrary(path.c_str()) == nullptr) throw failure(take_errors());
#endif
  } catch (const Error& error) {
    throw bad_input(fmt::format("{} cannot load the plugin '{}': {}", to_string(library_version()),
                                path.string(), error.summary()),
                    "build it against this TensorRT");
  }
}

}  // namespace

void register_plugins() {
  static std::mutex mutex;
  static std::set<std::string> done;
  const std::scoped_lock lock(mutex);
  library_version();
  if (done.insert("stock").second) register_stock_plugins();
  for (const PluginFile& file : loaded_plugins()) {
    if (!file.operators.empty() || done.contains(file.hash)) continue;
    register_library(file.path);
    done.insert(file.hash);
  }
#if !HONE_TRT_8
  for (const plugin::Operator* op : custom_operators()) {
    if (done.insert(full_name(*op)).second && !registry().registerCreator(creator_for(*op), ""))
      throw failure(fmt::format("TensorRT refuses {}: {}", full_name(*op), take_errors()));
  }
#endif
}

}  // namespace hone::tensorrt
