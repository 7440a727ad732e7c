// The nodes that depend on tokens are written once more at the end of the graph. A mask may take
// its shape from one of them, so the originals stay for as long as a shape is read from them.

#include "hone/backends/cuda/rewrite/padding.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "hone/backends/cuda/lower/masks.hpp"
#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/expand/builder.hpp"

namespace hone::compiler {
namespace {

using expand::Builder;
using expand::Values;

// Builds the [batch, token] mask of the tokens that are read.
class RealTokens {
 public:
  explicit RealTokens(const Builder& b) : b_(b) {}

  Value* of(const TokenUses& uses) {
    Values all;
    std::vector<std::vector<ScoreMask>> seen;
    for (std::vector<ScoreMask> masks : uses.attentions) {
      for (ScoreMask& mask : masks) mask.tensor = unexpanded(mask.tensor);
      if (std::ranges::count(seen, masks) == 0) all.push_back(visible(seen.emplace_back(masks)));
    }
    for (const auto& [tensor, rank, axis, keeps] : uses.gates) {
      Value* gate = b_.cast(with_rank(unexpanded(tensor), rank), DType::Bool);
      all.push_back(any(keeps ? gate : b_("Not", {gate}), rank, axis));
    }
    Value* shape = b_("Shape", {uses.first}, {}, DType::Int64);
    Value* length = b_.slice(shape, 0, b_.list({1}), b_.list({2}));
    for (const int64_t position : uses.positions) {
      Value* place = b_.add(b_.list({position}), position < 0 ? length : nullptr);
      all.push_back(b_.cast(b_.compare("Equal", b_.positions(length), place), DType::Int32));
    }
    Value* sizes = b_.slice(shape, 0, b_.list({0}), b_.list({2}));
    return b_.cast(b_("Expand", {b_("Max", all), sizes}), DType::Bool);
  }

 private:
  // The same values without the axes that only repeat them. Each layer may expand one mask anew.
  Value* unexpanded(Value* x) {
    const Node* node = x->producer();
    if (node == nullptr || (!node->is("Expand") && !is_pointwise(*node))) return x;
    if (const auto found = unexpanded_.find(x); found != unexpanded_.end()) return found->second;
    if (node->is("Expand")) return unexpanded(node->input(0));
    Values inputs;
    for (Value* input : node->inputs()) inputs.push_back(input ? unexpanded(input) : nullptr);
    if (inputs == node->inputs()) return unexpanded_[x] = x;
    Value*& made = node->attributes.empty() || node->is("Cast")
                       ? alike_[{node->op, x->type, inputs}]
                       : unexpanded_[x];
    if (made == nullptr) made = b_(node->op, inputs, node->attributes, x->type);
    return unexpanded_[x] = made;
  }

  Value* with_rank(Value* x, int64_t rank) const {
    return b_("Expand", {x, b_.list(Shape(rank, 1))});
  }

  Value* any(Value* x, int64_t rank, int64_t axis) const {
    Shape others;
    for (int64_t i = 1; i < rank; ++i) {
      if (i != axis) others.push_back(i);
    }
    Value* numbers = b_.cast(x, DType::Int32);
    return others.empty() ? numbers : b_.reduce("ReduceMax", numbers, others, false);
  }

  // A query that the masks hide all keys from alike sees them all.
  Value* visible(const std::vector<ScoreMask>& masks) const {
    const auto real = [&](double x) { return b_.scalar(x, DType::Float32); };
    Value* bias = real(0);
    for (const auto& [tensor, fill, keeps] : masks) {
      if (tensor->type != DType::Bool) {
        bias = b_.add(bias, b_.cast(tensor, DType::Float32));
        continue;
      }
      Value* other = fill != nullptr ? b_.cast(fill, DType::Float32)
                                     : real(-std::numeric_limits<double>::infinity());
      bias = keeps ? b_.where(tensor, bias, other) : b_.where(tensor, other, bias);
    }
    bias = with_rank(bias, 4);
    Value* below = b_("Sub", {b_.reduce("ReduceMax", bias, {3}, true), bias});
    return any(b_("Not", {b_.compare("GreaterOrEqual", below, real(kHiddenBy))}), 4, 3);
  }

  const Builder& b_;
  std::unordered_map<const Value*, Value*> unexpanded_;
  std::map<std::tuple<std::string, DType, Values>, Value*> alike_;
};

class Packer {
 public:
  Packer(const Builder& b, const TokenUses& uses, const ValueShapes& shapes)
      : b_(b),
        uses_(uses),
        shapes_(shapes),
        tokens_(shapes.at(uses.first)),
        mask_(RealTokens(b).of(uses)),
        rows_(b(kRealRows, {mask_}, {}, DType::Int32)) {}

