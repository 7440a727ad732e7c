// Follows the tokens' axis through the graph, supposing that padded tokens hold wrong values, and
// collects what it takes for none of those to reach an output.

#include <algorithm>

#include "hone/backends/cuda/rewrite/padding.hpp"
#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"

namespace hone::compiler {
namespace {

// Of a value that is wrong, though finite, at padded tokens. Its batch stays outermost.
struct Taint {
  enum class Keys {
    None,
    Wrong,  // scores: the last axis has tokens too
    Zero    // attention's weights, which are 0 at padded keys
  };

  int64_t axis = 0;
  Keys keys = Keys::None;
  std::vector<ScoreMask> masks;  // that the scores have had
};
using Keys = Taint::Keys;

int64_t count_before(const Shape& shape, int64_t axis) {
  return element_count(Shape(shape.begin(), shape.begin() + axis));
}

class TokenFlow {
 public:
  explicit TokenFlow(const ValueShapes& shapes) : shapes_(shapes) {}

  std::optional<TokenUses> follow(const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      if (node->bodies.empty() && visit(*node)) continue;
      log_debug("padding is not skipped, as the {} '{}' may read it", node->op, node->name());
      return std::nullopt;
    }
    if (!std::ranges::all_of(graph.outputs(), [&](const Value* x) { return settle(x); }) ||
        uses_.attentions.empty())
      return std::nullopt;
    return uses_;
  }

 private:
  const Shape& shape(const Value* x) const { return shapes_.at(x); }
  int64_t rank(const Value* x) const { return std::ssize(shape(x)); }
  const Taint* taint(const Value* x) const {
    const auto found = taints_.find(x);
    return found != taints_.end() ? &found->second : nullptr;
  }
  // Only such a value can tell which tokens are real, before any is computed.
  bool is_early(const Value* x) const {
    return x == nullptr || !uses_.downstream.contains(x->producer());
  }
  bool has_whole_batch(const Value* x) const { return shape(x)[0] == shape(uses_.first)[0]; }

  bool starts_tokens(const Node& node) {
    if (!node.is("MatMul") || !constant_matrix(node.input(1)) || rank(node.input(0)) != 3)
      return false;
    if (uses_.first == nullptr) uses_.first = node.input(0);
    return has_whole_batch(node.input(0)) && shape(node.input(0))[1] == shape(uses_.first)[1];
  }

  bool visit(const Node& node) {
    if (reads_shape_only(node)) return true;
    const auto& inputs = node.inputs();
    const bool is_tainted = std::ranges::any_of(inputs, [&](const Value* x) { return taint(x); });
    const bool starts = !is_tainted && starts_tokens(node);
    if (starts || !std::ranges::all_of(inputs, [&](const Value* x) { return is_early(x); }))
      uses_.downstream.insert(&node);
    if (starts) mark(node, {1});
    if (!is_tainted || reads_one_position(node)) return true;
    const auto result = pass(node);
    if (!result) return std::ranges::all_of(inputs, [&](const Value* x) { return settle(x); });
    mark(node, *result);
    return true;
  }

  void mark(const Node& node, const Taint& result) {
    uses_.tolerant.insert(&node);
    for (const Value* output : node.outputs()) {
      if (output != nullptr) taints_[output] = result;
    }
  }

  // Makes a value right everywhere, which it can be if a mask has just zeroed or replaced tokens.
  bool settle(const Value* x) {
    const Taint* own = taint(x);
    if (own == nullptr) return true;
    const Node& node = *x->producer();
    uses_.tolerant.erase(&node);
    if (node.is("Cast")) return settle(node.input(0));
    const bool keeps = !node.is("Where") || taint(node.input(2)) == nullptr;
    const bool selects = node.is("Where") && (keeps || taint(node.input(1)) == nullptr);
    Value* gate = node.input(selects || is_early(node.input(0)) ? 0 : 1);
    if ((!selects && !node.is("Mul")) || !is_early(gate) || gate->constant ||
        own->keys != Keys::None || own->axis == 0 || !has_whole_batch(x))
      return false;
    uses_.gates.push_back({gate, rank(x), own->axis, keeps});
    return true;
  }

