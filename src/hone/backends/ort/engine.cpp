#include <fmt/format.h>

#include "hone/backends/ort/session.hpp"
#include "hone/base/file.hpp"
#include "hone/base/json.hpp"
#include "hone/passes/emulate.hpp"

namespace hone::ort {
namespace {

Error run_error(const Ort::Exception& error) {
  const std::string message = plain_message(error);
  const size_t name = message.find("Name:'");
  const size_t status = message.rfind("' Status Message:");
  if (name == std::string::npos || status == std::string::npos || status < name) {
    return failure("ONNX Runtime failed: " + message);
  }
  return {ErrorCode::BadInput,
          {.node = message.substr(name + 6, message.find("' Status Message:") - name - 6),
           .cause = "it cannot take these inputs:" + message.substr(status + 17),
           .fix = "check their shapes and values; if a size is fixed inside the model, export it "
                  "again with that size free"}};
}

class OrtEngine final : public Engine {
 public:
  OrtEngine(Model model, Providers providers, BuildOptions options, std::shared_ptr<Device> device)
      : Engine(std::move(device)),
        model_(std::move(model)),
        providers_(std::move(providers)),
        options_(std::move(options)),
        open_(open({})) {
    info_ = {.inputs = model_.inputs(), .outputs = model_.outputs(), .profiles = options_.profiles};
    for (size_t i = 0; i < info_.outputs.size(); ++i) {
      const Ort::TypeInfo type = open_.session.GetOutputTypeInfo(i);
      if (type.GetONNXType() != ONNX_TYPE_TENSOR) continue;
      info_.outputs[i].type = static_cast<DType>(type.GetTensorTypeAndShapeInfo().GetElementType());
    }
    for (const auto* side : {&info_.inputs, &info_.outputs}) {
      for (const TensorSpec& spec : *side) {
        if (bit_width(spec.type) > 0) continue;
        throw Error(ErrorCode::Unsupported,
                    {.cause = fmt::format("'{}' is not a numeric tensor", spec.name),
                     .fix = "export the model with numeric tensors as inputs and outputs"});
      }
    }
  }

  OpenSession open(const Path& profile_prefix) const {
    return open_session(model_, providers_, {.build = options_, .profile_prefix = profile_prefix});
  }
  Ort::Session& session() const { return open_.session; }

  std::vector<Layer> layers() const override {
    std::vector<Layer> layers;
    for (const Node* node : model_.graph->all_nodes())
      layers.push_back({node->name(), node->op, precision_name(*node)});
    return layers;
  }
  std::unique_ptr<Context> create_context(const ContextOptions& options) const override;

 private:
  Model model_;
  Providers providers_;
  BuildOptions options_;
  mutable OpenSession open_;  // running is thread-safe, though not const
};

class OrtContext final : public Context {
 public:
  OrtContext(const OrtEngine& engine, const ContextOptions& options)
      : Context(engine.shared_from_this(), options),
        owner_(engine),
        memory_(engine.device().info().is_gpu()
                    ? Ort::MemoryInfo("Cuda", OrtDeviceAllocator, engine.device().info().index,
                                      OrtMemTypeDefault)
                    : Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault)) {}

  DeviceTensor output(const std::string& name) const override { return results_.at(name); }

 private:
  void rebind(Stream& /*stream*/) override {}

  void launch(Stream& stream) override {
    stream.synchronize();  // ONNX Runtime works on a stream of its own
    run(owner_.session());
    for (size_t i = 0; i < values_.size(); ++i) {
      const TensorSpec& spec = owner_.info().outputs[i];
      DeviceTensor& result = results_[spec.name];
      result = {values_[i].GetTensorTypeAndShapeInfo().GetShape(), values_[i].GetTensorRawData()};
      const size_t size = byte_size(spec.type, result.shape);
      if (void* target = caller_memory(spec.name, size)) {
        stream.copy(target, result.data, size);
        result.data = target;
      }
    }
  }

  // A new binding each time lets outputs change shape with the data.
  void run(Ort::Session& session) {
    values_.clear();
    try {
      Ort::IoBinding binding(session);
      for (const TensorSpec& spec : owner_.info().inputs) {
        const DeviceTensor& input = inputs_.at(spec.name);
        binding.BindInput(
            spec.name.c_str(),
            Ort::Value::CreateTensor(memory_, const_cast<void*>(input.data),
                                     byte_size(spec.type, input.shape), input.shape.data(),
                                     input.shape.size(),
                                     static_cast<ONNXTensorElementDataType>(spec.type)));
      }
      for (const TensorSpec& spec : owner_.info().outputs)
        binding.BindOutput(spec.name.c_str(), memory_);
      session.Run(Ort::RunOptions(), binding);
      values_ = binding.GetOutputValues();
    } catch (const Ort::Exception& error) {
      throw run_error(error);
    }
  }

  std::vector<LayerTime> time_layers(Stream& stream, int runs) override {
    const TemporaryFolder folder;
    OpenSession profiled = owner_.open(folder.path() / "profile");
    for (int i = 0; i <= runs; ++i) run(profiled.session);
    values_.clear();
    const auto path = profiled.session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions());
    launch(stream);

    constexpr std::string_view kSuffix = "_kernel_time";
    std::vector<LayerTime> times;
    bool warm = false;
    for (const Json& event : Json::parse(read_file(path.get(), "profile").view())) {
      const std::string name = event.value("name", "");
      if (warm && name.ends_with(kSuffix)) {
        times.push_back(
            {name.substr(0, name.size() - kSuffix.size()), event.value("dur", 0.0) / 1000});
      }
      warm |= name == "model_run";
    }
    return times;
  }

  const OrtEngine& owner_;
  Ort::MemoryInfo memory_;
  std::vector<Ort::Value> values_;
  std::map<std::string, DeviceTensor> results_;
};

std::unique_ptr<Context> OrtEngine::create_context(const ContextOptions& options) const {
  return std::make_unique<OrtContext>(*this, options);
}

}  // namespace

std::shared_ptr<Engine> make_engine(const Model& model, const Providers& providers,
                                    const BuildOptions& options, std::shared_ptr<Device> device) {
  try {
    return std::make_shared<OrtEngine>(model.clone(), providers, options, std::move(device));
  } catch (const Ort::Exception& error) {
    const auto nodes = find_unsupported(model, Providers({.name = "ort"}));
    if (!nodes.empty()) throw unsupported_error("ONNX Runtime", nodes);
    throw Error(ErrorCode::BadInput,
                {.cause = "ONNX Runtime refuses the model: " + plain_message(error),
                 .fix = "check it with onnx.checker, and export it again"});
  }
}

}  // namespace hone::ort
