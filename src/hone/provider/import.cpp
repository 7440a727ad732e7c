#include "hone/provider/import.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"

namespace hone::provider {
namespace {

constexpr uint32_t kRankApi = 24;

void check(const Ort::Status& status) {
  if (!status.IsOK()) throw Ort::Exception(status.GetErrorMessage(), status.GetErrorCode());
}

std::string standard_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

bool is_plain(DType type) {
  return bit_width(type) > 0 && type != DType::Complex64 && type != DType::Complex128;
}

Tensor read_tensor(Ort::ConstValue value, bool copy) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const auto type = static_cast<DType>(info.GetElementType());
  if (!is_plain(type)) throw Ort::Exception("it holds " + to_string(type), ORT_NOT_IMPLEMENTED);
  const Shape shape = info.GetShape();
  const Blob bytes(nullptr, value.GetTensorRawData(), byte_size(type, shape));
  return {type, shape, copy ? Blob(std::string(bytes.view())) : bytes};
}

template <typename T>
Attribute one_of(Ort::ConstOpAttr attribute) {
  T value{};
  check(attribute.GetValue(value));
  return value;
}

template <typename T>
Attribute list_of(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  check(attribute.GetValueArray(values));
  return values;
}

Attribute read_attribute(Ort::ConstOpAttr attribute) {
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      return one_of<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT:
      return one_of<float>(attribute);
    case ORT_OP_ATTR_STRING:
      return one_of<std::string>(attribute);
    case ORT_OP_ATTR_INTS:
      return list_of<int64_t>(attribute);
    case ORT_OP_ATTR_FLOATS:
      return list_of<float>(attribute);
    case ORT_OP_ATTR_STRINGS:
      return list_of<std::string>(attribute);
    default:
      Ort::Value tensor;
      check(attribute.GetTensorAttributeAsOrtValue(tensor));
      return read_tensor(tensor.GetConst(), true);
  }
}

class Importer {
 public:
  explicit Importer(bool copy_weights) : copy_weights_(copy_weights) {}

  Imported run(Ort::ConstGraph graph) {
    Model& model = result_.model;
    model.ir_version = graph.GetOnnxIRVersion();
    for (const auto& [domain, version] : graph.GetOperatorSets())
      model.opsets[standard_domain(domain)] = version;
    for (const Ort::ConstNode& node : graph.GetNodes()) read_node(node);
    std::vector<Value*> outputs;
    for (const Ort::ConstValueInfo& output : graph.GetOutputs())
      outputs.push_back(value_of(output));
    model.graph->set_outputs(outputs);
    return std::move(result_);
  }

 private:
  Value* value_of(Ort::ConstValueInfo info) {
    if (info == nullptr) return nullptr;
    Value*& value = values_[info.GetName()];
    if (value != nullptr) return value;
    const TensorSpec spec = spec_of(info);
    Graph& graph = *result_.model.graph;
    if (!info.IsConstantInitializer() || !is_plain(spec.type)) return value = graph.add_input(spec);
    Ort::ConstValue weights;
    check(info.GetInitializer(weights));
    return value = graph.add_constant(spec.name, read_tensor(weights, copy_weights_));
  }

  void read_node(Ort::ConstNode native) {
    Graph& graph = *result_.model.graph;
    std::vector<Value*> inputs;
    for (const auto& list : {native.GetInputs(), native.GetImplicitInputs()}) {
      for (const Ort::ConstValueInfo& input : list) inputs.push_back(value_of(input));
    }
    const std::string op = native.GetOperatorType();
    const std::string name = native.GetName();
    Node& node = *graph.add_node(name.empty() ? op : name, op, inputs);
    node.domain = standard_domain(native.GetDomain());
    const std::vector<Ort::ConstValueInfo> outputs = native.GetOutputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      Value* value = nullptr;
      if (outputs[i] != nullptr) {
        const TensorSpec spec = spec_of(outputs[i]);
        value = values_[spec.name] = graph.add_value(spec.name, spec.type);
        value->dims = spec.dims;
      }
      node.set_output(i, value);
    }
    result_.natives[&node] = native;
    if (const auto reason = read_attributes(native, node)) result_.left[&node] = *reason;
  }

  // Returns why the node is not for Hone, if it is not.
  static std::optional<std::string> read_attributes(Ort::ConstNode native, Node& node) {
    const char* owner = nullptr;
    Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(native, &owner));
    if (owner != nullptr && *owner != '\0') return fmt::format("{} has it already", owner);
    if (!native.GetSubgraphs().empty()) return "it is control flow, whose bodies are parted alone";
    if (is_random(node) && (!node.is("Dropout") || node.input(2) != nullptr))
      return "it draws random numbers, so no check could pass it";
    for (const auto* values : {&node.inputs(), &node.outputs()}) {
      for (const Value* value : *values) {
        if (value != nullptr && !is_plain(value->type))
          return fmt::format("'{}' is not known to be a tensor of real numbers", value->name());
      }
    }
    for (const Ort::ConstOpAttr& attribute : native.GetAttributes()) {
      try {
        node.attributes[attribute.GetName()] = read_attribute(attribute);
      } catch (const Ort::Exception& error) {
        return fmt::format("its attribute {} cannot be read: {}", attribute.GetName(),
                           error.what());
      }
    }
    return std::nullopt;
  }

  bool copy_weights_;
  Imported result_;
  std::unordered_map<std::string, Value*> values_;
};

}  // namespace

Imported import_graph(Ort::ConstGraph graph, bool copy_weights) {
  return Importer(copy_weights).run(graph);
}

// Not every release tells a provider the parent.
bool is_body(Ort::ConstGraph graph) {
  const auto main =
      graph.GetModelMetadata().GetGraphNameAllocated(Ort::AllocatorWithDefaultOptions());
  const auto is_outer = [](const Ort::ConstValueInfo& value) {
    return value != nullptr && value.IsFromOuterScope();
  };
  return graph.GetParentNode() != nullptr || graph.GetName() != main.get() ||
         std::ranges::any_of(graph.GetNodes(), [&](const Ort::ConstNode& node) {
           return std::ranges::any_of(node.GetInputs(), is_outer);
         });
}

TensorSpec spec_of(Ort::ConstValueInfo info) {
  TensorSpec spec{info.GetName()};
  const OrtTypeInfo* known = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(info, &known));
  if (!status.IsOK() || known == nullptr) return spec;
  const Ort::ConstTypeInfo type(known);
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return spec;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  spec.type = static_cast<DType>(tensor.GetElementType());
  // Before, a tensor of unknown rank looks like a scalar; its first run then corrects that.
  if (api_version() >= kRankApi && !tensor.HasShape()) return spec;
  spec.dims = to_dims(tensor.GetShape());
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  for (size_t axis = 0; axis < names.size(); ++axis) {
    Dim& dim = spec.dims->at(axis);
    if (!dim.fixed()) dim = {.name = names[axis] != nullptr ? names[axis] : ""};
  }
  return spec;
}

}  // namespace hone::provider
