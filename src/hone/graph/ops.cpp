#include "hone/graph/ops.hpp"

#include <algorithm>

#include "hone/base/text.hpp"

namespace hone {
namespace {

std::optional<Shape> shape_of(const Value* value) {
  return value != nullptr ? fixed_shape(value->dims) : std::nullopt;
}

double product(const Shape& shape, size_t first = 0) {
  double count = 1;
  for (size_t i = first; i < shape.size(); ++i) count *= static_cast<double>(shape[i]);
  return count;
}

// One multiply-add for every combination of the equation's indices.
double einsum_steps(const std::string& equation, const Shape& a, const Shape& b) {
  const auto terms = split(std::string_view(equation).substr(0, equation.find('-')), ",");
  if (terms.size() != 2) return 0;
  const std::string_view second = trim(terms[1]);
  const size_t dots = second.find("...");
  double steps = product(a);
  for (size_t i = 0; i < second.size(); ++i) {
    if (terms[0].find(second[i]) != std::string_view::npos || second[i] == '.') continue;
    const size_t axis =
        dots != std::string_view::npos && i > dots ? b.size() - (second.size() - i) : i;
    if (axis < b.size()) steps *= static_cast<double>(b[axis]);
  }
  return steps;
}

}  // namespace

bool is_product(const Node& node) {
  return node.is_any({"Conv", "ConvTranspose", "DeformConv", "Gemm", "MatMul", "Einsum",
                      "Attention", "LSTM", "GRU", "RNN"});
}

bool is_movement(const Node& node) {
  return node.is_any({"Identity",       "Reshape",      "Flatten", "Squeeze",  "Unsqueeze",
                      "Transpose",      "Concat",       "Split",   "Slice",    "Gather",
                      "GatherElements", "GatherND",     "Expand",  "Tile",     "Pad",
                      "DepthToSpace",   "SpaceToDepth", "Trilu",   "Compress", "ReverseSequence"});
}

bool reads_shape_only(const Node& node) { return node.is_any({"Shape", "Size"}); }

std::unordered_set<const Value*> data_dependent_values(const Graph& graph) {
  std::unordered_set<const Value*> data(graph.inputs().begin(), graph.inputs().end());
  const auto is_data = [&](const Value* value) { return data.contains(value); };
  for (const Node* node : graph.nodes()) {
    if (reads_shape_only(*node) || std::ranges::none_of(node->inputs(), is_data)) continue;
    for (const Value* output : node->outputs()) {
      // Such a node takes only the type of its second input.
      if (output != nullptr && (!node->is("CastLike") || is_data(node->input(0))))
        data.insert(output);
    }
  }
  return data;
}

bool is_random(const Node& node) {
  return node.is_any({"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
                      "Bernoulli", "Multinomial", "Dropout"});
}

bool is_bounded(const Node& node) {
  return node.is_any({"Sigmoid", "HardSigmoid", "Tanh", "Erf", "Softsign", "Sin", "Cos", "Atan",
                      "Sign", "Softmax", "Hardmax", "Log", "ReduceLogSum", "LayerNormalization",
                      "RMSNormalization", "InstanceNormalization", "GroupNormalization",
                      "LpNormalization", "MeanVarianceNormalization"});
}

std::pair<int64_t, int64_t> yielded_axes(const Node& shape, int64_t rank) {
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(shape.get<int64_t>("start", 0));
  return {start, std::max(start, bound(shape.get("end", rank)))};
}

size_t count_parameters(const Node& node) {
  size_t count = 0;
  for (const Value* input : node.inputs())
    count += input != nullptr && input->constant ? input->constant->size() : 0;
  return count;
}

std::optional<double> count_flops(const Node& node) {
  if (!is_product(node)) return 0;
  const auto a = shape_of(node.input(0));
  const auto b = shape_of(node.input(1));
  if (!a || !b || a->empty() || b->empty()) return std::nullopt;
  if (node.is_any({"LSTM", "GRU", "RNN"})) {
    const auto recurrent = shape_of(node.input(2));
    if (!recurrent) return std::nullopt;
    return 2 * product(*a) / static_cast<double>(a->back()) * (product(*b) + product(*recurrent));
  }
  if (node.is("Einsum")) return 2 * einsum_steps(node.get<std::string>("equation", ""), *a, *b);
  if (node.is("ConvTranspose")) return 2 * product(*a) * product(*b, 1);
  const auto out = shape_of(node.output());
  if (!out) return std::nullopt;
  if (node.is_any({"Conv", "DeformConv"})) return 2 * product(*out) * product(*b, 1);
  if (node.is("Attention")) {
    const double keys = b->size() < 2 ? 0 : static_cast<double>((*b)[b->size() - 2]);
    return 2 * keys * (product(*a) + product(*out));
  }
  const bool transposed = node.get<int64_t>("transA", 0) != 0;
  return 2 * product(*out) * static_cast<double>(transposed ? a->front() : a->back());
}

}  // namespace hone
