// Sequences of a known length become the tensors that they hold. Each producer turns into a
// SequenceConstruct, whose readers then take its inputs.

#include <algorithm>

#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/expand/builder.hpp"
#include "hone/passes/pass.hpp"
#include "hone/passes/simplify.hpp"

namespace hone {
namespace {

using expand::Builder;
using expand::Values;

// A Split with more outputs would cost more than the sequence does.
constexpr int64_t kLongestSplit = 4096;

std::optional<Values> elements_of(const Value* sequence) {
  if (produced_by(sequence, "SequenceEmpty") != nullptr) return Values();
  const Node* node = produced_by(sequence, "SequenceConstruct");
  return node != nullptr ? std::optional(node->inputs()) : std::nullopt;
}

bool construct(Node& node, const Values& elements) {
  if (elements.empty()) return false;
  Node* added =
      node.graph().add_node(node.name() + "/elements", "SequenceConstruct", elements, &node);
  added->origins = {node.name()};
  added->set_output(0, node.output());
  node.graph().erase(node);
  return true;
}

// From 0 up to `last`, where a negative one counts back from `length`.
std::optional<int64_t> position_of(const Value* value, int64_t length, int64_t last) {
  if (!value->constant || value->constant->size() != 1) return std::nullopt;
  int64_t position = to_integers(*value->constant)[0];
  if (position < 0) position += length;
  return position >= 0 && position <= last ? std::optional(position) : std::nullopt;
}

// Null where they are not known. Inside a loop, a size can change from turn to turn.
std::optional<Shape> part_sizes(const Node& split) {
  const Tensor* given = split.constant(1);
  if (split.input(1) != nullptr && given == nullptr) return std::nullopt;
  if (given != nullptr && given->rank() == 1) return to_integers(*given);
  const Value* x = split.input(0);
  const auto whole = fixed_size(x, split.get<int64_t>("axis", 0));
  const int64_t each = given != nullptr && given->size() == 1 ? to_integers(*given)[0] : 1;
  if (!whole || x->is_output() || x->graph().parent() != nullptr || each <= 0 ||
      *whole / each > kLongestSplit)
    return std::nullopt;
  Shape sizes;
  for (int64_t left = *whole; left > 0; left -= each) sizes.push_back(std::min(left, each));
  return sizes;
}

bool split(Node& node, const Builder& b) {
  const int64_t axis = b.integer("axis");
  Values parts;
  if (const auto sizes = part_sizes(node); sizes && !sizes->empty()) {
    parts = b.split(b[0], axis, *sizes);
  } else if (const auto count = fixed_size(b[1], 0); count > 0 && rank_of(b[1]) == 1) {
    parts = b.emit("Split", {b[0], b.cast(b[1], DType::Int64)}, {{"axis", axis}},
                   std::vector(*count, b[0]->type));
  }
  for (Value*& part : parts) {
    if (b[1] == nullptr && b.integer("keepdims", 1) == 0)
      part = b("Squeeze", {part, b.list({axis})});
  }
  return construct(node, parts);
}

bool edit(Node& node, Values elements) {
  const int64_t length = std::ssize(elements);
  const bool inserts = node.is("SequenceInsert");
  const int64_t last = inserts ? length : length - 1;
  const Value* given = node.input(inserts ? 2 : 1);
  const auto position = given != nullptr ? position_of(given, length, last) : last;
  if (!position || *position < 0) return false;
  if (inserts) {
    elements.insert(elements.begin() + *position, node.input(1));
  } else {
    elements.erase(elements.begin() + *position);
  }
  return construct(node, elements);
}

Value* read(const Builder& b, Values elements) {
  const int64_t length = std::ssize(elements);
  if (b.node().is("SequenceLength")) return b.constant(Tensor::integers({}, {length}));
  if (b.node().is("SequenceAt")) {
    const auto position = position_of(b[1], length, length - 1);
    return position ? elements[*position] : nullptr;
  }
  if (!b.node().is("ConcatFromSequence") || elements.empty()) return nullptr;
  for (Value*& element : elements) {
    if (b.integer("new_axis") != 0) element = b.unsqueeze(element, {b.integer("axis")});
  }
  return b.concat(elements, b.integer("axis"));
}

}  // namespace

bool remove_sequences(Model& model) {
  return model.opset() >= 13 && rewrite(model, [&](Node& node) {
           const Builder b(node, model.opset());
           if (node.is("SplitToSequence")) return split(node, b);
           const auto elements = elements_of(node.input(0));
           if (!elements) return false;
           if (node.is_any({"SequenceInsert", "SequenceErase"})) return edit(node, *elements);
           Value* result = read(b, *elements);
           if (result != nullptr) replace_value(*node.output(), *result);
           return result != nullptr;
         });
}

}  // namespace hone
