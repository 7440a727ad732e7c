// Operators that come down to matmuls.

#include <algorithm>
#include <cmath>

#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/base/text.hpp"

namespace hone::compiler {
namespace {

Results gemm(const Op& op) {
  require(op[0]->rank() == 2 && op[1]->rank() == 2, "it needs two matrices");
  const ArrayPtr y = scaled(matmul(op.flag("transA") ? transpose(op[0]) : op[0],
                                   op.flag("transB") ? transpose(op[1]) : op[1], op.target),
                            op.real("alpha", 1));
  if (!op.optional(2) || op.real("beta", 1) == 0) return y;
  const ArrayPtr addend = scaled(op[2], op.real("beta", 1));
  const ArrayPtr fused = with_addend(y, addend, true);
  return fused ? fused : added(y, addend);
}

// An equation with one character for each axis; those of the ellipsis are digits.
struct Equation {
  explicit Equation(const Op& op) {
    std::string text = op.text("equation", "");
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    std::string rest = text.substr(0, arrow) + ",";
    size_t widest = 0;
    for (const ArrayPtr& input : op.inputs) {
      const std::string term = rest.substr(0, rest.find(','));
      rest.erase(0, term.size() + 1);
      const size_t hidden =
          term.find("...") != std::string::npos ? input->shape.size() + 3 - term.size() : 0;
      require(hidden <= kDigits.size(), "the equation does not fit the inputs");
      widest = std::max(widest, hidden);
      terms.push_back(spelled(term, hidden));
      require(terms.back().size() == input->shape.size(), "the equation does not fit the inputs");
      for (size_t i = 0; i < input->shape.size(); ++i) {
        Size& size = sizes.try_emplace(terms.back()[i], 1).first->second;
        size = broadcast_shape({size}, {input->shape[i]})[0];
      }
    }
    result = spelled(arrow != std::string::npos ? text.substr(arrow + 2) : "...", widest);
    for (const auto& [label, size] : sizes) {
      if (arrow == std::string::npos && std::ranges::count(text, label) == 1) result += label;
    }
    for (const char label : result)
      require(sizes.contains(label), "the result has an axis that no input has");
  }

  static std::string spelled(std::string term, size_t hidden) {
    const size_t dots = term.find("...");
    return dots == std::string::npos
               ? term
               : term.replace(dots, 3, kDigits.substr(kDigits.size() - hidden));
  }

  Sizes shape(const std::string& labels) const {
    Sizes found;
    for (const char label : labels) found.push_back(sizes.at(label));
    return found;
  }

  // `x`, whose axes are `own`, with the axes `wanted`.
  ArrayPtr arranged(const ArrayPtr& x, const std::string& own, const std::string& wanted) const {
    return view(x, shape(wanted), [=, from = x->shape](const Coordinates& at) {
      Coordinates source;
      for (size_t i = 0; i < own.size(); ++i)
        source.push_back(surely(from[i] == 1) ? 0 : at[wanted.find(own[i])]);
      return source;
    });
  }

