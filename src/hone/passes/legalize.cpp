#include "hone/passes/legalize.hpp"

#include <algorithm>

#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/pass.hpp"

namespace hone {
namespace {

// Cast(move(bytes)) -> move(Cast(bytes)): uint8 is only for inputs and outputs there.
bool cast_bytes_first(Node& node) {
  Value* moved = node.is("Cast") ? node.input(0) : nullptr;
  Node* mover = moved != nullptr && moved->type == DType::UInt8 ? moved->producer() : nullptr;
  if (mover == nullptr || !is_movement(*mover) || mover->is_any({"Pad", "Identity"}) ||
      mover->input(0)->constant || !is_float(node.output()->type)) {
    return false;
  }
  const Cursor at = Cursor::before(node);
  std::vector<Value*> inputs = mover->inputs();
  for (Value*& input : inputs) {
    if (input != nullptr && input->type == DType::UInt8)
      input = at.cast(input, node.output()->type);
  }
  Node* copy = node.graph().add_node(mover->name() + "/float", mover->op, inputs, &node);
  copy->attributes = mover->attributes;
  copy->origins = {mover->name(), node.name()};
  for (size_t i = 0; i < mover->outputs().size(); ++i) {
    copy->set_output(
        i, mover->output(i) == moved ? node.output() : node.graph().add_value(copy->name()));
  }
  node.graph().erase(node);
  return true;
}

bool name_cast_type(Node& node) {
  if (!node.is("CastLike") || node.input(1)->type == DType::Undefined) return false;
  Node* plain = node.graph().add_node(node.name() + "/cast", "Cast", {node.input(0)}, &node);
  plain->attributes = node.attributes;
  plain->attributes["to"] = static_cast<int64_t>(node.input(1)->type);
  plain->origins = {node.name()};
  plain->set_output(0, node.output());
  node.graph().erase(node);
  return true;
}

// Only where nothing is lost: the constant must survive the trip to the first operand's type.
bool match_operand_types(Node& node) {
  if (!node.is_any({"Pow", "LayerNormalization", "BatchNormalization"}) ||
      !is_float(node.input(0)->type))
    return false;
  const DType type = node.input(0)->type;
  std::vector<std::pair<size_t, Tensor>> changes;
  for (size_t i = 1; i < node.inputs().size(); ++i) {
    if (node.input(i) == nullptr || node.input(i)->type == type) continue;
    const Tensor* tensor = node.constant(i);
    if (tensor == nullptr || cast(cast(*tensor, type), tensor->type()) != *tensor) return false;
    changes.emplace_back(i, cast(*tensor, type));
  }
  for (const auto& [index, tensor] : changes) set_constant(node, index, tensor);
  return !changes.empty();
}

// Range takes scalars. Runtimes let a list of one pass, but not the checker once it sees the shape.
bool unwrap_range_limits(Node& node) {
  bool changed = false;
  for (size_t i = 0; node.is("Range") && i < node.inputs().size(); ++i) {
    Value* limit = node.input(i);
    if (fixed_shape(limit->dims) != Shape{1}) continue;
    Value* scalar = Cursor::before(node).emit(limit->name() + "/scalar", "Squeeze", {limit});
    scalar->dims = Dims();
    node.set_input(i, scalar);
    changed = true;
  }
  return changed;
}

bool all_equal(const Tensor* tensor, int64_t wanted) {
  return tensor != nullptr &&
         std::ranges::all_of(to_integers(*tensor), [&](int64_t value) { return value == wanted; });
}

Tensor minus_128(const Tensor& tensor) {
  std::vector<int64_t> values = to_integers(tensor);
  for (int64_t& value : values) value -= 128;
  return cast(Tensor::integers(tensor.shape(), values), DType::Int8);
}

// uint8 around 128 is int8 around 0.
bool centre_quantization(Node& node) {
  const auto around_128 = [](const Node& n) {
    return n.input(2) != nullptr && n.input(2)->type == DType::UInt8 &&
           all_equal(n.constant(2), 128);
  };
  const auto centre = [](Node& n) { set_constant(n, 2, minus_128(*n.constant(2))); };
  if (node.is("DequantizeLinear") && node.constant(0) != nullptr && around_128(node)) {
    set_constant(node, 0, minus_128(*node.constant(0)));
    centre(node);
    return true;
  }
  const auto undoes = [&](const Use& use) {
    return use.node->is("DequantizeLinear") && use.index == 0 && around_128(*use.node);
  };
  if (!node.is("QuantizeLinear") || !around_128(node) || node.output()->is_output() ||
      !std::ranges::all_of(node.output()->uses(), undoes)) {
    return false;
  }
  centre(node);
  node.attributes.erase("output_dtype");
  node.output()->type = DType::Int8;
  for (const Use& use : node.output()->uses()) centre(*use.node);
  return true;
}

// The floats that a DQ of symmetric constants of `type` gives.
std::optional<Tensor> dequantized(const Node& node, DType type) {
  const Tensor* quantized = node.constant(0);
  if (!node.is("DequantizeLinear") || quantized == nullptr || quantized->type() != type ||
      node.constant(1) == nullptr ||
      (node.input(2) != nullptr && !all_equal(node.constant(2), 0)) ||
      node.get<int64_t>("block_size", 0) != 0) {
    return std::nullopt;
  }
  const std::vector<float> scales = to_floats(*node.constant(1));
  const AxisView view(quantized->shape(), node.get<int64_t>("axis", 1));
  if (scales.size() != 1 && scales.size() != view.channels) return std::nullopt;
  std::vector<float> values = to_floats(*quantized);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / view.inner % scales.size()];
  return cast(Tensor::floats(quantized->shape(), values), node.input(1)->type);
}

bool dequantize_bias(Node& node) {
  const auto bias =
      node.attributes.contains("output_dtype") ? std::nullopt : dequantized(node, DType::Int32);
  if (bias)
    replace_value(*node.output(),
                  *node.graph().add_constant(node.input(0)->name() + "/float", *bias));
  return bias.has_value();
}

}  // namespace

