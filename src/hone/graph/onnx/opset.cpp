#include <fmt/format.h>
#include <onnx/version_converter/convert.h>

#include <algorithm>

#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/onnx/proto.hpp"
#include "hone/graph/onnx/schema.hpp"

namespace hone {
namespace {

// Before it, a GroupNormalization has a scale for each group.
constexpr int64_t kChannelScalesOpset = 21;

// Before opset 13 these flatten all axes from `axis` on. Written out with the last axis, the
// graph means the same in every opset.
void spell_out_flattening(Node& node) {
  const int64_t axis = node.get<int64_t>("axis", 1);
  Value* x = node.input(0);
  node.attributes["axis"] = int64_t{-1};
  if (axis == -1 || (x->dims && axis == std::ssize(*x->dims) - 1)) return;
  const Cursor before = Cursor::before(node);
  Value* shape = before.emit(node.name() + "/shape", "Shape", {x}, {}, DType::Int64);
  node.set_input(0, before.emit(node.name() + "/rows", "Flatten", {x}, {{"axis", axis}}));
  Graph& graph = node.graph();
  Value* result = node.output();
  node.set_output(0, graph.add_value(node.name() + "/flat", x->type));
  graph.add_node(node.name() + "/restore", "Reshape", {node.output(), shape}, graph.after(&node))
      ->set_output(0, result);
}

// Before opset 11 coordinates scale from the corner, and the nearest pixel is the one before, or
// when shrinking the one after.
void keep_old_sampling(Node& node) {
  const Tensor* scales = node.constant(2);
  const bool shrinks =
      scales != nullptr && scales->size() > 0 && std::ranges::min(to_floats(*scales)) < 1;
  node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
  node.attributes["nearest_mode"] = std::string(shrinks ? "ceil" : "floor");
  node.set_input(1, node.graph().add_constant(node.name() + "/roi", Tensor::floats({0}, {})));
}

// Plugins and ONNX Runtime put operators of their own into the standard domain, where libonnx's
// converter fails on them. It passes over those of other domains.
constexpr const char* kUnknownDomain = "hone.unknown";

Model with_unknown_operators_apart(const Model& model) {
  Model copy = model.clone();
  for (Node* node : copy.graph->all_nodes()) {
    if (!node->domain.empty() || defined_since(node->op, model.opset()) != 0) continue;
    node->domain = kUnknownDomain;
    copy.opsets[kUnknownDomain] = 1;
  }
  return copy;
}

// Whether every operator has the same definition in both opsets.
bool unaffected(const Model& model, int64_t opset) {
  return std::ranges::all_of(model.graph->all_nodes(), [&](const Node* node) {
    return !node->domain.empty() ||
           defined_since(node->op, opset) == defined_since(node->op, model.opset());
  });
}

Model convert_version(const Model& model, int64_t opset) {
  TensorMap weights;
  onnx::ModelProto proto;
  try {
    proto = onnx::version_conversion::ConvertVersion(*to_skeleton(model, &weights),
                                                     static_cast<int>(opset));
  } catch (const std::exception& error) {
    throw Error(ErrorCode::Unsupported,
                {.cause = fmt::format("the model cannot be raised from opset {} to {}: {}",
                                      model.opset(), opset, error.what()),
                 .fix = fmt::format("export it with opset {} or newer", opset)});
  }
  sort_nodes(proto);
  return from_proto(proto, nullptr, weights);
}

}  // namespace

void spell_out_group_norms(Model& model) {
  for (Node* node : model.graph->all_nodes()) {
    if (!node->is("GroupNormalization")) continue;
    const Cursor at = Cursor::before(*node);
    const std::string name = node->name() + "/";
    const auto list = [&](const Shape& values) {
      return at.constant(name + "sizes", Tensor::integers({std::ssize(values)}, values));
    };
    const auto emit = [&](const char* op, const std::vector<Value*>& inputs,
                          Attributes attributes = {}) {
      Value* result = at.emit(name + op, op, inputs, std::move(attributes));
      result->dims.reset();
      if (result->producer()->is("Shape")) result->type = DType::Int64;
      return result;
    };
    Value* x = node->input(0);
    const int64_t groups = node->get<int64_t>("num_groups", 1);
    const bool per_group = model.opset() < kChannelScalesOpset;
    const auto of_groups = [&](size_t input, float neutral) {
      const Tensor all = Tensor::floats({groups}, std::vector<float>(groups, neutral));
      return per_group ? node->input(input) : at.constant(name + "neutral", cast(all, x->type));
    };
    Value* y = emit("InstanceNormalization",
                    {emit("Reshape", {x, list({0, groups, -1})}), of_groups(1, 1), of_groups(2, 0)},
                    {{"epsilon", node->get<float>("epsilon", 1e-5F)}});
    if (!per_group) {
      Value* channels = emit("Concat", {list({0}), emit("Shape", {node->input(1)}), list({-1})},
                             {{"axis", int64_t{0}}});
      const auto column = [&](size_t input) {
        return emit("Reshape", {node->input(input), list({-1, 1})});
      };
      y = emit("Add", {emit("Mul", {emit("Reshape", {y, channels}), column(1)}), column(2)});
    }
    node->graph()
        .add_node(name + "restore", "Reshape", {y, emit("Shape", {x})}, node)
        ->set_output(0, node->output());
  }
  model.graph->remove_unused();
}

void raise_opset(Model& model, int64_t opset) {
  const int64_t from = model.opset();
  if (from >= opset) return;
  // libonnx would leave them as they are.
  if (from < kChannelScalesOpset && opset >= kChannelScalesOpset) spell_out_group_norms(model);
  if (unaffected(model, opset)) {
    model.opsets[""] = opset;
    return;
  }
  std::unordered_map<std::string, std::vector<std::string>> origins;
  for (Node* node : model.graph->all_nodes()) {
    if (from < 9 && node->is("Scan")) {  // libonnx would drop its batch axis
      throw Error(ErrorCode::Unsupported, {.node = node->name(),
                                           .cause = "Scan had another meaning before opset 9",
                                           .fix = "export the model with opset 9 or newer"});
    }
    if (from < 13 && node->is_any({"Softmax", "LogSoftmax", "Hardmax"}))
      spell_out_flattening(*node);
    origins[node->name()] = node->origins;
  }
  Model raised = convert_version(with_unknown_operators_apart(model), opset);
  raised.opsets.erase(kUnknownDomain);
  for (Node* node : raised.graph->all_nodes()) {
    if (node->domain == kUnknownDomain) node->domain.clear();
    node->origins = origins[node->name()];
    if (from < 11 && opset >= 11 && node->is("Resize")) keep_old_sampling(*node);
  }
  raised.producer = model.producer;
  raised.metadata = model.metadata;
  raised.graph->remove_unused();
  model = std::move(raised);
  infer_shapes(model);
}

}  // namespace hone