  Node& real_rows() const { return *rows_->producer(); }
  int64_t flops_per_token() const { return flops_; }

  void copy(Node& node) {
    const bool packs = works_on_rows(node) && is_worth_packing(node);
    Values inputs;
    for (Value* x : node.inputs())
      inputs.push_back(packs && has_tokens(x) ? packed(x) : unpacked(x));
    Graph& graph = node.graph();
    Node* twin = graph.add_node(node.name() + "/padded", node.op, inputs, &b_.node());
    Graph::swap_names(node, *twin);
    twin->domain = node.domain;
    twin->attributes = node.attributes;
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      const Value* old = node.output(i);
      if (old == nullptr) continue;
      Value* fresh = graph.add_value(old->name(), old->type);
      if (!packs) fresh->dims = old->dims;
      twin->set_output(i, fresh);
      (packs ? packed_ : unpacked_)[old] = fresh;
    }
    if (packs && node.is("MatMul")) flops_ += 2 * element_count(shapes_.at(node.input(1)));
  }

  Value* unpacked(Value* x) {
    if (const auto found = unpacked_.find(x); found != unpacked_.end()) return found->second;
    const auto rows = packed_.find(x);
    if (rows == packed_.end()) return x;
    Value* whole = b_(kUnpackRows, {rows->second, mask_});
    whole->dims = x->dims;
    return unpacked_[x] = whole;
  }

 private:
  Value* packed(Value* x) {
    if (const auto found = packed_.find(x); found != packed_.end()) return found->second;
    Value*& rows = gathered_[x];
    if (rows == nullptr) rows = b_(kPackRows, {unpacked(x), rows_, mask_});
    return rows;
  }

  bool has_tokens(const Value* x) const {
    const auto found = shapes_.find(x);
    return found != shapes_.end() && !x->constant && found->second.size() == 3 &&
           found->second[0] == tokens_[0] && found->second[1] == tokens_[1];
  }

  bool works_on_rows(const Node& node) const {
    if (!uses_.tolerant.contains(&node)) return false;
    if (node.is("MatMul")) return has_tokens(node.input(0)) && constant_matrix(node.input(1));
    const auto fits = [&](const Value* x) {
      return x == nullptr || has_tokens(x) || shapes_.at(x).size() <= 1;
    };
    return (is_pointwise(node) || (has_tokens(node.input(0)) && mixed_axes(node, 3) == Shape{2})) &&
           has_tokens(node.output()) && std::ranges::all_of(node.inputs(), fits);
  }

  // Q, K and V are unpacked together, before they are split.
  bool is_worth_packing(const Node& node) const {
    const auto stays_packed = [&](const Use& use) { return works_on_rows(*use.node); };
    const auto is_packed = [&](const Value* x) { return packed_.contains(x); };
    if (node.is("Split") && std::ranges::none_of(node.output()->uses(), stays_packed)) return false;
    return node.is("MatMul") || std::ranges::any_of(node.inputs(), is_packed);
  }

  const Builder& b_;
  const TokenUses& uses_;
  const ValueShapes& shapes_;
  Shape tokens_;
  Value* mask_;
  Value* rows_;
  // By the original: what is computed in either form, and the rows that are taken from a whole.
  std::unordered_map<const Value*, Value*> packed_, unpacked_, gathered_;
  int64_t flops_ = 0;
};

}  // namespace

const Node& pack_tokens(Model& model, const TokenUses& uses, const ValueShapes& shapes,
                        int64_t least_flops) {
  Graph& graph = *model.graph;
  const std::vector<Node*> nodes = graph.nodes();
  Node& end = *graph.add_node("tokens", "Identity", {});
  const Builder b(end, model.opset());
  Packer packer(b, uses, shapes);
  for (Node* node : nodes) {
    if (uses.downstream.contains(node)) packer.copy(*node);
  }
  packer.real_rows().attributes["least"] =
      least_flops / std::max<int64_t>(packer.flops_per_token(), 1);
  Values outputs = graph.outputs();
  for (Value*& output : outputs) {
    Value* fresh = packer.unpacked(output);
    if (fresh != output) Graph::swap_names(*output, *fresh);
    output = fresh;
  }
  graph.set_outputs(outputs);
  graph.erase(end);
  graph.remove_unused();
  return packer.real_rows();
}

}  // namespace hone::compiler
