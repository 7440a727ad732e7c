#include "hone/backends/ort/providers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "hone/base/text.hpp"

namespace hone::ort {
namespace {

using Settings = std::unordered_map<std::string, std::string>;

std::string short_name(const std::string& provider) {
  return lowercase(provider.substr(0, provider.find("ExecutionProvider")));
}

bool is_plugin(const std::string& name) { return contains_any(name, {"/", ".so", ".dll"}); }

// A library is registered once; its devices are those that appear then.
std::vector<Ort::ConstEpDevice> plugin_devices(const std::string& path, Ort::Env& env) {
  static std::mutex mutex;
  static std::map<std::string, std::vector<Ort::ConstEpDevice>> plugins;
  if (library().api_version < 23) {
    throw Error(
        ErrorCode::Unavailable,
        {.cause = fmt::format("ONNX Runtime {} takes no plugin providers", library().version),
         .fix = "use 1.23 or newer"});
  }
  const std::scoped_lock lock(mutex);
  if (!plugins.contains(path)) {
    const std::vector<Ort::ConstEpDevice> before = env.GetEpDevices();
    env.RegisterExecutionProviderLibrary(path.c_str(), std::filesystem::absolute(path).native());
    std::vector<Ort::ConstEpDevice> added = env.GetEpDevices();
    std::erase_if(added, [&](const OrtEpDevice* device) {
      return std::ranges::any_of(before, [&](const OrtEpDevice* old) { return old == device; });
    });
    plugins[path] = added;
  }
  return plugins[path];
}

}  // namespace

std::vector<std::string> available_providers() {
  library();
  std::vector<std::string> names = Ort::GetAvailableProviders();
  for (std::string& name : names) name = short_name(name);
  return names;
}

Providers::Providers(BackendOptions options) : options_(std::move(options)) {
  const std::vector<std::string> available = available_providers();
  for (const auto piece : split(std::string_view(options_.name).substr(3), ":,")) {
    const std::string name(trim(piece));
    names_.push_back(is_plugin(name) ? name : short_name(name));
    if (!is_plugin(name) && std::ranges::count(available, names_.back()) == 0) {
      throw Error(ErrorCode::Unavailable,
                  {.cause = fmt::format("ONNX Runtime {} has no provider '{}', only {}",
                                        library().version, name, quoted_list(available)),
                   .fix = "set HONE_ORT_LIBRARY to a libonnxruntime.so that has it"});
    }
  }
  if (names_.empty()) names_ = {"cpu"};
  Ort::SessionOptions trial;  // a provider can be listed and still lack a library that it needs
  append_to(trial, {});
}

bool Providers::lists_cpu() const { return std::ranges::count(names_, "cpu") > 0; }

bool Providers::uses_cuda() const { return is_one_of(names_[0], {"cuda", "tensorrt"}); }

void Providers::append_to(Ort::SessionOptions& session, const BuildOptions& build) const {
  for (const std::string& name : names_) {
    if (name == "cpu") return;  // it takes every node that is left
    try {
      append(name, session, build);
    } catch (const Ort::Exception& error) {
      throw Error(
          ErrorCode::Unavailable,
          {.cause = fmt::format("the provider '{}' cannot start: {}", name, plain_message(error)),
           .fix = "check its options and the libraries that it needs"});
    }
  }
}

void Providers::append(const std::string& name, Ort::SessionOptions& session,
                       const BuildOptions& build) const {
  Settings settings;
  if (name == names_[0])
    settings.insert(options_.provider_options.begin(), options_.provider_options.end());
  const std::string device = std::to_string(options_.device);
  if (is_plugin(name)) {
    const auto devices = plugin_devices(name, environment());
    if (options_.device >= std::ssize(devices)) {
      throw Error(ErrorCode::Unavailable,
                  {.cause = fmt::format("the provider '{}' offers no device {} here", name, device),
                   .fix = "check that its hardware and driver are present"});
    }
    session.AppendExecutionProvider_V2(environment(), {devices[options_.device]}, settings);
  } else if (name == "cuda") {
    settings.insert({{"device_id", device}, {"use_tf32", build.tf32 ? "1" : "0"}});
    Ort::CUDAProviderOptions cuda;
    cuda.Update(settings);
    session.AppendExecutionProvider_CUDA_V2(*cuda);
  } else if (name == "tensorrt") {
    settings.emplace("device_id", device);
    if (build.workspace)
      settings.emplace("trt_max_workspace_size", std::to_string(*build.workspace));
    Ort::TensorRTProviderOptions tensorrt;
    tensorrt.Update(settings);
    session.AppendExecutionProvider_TensorRT_V2(*tensorrt);
  } else {
    const std::vector<std::string> full = Ort::GetAvailableProviders();
    session.AppendExecutionProvider(*std::ranges::find(full, name, short_name), settings);
  }
}

}  // namespace hone::ort