  bool reads_one_position(const Node& node) {
    const Taint* own = taint(node.input(0));
    const Tensor* first = node.constant(1);
    if (own == nullptr || own->keys != Keys::None || !node.is_any({"Gather", "Slice"}) ||
        first == nullptr || first->size() != 1)
      return false;
    const int64_t axes = rank(node.input(0));
    const int64_t position = to_integers(*first)[0];
    const auto is = [&](size_t input, int64_t number) {
      return scalar_of(node.input(input)) == static_cast<float>(number);
    };
    const bool reads = node.is("Gather") ? (node.get<int64_t>("axis", 0) + axes) % axes == own->axis
                                         : is(2, position + 1) && is(3, own->axis) &&
                                               (node.input(4) == nullptr || is(4, 1));
    if (reads) uses_.positions.push_back(position);
    return reads;
  }

  std::optional<Taint> pass(const Node& node) {
    if (node.output() == nullptr) return std::nullopt;
    if (is_pointwise(node)) return pass_pointwise(node);
    if (node.is("MatMul")) return pass_matmul(node);
    if (node.is("Attention")) return pass_attention(node);
    const auto own = common_taint(node);
    if (!own || (!node.is("Concat") && !only_first_is_tainted(node))) return std::nullopt;
    const int64_t axes = rank(node.input(0));
    const auto mixed = mixed_axes(node, axes);
    if (own->keys == Keys::Wrong && node.is("Softmax") && mixed == Shape{axes - 1} &&
        hides_keys(own->masks, node.input(0)))
      return Taint{own->axis, Keys::Zero};
    if (own->keys != Keys::None) return std::nullopt;
    if (!mixed) return pass_movement(node, own->axis);
    const auto matters = [&](int64_t axis) { return axis == 0 || axis == own->axis; };
    return std::ranges::none_of(*mixed, matters) ? own : std::nullopt;
  }

  bool only_first_is_tainted(const Node& node) const {
    return std::ranges::none_of(std::span(node.inputs()).subspan(1),
                                [&](const Value* x) { return taint(x); });
  }

  // That of the tainted inputs, if they agree and none is broadcast to a higher rank.
  std::optional<Taint> common_taint(const Node& node) const {
    std::optional<Taint> common;
    for (const Value* input : node.inputs()) {
      const Taint* own = taint(input);
      if (own == nullptr) continue;
      if ((common && (common->axis != own->axis || common->keys != own->keys)) ||
          (is_pointwise(node) && rank(input) != rank(node.output())))
        return std::nullopt;
      common = *own;
    }
    return common;
  }

  std::optional<Taint> pass_pointwise(const Node& node) const {
    auto result = common_taint(node);
    if (!result || result->keys == Keys::None || node.is_any({"Cast", "Identity"})) return result;
    if (result->keys == Keys::Zero) {
      // PyTorch's attention replaces NaN weights with zeros.
      const bool stays =
          node.is("IsNaN") ||
          (node.is("Where") && scalar_of(node.input(1)) == 0.0F && taint(node.input(2)) != nullptr);
      return stays ? result : std::nullopt;
    }
    const auto early = [&](size_t i) { return is_early(node.input(i)); };
    if (node.is("Add") && early(0) != early(1)) {
      result->masks.push_back({node.input(early(0) ? 0 : 1)});
    } else if (node.is("Where") && early(0) && early(1) != early(2)) {
      result->masks.push_back({node.input(0), node.input(early(1) ? 1 : 2), early(2)});
    } else {
      result->masks.clear();
    }
    return result;
  }

  bool hides_keys(const std::vector<ScoreMask>& masks, const Value* scores) {
    if (masks.empty() || rank(scores) != 4 || !has_whole_batch(scores)) return false;
    uses_.attentions.push_back(masks);
    return true;
  }

  std::optional<Taint> pass_matmul(const Node& node) const {
    const Taint* a = taint(node.input(0));
    const Taint* b = taint(node.input(1));
    const int64_t last = rank(node.output()) - 1;
    if (a == nullptr || rank(node.input(0)) != last + 1 || a->axis == last) return std::nullopt;
    if (b == nullptr) return a->keys == Keys::None ? std::optional(*a) : std::nullopt;
    if (a->axis != last - 1 || b->keys != Keys::None || rank(node.input(1)) != last + 1)
      return std::nullopt;
    if (a->keys == Keys::None && b->axis == last) return Taint{a->axis, Keys::Wrong};
    if (a->keys == Keys::Zero && b->axis == last - 1) return Taint{a->axis};
    return std::nullopt;
  }