bool legalize(Model& model) {
  return rewrite(model, [](Node& node) {
    return cast_bytes_first(node) || name_cast_type(node) || match_operand_types(node) ||
           centre_quantization(node) || dequantize_bias(node) || unwrap_range_limits(node);
  });
}

bool use_old_grid_sample_modes(Model& model) {
  return rewrite(model, [](Node& node) {
    const std::string mode = node.get<std::string>("mode", "");
    if (!node.is("GridSample") || (mode != "linear" && mode != "cubic")) return false;
    node.attributes["mode"] = "bi" + mode;
    return true;
  });
}

bool dequantize_offset_weights(Model& model) {
  return rewrite(model, [](Node& node) {
    if (!node.is("DequantizeLinear")) return false;
    const Node* gather = produced_by(node.input(0), "Gather");
    const Value& stored = *(gather != nullptr ? gather : &node)->input(0);
    const auto scale = scalar_of(node.input(1));
    const auto zero = node.input(2) != nullptr ? scalar_of(node.input(2)) : 0.0F;
    if (!stored.constant || !is_integer(stored.type) || !scale || !zero ||
        (zero == 0.0F && stored.type != DType::UInt8))
      return false;
    std::vector<float> values = to_floats(*stored.constant);
    for (float& value : values) value = (value - *zero) * *scale;
    const Cursor at = Cursor::before(node);
    Value* result =
        at.constant(stored.name() + "/float",
                    cast(Tensor::floats(stored.constant->shape(), values), node.output()->type));
    if (gather != nullptr) {
      result = at.emit(gather->name() + "/float", "Gather", {result, gather->input(1)},
                       gather->attributes);
      result->dims = node.output()->dims;
    }
    replace_value(*node.output(), *result);
    return true;
  });
}

bool add_initial_states(Model& model) {
  constexpr size_t kHidden = 5;
  bool changed = false;
  for (Node* node : model.graph->all_nodes()) {
    if (!node->is_any({"LSTM", "GRU", "RNN"}) || node->get<int64_t>("layout", 0) != 0) continue;
    const int64_t units = fixed_size(node->input(2), 2).value_or(0);
    const int64_t directions = fixed_size(node->input(2), 0).value_or(0);
    for (size_t slot = kHidden; units * directions > 0 && slot <= kHidden + node->is("LSTM");
         ++slot) {
      if (node->input(slot) != nullptr) continue;
      const Cursor at = Cursor::before(*node);
      const std::string name = node->name() + "/start";
      const auto list = [&](int64_t size) {
        return at.constant(name, Tensor::integers({1}, {size}));
      };
      const auto emit = [&](const char* op, const std::vector<Value*>& inputs, DType type,
                            Attributes attributes = {}) {
        Value* result = at.emit(name, op, inputs, std::move(attributes), type);
        result->dims.reset();
        return result;
      };
      const DType type = node->input(0)->type;
      Value* batch =
          emit("Gather", {emit("Shape", {node->input(0)}, DType::Int64), list(1)}, DType::Int64);
      Value* shape = emit("Concat", {list(directions), batch, list(units)}, DType::Int64,
                          {{"axis", int64_t{0}}});
      Value* zero = at.constant(name, cast(Tensor::floats({1, 1, 1}, {0}), type));
      node->set_input(slot, emit("Expand", {zero, shape}, type));
      changed = true;
    }
  }
  return changed;
}

bool spell_out_weight_quantization(Model& model) {
  return rewrite(model, [](Node& node) {
    const auto weights = dequantized(node, DType::Int8);
    if (!weights || node.input(2) == nullptr) return false;
    const Cursor at = Cursor::before(node);
    Value* floats = at.constant(node.input(0)->name() + "/float", *weights);
    node.set_input(0,
                   at.emit(node.name() + "/quantize", "QuantizeLinear",
                           {floats, node.input(1), node.input(2)}, node.attributes, DType::Int8));
    return true;
  });
}

}  // namespace hone
