#pragma once

#include <optional>
#include <vector>

#include "hone/graph/graph.hpp"

namespace hone {

/// A Conv, ConvTranspose, Gemm or MatMul whose second input is an FP32 constant, seen as a map
/// from input channels to output channels.
class WeightedNode {
 public:
  static std::optional<WeightedNode> of(Node& node);

  Node& node() const { return *node_; }
  const Tensor& weights() const { return *node_->constant(1); }
  size_t input_channels() const { return outputs_first_ ? second_ * groups_ : first_; }
  size_t output_channels() const { return outputs_first_ ? first_ : second_ * groups_; }
  /// The weights between one input channel and one output channel.
  size_t taps() const { return taps_; }
  /// The channel axis of the node's input and output: 1, or -1 for the last.
  int64_t channel_axis() const { return node_->is_any({"MatMul", "Gemm"}) ? -1 : 1; }

  /// Calls `visit(output channel, input channel, offset)` for each run of taps() weights.
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    for (size_t a = 0, offset = 0; a < first_; ++a) {
      const size_t base = a / (first_ / groups_) * second_;
      for (size_t b = base; b < base + second_; ++b, offset += taps_) {
        visit(outputs_first_ ? a : b, outputs_first_ ? b : a, offset);
      }
    }
  }

  /// Multiplies the weights that read each input channel.
  void scale_inputs(const std::vector<float>& factors) const;
  /// Multiplies each output channel, the node's own bias included.
  void scale_outputs(const std::vector<float>& factors) const;
  /// Adds to each output channel. A MatMul has no bias of its own and uses the Add after it;
  /// without one, nothing happens.
  void shift_outputs(const std::vector<float>& shifts) const;
  /// One value per output channel; zeros if there is no bias.
  std::vector<float> bias() const;

 private:
  void scale(const std::vector<float>& factors, bool outputs) const;
  std::optional<Use> bias_slot() const;

  Node* node_ = nullptr;
  bool outputs_first_ = true;
  size_t groups_ = 1;
  size_t first_ = 0;
  size_t second_ = 0;
  size_t taps_ = 1;
};

/// The values of a constant that broadcasts along `axis` (1 or -1) of `tensor` alone, repeated to
/// `channels` if it has only one.
std::optional<std::vector<float>> per_channel_values(const Value& constant, const Value& tensor,
                                                     int64_t axis, size_t channels);
/// The constant that broadcasts `values` along `axis` of a tensor of `rank`.
Tensor channel_constant(const std::vector<float>& values, int64_t axis, size_t rank);

}  // namespace hone
