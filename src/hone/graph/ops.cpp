#include "hone/graph/ops.hpp"

#include <algorithm>

#include "hone/base/text.hpp"

namespace hone {
namespace {

std::optional<Shape> shape_of(const Value* value) {
  return value != nullptr ? fixed_shape(value->dims) : std::nullopt;
}

double contraction(const Shape& shape, size_t first = 0) {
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
  double steps = contraction(a);
  for (size_t i = 0; i < second.size(); ++i) {
    if (terms[0].find(second[i]) != std::string_view::npos || second[i] == '.') continue;
    const size_t axis =
        dots != std::string_view::npos && i > dots ? b.size() - (second.size() - i) : i;
    if (axis < b.size()) steps *= static_cast<double>(b[axis]);
  }
  return steps;
}

// The product of the sizes of the indices that the result lacks.
std::optional<int64_t> einsum_length(const Node& node) {
  std::string equation = node.get<std::string>("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string_view left = std::string_view(equation).substr(0, arrow);
  const std::vector<std::string_view> terms = split(left, ",");
  std::map<char, int64_t> summed;
  for (size_t t = 0; t < std::min(terms.size(), node.inputs().size()); ++t) {
    const Dims dims = node.input(t)->dims.value_or(Dims());
    for (size_t i = 0; i < terms[t].size(); ++i) {
      const char index = terms[t][i];
      const bool kept = arrow == std::string::npos
                            ? std::ranges::count(left, index) == 1
                            : equation.find(index, arrow) != std::string::npos;
      if (index == '.' || kept) continue;
      const size_t axis = i > terms[t].find("...") ? dims.size() - (terms[t].size() - i) : i;
      int64_t& size = summed.try_emplace(index, -1).first->second;
      if (axis < dims.size()) size = std::max(size, dims[axis].size);
    }
  }
  int64_t length = 1;
  for (const auto& [index, size] : summed) {
    if (size < 0) return std::nullopt;
    length *= size;
  }
  return length;
}

bool is_weight(const Value* value) {
  const Node* source = value != nullptr ? value->producer() : nullptr;
  if (source != nullptr && source->is_any({"Transpose", "Cast", "Identity", "DequantizeLinear"}))
    return is_weight(source->input(0));
  return value != nullptr && value->constant;
}

}  // namespace

std::optional<int64_t> summed_length(const Node& contraction) {
  if (contraction.is("Einsum")) return einsum_length(contraction);
  const auto size_at = [&](size_t input, size_t from_end) -> std::optional<int64_t> {
    const Dims dims = contraction.input(input)->dims.value_or(Dims());
    if (dims.empty()) return std::nullopt;
    const Dim& dim = dims[dims.size() - std::min(from_end, dims.size())];
    return dim.fixed() ? std::optional(dim.size) : std::nullopt;
  };
  if (contraction.is_any({"MatMul", "Gemm"})) {
    const auto first = size_at(0, contraction.get<int64_t>("transA", 0) != 0 ? 2 : 1);
    return first ? first : size_at(1, contraction.get<int64_t>("transB", 0) != 0 ? 1 : 2);
  }
  const auto filters = contraction.is("Conv") ? shape_of(contraction.input(1)) : std::nullopt;
  if (!filters || filters->empty()) return std::nullopt;
  return element_count(Shape(filters->begin() + 1, filters->end()));
}

bool is_head(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr || node->inputs().empty()) return false;
  if (node->is_any({"Softmax", "LogSoftmax"})) {
    const int64_t axis = node->get<int64_t>("axis", -1);
    return axis == -1 || (value.dims && axis + 1 == std::ssize(*value.dims));
  }
  if (node->is_any({"MatMul", "Gemm"}) || node->op == "MatMulNBits")
    return is_weight(node->input(1));
  if (node->is_any({"Add", "Sub", "Mul", "Div"})) {
    const size_t other = is_weight(node->input(0)) ? 1 : 0;
    return is_weight(node->input(1 - other)) && is_head(*node->input(other));
  }
  // Exporters flatten the rows for a Gemm, and restore them after it.
  const auto last = [](const Value& v) {
    return v.dims && !v.dims->empty() ? v.dims->back().size : -1;
  };
  const bool keeps_rows = node->is("Reshape") && last(value) == last(*node->input(0));
  return (keeps_rows || node->is_any({"Cast", "Identity"})) && is_head(*node->input(0));
}

bool is_contraction(const Node& node) {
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
  if (!is_contraction(node)) return 0;
  const auto a = shape_of(node.input(0));
  const auto b = shape_of(node.input(1));
  if (!a || !b || a->empty() || b->empty()) return std::nullopt;
  if (node.is_any({"LSTM", "GRU", "RNN"})) {
    const auto recurrent = shape_of(node.input(2));
    if (!recurrent) return std::nullopt;
    return 2 * contraction(*a) / static_cast<double>(a->back()) *
           (contraction(*b) + contraction(*recurrent));
  }
  if (node.is("Einsum")) return 2 * einsum_steps(node.get<std::string>("equation", ""), *a, *b);
  if (node.is("ConvTranspose")) return 2 * contraction(*a) * contraction(*b, 1);
  const auto out = shape_of(node.output());
  if (!out) return std::nullopt;
  if (node.is_any({"Conv", "DeformConv"})) return 2 * contraction(*out) * contraction(*b, 1);
  if (node.is("Attention")) {
    const double keys = b->size() < 2 ? 0 : static_cast<double>((*b)[b->size() - 2]);
    return 2 * keys * (contraction(*a) + contraction(*out));
  }
  const bool transposed = node.get<int64_t>("transA", 0) != 0;
  return 2 * contraction(*out) * static_cast<double>(transposed ? a->front() : a->back());
}

bool has_quantization(const Model& model) {
  return std::ranges::any_of(model.graph->all_nodes(), [](const Node* node) {
    return is_one_of(node->op,
                     {"DequantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul"});
  });
}

bool has_narrow_float_quantization(const Model& model) {
  return std::ranges::any_of(model.graph->all_nodes(), [](const Node* node) {
    if (!node->is_any({"QuantizeLinear", "DequantizeLinear"})) return false;
    const Value* quantized = node->is("QuantizeLinear") ? node->output() : node->input(0);
    return quantized == nullptr || !is_integer(quantized->type) || is_half(node->input(1)->type);
  });
}

}  // namespace hone
