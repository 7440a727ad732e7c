// Which of a model's inputs and outputs make up its state.

#include <algorithm>

#include "hone/base/text.hpp"
#include "hone/data/samples.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/model.hpp"
#include "hone/runtime/state.hpp"

namespace hone {
namespace {

std::optional<std::string> present_name(const std::string& name,
                                        const std::vector<std::string>& outputs) {
  for (const std::string_view past : {"past_key_values", "past"}) {
    const size_t at = name.find(past);
    if (at == std::string::npos) continue;
    std::string present = std::string(name).replace(at, past.size(), "present");
    if (std::ranges::count(outputs, present) > 0) return present;
  }
  if (std::ranges::count(outputs, "updated_" + name) > 0 && contains_any(name, {"cache"}))
    return "updated_" + name;
  return std::nullopt;
}

std::vector<Use> uses_of(const Model& model, const std::string& input) {
  const auto found = std::ranges::find(model.graph->inputs(), input, &Value::name);
  return found == model.graph->inputs().end() ? std::vector<Use>() : (*found)->uses();
}

std::optional<std::string> attention_output(const Model& model, const std::string& input) {
  constexpr size_t kPastKey = 4;
  const Graph& graph = *model.graph;
  for (const Use& use : uses_of(model, input)) {
    if (!use.node->is("Attention") || (use.index != kPastKey && use.index != kPastKey + 1))
      continue;
    const Value* present = use.node->output(use.index - kPastKey + 1);
    if (std::ranges::count(graph.outputs(), present) > 0) return present->name();
  }
  return std::nullopt;
}

// Where a cache is written to in order. The casts are those of a conversion.
const Node* scatter_into(const std::vector<Use>& uses) {
  for (const auto& [node, index] : uses) {
    if (node->is("TensorScatter") && index == 0 &&
        node->get<std::string>("mode", "linear") == "linear")
      return node;
    if (const Node* found = node->is("Cast") ? scatter_into(node->output()->uses()) : nullptr)
      return found;
  }
  return nullptr;
}

std::optional<std::string> as_output(const Value* value) {
  if (value->is_output()) return value->name();
  for (const Use& use : value->uses()) {
    if (use.node->is("Cast") && use.node->output()->is_output()) return use.node->output()->name();
  }
  return std::nullopt;
}

// onnxruntime-genai declares a name in its place, and the queries tell it.
std::optional<int64_t> grouped_head_size(const Model& model, const std::string& input) {
  for (const Use& use : uses_of(model, input)) {
    const Node& node = *use.node;
    if (node.op != "GroupQueryAttention" || node.input(0) == nullptr) continue;
    const bool packed = node.input(1) == nullptr;
    const int64_t heads =
        node.get<int64_t>("num_heads", 0) + (packed ? 2 * node.get<int64_t>("kv_num_heads", 0) : 0);
    const auto width = fixed_size(node.input(0), 2);
    if (heads > 0 && rank_of(node.input(0)) == 3 && width) return *width / heads;
  }
  return std::nullopt;
}

// Keys and values end in their positions and features. A recurrent state keeps its size.
std::optional<size_t> growing_axis(const TensorSpec& input, const std::vector<TensorSpec>& inputs) {
  const Dims dims = input.dims.value_or(Dims());
  for (size_t axis = dims.size(); axis-- > 1;) {
    if (!dims[axis].fixed() && axis != batch_axis(input, inputs) &&
        (axis + 2 == dims.size() || dims.back().fixed()))
      return axis;
  }
  return std::nullopt;
}

}  // namespace

bool is_cross_attention(std::string_view name) {
  return contains_any(name, {".encoder.", "cross"});
}

std::vector<StatePair> find_state_pairs(const std::vector<TensorSpec>& inputs,
                                        const std::vector<TensorSpec>& outputs,
                                        const Model* graph) {
  const std::vector<std::string> names = names_of(outputs);
  std::vector<StatePair> pairs;
  for (const TensorSpec& input : inputs) {
    auto output = present_name(input.name, names);
    if (!output && graph != nullptr) output = attention_output(*graph, input.name);
    const Node* scatter = graph != nullptr ? scatter_into(uses_of(*graph, input.name)) : nullptr;
    if (!output && scatter != nullptr) output = as_output(scatter->output());
    if (!output) continue;
    StatePair& pair = pairs.emplace_back(
        StatePair{input.name, *output, growing_axis(input, inputs), is_cross_attention(input.name),
                  graph != nullptr ? grouped_head_size(*graph, input.name) : std::nullopt});
    // Where an engine has no graph, that input tells of TensorScatter.
    const int64_t rank = std::ssize(input.dims.value_or(Dims()));
    if (pair.axis || rank < 3 ||
        (scatter == nullptr && std::ranges::count(inputs, "write_indices", &TensorSpec::name) == 0))
      continue;
    const int64_t axis = scatter != nullptr ? scatter->get<int64_t>("axis", -2) : -2;
    if (const Dim& dim = input.dims.value().at((axis + rank) % rank); dim.fixed())
      pair.slots = dim.size;
  }
  return pairs;
}

TensorSpec with_head_size(TensorSpec input, const StatePair& pair) {
  if (pair.head_size && input.dims && !input.dims->empty() && !input.dims->back().fixed())
    input.dims->back() = {*pair.head_size};
  return input;
}

std::optional<Tensor> initial_state(const TensorSpec& input, const StatePair& pair,
                                    const std::vector<TensorSpec>& inputs, int64_t batch) {
  if (!input.dims) return std::nullopt;
  Shape shape;
  size_t open = 0;
  const Dims dims = with_head_size(input, pair).dims.value();
  for (const Dim& dim : dims) {
    const bool grows = shape.size() == pair.axis;
    const bool is_open = !dim.fixed() && !grows;
    // One open axis is the batch, unless its name says otherwise.
    if (is_open && (++open > 1 || (!dim.name.empty() && shape.size() != batch_axis(input, inputs))))
      return std::nullopt;
    shape.push_back(is_open ? batch : std::max<int64_t>(dim.size, 0));
  }
  Tensor zeros(input.type, shape);
  std::ranges::fill(zeros.writable<char>(), 0);
  return zeros;
}

}  // namespace hone
