// ONNX Runtime's fused norms, activations and contractions.

#include <algorithm>
#include <numbers>
#include <numeric>

#include "hone/base/text.hpp"
#include "hone/passes/expand/builder.hpp"

namespace hone::expand {
namespace {

constexpr float kFusedEpsilon = 1e-12F;

Value* layer_norm(const Builder& b, Value* x, Value* gain, Value* bias) {
  return b("LayerNormalization", {x, gain, bias},
           {{"epsilon", b.node().get("epsilon", kFusedEpsilon)}});
}

// The squares are summed in FP32 or better, as the fused kernels do.
Value* rms_norm(const Builder& b, Value* x, Value* gain, const Shape& axes, float epsilon) {
  Value* wide = is_half(x->type) ? b.cast(x, DType::Float32) : x;
  Value* mean = b.reduce("ReduceMean", b("Mul", {wide, wide}), axes, true);
  Value* root = b("Sqrt", {b.add(mean, b.scalar(b.node().get("epsilon", epsilon), wide->type))});
  return b("Mul", {b.cast(b("Div", {wide, root}), gain->type), gain});
}

Values simplified_norm(const Builder& b) {
  int64_t first = b.integer("axis", -1);
  if (first >= 0) first -= rank_of(b[0]).value_or(0);
  if (first >= 0) return {};
  Shape axes(-first);
  std::iota(axes.begin(), axes.end(), first);
  return {rms_norm(b, b[0], b[1], axes, 1e-5F)};
}

Values skip_norm(const Builder& b) {
  Value* sum = b.add(b.add(b[0], b[4]), b[1]);
  return {layer_norm(b, sum, b[2], b[3]), nullptr, nullptr, sum};
}

Values skip_simplified_norm(const Builder& b) {
  Value* sum = b.add(b.add(b[0], b[3]), b[1]);
  return {rms_norm(b, sum, b[2], {-1}, kFusedEpsilon), nullptr, nullptr, sum};
}

// The inputs from 2 to 6 are the tables of words, positions and segments, and the norm's gain and
// bias. `read` makes floats of that input, or of rows of it.
template <typename Read>
Values embed(const Builder& b, Value* positions, const Read& read) {
  const auto rows = [&](size_t table, Value* ids) {
    return read(table, b("Gather", {b[table], ids}));
  };
  if ((b[1] == nullptr) != (b[4] == nullptr)) return {};
  Value* sum = b.add(rows(2, b[0]),
                     rows(3, positions != nullptr ? positions : b.positions(b.size(b[0], 1))));
  if (b[1] != nullptr) sum = b.add(sum, rows(4, b[1]));
  Value* real = b[7] != nullptr ? b.compare("Equal", b[7], b.scalar(1, b[7]->type)) : nullptr;
  Value* lengths = real != nullptr ? b.reduce("ReduceSum", b.cast(real, DType::Int32), {1}, false)
                                   : b("Expand", {b.scalar(0, DType::Int32), b.size(b[0], 0)});
  return {layer_norm(b, sum, read(5, b[5]), read(6, b[6])), lengths, sum};
}

Values embed_norm(const Builder& b) {
  return embed(b, b[8], [](size_t, Value* x) { return x; });
}

Values quantized_embed_norm(const Builder& b) {
  if (b[4] != nullptr && b[10] == nullptr) return {};
  return embed(b, nullptr,
               [&](size_t i, Value* x) { return dequantize(b, x, b[i + 6], b[i + 11]); });
}

// x (1 + curve) / 2
Value* gated(const Builder& b, Value* x, Value* curve) {
  return b.times(b("Mul", {x, b.add(curve, b.scalar(1, x->type))}), 0.5);
}

Values gelu(const Builder& b) {
  Value* x = b.add(b[0], b[1]);
  return {gated(b, x, b("Erf", {b.times(x, 1 / std::numbers::sqrt2)}))};
}

Values tanh_gelu(const Builder& b) {
  Value* x = b.add(b[0], b[1]);
  Value* cubic = b.add(x, b.times(b("Mul", {x, b("Mul", {x, x})}), 0.044715));
  return {gated(b, x, b("Tanh", {b.times(cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)}))};
}

Values quick_gelu(const Builder& b) {
  return {b("Mul", {b[0], b("Sigmoid", {b.times(b[0], b.node().get("alpha", 1.702F))})})};
}

// Null if that needs a rank which is not known.
Value* matmul_operand(const Builder& b, Value* x, const std::string& letter) {
  const bool swapped = b.integer("trans" + letter) != 0;
  const bool batch_last = b.integer("transBatch" + letter) != 0;
  if ((!swapped && !batch_last) || rank_of(x) == 1) return x;
  if (rank_of(x).value_or(0) < 2) return nullptr;
  Shape order(x->dims->size());
  std::iota(order.begin(), order.end(), 0);
  if (batch_last) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swapped) std::swap(order.back(), order.end()[-2]);
  return b.transpose(x, order);
}

Values fused_matmul(const Builder& b) {
  Value* x = matmul_operand(b, b[0], "A");
  Value* w = matmul_operand(b, b[1], "B");
  if (x == nullptr || w == nullptr) return {};
  return {b.times(b("MatMul", {x, w}), b.node().get("alpha", 1.0F))};
}

Values activated(const Builder& b, Value* x, const std::vector<float>& parameters) {
  const std::string op = b.node().get<std::string>("activation", "");
  const size_t count = parameters.size();
  if (op.empty()) return {x};
  if (is_one_of(op, {"Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"})) return {b(op, {x})};
  if (is_one_of(op, {"LeakyRelu", "Elu", "ThresholdedRelu"}) && count >= 1)
    return {b(op, {x}, {{"alpha", parameters[0]}})};
  if (op == "HardSigmoid" && count == 2)
    return {b(op, {x}, {{"alpha", parameters[0]}, {"beta", parameters[1]}})};
  if (op == "Clip" && count == 2)
    return {b(op, {x, b.scalar(parameters[0], x->type), b.scalar(parameters[1], x->type)})};
  return {};
}

Values fused_conv(const Builder& b) {
  Value* y = b("Conv", {b[0], b[1], b[2]}, b.attributes_but({"activation", "activation_params"}));
  return activated(b, b.add(y, b[3]), b.node().get("activation_params", std::vector<float>()));
}

Values fused_gemm(const Builder& b) {
  std::vector<float> parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (b.node().attributes.contains(name)) parameters.push_back(b.node().get(name, 0.0F));
  }
  return activated(b,
                   b("Gemm", b.node().inputs(),
                     b.attributes_but({"activation", "activation_alpha", "activation_beta"})),
                   parameters);
}

}  // namespace

