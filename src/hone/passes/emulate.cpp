#include "hone/passes/emulate.hpp"

#include <algorithm>

#include "hone/base/convert.hpp"
#include "hone/base/precision.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"
#include "hone/graph/schema.hpp"

namespace hone {
namespace {

bool half_value(const Value* value) { return value != nullptr && is_half(value->type); }

bool can_widen(const Node& node, const Model& model) {
  const auto opaque = [](const Value* value) {
    return value != nullptr && !value->opaque_type.empty();
  };
  return node.bodies.empty() && has_schema(node, model) && !node.is_any({"Cast", "CastLike"}) &&
         !is_random(node) && !node.attributes.contains("dtype") &&
         std::ranges::none_of(node.inputs(), opaque) &&
         std::ranges::none_of(node.outputs(), opaque);
}

// Whether rounding the result changes nothing. An 8-bit kernel never rounds what it dequantises.
bool is_exact(const Node& node) {
  return is_movement(node) ||
         node.is_any({"Relu", "MaxPool", "Neg", "Abs", "Where", "Max", "Min", "DequantizeLinear"});
}

void widen_attributes(Node& node) {
  if (node.is("DequantizeLinear")) node.attributes.erase("output_dtype");
  if (node.is("ConstantOfShape"))
    node.attributes["value"] = cast(node.get("value", Tensor::floats({1}, {0})), DType::Float32);
}

}  // namespace

bool emulate_narrow_floats(Model& model, Widening widening) {
  bool narrow = false;
  std::unordered_map<const Value*, Value*> wide;
  const auto widened = [&](Value* value) {
    Value*& copy = wide[value];
    if (copy != nullptr) return copy;
    const Cursor at = Cursor::after(*value);
    copy = value->constant && widening == Widening::Once
               ? at.constant(value->name(), cast(*value->constant, DType::Float32))
               : at.cast(value, DType::Float32);
    return copy;
  };
  for (Node* node : model.graph->all_nodes()) {
    narrow |= node->output() != nullptr && node->output()->type == DType::Float8E4M3;
    const bool writes_half = std::ranges::any_of(node->outputs(), half_value);
    if (!writes_half && std::ranges::none_of(node->inputs(), half_value)) continue;
    narrow = true;
    if (!can_widen(*node, model)) continue;
    if (writes_half) widen_attributes(*node);
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (half_value(node->input(i))) node->set_input(i, widened(node->input(i)));
    }
    for (size_t i = 0; i < node->outputs().size(); ++i) {
      const Value* rounded = node->output(i);
      if (!half_value(rounded)) continue;
      Value* exact = cast_output(*node, i, DType::Float32);
      if (is_exact(*node)) wide[rounded] = exact;
    }
  }
  if (narrow) model.graph->remove_unused();
  return narrow;
}

std::string precision_name(const Node& node) {
  const Value* decisive = node.output();
  const Node* first = produced_by(node.input(0), "DequantizeLinear");
  if (is_product(node) && first != nullptr &&
      produced_by(node.input(1), "DequantizeLinear") != nullptr)
    decisive = first->input(0);
  return decisive == nullptr || decisive->type == DType::Undefined ? ""
                                                                   : precision_name(decisive->type);
}

}  // namespace hone
