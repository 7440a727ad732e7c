#include "hone/metrics/tasks/hint.hpp"

#include <algorithm>

#include "hone/base/text.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"

namespace hone {
namespace {

// Fewer would not hold the ten digits and a blank.
constexpr int64_t kFewestSymbols = 11;

// -1 if it is free or unknown.
int64_t size_of(const Value& value, int64_t axis) { return fixed_size(&value, axis).value_or(-1); }

// The value before the nodes that only retype it, or drop or add axes of size 1.
const Value* unwrapped(const Value* value) {
  const Node* node = value->producer();
  const bool wraps = node != nullptr && node->is_any({"Identity", "Cast", "Squeeze", "Unsqueeze"});
  return wraps ? unwrapped(node->input(0)) : value;
}

bool is_picture(const Value& value) {
  const int64_t channels = size_of(value, 1);
  return rank_of(&value) == 4 && (channels == 1 || channels == 3);
}

bool takes_one_picture(const Graph& graph) {
  if (graph.inputs().size() != 1) return false;
  const Value& input = *graph.inputs()[0];
  return is_picture(input) || (rank_of(&input) == 4 && input.type == DType::UInt8);
}

// The input that indexes a table with about as many rows as the output has scores. A vocabulary is
// often padded on one side only.
const Value* token_ids(const Graph& graph, int64_t scores) {
  for (const Node* node : graph.all_nodes()) {
    if (!node->is("Gather") || node->get<int64_t>("axis", 0) != 0) continue;
    const int64_t rows = rank_of(node->input(0)) == 2 ? size_of(*node->input(0), 0) : -1;
    const Value* ids = unwrapped(node->input(1));
    if (const Node* reshape = produced_by(ids, "Reshape")) ids = unwrapped(reshape->input(0));
    if (rows > 0 && std::abs(rows - scores) <= scores / 64 &&
        std::ranges::count(graph.inputs(), ids) > 0)
      return ids;
  }
  return nullptr;
}

// A decoder's mask covers its own tokens; where there is an encoder too, the name must say so.
std::string mask_of(const Graph& graph, const Value& ids) {
  std::string name = ids.name();
  if (!name.ends_with("input_ids")) return "";
  name.replace(name.size() - 9, 9, "attention_mask");
  return std::ranges::count(graph.inputs(), name, &Value::name) > 0 ? name : "";
}

// A vocoder widens its frames into samples by 1-D transposed convolutions, and ends in one channel.
bool is_waveform(const Graph& graph, const Value& output) {
  const Node* last = nullptr;
  for (const Node* node : graph.all_nodes()) {
    if (node->is_any({"Conv", "ConvTranspose", "MatMul", "Gemm"})) last = node;
  }
  const auto widens = [](const Node* node) {
    const Shape strides = node->get("strides", Shape());
    return node->is("ConvTranspose") && strides.size() == 1 && strides[0] > 1;
  };
  return last != nullptr && rank_of(last->input(1)) == 3 && rank_of(&output) != 0 &&
         size_of(*last->input(1), last->is("Conv") ? 0 : 1) == 1 &&
         std::ranges::any_of(graph.all_nodes(), widens);
}

// By a layer norm, as one node or spelled out: (x - mean) / deviation * gain + bias.
bool is_normalized(const Value& value) {
  const Node* node = unwrapped(&value)->producer();
  for (const char* op : {"Add", "Mul"}) {
    if (node != nullptr && node->is(op) && node->input(1)->constant)
      node = unwrapped(node->input(0))->producer();
  }
  return node != nullptr &&
         (node->op.ends_with("LayerNormalization") ||
          (node->is("Div") && produced_by(unwrapped(node->input(1)), "Sqrt") != nullptr &&
           produced_by(unwrapped(node->input(0)), "Sub") != nullptr));
}

TaskHint recognize(const Graph& graph, const Value& output) {
  const auto hint = [&](Task task, bool plain) { return TaskHint{task, output.name(), plain}; };
  const std::string name = lowercase(output.name());
  const bool alone = graph.outputs().size() == 1;
  const Node* last = unwrapped(&output)->producer();
  if (last == nullptr) return {};
  if (rank_of(&output) == 3 && is_head(output) && size_of(output, 2) >= kFewestSymbols) {
    if (const Value* ids = token_ids(graph, size_of(output, 2)))
      return {Task::Tokens, output.name(), true, ids->name(), mask_of(graph, *ids)};
    const auto is_signal = [](const Value* input) { return is_float(input->type); };
    const bool scores = last->is_any({"Softmax", "LogSoftmax"}) || contains_any(name, {"logit"});
    if (alone && scores && std::ranges::any_of(graph.inputs(), is_signal))
      return hint(Task::Text, true);
  }
  if (rank_of(&output) == 3 && is_named_as_embedding(name) && is_normalized(output))
    return hint(Task::Embedding, true);
  if (alone && is_waveform(graph, output)) return hint(Task::Audio, true);
  if (!takes_one_picture(graph) || (rank_of(&output) != 3 && rank_of(&output) != 4)) return {};
  if (size_of(output, -1) == 1 && size_of(output, -2) == 1)
    return {};  // a classifier's, unflattened
  if (contains_any(name, {"depth", "disparity"})) return hint(Task::Depth, false);
  const bool over_channels = last->is("Softmax") && last->get<int64_t>("axis", -1) == 1;
  if (alone && rank_of(&output) == 4 && (last->is("Sigmoid") || over_channels))
    return hint(Task::Mask, true);
  if (contains_any(name, {"mask", "seg"})) return hint(Task::Mask, false);
  const bool named = contains_any(name, {"image", "img", "picture", "rgb"});
  return named && is_picture(output) ? hint(Task::Picture, false) : TaskHint();
}

}  // namespace

TaskHint find_task(const Model& model, Task asked) {
  const Graph& graph = *model.graph;
  if (asked == Task::Tensor || asked == Task::Custom) return {};
  // A model's first output is its answer; others, such as hidden states, only come along.
  const auto first = std::ranges::find_if(graph.outputs(), is_float, &Value::type);
  TaskHint hint;
  for (auto output = first; output != graph.outputs().end(); ++output) {
    if (!is_float((*output)->type)) continue;
    const TaskHint own = recognize(graph, **output);
    if (asked != Task::Auto && own.task != asked) continue;
    hint = own;
    break;
  }
  if (is_dense(asked) && hint.output.empty() && first != graph.outputs().end())
    hint = {asked, (*first)->name()};
  hint.reorders = std::ranges::any_of(graph.all_nodes(), [](const Node* node) {
    return node->is_any({"TopK", "NonMaxSuppression"});
  });
  return hint;
}

}  // namespace hone
