#include <fmt/format.h>

#include "hone/backends/ort/session.hpp"
#include "hone/base/json.hpp"
#include "hone/base/limits.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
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

std::string json_escaped(const std::string& name) {
  const std::string quoted = to_text(Json(name), -1);
  return quoted.substr(1, quoted.size() - 2);
}

// ONNX Runtime writes names into its profile's JSON as they are.
Model with_escaped_names(const Model& model) {
  Model copy = model.clone();
  const auto escape = [](auto& named) {
    if (const std::string name = json_escaped(named.name()); name != named.name())
      named.graph().rename(named, name);
  };
  for (Value* value : copy.graph->values()) escape(*value);
  for (Node* node : copy.graph->all_nodes()) escape(*node);
  return copy;
}

// ONNX Runtime would fold such a tensor as it opens the model, and then blame the file.
void check_tensor_sizes(const Model& model) {
  for (const Node* node : model.graph->all_nodes()) {
    for (const Value* output : node->outputs()) {
      const auto shape = output != nullptr ? fixed_shape(output->dims) : std::nullopt;
      double bytes = shape ? bit_width(output->type) / 8.0 : 0;
      for (const int64_t size : shape.value_or(Shape())) bytes *= static_cast<double>(size);
      if (bytes <= static_cast<double>(kMostTensorBytes)) continue;
      throw Error(ErrorCode::BadInput,
                  {node->name(),
                   fmt::format("its result '{}' has shape {}, beyond the limit of {} for a tensor",
                               output->name(), to_string(*shape), format_bytes(kMostTensorBytes)),
                   "export the model with smaller sizes"});
    }
  }
}

// Leaves out the first run.
void read_profile(const Path& file, std::vector<LayerTime>& times) {
  constexpr std::string_view kSuffix = "_kernel_time";
  bool warm = false;
  for (const Json& event : Json::parse(read_file(file, "profile").view())) {
    const std::string name = event.value("name", "");
    if (warm && name.ends_with(kSuffix))
      times.push_back(
          {name.substr(0, name.size() - kSuffix.size()), event.value("dur", 0.0) / 1000});
    warm |= name == "model_run";
  }
}

class OrtEngine final : public Engine {
 public:
  OrtEngine(Model model, Providers providers, BuildOptions options, std::shared_ptr<Device> device)
      : Engine(std::move(device)),
        model_(std::move(model)),
        providers_(std::move(providers)),
        options_(std::move(options)),
        open_(model_, providers_, {.build = options_}) {
    info_ = {.inputs = model_.inputs(), .outputs = model_.outputs(), .profiles = options_.profiles};
    const std::map<std::string, DType> types = open_.output_types();
    for (TensorSpec& spec : info_.outputs) {
      if (const auto found = types.find(spec.name); found != types.end()) spec.type = found->second;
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

  OpenModel open_profiled(const Path& profile_prefix) const {
    return {with_escaped_names(model_),
            providers_,
            {.build = options_, .profile_prefix = profile_prefix}};
  }
  OpenModel& opened() const { return open_; }
  const Model* graph() const override { return &model_; }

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
  mutable OpenModel open_;  // running is thread-safe, though not const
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
  // Results are copied to the caller's memory after the run.
  bool may_overwrite(const std::string& /*input*/, const std::string& /*output*/) const override {
    return true;
  }

  void launch(Stream& stream) override {
    stream.synchronize();  // ONNX Runtime works on a stream of its own
    run(owner_.opened());
    for (const TensorSpec& spec : owner_.info().outputs) {
      const Ort::Value& value = values_.at(spec.name);
      DeviceTensor& result = results_[spec.name];
      result = {value.GetTensorTypeAndShapeInfo().GetShape(), value.GetTensorRawData()};
      const size_t size = byte_size(spec.type, result.shape);
      if (void* target = caller_memory(spec.name, size)) {
        stream.copy(target, result.data, size);
        result.data = target;
      }
    }
  }

  void run(OpenModel& model, bool escaped = false) {
    values_.clear();
    try {
      Values inputs;
      for (const TensorSpec& spec : owner_.info().inputs) {
        const DeviceTensor& input = inputs_.at(spec.name);
        inputs.emplace(escaped ? json_escaped(spec.name) : spec.name,
                       Ort::Value::CreateTensor(memory_, const_cast<void*>(input.data),
                                                byte_size(spec.type, input.shape),
                                                input.shape.data(), input.shape.size(),
                                                static_cast<ONNXTensorElementDataType>(spec.type)));
      }
      values_ = model.run(std::move(inputs), memory_);
    } catch (const Ort::Exception& error) {
      throw run_error(error);
    }
  }

  std::vector<LayerTime> time_layers(Stream& stream, int runs) override {
    const TemporaryFolder folder;
    OpenModel profiled = owner_.open_profiled(folder.path() / "profile");
    for (int i = 0; i <= runs; ++i) run(profiled, /*escaped=*/true);
    launch(stream);  // lets go of the profiled run's results

    std::vector<LayerTime> times;
    for (const Path& file : profiled.end_profiling()) read_profile(file, times);
    return times;
  }

  const OrtEngine& owner_;
  Ort::MemoryInfo memory_;
  Values values_;
  std::map<std::string, DeviceTensor> results_;
};

std::unique_ptr<Context> OrtEngine::create_context(const ContextOptions& options) const {
  return std::make_unique<OrtContext>(*this, options);
}

}  // namespace

std::shared_ptr<Engine> make_engine(const Model& model, const Providers& providers,
                                    const BuildOptions& options, std::shared_ptr<Device> device) {
  if (providers.cpu_only()) check_tensor_sizes(model);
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
