// A plugin's operator as an IPluginV3.

#include <algorithm>

#include "hone/backends/tensorrt/plugins.hpp"
#include "hone/graph/custom_call.hpp"

#if !HONE_TRT_8

namespace hone::tensorrt {
namespace {

using nvinfer1::DataType;
using nvinfer1::DynamicPluginTensorDesc;
using nvinfer1::PluginField;
using nvinfer1::PluginFieldCollection;
using nvinfer1::PluginTensorDesc;

constexpr const char* kVersion = "1";
// One field holds all attributes: the parser would cut whole numbers to 32 bits.
constexpr const char* kField = "attributes";

// The parser ignores domains, and would take its own Gelu for anyone's.
std::string plugin_name(const plugin::Operator& op) { return "Hone." + full_name(op); }

DataType to_data_type(DType type) {
  for (int number = 0; number < 10; ++number) {
    if (to_dtype(static_cast<DataType>(number)) == type) return static_cast<DataType>(number);
  }
  throw failure("TensorRT has no type " + to_string(type));
}

nvinfer1::DimensionOperation to_operation(plugin::Arithmetic arithmetic) {
  using Native = nvinfer1::DimensionOperation;
  constexpr Native kOperations[] = {Native::kSUM,       Native::kSUB, Native::kPROD,
                                    Native::kFLOOR_DIV, Native::kMIN, Native::kMAX};
  return kOperations[static_cast<int>(arithmetic)];
}

CustomTensors tensors_of(const PluginTensorDesc* all, size_t count, const void* const* data) {
  CustomTensors tensors;
  for (size_t i = 0; i < count; ++i)
    tensors.push_back({to_dtype(all[i].type), to_shape(all[i].dims), data[i]});
  return tensors;
}

CustomTensors largest_of(const DynamicPluginTensorDesc* all, int32_t count) {
  CustomTensors tensors;
  for (int32_t i = 0; i < count; ++i)
    tensors.push_back({to_dtype(all[i].desc.type), to_shape(all[i].max)});
  return tensors;
}

// TensorRT takes no exceptions, so the reason goes the way of its own errors.
int32_t attempt(const auto& work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    logger()->log(nvinfer1::ILogger::Severity::kERROR, error.what());
    return -1;
  }
}

class Plugin final : public nvinfer1::IPluginV3,
                     public nvinfer1::IPluginV3OneCore,
                     public nvinfer1::IPluginV3OneBuild,
                     public nvinfer1::IPluginV3OneRuntime {
 public:
  explicit Plugin(CustomCall call) : call_(std::move(call)) {}

  nvinfer1::IPluginCapability* getCapabilityInterface(
      nvinfer1::PluginCapabilityType type) noexcept override {
    using Type = nvinfer1::PluginCapabilityType;
    if (type == Type::kBUILD) return static_cast<nvinfer1::IPluginV3OneBuild*>(this);
    if (type == Type::kRUNTIME) return static_cast<nvinfer1::IPluginV3OneRuntime*>(this);
    return static_cast<nvinfer1::IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override {
    IPluginV3* copy = nullptr;
    attempt([&] { copy = std::make_unique<Plugin>(call_).release(); });
    return copy;
  }

  const char* getPluginName() const noexcept override { return name_.c_str(); }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return ""; }

  int32_t getNbOutputs() const noexcept override {
    return static_cast<int32_t>(call_.op().outputs.size);
  }
  int32_t getOutputDataTypes(DataType* outputs, int32_t /*output_count*/, const DataType* inputs,
                             int32_t input_count) const noexcept override {
    return attempt([&] {
      std::vector<DType> types;
      for (int32_t i = 0; i < input_count; ++i) types.push_back(to_dtype(inputs[i]));
      std::ranges::transform(call_.output_types(types), outputs, to_data_type);
    });
  }
  int32_t getOutputShapes(const nvinfer1::DimsExprs* inputs, int32_t input_count,
                          const nvinfer1::DimsExprs* /*shape_inputs*/, int32_t /*shape_count*/,
                          nvinfer1::DimsExprs* outputs, int32_t /*output_count*/,
                          nvinfer1::IExprBuilder& builder) noexcept override {
    using Size = const nvinfer1::IDimensionExpr*;
    return attempt([&] {
      std::vector<size_t> ranks;
      for (int32_t i = 0; i < input_count; ++i) ranks.push_back(inputs[i].nbDims);
      const auto shapes = call_.formulas(ranks).evaluate<Size>(
          [&](int64_t input, int64_t axis) { return inputs[input].d[axis]; },
          [&](int64_t number) { return builder.constant(number); },
          [&](plugin::Arithmetic arithmetic, Size a, Size b) {
            return builder.operation(to_operation(arithmetic), *a, *b);
          });
      for (size_t i = 0; i < shapes.size(); ++i) {
        outputs[i].nbDims = static_cast<int32_t>(shapes[i].size());
        std::ranges::copy(shapes[i], std::begin(outputs[i].d));
      }
    });
  }
  // The network is strongly typed, so the types that come are those of the graph.
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* all,
                                 int32_t input_count, int32_t /*output_count*/) noexcept override {
    const plugin::Operator& op = call_.op();
    const auto declared = [&](int32_t i) {
      return i < input_count ? op.inputs[i] : op.outputs[i - input_count];
    };
    const DType type = to_dtype(all[position].desc.type);
    if (all[position].desc.format != nvinfer1::TensorFormat::kLINEAR) return false;
    if (declared(position) != plugin::Type::Real)
      return type == static_cast<DType>(declared(position));
    int32_t first = 0;
    while (declared(first) != plugin::Type::Real) ++first;
    return type == to_dtype(all[first].desc.type) && std::ranges::count(real_types(op), type) > 0;
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc* /*inputs*/, int32_t /*input_count*/,
                          const DynamicPluginTensorDesc* /*outputs*/,
                          int32_t /*output_count*/) noexcept override {
    return 0;
  }
  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc* outputs,
                          int32_t output_count) const noexcept override {
    size_t bytes = 0;
    attempt([&] {
      bytes = call_.workspace(largest_of(inputs, input_count), largest_of(outputs, output_count));
    });
    return bytes;
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t input_count,
                        const PluginTensorDesc* /*outputs*/,
                        int32_t /*output_count*/) noexcept override {
    return attempt([&] {
      call_.outputs(tensors_of(inputs, input_count, std::vector<void*>(input_count).data()));
    });
  }
  int32_t enqueue(const PluginTensorDesc* input_forms, const PluginTensorDesc* output_forms,
                  const void* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    return attempt([&] {
      call_.launch(tensors_of(input_forms, call_.op().inputs.size, inputs),
                   tensors_of(output_forms, call_.op().outputs.size, outputs), workspace, stream);
    });
  }
  IPluginV3* attachToContext(nvinfer1::IPluginResourceContext* /*context*/) noexcept override {
    return clone();
  }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &fields_; }

 private:
  CustomCall call_;
  std::string name_ = plugin_name(call_.op());
  std::string attributes_ = call_.encode();
  PluginField field_{kField, attributes_.c_str(), nvinfer1::PluginFieldType::kCHAR,
                     static_cast<int32_t>(attributes_.size())};
  PluginFieldCollection fields_{1, &field_};
};