Rules layer_rules() {
  return {
      // ONNX Runtime keeps this one in the standard domain.
      {"",
       "SimplifiedLayerNormalization",
       simplified_norm,
       2,
       2,
       {"axis", "epsilon", "stash_type"}},
      {kMicrosoft, "SkipLayerNormalization", skip_norm, 3, 5, {"epsilon"}},
      {kMicrosoft, "SkipSimplifiedLayerNormalization", skip_simplified_norm, 3, 4, {"epsilon"}},
      {kMicrosoft,
       "EmbedLayerNormalization",
       embed_norm,
       7,
       9,
       {"epsilon", "mask_index_type"},
       17,
       0b10010},
      {kMicrosoft,
       "QEmbedLayerNormalization",
       quantized_embed_norm,
       13,
       18,
       {"epsilon", "mask_index_type"},
       17,
       0b100'1001'0010},
      {kMicrosoft, "Gelu", gelu, 1, 1, {}, 13},
      {kMicrosoft, "BiasGelu", gelu, 2, 2, {}, 13},
      {kMicrosoft, "FastGelu", tanh_gelu, 1, 2, {}, 13},
      {kMicrosoft, "QuickGelu", quick_gelu, 1, 1, {"alpha"}, 13},
      {kMicrosoft,
       "FusedMatMul",
       fused_matmul,
       2,
       2,
       {"alpha", "transA", "transB", "transBatchA", "transBatchB"},
       13},
      {kMicrosoft,
       "FusedConv",
       fused_conv,
       2,
       4,
       {"activation", "activation_params", "auto_pad", "dilations", "group", "kernel_shape", "pads",
        "strides"},
       13},
      {kMicrosoft,
       "FusedGemm",
       fused_gemm,
       2,
       3,
       {"activation", "activation_alpha", "activation_beta", "alpha", "beta", "transA", "transB"},
       13},
  };
}

}  // namespace hone::expand
