#include "hone/data/seeded.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_set>

#include "hone/base/convert.hpp"
#include "hone/base/random.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/ops.hpp"

namespace hone {
namespace {

using Kind = Domain::Kind;

// The places where an input's values arrive, however they were moved or cast on the way.
std::vector<Use> arrivals(const Value& input) {
  std::vector<Use> found;
  std::unordered_set<const Value*> seen;
  for (std::vector<const Value*> pending{&input}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use use : value->uses()) {
      const bool carried =
          use.node->is_any({"Cast", "Concat"}) || (is_movement(*use.node) && use.index == 0);
      if (!carried) found.push_back(use);
      for (const Value* output : use.node->outputs()) {
        if (carried && output != nullptr && seen.insert(output).second) pending.push_back(output);
      }
    }
  }
  return found;
}

std::optional<int64_t> table_size(const Use& use) {
  if (!use.node->is_any({"Gather", "GatherElements", "ScatterElements"}) || use.index != 1)
    return std::nullopt;
  const auto& dims = use.node->input(0)->dims;
  if (!dims || dims->empty()) return std::nullopt;
  const int64_t axis = use.node->get<int64_t>("axis", 0);
  const Dim& dim = (*dims)[(axis + std::ssize(*dims)) % dims->size()];
  return dim.fixed() ? std::optional(dim.size) : std::nullopt;
}

Domain by_type_and_name(const TensorSpec& input) {
  const std::string name = lowercase(input.name);
  const bool scalar = input.dims && input.dims->empty();
  if (contains_any(name, {"mask"}) && !scalar) return {Kind::Mask};
  if (is_float(input.type)) return scalar ? Domain{Kind::Uniform, 0.5, 1.5} : Domain{};
  if (input.type == DType::UInt8) return {Kind::Uniform, 0, 256};
  if (input.type == DType::Int8) return {Kind::Uniform, -128, 128};
  // With nothing known, only 0 and 1 are sure to be valid ids.
  return {Kind::Uniform, 0, 2};
}

Domain infer_domain(const Value& input) {
  Domain domain = by_type_and_name(input.spec());
  std::optional<int64_t> rows;
  for (const Use& use : arrivals(input)) {
    if (const auto size = table_size(use)) rows = std::min(*size, rows.value_or(*size));
    if (use.node->is("Resize") && use.index >= 2)
      return use.index == 3 ? Domain{Kind::Whole, 8, 64} : Domain{Kind::Uniform, 1, 2};
    if (use.node->is_any({"BlackmanWindow", "HammingWindow", "HannWindow"}))
      return {Kind::Whole, 8, 64};
    if (use.node->is("OneHot") && use.index < 2)
      return use.index == 0 ? Domain{Kind::Whole, 0, 2} : Domain{Kind::Whole, 2, 8};
    const bool divisor = use.node->is_any({"Div", "Mod"}) && use.index == 1;
    const bool length =
        use.index > 0 && use.node->is_any({"TopK", "Range", "Tile", "Expand", "Col2Im"});
    if (domain.kind != Kind::Mask &&
        (divisor || length || use.node->is_any({"Log", "Sqrt", "Reciprocal"}))) {
      domain = is_float(input.type) ? Domain{Kind::Uniform, 0.5, 1.5} : Domain{Kind::Uniform, 1, 3};
    }
  }
  return rows && domain.kind != Kind::Mask ? Domain{Kind::Uniform, 0, static_cast<double>(*rows)}
                                           : domain;
}

void fill_mask(std::span<double> values, size_t length, Random& random) {
  for (size_t start = 0; start < values.size(); start += length) {
    const size_t kept = length - random.below((length + 1) / 2);
    for (size_t i = 0; i < length; ++i) values[start + i] = i < kept ? 1 : 0;
  }
}

bool is_parameter(const Node& node, size_t index) {
  if (index == 0) return node.is_any({"ConstantOfShape", "Range"});
  // Places that repeat leave the result of a scatter open.
  if (node.is_any({"Scatter", "ScatterElements", "ScatterND"})) return index == 1;
  return !node.is_any({"Gather",
                       "GatherElements",
                       "GatherND",
                       "Add",
                       "Sub",
                       "Mul",
                       "Pow",
                       "Min",
                       "Max",
                       "Clip",
                       "Equal",
                       "Less",
                       "LessOrEqual",
                       "Greater",
                       "GreaterOrEqual",
                       "Where",
                       "Concat",
                       "MatMul",
                       "Einsum",
                       "BitwiseAnd",
                       "BitwiseOr",
                       "BitwiseXor",
                       "CastLike"});
}

}  // namespace

const Node* steered_by_inputs(const Model& model) {
  const auto data = data_dependent_values(*model.graph);
  for (const Node* node : model.graph->nodes()) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (!data.contains(node->input(i))) continue;
      const DType type = node->input(i)->type;
      const bool counts =
          is_integer(type) && (bit_width(type) > 16 || node->is_any({"Div", "Mod"}));
      if (counts && is_parameter(*node, i)) return node;
    }
  }
  return nullptr;
}

Domains infer_domains(const Model& model) {
  Domains domains;
  for (const Value* input : model.graph->inputs()) domains[input->name()] = infer_domain(*input);
  return domains;
}

TensorMap seeded_inputs(const std::vector<TensorSpec>& inputs, const ShapeMap& shapes,
                        const Domains& domains, uint64_t seed) {
  Random random(seed);
  TensorMap tensors;
  for (const TensorSpec& input : inputs) {
    const Domain domain =
        domains.contains(input.name) ? domains.at(input.name) : by_type_and_name(input);
    Tensor tensor(DType::Float64, shapes.at(input.name));
    if (domain.kind == Kind::Mask) {
      fill_mask(tensor.writable<double>(), tensor.rank() > 0 ? tensor.shape().back() : 1, random);
    } else {
      for (double& value : tensor.writable<double>()) {
        value = domain.kind == Kind::Normal
                    ? random.normal()
                    : domain.low + (domain.high - domain.low) * random.uniform();
        if (!is_float(input.type) || domain.kind == Kind::Whole) value = std::floor(value);
      }
    }
    tensors[input.name] = cast(tensor, input.type);
  }
  return tensors;
}

}  // namespace hone
