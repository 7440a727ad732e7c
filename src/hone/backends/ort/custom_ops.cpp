#include "hone/backends/ort/custom_ops.hpp"

#include <algorithm>

#include "hone/base/bytes.hpp"
#include "hone/graph/custom_call.hpp"

namespace hone::ort {
namespace {

// The first with kernels that return a status. A host refuses a version above its own.
constexpr uint32_t kCustomOpVersion = 16;

const CustomOps::Variant& self(const OrtCustomOp* op) {
  return static_cast<const CustomOps::Variant&>(*op);
}

ONNXTensorElementDataType element_type(const OrtCustomOp* op, plugin::Type type) {
  return static_cast<ONNXTensorElementDataType>(
      type == plugin::Type::Real ? self(op).real : static_cast<DType>(type));
}

OrtStatus* as_status(const auto& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  }
}

std::optional<Attribute> read_attribute(Ort::ConstKernelInfo info,
                                        const plugin::Parameter& wanted) {
  try {
    switch (wanted.kind) {
      case plugin::Kind::Int:
        return info.GetAttribute<int64_t>(wanted.name);
      case plugin::Kind::Float:
        return info.GetAttribute<float>(wanted.name);
      case plugin::Kind::String:
        return info.GetAttribute<std::string>(wanted.name);
      case plugin::Kind::Ints:
        return info.GetAttributes<int64_t>(wanted.name);
      default:
        return info.GetAttributes<float>(wanted.name);
    }
  } catch (const Ort::Exception&) {
    return std::nullopt;  // the only way to learn that the node lacks it
  }
}

OrtStatus* create_kernel(const OrtCustomOp* op, const OrtApi* /*api*/, const OrtKernelInfo* info,
                         void** kernel) {
  return as_status([&] {
    std::map<std::string, Attribute> attributes;
    for (const plugin::Parameter& parameter : self(op).op.parameters) {
      if (auto value = read_attribute(Ort::ConstKernelInfo(info), parameter))
        attributes[parameter.name] = std::move(*value);
    }
    *kernel = new CustomCall(self(op).op, std::move(attributes));
  });
}

OrtStatus* compute(void* kernel, OrtKernelContext* native) {
  return as_status([&] {
    const Ort::KernelContext context(native);
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < context.GetInputCount(); ++i) {
      const Ort::ConstValue value = context.GetInput(i);
      const auto info = value.GetTensorTypeAndShapeInfo();
      const auto type = static_cast<DType>(info.GetElementType());
      const Shape shape = info.GetShape();
      inputs.emplace_back(type, shape,
                          Blob(nullptr, value.GetTensorRawData(), byte_size(type, shape)));
    }
    const std::vector<Tensor> results = static_cast<CustomCall*>(kernel)->reference(inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      void* target = context.GetOutput(i, results[i].shape()).GetTensorMutableRawData();
      copy_bytes(results[i].bytes(), target);
    }
  });
}

}  // namespace

CustomOps::Variant::Variant(const plugin::Operator& described, DType real_type)
    : OrtCustomOp(), op(described), real(real_type) {
  using Op = const OrtCustomOp*;
  version = kCustomOpVersion;
  GetName = [](Op own) { return self(own).op.name; };
  GetExecutionProviderType = [](Op) -> const char* { return nullptr; };
  GetInputTypeCount = [](Op own) { return self(own).op.inputs.size; };
  GetOutputTypeCount = [](Op own) { return self(own).op.outputs.size; };
  GetInputType = [](Op own, size_t i) { return element_type(own, self(own).op.inputs[i]); };
  GetOutputType = [](Op own, size_t i) { return element_type(own, self(own).op.outputs[i]); };
  GetInputCharacteristic =
      GetOutputCharacteristic = [](Op, size_t) { return INPUT_OUTPUT_REQUIRED; };
  GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
  CreateKernelV2 = create_kernel;
  KernelComputeV2 = compute;
  KernelDestroy = [](void* kernel) { delete static_cast<CustomCall*>(kernel); };
}

CustomOps::CustomOps() {
  std::map<std::string, size_t> places;
  for (const plugin::Operator* op : custom_operators()) {
    const auto [place, added] = places.try_emplace(op->domain, domains_.size());
    if (added) domains_.emplace_back(op->domain);
    for (const DType real : real_types(*op)) {
      domains_[place->second].Add(&variants_.emplace_back(*op, real));
      if (std::ranges::count(op->inputs, plugin::Type::Real) == 0) break;
    }
  }
}

}  // namespace hone::ort
