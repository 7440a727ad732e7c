// Q/DQ nodes in the one form that the other rewrites and the contractions look for.

#include <algorithm>
#include <ranges>
#include <utility>

#include "hone/backends/cuda/ir/scalar.hpp"
#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"
#include "hone/precision/quantize/quantize.hpp"

namespace hone::compiler {
namespace {

bool is_qdq(const Node& node) { return node.is_any({"QuantizeLinear", "DequantizeLinear"}); }

// Exporters of trained models leave the weights as floats, which would else stay on the GPU.
bool fold_quantized_weights(Node& node) {
  const Tensor* weights = node.is("QuantizeLinear") ? node.constant(0) : nullptr;
  if (weights == nullptr || !is_symmetric(node) || node.constant(2) == nullptr ||
      !is_8bit_operand(node.constant(2)->type()) || node.get<int64_t>("saturate", 1) == 0 ||
      node.output()->is_output())
    return false;
  std::vector<float> scales = to_floats(*node.constant(1));
  const int64_t axis = scales.size() > 1 ? node.get<int64_t>("axis", 1) : 0;
  const auto rank = static_cast<int64_t>(weights->rank());
  if (axis < -rank || axis >= rank) return false;
  const AxisView view(weights->shape(), axis);
  if (scales.size() != 1 && scales.size() != view.channels) return false;
  if (scales.size() == 1) scales = std::vector(view.channels, scales[0]);
  const Tensor quantized_values =
      encode_weights(to_floats(*weights), weights->shape(), axis, scales, node.constant(2)->type());
  replace_uses(*node.output(), *node.graph().add_constant(node.output()->name(), quantized_values));
  return true;
}

Tensor unpacked(const Tensor& nibbles) {
  const bool is_signed = nibbles.type() == DType::Int4;
  Tensor bytes(is_signed ? DType::Int8 : DType::UInt8, nibbles.shape());
  const std::span<const uint8_t> from = nibbles.values<uint8_t>();
  const std::span<int8_t> to = bytes.writable<int8_t>();
  for (size_t i = 0; i < to.size(); ++i) {
    const int value = from[i / 2] >> i % 2 * 4 & 15;
    to[i] = static_cast<int8_t>(is_signed && value >= 8 ? value - 16 : value);
  }
  return bytes;
}

bool does_the_same(const Node& a, const Node& b) {
  const auto same = [&](size_t i) {
    return a.input(i) == b.input(i) || (a.constant(i) != nullptr && b.constant(i) != nullptr &&
                                        *a.constant(i) == *b.constant(i));
  };
  const auto agree = [&](const char* name) {
    return a.get<int64_t>(name, -1) == b.get<int64_t>(name, -1);
  };
  return a.op == b.op && a.domain == b.domain && &a.graph() == &b.graph() &&
         a.input(0) == b.input(0) && same(1) && same(2) && a.constant(1) != nullptr &&
         a.constant(1)->size() == 1 && agree("output_dtype") && agree("saturate");
}

// Nodes are visited in order, so this one comes before its twins.
bool merge_twins(const Node& node) {
  if (!is_qdq(node) || !node.output()->is_used() || node.output()->is_output()) return false;
  bool changed = false;
  for (const Use& use : std::vector(node.input(0)->uses())) {
    Value* twin = use.node->output();
    if (use.node == &node || !does_the_same(node, *use.node) || twin->is_output() ||
        !twin->is_used())
      continue;
    replace_uses(*twin, *node.output());
    changed = true;
  }
  return changed;
}

bool move_before_concat(Node& node) {
  const Node* joined = node.is("QuantizeLinear") ? produced_by(node.input(0), "Concat") : nullptr;
  if (joined == nullptr || !is_symmetric(node) || node.constant(1)->size() != 1 ||
      joined->output()->only_reader() != &node || node.output()->is_output())
    return false;
  const Cursor at = Cursor::before(node);
  std::vector<Value*> parts;
  for (Value* part : joined->inputs()) {
    std::vector<Value*> inputs = node.inputs();
    inputs[0] = part;
    parts.push_back(at.emit(part->name() + "/quantize", "QuantizeLinear", inputs, node.attributes,
                            node.output()->type));
  }
  Value* whole = at.emit(joined->name() + "/quantized", "Concat", parts, joined->attributes);
  whole->dims = node.output()->dims;
  replace_uses(*node.output(), *whole);
  return true;
}

// Whether each result is one of the inputs, and the same one after quantization. With `by_channel`
// it must be of the same channel. A stem's kernel has its pool fused, which is better still.
bool only_selects(const Node& node, bool by_channel) {
  const Node* spread = node.is("Slice") ? node.input(0)->producer() : &node;
  if (spread != nullptr && spread->is("DepthToSpace")) return !by_channel;
  if (node.is("Resize"))
    return node.get<std::string>("mode", "nearest") == "nearest" && node.constant(2) != nullptr &&
           node.constant(2)->size() > 2 && !node.attributes.contains("axes") &&
           node.get("extrapolation_value", 0.0F) == 0 && to_floats(*node.constant(2))[1] == 1;
  if (!node.is("MaxPool") || node.outputs().size() > 1) return false;
  const Node* source = node.input(0)->producer();
  if (source != nullptr && !source->is("Conv") && source->input(0) != nullptr)
    source = source->input(0)->producer();
  return source != nullptr && source->is("Conv") && fixed_size(source->input(0), 1) > 4;
}

// Whether it is a cast between floats, or a positive factor for each channel.
bool keeps_order(const Node& node) {
  if (node.is("Cast"))
    return is_float(node.input(0)->type) && !is_8bit_operand(node.output()->type);
  const Tensor* factors = node.is("Mul") ? node.constant(1) : nullptr;
  return factors != nullptr && rank_of(node.input(0)) == std::ssize(factors->shape()) + 1 &&
         factors->rank() > 0 && std::cmp_equal(factors->size(), factors->shape()[0]) &&
         std::ranges::all_of(to_floats(*factors), [](float factor) { return factor > 0; });
}

bool move_before_selection(Node& node) {
  if (!node.is("QuantizeLinear") || !is_symmetric(node) || !(scalar_of(node.input(1)) > 0.0F) ||
      !is_8bit_operand(node.output()->type) || node.output()->is_output())
    return false;
  std::vector<Node*> chain{&node};
  do {
    const Value& x = *chain.back()->input(0);
    if (x.only_reader() != chain.back() || x.producer() == nullptr || &x.graph() != &node.graph())
      return false;
    chain.push_back(x.producer());
  } while (keeps_order(*chain.back()));
  Node* selection = chain.back();
  const bool by_channel =
      std::ranges::any_of(chain, [](const Node* step) { return step->is("Mul"); });
  if (!only_selects(*selection, by_channel) || selection->input(0)->only_reader() != selection)
    return false;

  std::rotate(chain.begin(), chain.end() - 1, chain.end());
  const Cursor at = Cursor::before(node);
  Value* x = selection->input(0);
  for (const Node* step : std::views::reverse(chain)) {
    std::vector<Value*> inputs = step->inputs();
    inputs[0] = x;
    x = at.emit(step->name() + "/moved", step->op, inputs, step->attributes,
                step == selection ? x->type : step->output()->type);
  }
  x->dims = node.output()->dims;
  replace_uses(*node.output(), *x);
  return true;
}

}  // namespace

bool is_symmetric(const Node& node) {
  const Tensor* zero = node.constant(2);
  return is_qdq(node) && node.constant(1) != nullptr && node.get<int64_t>("block_size", 0) == 0 &&
         (node.input(2) == nullptr ||
          (zero != nullptr && zero->bytes().find_first_not_of('\0') == std::string_view::npos));
}

std::optional<Matrix> constant_matrix(const Value* value) {
  const Node* source = produced_by(value, "DequantizeLinear");
  if (source != nullptr && source->inputs().size() == 2 && source->constant(0) != nullptr &&
      source->constant(1) != nullptr && source->constant(0)->rank() == 2 &&
      source->get<int64_t>("block_size", 0) > 0 && source->get<int64_t>("axis", 1) % 2 == 0 &&
      !source->attributes.contains("output_dtype"))
    return Matrix{*source->constant(0), *source->constant(1),
                  source->get<int64_t>("block_size", 0)};
  if (source != nullptr && (!is_symmetric(*source) || source->attributes.contains("output_dtype")))
    return std::nullopt;
  const auto& elements = (source != nullptr ? source->input(0) : value)->constant;
  if (!elements || elements->rank() != 2) return std::nullopt;
  if (source == nullptr) return Matrix{*elements};
  const Tensor& scales = *source->constant(1);
  const int64_t columns = elements->shape()[1];
  if (scales.size() == 1)
    return Matrix{*elements, concatenate(std::vector(columns, scales.reshaped({1})))};
  if (source->get<int64_t>("axis", 1) % 2 == 0 || scales.shape() != Shape{columns})
    return std::nullopt;
  return Matrix{*elements, scales};
}

bool widen_4bit_weights(Model& model) {
  return rewrite(model, [](Node& node) {
    const Tensor* weights = node.is("DequantizeLinear") ? node.constant(0) : nullptr;
    if (weights == nullptr || (weights->type() != DType::Int4 && weights->type() != DType::UInt4) ||
        (node.input(2) != nullptr && node.constant(2) == nullptr))
      return false;
    for (const size_t i : {0, 2}) {
      if (node.input(i) != nullptr) set_constant(node, i, unpacked(*node.constant(i)));
    }
    return true;
  });
}

bool quantize_early(Model& model) {
  return rewrite(
      model, [](Node& node) { return move_before_concat(node) || move_before_selection(node); });
}

bool settle_quantization(Model& model) {
  return rewrite(model,
                 [](Node& node) { return fold_quantized_weights(node) || merge_twins(node); });
}

}  // namespace hone::compiler
