// A C++ program that knows nothing of Hone but the path of its provider. It registers it, runs a
// model, dumps and reloads its context in both modes, and unregisters it.
//
// Arguments: ONNX Runtime's library, the provider's, the model, a folder to write to, the largest
// error, and provider options as KEY=VALUE.

#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>

namespace {

using Options = std::unordered_map<std::string, std::string>;

constexpr const char* kProvider = "HoneExecutionProvider";

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

// Free dimensions are 2 for the batch and else 16; whole numbers are 1.
Ort::Value input_for(const Ort::TypeInfo& type) {
  const auto info = type.GetTensorTypeAndShapeInfo();
  std::vector<int64_t> shape = info.GetShape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = axis == 0 ? 2 : 16;
  }
  Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                              shape.size(), info.GetElementType());
  const size_t count = value.GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) {
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
      value.GetTensorMutableData<int64_t>()[i] = 1;
    } else {
      value.GetTensorMutableData<float>()[i] = std::sin(static_cast<float>(i) + 1);
    }
  }
  return value;
}

std::vector<float> first_output(Ort::Session session) {
  const std::vector<std::string> names = session.GetInputNames();
  std::vector<const char*> pointers;
  std::vector<Ort::Value> inputs;
  for (const std::string& name : names) {
    pointers.push_back(name.c_str());
    inputs.push_back(input_for(session.GetInputTypeInfo(inputs.size())));
  }
  const std::string output = session.GetOutputNames().at(0);
  const char* wanted = output.c_str();
  const auto results =
      session.Run(Ort::RunOptions(), pointers.data(), inputs.data(), inputs.size(), &wanted, 1);
  const auto* first = results[0].GetTensorData<float>();
  return {first, first + results[0].GetTensorTypeAndShapeInfo().GetElementCount()};
}

Ort::SessionOptions on_hone(Ort::Env& env, const Options& options) {
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [](auto device) { return device.EpName() != std::string(kProvider); });
  require(!devices.empty(), "the provider offers no device");
  Ort::SessionOptions session;
  session.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  session.AppendExecutionProvider_V2(env, {devices[0]}, options);
  return session;
}

void run(const std::vector<std::string>& words) {
  void* library = dlopen(words.at(1).c_str(), RTLD_NOW);
  require(library != nullptr, "ONNX Runtime cannot be loaded");
  const auto base = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(library, "OrtGetApiBase"));
  Ort::InitApi(base()->GetApi(23));
  const char* provider = words.at(2).c_str();
  const char* model = words.at(3).c_str();
  Options options;
  for (size_t i = 6; i < words.size(); ++i)
    options[words[i].substr(0, words[i].find('='))] = words[i].substr(words[i].find('=') + 1);

  Ort::Env env;
  const std::vector<float> expected = first_output({env, model, Ort::SessionOptions()});
  const float peak = std::ranges::max(expected, {}, [](float x) { return std::abs(x); });
  const float limit = std::stof(words.at(5)) * std::abs(peak);
  const auto check = [&](Ort::Session session, const std::string& step) {
    require(std::ranges::equal(first_output(std::move(session)), expected,
                               [&](float a, float b) { return std::abs(a - b) <= limit; }),
            step + " gave a wrong result");
    std::cout << step << ": right\n";
  };
  for (const std::string embed : {"0", "1"}) {
    env.RegisterExecutionProviderLibrary(kProvider, provider);
    check({env, model, on_hone(env, options)}, "run");
    const std::string context = std::filesystem::path(words.at(4)) / ("host" + embed + ".onnx");
    {
      Ort::SessionOptions dumping = on_hone(env, options);
      dumping.AddConfigEntry("ep.context_enable", "1");
      dumping.AddConfigEntry("ep.context_embed_mode", embed.c_str());
      dumping.AddConfigEntry("ep.context_file_path", context.c_str());
      check({env, model, dumping}, "dump");
    }
    check({env, context.c_str(), on_hone(env, {})}, "reload");
    env.UnregisterExecutionProviderLibrary(kProvider);
    std::cout << (dlopen(provider, RTLD_NOW | RTLD_NOLOAD) == nullptr ? "unloaded\n" : "kept\n");
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
