#include "hone/passes/weights.hpp"

#include <algorithm>
#include <utility>

#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"

namespace hone {

std::optional<WeightedNode> WeightedNode::of(Node& node) {
  const Tensor* weights = node.constant(1);
  const bool convolves = node.is_any({"Conv", "ConvTranspose"});
  if ((!convolves && !node.is_any({"Gemm", "MatMul"})) || weights == nullptr ||
      weights->type() != DType::Float32 || weights->size() == 0 ||
      (convolves ? weights->rank() < 3 : weights->rank() != 2) || node.input(0)->constant ||
      node.get<int64_t>("transA", 0) != 0 || node.get("alpha", 1.0F) != 1 ||
      node.get("beta", 1.0F) != 1) {
    return std::nullopt;
  }
  WeightedNode result;
  result.node_ = &node;
  result.outputs_first_ = node.is("Conv") || node.get<int64_t>("transB", 0) != 0;
  result.groups_ = std::max<int64_t>(node.get<int64_t>("group", 1), 1);
  result.first_ = weights->shape()[0];
  result.second_ = weights->shape()[1];
  result.taps_ = weights->size() / result.first_ / result.second_;
  if (result.first_ % result.groups_ != 0) return std::nullopt;
  if (node.input(2) != nullptr &&
      !per_channel_values(*node.input(2), *node.output(), -1, result.output_channels())) {
    return std::nullopt;
  }
  return result;
}

void WeightedNode::scale(const std::vector<float>& factors, bool outputs) const {
  Tensor scaled(DType::Float32, weights().shape());
  const auto in = weights().values<float>();
  const auto out = scaled.writable<float>();
  for_each_run([&](size_t output, size_t input, size_t offset) {
    const float factor = factors[outputs ? output : input];
    for (size_t i = offset; i < offset + taps_; ++i) out[i] = in[i] * factor;
  });
  set_constant(*node_, 1, scaled);
}

void WeightedNode::scale_inputs(const std::vector<float>& factors) const { scale(factors, false); }

void WeightedNode::scale_outputs(const std::vector<float>& factors) const {
  scale(factors, true);
  if (node_->input(2) == nullptr) return;
  std::vector<float> values = bias();
  for (size_t c = 0; c < values.size(); ++c) values[c] *= factors[c];
  set_constant(*node_, 2, channel_constant(values, -1, 1));
}

std::optional<Use> WeightedNode::bias_slot() const {
  if (!node_->is("MatMul")) return Use{node_, 2};
  Node* add = node_->output()->only_reader();
  if (add == nullptr || !add->is("Add")) return std::nullopt;
  const size_t other = add->input(0) == node_->output() ? 1 : 0;
  if (!per_channel_values(*add->input(other), *node_->output(), -1, output_channels()))
    return std::nullopt;
  return Use{add, other};
}

std::vector<float> WeightedNode::bias() const {
  const auto slot = bias_slot();
  const Tensor* tensor = slot ? slot->node->constant(slot->index) : nullptr;
  std::vector<float> values = tensor != nullptr ? to_floats(*tensor) : std::vector<float>{0};
  values.resize(output_channels(), float{values[0]});
  return values;
}

void WeightedNode::shift_outputs(const std::vector<float>& shifts) const {
  const auto slot = bias_slot();
  if (!slot) return;
  std::vector<float> values = bias();
  for (size_t c = 0; c < values.size(); ++c) values[c] += shifts[c];
  set_constant(*slot->node, slot->index, channel_constant(values, -1, 1));
}

std::optional<std::vector<float>> per_channel_values(const Value& constant, const Value& tensor,
                                                     int64_t axis, size_t channels) {
  if (!constant.constant || constant.type != DType::Float32) return std::nullopt;
  const Tensor& values = *constant.constant;
  // A constant of higher rank would change the result's shape.
  const size_t rank = tensor.dims ? tensor.dims->size() : 1;
  if (values.rank() > rank || (axis > 0 && !tensor.dims)) return std::nullopt;
  if (values.size() == 1) return std::vector(channels, to_floats(values)[0]);
  const int64_t own_axis =
      std::ssize(values.shape()) - (axis < 0 ? 1 : static_cast<int64_t>(rank) - axis);
  if (own_axis < 0 || values.size() != channels ||
      std::cmp_not_equal(values.shape()[own_axis], channels))
    return std::nullopt;
  return to_floats(values);
}

Tensor channel_constant(const std::vector<float>& values, int64_t axis, size_t rank) {
  Shape shape(axis < 0 ? 1 : rank - axis, 1);
  shape[0] = std::ssize(values);
  return Tensor::floats(shape, values);
}

}  // namespace hone
