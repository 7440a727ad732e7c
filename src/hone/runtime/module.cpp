#include "hone/runtime/module.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>

#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/text.hpp"

namespace hone {
namespace {

std::atomic<const void*> host = nullptr;

SharedLibrary open_module(const Path& path) {
  try {
    return SharedLibrary(path);
  } catch (const Error& error) {
    if (path.stem() != "cuda") throw;
    throw Error(error.code(), {.cause = error.summary(),
                               .fix = "install the CUDA and cuDNN that Hone was built with, or the "
                                      "wheel's extra 'cuda' ('cuda12' for CUDA 12)"});
  }
}

const Module& load_module(const std::string& name) {
  const Path folder = environment("HONE_MODULE_DIR").value_or((library_folder() / "hone").string());
  const Path path = folder / (name + ".so");
  if (!std::filesystem::exists(path)) {
    const char* need = "a CUDA toolkit";
    if (name == "tensorrt") need = "a CUDA toolkit and TENSORRT_ROOT set to the SDK";
    if (name == "cuda") need = "CUDA 12.6 or newer, and cuDNN 9";
    if (name == "shapes") need = "all its modules";
    const bool in_wheel = name == "tensorrt" && exists(library_folder() / "../tensorrt.py");
    throw Error(ErrorCode::Unavailable,
                {.cause = fmt::format("this Hone was built without the {} module", name),
                 .fix = in_wheel ? "run hone-compile-tensorrt with the folder of TensorRT's SDK"
                                 : fmt::format("build it again with {}", need)});
  }
  const Module& module = *open_module(path).symbol<decltype(hone_module)>("hone_module")();
  if (module.interface_version != kModuleInterface) {
    throw Error(ErrorCode::Unavailable,
                {.cause = fmt::format("'{}' belongs to another version of Hone", path.string()),
                 .fix = "build the module again"});
  }
  return module;
}

std::shared_ptr<Backend> open_first_working(BackendOptions options) {
  std::vector<std::string> reasons;
  for (const std::string& name : backend_names()) {
    options.name = name;
    try {
      auto backend = open_backend(options);
      if (!options.build_only) backend->check_runs();
      const BackendInfo& info = backend->info();
      log_info("Back end: {} ({}) on {}, {}", info.name, info.version,
               info.device ? info.device->name : "no GPU",
               reasons.empty() ? "the first choice"
                               : fmt::format("since {}", fmt::join(reasons, ", and ")));
      return backend;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Unavailable || name == backend_names().back()) throw;
      reasons.push_back(fmt::format("{} is unavailable ({})", name, error.summary()));
    }
  }
  throw failure("there are no back ends");
}

}  // namespace

void set_host_onnxruntime(const void* api_base) { host = api_base; }

const void* host_onnxruntime() { return host; }

std::vector<std::string> backend_names() { return {"tensorrt", "cuda", "ort"}; }

std::string backend_family(const std::string& name) { return name.substr(0, name.find(':')); }

bool is_backend_name(const std::string& name) {
  return name == "auto" || backend_family(name) == "ort" ||
         std::ranges::count(backend_names(), name) > 0;
}

void check_backend_name(const std::string& name) {
  if (is_backend_name(name)) return;
  throw bad_input(
      fmt::format("there is no back end named '{}'", name),
      fmt::format("use 'auto', {}, or 'ort:' and a provider", quoted_list(backend_names())));
}

std::shared_ptr<Backend> open_backend(const BackendOptions& options) {
  check_backend_name(options.name);
  if (options.name == "auto") return open_first_working(options);
  return load_module(backend_family(options.name)).open_backend(options);
}

std::vector<DeviceInfo> list_gpus() { return load_module("gpu").list_gpus(); }

std::shared_ptr<Device> open_gpu(int index) { return load_module("gpu").open_gpu(index); }

ShapeCheck shape_check(const Model& model) { return load_module("shapes").shape_check(model); }

void refuse_tensorrt_options(const BuildOptions& options, const std::string& backend,
                             const std::string& instead) {
  if (!options.hardware_compatible && !options.version_compatible && options.targets.empty())
    return;
  throw bad_input(
      fmt::format("{}, {} and {} are for TensorRT, and the back end is ",
                  "hardware_compatible"_option, "version_compatible"_option, "target_arch"_option) +
          backend,
      "leave them out: " + instead);
}

Error unsupported_error(const std::string& backend, const std::vector<UnsupportedNode>& nodes) {
  std::string cause =
      fmt::format("{} cannot run this {}: {}", backend, nodes.at(0).op, nodes[0].reason);
  std::vector<std::string> others;
  for (size_t i = 1; i < nodes.size(); ++i) others.push_back(nodes[i].name);
  if (!others.empty()) cause += "; nor " + quoted_list(others);
  return {ErrorCode::Unsupported,
          {.node = nodes[0].name,
           .cause = cause,
           .fix = fmt::format("choose another {}, or export the model without that node",
                              "backend"_option)}};
}

}  // namespace hone