class Creator final : public nvinfer1::IPluginCreatorV3One {
 public:
  explicit Creator(const plugin::Operator& op) : op_(op) {}

  const char* getPluginName() const noexcept override { return name_.c_str(); }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }

  nvinfer1::IPluginV3* createPlugin(const char* /*name*/, const PluginFieldCollection* fields,
                                    nvinfer1::TensorRTPhase /*phase*/) noexcept override {
    nvinfer1::IPluginV3* made = nullptr;
    attempt([&] {
      ensure(fields != nullptr && fields->nbFields == 1, "a plugin lacks its attributes");
      const std::string_view text(static_cast<const char*>(fields->fields->data),
                                  fields->fields->length);
      made = std::make_unique<Plugin>(CustomCall::decode(op_, text.substr(0, text.find('\0'))))
                 .release();
    });
    return made;
  }

 private:
  const plugin::Operator& op_;
  std::string name_ = plugin_name(op_);
  PluginField field_{kField, nullptr, nvinfer1::PluginFieldType::kCHAR};
  PluginFieldCollection fields_{1, &field_};
};

}  // namespace

nvinfer1::IPluginCreatorV3One& creator_for(const plugin::Operator& op) { return *new Creator(op); }

void address_to_creator(Node& node, const plugin::Operator& op) {
  node.attributes = {{kField, CustomCall(op, node.attributes).encode()}};
  node.op = plugin_name(op);
}

}  // namespace hone::tensorrt

#endif
