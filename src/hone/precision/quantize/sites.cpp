// Where Q/DQ nodes go. TensorRT fuses a weighted layer whose inputs are dequantised with what
// follows it up to the next Q, so outputs are left alone and residual inputs are quantised.

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"
#include "hone/precision/quantize/quantize.hpp"

namespace hone {
namespace {

bool is_activation_function(const Node& node) {
  return node.is_any({"Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish", "Gelu", "Mish", "Elu"});
}

// The value after the activation function, if any, that is the only reader of `value`.
Value* after_activation(Value* value) {
  if (const Node* reader = value->only_reader();
      reader != nullptr && is_activation_function(*reader))
    return reader->output();
  if (value->uses().size() != 2 || value->is_output()) return value;
  for (const Use& use : value->uses()) {  // x * sigmoid(x)
    const Node* gate =
        use.node->is_any({"Sigmoid", "HardSigmoid"}) ? use.node->output()->only_reader() : nullptr;
    if (gate != nullptr && gate->is("Mul") && std::ranges::count(gate->inputs(), value) == 1)
      return gate->output();
  }
  return value;
}

// A norm reads its input in floats, and no convolution reads that in 8 bits. A quantised copy would
// then take a pass of its own.
bool stays_in_floats(const Value* value) {
  const auto normalizes = [](const Node* node) {
    if (node->is_any({"Reshape", "Transpose"})) node = node->output()->only_reader();
    return node != nullptr && node->op.ends_with("Normalization");
  };
  return std::ranges::any_of(value->uses(), normalizes, &Use::node) &&
         std::ranges::none_of(value->uses(), [](const Use& use) { return use.node->is("Conv"); });
}

// Of two convolutions that are added, the one at the end of the longer path takes in the sum.
void add_companions(Site& site, std::unordered_map<const Value*, size_t>& depths) {
  Value* result = after_activation(site.node->output());
  if (Node* add = result->only_reader();
      add != nullptr && add->is("Add") && &add->graph() == &site.node->graph()) {
    const size_t other = add->input(0) == result ? 1 : 0;
    const Value* skip = add->input(other);
    const Node* rival = produced_by(skip, "Conv");
    const bool yields = rival != nullptr && skip->only_reader() == add &&
                        std::pair(depths[skip], 1 - other) > std::pair(depths[result], other);
    if (yields || skip->constant || skip->type != DType::Float32) return;
    result = after_activation(add->output());
    // A sum that leaves the model is never quantised again, so there is nothing to fuse.
    if (result->is_output()) return;
    if (!stays_in_floats(skip)) site.companions.push_back({add, other});
  }
  // If only convolutions read it besides, it then need not be stored in floats at all.
  const auto pools = [](const Use& use) {
    return use.node->is_any({"AveragePool", "GlobalAveragePool"});
  };
  const auto takes_8_bits = [&](const Use& use) {
    return &use.node->graph() == &site.node->graph() && (pools(use) || use.node->is("Conv"));
  };
  if (!result->is_output() && std::ranges::all_of(result->uses(), takes_8_bits))
    std::ranges::copy_if(result->uses(), std::back_inserter(site.companions), pools);
}

bool near_softmax(const Value* value, bool forward) {
  for (int step = 0; step < 8 && value != nullptr; ++step) {
    const Node* node = forward ? value->only_reader() : value->producer();
    if (node == nullptr || is_contraction(*node)) return false;
    if (node->is("Softmax")) return true;
    value = forward ? node->output() : node->input(node->is("Where") ? 2 : 0);
  }
  return false;
}

std::optional<std::string> obstacle(const Node& node) {
  if (!node.is_any({"Conv", "ConvTranspose", "Gemm", "MatMul"}))
    return node.op + " has no 8-bit form";
  if (node.graph().parent() != nullptr) return "calibration cannot see inside If, Loop and Scan";
  if (node.input(0)->type != DType::Float32)
    return "its inputs are " + to_string(node.input(0)->type) + ", not float32";
  const Tensor* weights = node.constant(1) != nullptr ? node.constant(1) : node.constant(0);
  if (weights == nullptr) {
    if (!node.is_any({"MatMul", "Gemm"})) return "its weights are not constant";
    if (near_softmax(node.output(), true) || near_softmax(node.input(0), false))
      return "attention is fused into one 16-bit kernel";
    return std::nullopt;
  }
  if (weights->rank() < 2 || weights->size() == 0 ||
      (node.input(0)->constant && node.input(1)->constant))
    return "it has no weight matrix";
  if (node.constant(1) == nullptr && !node.is_any({"MatMul", "Gemm"}))
    return "its weights are not constant";
  if (node.is("ConvTranspose") && node.get<int64_t>("group", 1) != 1)
    return "a grouped ConvTranspose has no axis of output channels";
  if (!std::ranges::all_of(weights->values<float>(), [](float w) { return std::isfinite(w); }))
    return "its weights are not finite";
  return std::nullopt;
}

}  // namespace

std::vector<Site> find_sites(const Model& model, Reasons* refused) {
  const std::vector<Node*> nodes = model.graph->all_nodes();
  std::unordered_map<const Value*, size_t> depths;
  for (const Node* node : nodes) {
    size_t depth = 0;
    for (const Value* input : node->inputs()) depth = std::max(depth, depths[input]);
    for (const Value* output : node->outputs()) {
      if (output != nullptr) depths[output] = depth + (is_contraction(*node) ? 1 : 0);
    }
  }
  std::vector<Site> sites;
  for (Node* node : nodes) {
    if (!is_contraction(*node)) continue;
    if (const auto reason = obstacle(*node)) {
      if (refused != nullptr) (*refused)[node->name()] = *reason;
      continue;
    }
    Site& site = sites.emplace_back(Site{node});
    for (const size_t i : {0, 1}) {
      if (!node->input(i)->constant) site.operands.push_back({node, i});
    }
    if (!node->is("Conv")) continue;
    add_companions(site, depths);
    const Node* reader = node->output()->only_reader();
    Value* result =
        reader != nullptr && reader->is_any({"Relu", "Clip"}) ? reader->output() : node->output();
    if (!result->is_output()) site.result = result;
  }
  return sites;
}

void share_scales(const Model& model, std::map<std::string, float>& scales) {
  constexpr float kMostLoss = 2;  // one bit
  const std::map<std::string, float> own = scales;
  // For each tensor, those with scales that hold its values: itself, and what it is joined into.
  std::map<std::string, std::vector<std::string>> holders;
  for (const Node* node : model.graph->nodes()) {
    if (!node->is_any({"Concat", "MaxPool"}) || !own.contains(node->output()->name())) continue;
    for (const Value* part : node->inputs()) {
      std::vector<std::string>& names = holders[part->name()];
      if (names.empty() && own.contains(part->name())) names.push_back(part->name());
      names.push_back(node->output()->name());
    }
  }
  for (bool changed = true; changed;) {
    changed = false;
    for (const auto& [part, names] : holders) {
      for (const std::string& name : names) {
        float& first = scales.at(names[0]);
        float& other = scales.at(name);
        const float shared = std::max(first, other);
        if (first == other || shared > kMostLoss * std::min(own.at(names[0]), own.at(name)))
          continue;
        first = other = shared;
        changed = true;
      }
    }
  }
}

}  // namespace hone
