#include <algorithm>

#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/base/bytes.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/pass.hpp"

namespace hone::compiler {
namespace {

struct Projection {
  Node* contraction;
  Value* result;  // with the bias added
  Matrix matrix;
  Tensor bias;

  const Tensor& weights() const { return matrix.elements; }
};

// Only a contraction whose result is moved or scaled next: any other has work of its own to fuse.
std::optional<Projection> as_projection(Node& node) {
  const auto matrix = node.is("MatMul") ? constant_matrix(node.input(1)) : std::nullopt;
  if (!matrix || matrix->elements.shape()[1] % 8 != 0) return std::nullopt;
  const Shape columns{matrix->elements.shape()[1]};
  const DType type = matrix->scales.value_or(matrix->elements).type();
  Projection projection{&node, node.output(), *matrix,
                        Tensor(type, columns, Blob(std::string(byte_size(type, columns), '\0')))};
  const Node* add = node.output()->only_reader();
  for (size_t i = 0; add != nullptr && add->is("Add") && i < 2; ++i) {
    if (add->constant(i) != nullptr && add->constant(i)->shape() == columns)
      projection = {&node, add->output(), *matrix, *add->constant(i)};
  }
  const bool passed_on = std::ranges::all_of(projection.result->uses(), [](const Use& use) {
    return is_movement(*use.node) || reads_shape_only(*use.node) || use.node->is("Mul");
  });
  return passed_on && projection.result->is_used() && &projection.result->graph() == &node.graph()
             ? std::optional(projection)
             : std::nullopt;
}

Tensor side_by_side(const std::vector<Projection>& parts, int64_t columns) {
  const Tensor& first = parts[0].weights();
  Tensor merged(first.type(), {first.shape()[0], columns});
  char* target = merged.writable<char>().data();
  for (int64_t row = 0; row < first.shape()[0]; ++row) {
    for (const Projection& part : parts)
      target = copy_bytes(part.weights().rows(row, 1).bytes(), target);
  }
  return merged;
}

Value* merged_weights(const Cursor& at, const std::string& name,
                      const std::vector<Projection>& parts, int64_t columns) {
  Value* weights = at.constant(name + "/weights", side_by_side(parts, columns));
  std::vector<Tensor> scales;
  for (const Projection& part : parts) {
    if (part.matrix.scales) scales.push_back(*part.matrix.scales);
  }
  if (scales.empty()) return weights;
  if (const int64_t block = parts[0].matrix.block; block > 0)
    return at.emit(name + "/dequantize", "DequantizeLinear",
                   {weights, at.constant(name + "/scales", concatenate(scales, 1))},
                   {{"axis", int64_t{0}}, {"block_size", block}}, scales[0].type());
  return at.emit(name + "/dequantize", "DequantizeLinear",
                 {weights, at.constant(name + "/scales", concatenate(scales))}, {},
                 scales[0].type());
}

}  // namespace

bool merge_projections(Model& model) {
  return rewrite(model, [](Node& node) {
    const auto first = as_projection(node);
    if (!first) return false;
    Value* x = node.input(0);
    std::vector<Projection> parts;
    std::vector<Tensor> biases;
    Shape sizes;
    for (const Use& use : x->uses()) {
      const auto part = use.index == 0 && &use.node->graph() == &node.graph()
                            ? as_projection(*use.node)
                            : std::nullopt;
      if (!part || part->weights().shape()[0] != first->weights().shape()[0] ||
          part->weights().type() != first->weights().type() ||
          part->matrix.block != first->matrix.block)
        continue;
      parts.push_back(*part);
      biases.push_back(part->bias);
      sizes.push_back(part->bias.shape()[0]);
    }
    if (parts.size() < 2) return false;
    const Cursor at = Cursor::before(node);
    const std::string name = node.name() + "/merged";
    const Tensor bias = concatenate(biases);
    Value* merged = at.emit(name, "MatMul", {x, merged_weights(at, name, parts, bias.shape()[0])});
    merged = at.emit(name + "/add", "Add", {merged, at.constant(name + "/bias", bias)});
    Node* split = node.graph().add_node(name + "/split", "Split", {merged}, &node);
    split->attributes = {{"axis", int64_t{-1}}, {"split", sizes}};
    for (size_t i = 0; i < parts.size(); ++i) split->set_output(i, parts[i].result);
    for (const Projection& part : parts) node.graph().erase(*part.contraction);
    return true;
  });
}

}  // namespace hone::compiler