  // A causal query may see only keys that the mask hides, and then weighs those.
  std::optional<Taint> pass_attention(const Node& node) {
    auto own = common_taint(node);
    Value* mask = node.input(3);
    if (!own || own->keys != Keys::None || own->axis != rank(node.input(0)) - 2 ||
        mask == nullptr || !is_early(mask) || node.input(4) != nullptr ||
        node.outputs().size() > 1 || node.get<int64_t>("is_causal", 0) != 0 ||
        !has_whole_batch(node.input(0)) || rank(mask) == 0 ||
        shape(mask).back() != shape(uses_.first)[1])
      return std::nullopt;
    uses_.attentions.push_back({{mask}});
    return own;
  }

  std::optional<Taint> pass_movement(const Node& node, int64_t axis) const {
    const Shape& from = shape(node.input(0));
    const Shape& to = shape(node.output());
    if (node.is("Transpose")) {
      const Shape order = node.get("perm", Shape());
      if (order.empty() || order[0] != 0) return std::nullopt;
      return Taint{std::ranges::find(order, axis) - order.begin()};
    }
    if (node.is("Expand") && to.size() == from.size() && to[0] == from[0] && to[axis] == from[axis])
      return Taint{axis};
    if (node.is("Gather") && rank(node.input(1)) == 0) {
      const int64_t along = (node.get<int64_t>("axis", 0) + std::ssize(from)) % std::ssize(from);
      if (along != 0 && along != axis) return Taint{along < axis ? axis - 1 : axis};
    }
    for (int64_t i = 0; node.is_any({"Reshape", "Squeeze", "Unsqueeze"}) && i < std::ssize(to);
         ++i) {
      if (to[i] == from[axis] && count_before(to, i) == count_before(from, axis)) return Taint{i};
    }
    return std::nullopt;
  }

  const ValueShapes& shapes_;
  std::unordered_map<const Value*, Taint> taints_;
  TokenUses uses_;
};

}  // namespace

bool is_pointwise(const Node& node) {
  if (is_symmetric(node)) return node.constant(1)->size() == 1;
  return node.is_any({"Abs",       "Add",        "And",   "Cast",      "Clip",     "Div",
                      "Elu",       "Equal",      "Erf",   "Exp",       "Gelu",     "Greater",
                      "HardSwish", "Identity",   "IsNaN", "LeakyRelu", "Less",     "Max",
                      "Min",       "Mish",       "Mul",   "Neg",       "Not",      "Or",
                      "Pow",       "Reciprocal", "Relu",  "Sigmoid",   "Softplus", "Sqrt",
                      "Sub",       "Swish",      "Tanh",  "Where"});
}

std::optional<Shape> mixed_axes(const Node& node, int64_t rank) {
  const auto listed = [&](size_t input) {
    return node.constant(input) != nullptr ? to_integers(*node.constant(input))
                                           : node.get("axes", Shape());
  };
  Shape axes;
  if (node.is_any({"LayerNormalization", "RMSNormalization"})) {
    for (int64_t axis = (node.get<int64_t>("axis", -1) + rank) % rank; axis < rank; ++axis)
      axes.push_back(axis);
  } else if (node.is_any({"Softmax", "Concat", "Split"})) {
    axes = {node.get<int64_t>("axis", node.is("Softmax") ? -1 : 0)};
  } else if (node.is("Slice")) {
    axes = listed(3);
  } else if (node.domain.empty() && node.op.starts_with("Reduce") &&
             node.get<int64_t>("keepdims", 1) != 0) {
    axes = listed(1);
  }
  for (int64_t& axis : axes) axis = (axis + rank) % rank;
  return axes.empty() ? std::nullopt : std::optional(axes);
}

std::optional<TokenUses> find_token_uses(const Model& model, const ValueShapes& shapes) {
  return TokenFlow(shapes).follow(*model.graph);
}

}  // namespace hone::compiler
