#include "hone/graph/onnx/schema.hpp"

#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <set>

#include "hone/graph/custom_call.hpp"
#include "hone/graph/onnx/propagation.hpp"

namespace hone {
namespace {

using Parameters = std::vector<onnx::OpSchema::FormalParameter>;

const onnx::OpSchema* schema_of(const Node& node, const Model& model) {
  const auto opset = model.opsets.find(node.domain);
  if (opset == model.opsets.end()) return nullptr;
  return find_schema(node.op, static_cast<int>(opset->second), node.domain);
}

// The last parameter stands for all further arguments.
const onnx::OpSchema::FormalParameter& parameter(const Parameters& parameters, size_t index) {
  return parameters[std::min(index, parameters.size() - 1)];
}

std::optional<std::string> missing_argument(const Parameters& parameters,
                                            const std::vector<Value*>& given) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const bool needed =
        parameters[i].GetOption() == onnx::OpSchema::Single ||
        (parameters[i].GetOption() == onnx::OpSchema::Variadic && parameters[i].GetMinArity() > 0);
    if (needed && (i >= given.size() || given[i] == nullptr)) return parameters[i].GetName();
  }
  return std::nullopt;
}

bool is_wide(const Value* value) {
  return value != nullptr && (value->type == DType::Float32 || value->type == DType::Float64);
}

}  // namespace

bool has_schema(const Node& node, const Model& model) { return schema_of(node, model) != nullptr; }

int64_t defined_since(const std::string& op, int64_t opset) {
  const auto* schema = onnx::OpSchemaRegistry::Schema(op, static_cast<int>(opset));
  return schema != nullptr ? schema->SinceVersion() : 0;
}

int64_t newest_opset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

void check_arguments(const Node& node, const Model& model) {
  if (const plugin::Operator* custom = find_operator(node)) return check_custom_node(node, *custom);
  const auto* schema = schema_of(node, model);
  if (schema == nullptr) return;
  const auto refuse = [&](const std::string& problem) {
    return Error(ErrorCode::BadInput, {.node = node.name(),
                                       .cause = fmt::format("this {} {}", node.op, problem),
                                       .fix = "export the model again"});
  };
  if (const auto name = missing_argument(schema->inputs(), node.inputs()))
    throw refuse("lacks its input " + *name);
  if (const auto name = missing_argument(schema->outputs(), node.outputs()))
    throw refuse("lacks its output " + *name);
  if (std::ssize(node.inputs()) > schema->max_input() ||
      std::ssize(node.outputs()) > schema->max_output()) {
    throw refuse(
        fmt::format("has too many inputs or outputs for opset {}", model.opsets.at(node.domain)));
  }
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.required && !node.attributes.contains(name) && !node.bodies.contains(name)) {
      throw refuse("lacks its attribute " + name);
    }
  }
}

std::optional<TypeSlots> narrowable_slots(const Node& node, const Model& model, DType type) {
  const auto* schema = schema_of(node, model);
  if (schema == nullptr || schema->inputs().empty()) return std::nullopt;
  const std::string wanted = "tensor(" + to_string(type) + ")";
  TypeSlots slots;
  std::set<std::string> variables;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (!is_wide(node.input(i)) || (node.is("Resize") && i > 0)) continue;
    const auto& formal = parameter(schema->inputs(), i);
    if (std::ranges::any_of(formal.GetTypes(),
                            [&](const std::string* name) { return *name == wanted; })) {
      slots.inputs.push_back(i);
      variables.insert(formal.GetTypeStr());
    } else if (slots.inputs.empty()) {
      return std::nullopt;
    }
  }
  if (slots.inputs.empty()) return std::nullopt;
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    // DequantizeLinear's output follows its scale, though newer opsets name the two types apart.
    if (is_wide(node.output(i)) &&
        (variables.contains(parameter(schema->outputs(), i).GetTypeStr()) ||
         node.is("DequantizeLinear"))) {
      slots.outputs.push_back(i);
    }
  }
  return slots;
}

}  // namespace hone
