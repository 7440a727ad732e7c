#include <numbers>

#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/graph/edit.hpp"

namespace hone::compiler {
namespace {

using X = const Scalar&;
using Unary = std::function<Scalar(X)>;

ArrayPtr each(const ArrayPtr& x, const Unary& f, DType type = DType::Undefined) {
  return map(type != DType::Undefined ? type : x->type, {x},
             [f](const Scalars& v) { return f(v[0]); });
}

Rule unary(const Unary& f) {
  return [f](const Op& op) { return each(op[0], f); };
}

Rule function(const char* name) {
  return unary([name](X x) { return call(name, {x}); });
}

// With the attributes and their defaults; `f` gets their values after the element.
Rule tunable(const char* first, float a, const char* second, float b,
             const std::function<Scalar(X, double, double)>& f) {
  return [=](const Op& op) {
    return each(op[0],
                [f, p = op.real(first, a), q = op.real(second, b)](X x) { return f(x, p, q); });
  };
}

Rule tunable(const char* name, float a, const std::function<Scalar(X, double)>& f) {
  return tunable(name, a, name, a, [f](X x, double p, double) { return f(x, p); });
}

// For any number of operands, from left to right.
Rule binary(const std::function<Scalar(X, X)>& f, DType type = DType::Undefined) {
  return [=](const Op& op) {
    return map(type != DType::Undefined ? type : op[0]->type, op.inputs, [f](const Scalars& v) {
      Scalar total = v[0];
      for (size_t i = 1; i < v.size(); ++i) total = f(total, v[i]);
      return total;
    });
  };
}

Rule test(const std::function<Scalar(X, X)>& f) { return binary(f, DType::Bool); }

Rule bitwise(const char* symbol) {
  return binary([symbol](X a, X b) { return infix(a, symbol, b); });
}

Scalar sigmoid(X x) { return call("sigmoid", {x}); }
Scalar hard_sigmoid(X x, double slope, double shift) { return clamp(x * slope + shift, 0, 1); }
Scalar softplus(X x) {
  return larger(x, 0) + call("log1p", {call("exp", {-call("magnitude", {x})})});
}
Scalar elu(X x, double alpha) { return select(x < 0, alpha * call("expm1", {x}), x); }

// The one value of `other`, if it is known and leaves the shape of `x` as it is.
std::optional<Number> scalar_beside(const ArrayPtr& x, const ArrayPtr& other) {
  return broadcasts_to(other->shape, x->shape) ? uniform_value(other) : std::nullopt;
}

Results add(const Op& op) {
  for (const size_t i : {0, 1}) {
    if (scalar_beside(op[i], op[1 - i]) == 0) return op[i];
  }
  return added(op[0], op[1]);
}

Results multiply(const Op& op) {
  for (const size_t i : {0, 1}) {
    if (const auto factor = scalar_beside(op[i], op[1 - i]); factor && is_float(op[i]->type))
      return scaled(op[i], static_cast<double>(*factor));
  }
  ArrayPtr result = binary([](X a, X b) { return a * b; })(op).arrays[0];
  result->multiplies = result->formula && is_float(result->type);
  return result;
}

ArrayPtr cast_to(const Op& op, DType type) {
  require_saturation(op, type);
  return cast_array(op[0], type);
}

Results divide(const Op& op) {
  const auto divisor = scalar_beside(op[0], op[1]);
  if (!divisor || !is_float(op[0]->type)) return binary([](X a, X b) { return a / b; })(op);
  ArrayPtr result = each(op[0], [d = static_cast<double>(*divisor)](X x) { return x / d; });
  if (result->formula) result->factor = static_cast<double>(1 / *divisor);
  return result;
}

Results power(const Op& op) {
  const Number exponent = scalar_beside(op[0], op[1]).value_or(0);
  if (exponent == 2 || exponent == 3)
    return each(op[0], [=](X x) { return exponent == 2 ? x * x : x * x * x; });
  const bool single = computed_as(op[0]->type) == DType::Float32;
  const bool whole = !is_float(op[0]->type) && !is_float(op[1]->type);
  return binary([=](X a, X b) {
    const DType type = single ? DType::Float32 : DType::Float64;
    const Scalar result = call("pow", {as(a, type), as(b, type)});
    // CUDA's pow may fall just short of a whole number.
    return whole ? select(b < 0, result, call("rint", {result})) : result;
  })(op);
}

Results modulo(const Op& op) {
  return binary([like_c = op.flag("fmod")](X a, X b) {
    const Scalar rest = call("modulo", {a, b});
    return like_c ? rest : select(equal(rest, 0) || equal(rest < 0, b < 0), rest, rest + b);
  })(op);
}

Results clip(const Op& op) {
  const DType type = op[0]->type;
  const ArrayPtr low = op.optional(1) ? op[1] : filled({}, lowest(type), type);
  const ArrayPtr high = op.optional(2) ? op[2] : filled({}, highest(type), type);
  if (const auto a = uniform_value(low), b = uniform_value(high); a && b)
    return each(op[0], [=](X x) { return clamp(x, {*a, type}, {*b, type}); });
  return map(type, {op[0], low, high}, [](const Scalars& v) { return clamp(v[0], v[1], v[2]); });
}

Results where(const Op& op) {
  if (const auto condition = uniform_value(op[0])) {
    const Sizes shape = broadcast_shape(op[0]->shape, broadcast_shape(op[1]->shape, op[2]->shape));
    return expand(op[*condition != 0 ? 1 : 2], shape);
  }
  ArrayPtr result = chosen(op[0], op[1], op[2]);
  // PyTorch guards its attention so against rows that are wholly masked.
  const Node* check = produced_by(op.node.input(0), "IsNaN");
  if (check != nullptr && check->input(0) == op.node.input(2) && op[2]->logits &&
      scalar_beside(op[2], op[1]) == 0) {
    result->logits = op[2]->logits;
    result->zeroes_nan = true;
  }
  return result;
}

Results gelu(const Op& op) {
  if (op.text("approximate", "none") == "tanh") {
    const double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return each(op[0], [=](X x) { return x * sigmoid(x * (slope + slope * 0.044715 * x * x)); });
  }
  if (is_half(op[0]->type)) return each(op[0], [](X x) { return call("quick_gelu", {x}); });
  return each(op[0],
              [](X x) { return 0.5 * x * (1 + call("erf", {x * (1 / std::numbers::sqrt2)})); });
}

Results is_infinite(const Op& op) {
  const Scalar above(op.flag("detect_positive", true) ? 1 : 0, DType::Bool);
  const Scalar below(op.flag("detect_negative", true) ? 1 : 0, DType::Bool);
  return each(
      op[0],
      [=](X x) {
        return (above && equal(x, highest(x.type))) || (below && equal(x, lowest(x.type)));
      },
      DType::Bool);
}

Results mean(const Op& op) {
  return scaled(binary([](X a, X b) { return a + b; })(op).arrays[0],
                1.0 / static_cast<double>(op.inputs.size()));
}

}  // namespace

ArrayPtr scaled(const ArrayPtr& x, double factor) {
  if (factor == 1) return x;
  ArrayPtr result = each(x, [=](X value) { return value * factor; });
  if (result->formula) result->factor = factor;
  return result;
}

// A 16-bit sum is rounded even inside a kernel: a mask relies on swallowing the score.
ArrayPtr added(const ArrayPtr& a, const ArrayPtr& b) {
  ArrayPtr result = map(a->type, {a, b},
                        [type = a->type](const Scalars& v) { return convert(v[0] + v[1], type); });
  result->adds = result->formula != nullptr;
  return result;
}

ArrayPtr chosen(const ArrayPtr& condition, const ArrayPtr& yes, const ArrayPtr& no) {
  ArrayPtr result = map(yes->type, {condition, yes, no},
                        [](const Scalars& v) { return select(v[0], v[1], v[2]); });
  result->selects = result->formula != nullptr;
  return result;
}

Rules pointwise_rules() {
  return {
      {"Abs", function("magnitude")},
      {"Acos", function("acos")},
      {"Acosh", function("acosh")},
      {"Add", add},
      {"And", test([](X a, X b) { return a && b; })},
      {"Asin", function("asin")},
      {"Asinh", function("asinh")},
      {"Atan", function("atan")},
      {"Atanh", function("atanh")},
      {"BitShift",
       [](const Op& op) { return bitwise(op.text("direction", "") == "LEFT" ? "<<" : ">>")(op); }},
      {"BitwiseAnd", bitwise("&")},
      {"BitwiseNot", unary([](X x) { return infix(x, "^", -1); })},
      {"BitwiseOr", bitwise("|")},
      {"BitwiseXor", bitwise("^")},
      {"Cast", [](const Op& op) { return cast_to(op, static_cast<DType>(op.integer("to", 0))); }},
      {"CastLike", [](const Op& op) { return cast_to(op, op[1]->type); }},
      {"Ceil", function("ceil")},
      {"Celu", tunable("alpha", 1, [](X x, double a) { return a * elu(x / a, 1); })},
      {"Clip", clip},
      {"Cos", function("cos")},
      {"Cosh", function("cosh")},
      {"Div", divide},
      {"Elu", tunable("alpha", 1, elu)},
      {"Equal", test(equal)},
      {"Erf", function("erf")},
      {"Exp", function("exp")},
      {"Floor", function("floor")},
      {"Gelu", gelu},
      {"Greater", test([](X a, X b) { return b < a; })},
      {"GreaterOrEqual", test([](X a, X b) { return b <= a; })},
      {"HardSigmoid", tunable("alpha", 0.2F, "beta", 0.5F, hard_sigmoid)},
      {"HardSwish", unary([](X x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); })},
      {"IsInf", is_infinite},
      {"IsNaN", [](const Op& op) { return each(op[0], is_nan, DType::Bool); }},
      {"LeakyRelu", tunable("alpha", 0.01F, [](X x, double a) { return select(x < 0, x * a, x); })},
      {"Less", test([](X a, X b) { return a < b; })},
      {"LessOrEqual", test([](X a, X b) { return a <= b; })},
      {"Log", function("log")},
      {"Max", binary(larger)},
      {"Mean", mean},
      {"Min", binary(smaller)},
      {"Mish", unary([](X x) { return x * call("tanh", {softplus(x)}); })},
      {"Mod", modulo},
      {"Mul", multiply},
      {"Neg", unary([](X x) { return -x; })},
      {"Not", unary([](X x) { return !x; })},
      {"Or", test([](X a, X b) { return a || b; })},
      {"PRelu", binary([](X x, X slope) { return select(x < 0, x * slope, x); })},
      {"Pow", power},
      {"Reciprocal", unary([](X x) { return 1 / x; })},
      {"Relu", unary([](X x) { return larger(x, 0); })},
      {"Round", function("rint")},
      {"Selu", tunable("alpha", 1.67326319F, "gamma", 1.05070102F,
                       [](X x, double a, double g) { return g * elu(x, a); })},
      {"Shrink", tunable("lambd", 0.5F, "bias", 0,
                         [](X x, double l, double b) {
                           return select(x < -l, x + b, select(l < x, x - b, 0));
                         })},
      {"Sigmoid", unary(sigmoid)},
      {"Sign", unary([](X x) { return select(x < 0, -1, select(0 < x, 1, x)); })},
      {"Sin", function("sin")},
      {"Sinh", function("sinh")},
      {"Softplus", unary(softplus)},
      {"Softsign", unary([](X x) { return x / (1 + call("magnitude", {x})); })},
      {"Sqrt", function("sqrt")},
      {"Sub", binary([](X a, X b) { return a - b; })},
      {"Sum", binary([](X a, X b) { return a + b; })},
      {"Swish", tunable("alpha", 1, [](X x, double a) { return x * sigmoid(x * a); })},
      {"Tan", function("tan")},
      {"Tanh", function("tanh")},
      {"ThresholdedRelu", tunable("alpha", 1, [](X x, double a) { return select(a < x, x, 0); })},
      {"Where", where},
      {"Xor", test([](X a, X b) { return !equal(a, b); })},
  };
}

}  // namespace hone::compiler
