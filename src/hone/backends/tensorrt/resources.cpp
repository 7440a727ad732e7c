#include "hone/backends/tensorrt/resources.hpp"

#include <dlfcn.h>

#include "hone/base/log.hpp"
#include "hone/base/text.hpp"

namespace hone::tensorrt {

// Opening them by path would not do, as their sonames are not their names. Nor would SharedLibrary:
// the loader goes by the run path of whoever calls it.
void open_builder_resources(const Path& folder) {
  std::error_code missing;
  for (const auto& file : std::filesystem::directory_iterator(folder, missing)) {
    const std::string name = file.path().filename().string();
    // Those for Windows serve only builds for that system.
    if (!name.starts_with("libnvinfer_builder_resource") || contains_any(name, {"_win"})) continue;
    if (dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL) == nullptr) log_debug("{}", dlerror());
  }
}

}  // namespace hone::tensorrt
