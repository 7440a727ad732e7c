#pragma once

// What ONNX's operator definitions say about a node.

#include <optional>
#include <vector>

#include "hone/graph/model.hpp"

namespace hone {

bool has_schema(const Node& node, const Model& model);
/// The opset that defined the standard operator as `opset` has it, or 0 if it has none.
int64_t defined_since(const std::string& op, int64_t opset);
/// The newest opset that libonnx knows.
int64_t newest_opset();

/// Inference stops at an operator that has no schema. This gives its outputs the types that their
/// readers demand, and infers on from there.
void deduce_types(Model& model);

/// If ONNX defines the node's operator as a function: a model that does just what the node does,
/// with an input and an output for each of the node's that is not left out.
std::optional<Model> function_body(const Node& node, const Model& model);

/// Throws if a known operator lacks an input, an output or an attribute that it needs.
void check_arguments(const Node& node, const Model& model);

/// The inputs and outputs of a node that must change type together.
struct TypeSlots {
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

/// Where the node's FP32 and FP64 tensors may become `type`; nothing if its data may not.
std::optional<TypeSlots> narrowable_slots(const Node& node, const Model& model, DType type);

}  // namespace hone