  static constexpr std::string_view kDigits = "0123456789";
  std::vector<std::string> terms;
  std::string result;
  std::map<char, Size> sizes;
};

// From left to right, each pair as one batched matmul.
Results einsum(const Op& op) {
  const Equation equation(op);
  const auto has = [](const std::string& labels, char label) {
    return labels.find(label) != std::string::npos;
  };
  ArrayPtr x = op[0];
  std::string labels = equation.terms[0];
  for (size_t i = 1; i < op.inputs.size(); ++i) {
    std::string needed = equation.result;
    for (size_t later = i + 1; later < op.inputs.size(); ++later) needed += equation.terms[later];
    std::string batch;
    std::string rows;
    std::string columns;
    std::string summed;
    const std::string& other = equation.terms[i];
    for (const char label : labels + other) {
      std::string& group =
          !has(needed, label)
              ? summed
              : (!has(other, label) ? rows : (has(labels, label) ? batch : columns));
      if (!has(group, label)) group += label;
    }
    const auto matrices = [&](const ArrayPtr& y, const std::string& own, const std::string& a,
                              const std::string& b) {
      const auto count = [&](const std::string& group) {
        return element_count(equation.shape(group));
      };
      return reshape(equation.arranged(y, own, batch + a + b), {count(batch), count(a), count(b)});
    };
    x = matmul(matrices(x, labels, rows, summed), matrices(op[i], other, summed, columns),
               op.target);
    labels = batch + rows + columns;
    x = reshape(x, equation.shape(labels));
  }
  std::string all = equation.result;
  std::vector<size_t> summed;
  for (const char label : labels) {
    if (has(all, label)) continue;
    summed.push_back(all.size());
    all += label;
  }
  x = equation.arranged(x, labels, all);
  return reshape(summed.empty() ? x : cast_array(reduce(x, Reducer::Sum, summed), x->type),
                 equation.shape(equation.result));
}

// As [batch, head, token, feature].
ArrayPtr heads_of(const ArrayPtr& x, int64_t heads) {
  if (x->rank() == 4) return x;
  require(x->rank() == 3 && heads > 0, "it needs 4 axes, or 3 and the number of heads");
  return transpose(reshape(x, {x->shape[0], x->shape[1], heads, x->shape[2] / heads}),
                   {0, 2, 1, 3});
}

ArrayPtr masked(const ArrayPtr& scores, const ArrayPtr& allowed) {
  return chosen(allowed, scores, filled({}, lowest(scores->type), scores->type));
}

Results attention(const Op& op) {
  if (op.wants(3) || op.optional(6))
    throw unsupported("it gives its scores, or takes the lengths of its keys");
  const ArrayPtr q = heads_of(op[0], op.integer("q_num_heads", 0));
  ArrayPtr k = heads_of(op[1], op.integer("kv_num_heads", 0));
  ArrayPtr v = heads_of(op[2], op.integer("kv_num_heads", 0));
  const Size fresh = k->shape[2];
  if (op.optional(4)) {
    k = concat({heads_of(op[4], 0), k}, 2);
    v = concat({heads_of(op[5], 0), v}, 2);
  }
  require(k->shape[1] > 0 && q->shape[1] % k->shape[1] == 0 && v->shape[1] == k->shape[1],
          "the numbers of heads do not fit");
  const auto for_each_head = [&](const ArrayPtr& x) {
    return view(x, {x->shape[0], q->shape[1], x->shape[2], x->shape[3]},
                [sharing = q->shape[1] / x->shape[1]](Coordinates at) {
                  at[1] = at[1] / sharing;
                  return at;
                });
  };
  ArrayPtr scores =
      scaled(matmul(q, transpose(for_each_head(k))),
             op.real("scale", 1 / std::sqrt(static_cast<float>(q->shape[3].pinned()))));
  if (const double cap = op.real("softcap", 0); cap > 0)
    scores = map(scores->type, {scores},
                 [=](const Scalars& x) { return cap * call("tanh", {x[0] * (1 / cap)}); });
  if (ArrayPtr mask = op.optional(3)) {
    const bool boolean = mask->type == DType::Bool;
    Sizes pads(2 * mask->shape.size());
    if (!pads.empty() && mask->shape.back() != k->shape[2] && mask->shape.back() > 1)
      pads.back() = k->shape[2] - mask->shape.back();
    mask = pad(mask, pads, filled({}, lowest(mask->type), mask->type));
    scores = boolean ? masked(scores, mask) : added(scores, mask);
  }
  if (op.flag("is_causal")) {
    const Scalar past = number(k->shape[2] - fresh);
    const Sizes square = between(scores->shape, 2, 4);
    const ArrayPtr allowed = map(DType::Bool, {positions(square, 0), positions(square, 1)},
                                 [=](const Scalars& x) { return x[1] <= x[0] + past; });
    allowed->cheap = true;
    scores = masked(scores, allowed);
  }
  ArrayPtr y = matmul(cast_array(softmax(scores, 3, /*hidden_is_zero=*/true), v->type),
                      for_each_head(v), op.target);
  if (op[0]->rank() == 3)
    y = reshape(transpose(y, {0, 2, 1, 3}), {y->shape[0], y->shape[2], y->shape[1] * y->shape[3]});
  return Arrays{y, k, v};
}

}  // namespace

Rules contraction_rules() {
  return {{"Attention", attention},
          {"Einsum", einsum},
          {"Gemm", gemm},
          {"MatMul", [](const Op& op) { return matmul(op[0], op[1], op.target); }}};
}

}  // namespace hone::compiler
