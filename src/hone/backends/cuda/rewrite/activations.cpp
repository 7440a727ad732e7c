#include <algorithm>
#include <cmath>
#include <numbers>

#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"

namespace hone::compiler {
namespace {

// Conversion may have kept a part of the pattern in FP32.
Value* uncast(Value* value) {
  const Node* cast = produced_by(value, "Cast");
  return cast != nullptr && is_float(cast->input(0)->type) && is_float(value->type)
             ? uncast(cast->input(0))
             : value;
}

// Constants have been rounded to the tensor's type.
bool near(double value, double wanted, DType type) {
  const double step =
      type == DType::BFloat16 ? 0x1p-8 : (type == DType::Float16 ? 0x1p-11 : 0x1p-20);
  return std::abs(value - wanted) <= step * std::abs(wanted);
}

std::optional<float> lone_scalar(const Value* value) {
  return value->constant && value->constant->rank() == 0 ? scalar_of(value) : std::nullopt;
}

// A value as a number times other values, however the multiplications nest. `x` is not opened.
struct Factors {
  Factors(Value* value, const Value* x) { add(value, x); }

  void add(Value* value, const Value* x) {
    value = uncast(value);
    const Node* node = value != x && ++visited < 16 ? value->producer() : nullptr;
    const float second = node != nullptr && node->is_any({"Div", "Pow"})
                             ? lone_scalar(node->input(1)).value_or(0)
                             : 0;
    if (const auto scalar = lone_scalar(value)) {
      number *= *scalar;
    } else if (node != nullptr && node->is("Mul")) {
      add(node->input(0), x);
      add(node->input(1), x);
    } else if (second != 0 && node->is("Div")) {
      add(node->input(0), x);
      number /= second;
    } else if (second == 3) {
      for (int i = 0; i < 3; ++i) add(node->input(0), x);
    } else if (value == x) {
      ++power;
    } else {
      others.push_back(value);
    }
  }

  double number = 1;
  int power = 0;  // of x
  std::vector<Value*> others;
  int visited = 0;
};

struct Match {
  std::string op;
  Attributes attributes = {};
  double factor = 1;  // of the operator's result
};

class Matcher {
 public:
  Matcher(Value* x, DType type) : x_(x), type_(type) {}

  // Nothing unless `result` is an activation of x.
  std::optional<Match> match(Value* result) const {
    const Factors top(result, x_);
    if (top.power != 1 || top.others.size() != 1) return std::nullopt;
    if (const Node* gate = top.others[0]->producer(); top.number == 1 && gate != nullptr) {
      if (gate->is("Sigmoid")) {
        const Factors slope(gate->input(0), x_);
        if (slope.power == 1 && slope.others.empty())
          return Match{"Swish", {{"alpha", static_cast<float>(slope.number)}}};
      }
      if (gate->is("HardSigmoid") && uncast(gate->input(0)) == x_ &&
          gate->get("beta", 0.5F) == 0.5F &&
          near(gate->get("alpha", 0.2F), 1.0 / 6, DType::Float32))
        return Match{"HardSwish"};
    }
    const Node* curve = plus_one(top.others[0]);
    if (curve != nullptr && curve->is("Erf") &&
        is_multiple(curve->input(0), 1 / std::numbers::sqrt2, 1))
      return Match{"Gelu", {}, 2 * top.number};
    if (curve != nullptr && curve->is("Tanh") && is_cubic(curve->input(0)))
      return Match{"Gelu", {{"approximate", std::string("tanh")}}, 2 * top.number};
    return std::nullopt;
  }

 private:
  static const Node* plus_one(const Value* value) {
    const Node* add = produced_by(value, "Add");
    for (size_t i = 0; add != nullptr && i < 2; ++i) {
      if (lone_scalar(add->input(i)) == 1.0F) return uncast(add->input(1 - i))->producer();
    }
    return nullptr;
  }

  bool is_multiple(Value* value, double number, int power) const {
    const Factors factors(value, x_);
    return factors.others.empty() && factors.power == power && near(factors.number, number, type_);
  }

  // sqrt(2 / pi) (x + 0.044715 x^3)
  bool is_cubic(Value* value) const {
    const Factors outer(value, x_);
    const Node* add = outer.others.size() == 1 ? produced_by(outer.others[0], "Add") : nullptr;
    if (add == nullptr || outer.power > 1 ||
        !near(outer.number, std::numbers::sqrt2 * std::numbers::inv_sqrtpi, type_))
      return false;
    const auto ordered = [&](size_t i) {
      return is_multiple(add->input(i), 1, 1 - outer.power) &&
             is_multiple(add->input(1 - i), 0.044715, 3 - outer.power);
    };
    return ordered(0) || ordered(1);
  }

  Value* x_;
  DType type_;
};

// The factors of a multiplication, down to a few nodes: one of these is the x of any activation.
void collect_operands(Value* value, int reach, std::vector<Value*>& found) {
  value = uncast(value);
  found.push_back(value);
  const Node* node = produced_by(value, "Mul");
  for (size_t i = 0; node != nullptr && reach > 0 && i < 2; ++i)
    collect_operands(node->input(i), reach - 1, found);
}

bool fuse(Node& node, bool any_factor) {
  if (!node.is("Mul") || !is_float(node.output()->type)) return false;
  std::vector<Value*> candidates;
  for (Value* input : node.inputs()) collect_operands(input, 1, candidates);
  const DType type = node.output()->type;
  for (Value* x : candidates) {
    const auto found = Matcher(x, is_half(x->type) ? x->type : type).match(node.output());
    if (!found || (found->factor != 1 && !any_factor)) continue;
    const Cursor at = Cursor::before(node);
    node.set_input(0, x->type == type ? x : at.cast(x, type));
    if (found->factor == 1) {
      node.set_input(1, nullptr);
      node.op = found->op, node.attributes = found->attributes;
      return true;
    }
    const Tensor factor = cast(Tensor::floats({}, {static_cast<float>(found->factor)}), type);
    node.set_input(0,
                   at.emit(node.name() + "/gelu", found->op, {node.input(0)}, found->attributes));
    node.set_input(1, at.constant(node.name() + "/factor", factor));
    return true;
  }
  return false;
}

}  // namespace

// Whole patterns first. What is left is GELU whose half has gone into a factor for each channel.
bool fuse_activations(Model& model) {
  const bool whole = rewrite(model, [](Node& node) { return fuse(node, false); });
  model.graph->remove_unused();
  return rewrite(model, [](Node& node) { return fuse(node, true); }) || whole;
}

size_t approximate_gelu(Model& model) {
  size_t count = 0;
  for (Node* node : model.graph->all_nodes()) {
    if (!node->is("Gelu") || !is_half(node->input(0)->type) ||
        node->get<std::string>("approximate", "none") == "tanh")
      continue;
    node->attributes["approximate"] = std::string("tanh");
    ++count;
  }
  return count;
}

}  // namespace hone::compiler
