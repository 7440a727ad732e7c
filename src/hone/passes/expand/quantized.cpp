// Operators on quantized tensors. The static forms become float nodes between Q/DQ, and the dynamic
// ones come down to DynamicQuantizeLinear and MatMulInteger.

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/passes/expand/builder.hpp"

namespace hone::expand {
namespace {

// The input at `first`, whose scale and zero point follow it.
Value* operand(const Builder& b, size_t first, int64_t axis = -1) {
  return dequantize(b, b[first], b[first + 1], b[first + 2], axis);
}

// To the scale at `first` and the zero point after it, or if that is left out, to 0 in `type`.
Values quantized(const Builder& b, Value* y, size_t first, DType type) {
  Value* zero = b[first + 1] != nullptr ? b[first + 1] : b.scalar(0, type);
  return {b("QuantizeLinear", {y, b.cast(b[first], DType::Float32), zero}, {}, zero->type)};
}

// An int32 bias counts in the product of the operands' scales.
Value* bias_of(const Builder& b, Value* bias) {
  if (bias == nullptr) return nullptr;
  return b("Mul", {b.cast(bias, DType::Float32), b("Mul", {b[1], b[4]})});
}

std::string plain_op(const Builder& b) {
  return b.node().op.substr(std::string_view("QLinear").size());
}

Values unary(const Builder& b) {
  const bool flattens = b.integer("opset", 13) < 13 && b.integer("axis", -1) != -1 &&
                        rank_of(b[0]) != b.integer("axis") + 1;
  if (b.integer("channels_last") != 0 || flattens) return {};
  return quantized(b, b(plain_op(b), {operand(b, 0)}, b.attributes_but({"channels_last", "opset"})),
                   3, b[0]->type);
}

Values binary(const Builder& b) {
  return quantized(b, b(plain_op(b), {operand(b, 0), operand(b, 3)}), 6, b[0]->type);
}

Values concat(const Builder& b) {
  Values parts;
  for (size_t i = 2; i < b.node().inputs().size(); i += 3) {
    if (b[i] == nullptr || b[i + 1] == nullptr) return {};
    parts.push_back(operand(b, i));
  }
  return quantized(b, b.concat(parts, b.integer("axis")), 0, b[2]->type);
}

Values where(const Builder& b) {
  return quantized(b, b.where(b[0], operand(b, 1), operand(b, 4)), 7, b[1]->type);
}

Values gemm(const Builder& b) {
  Attributes attributes = b.node().attributes;
  attributes["beta"] = b.node().get("alpha", 1.0F);
  Value* y =
      b("Gemm", {operand(b, 0), operand(b, 3, b.integer("transB") != 0 ? 0 : 1), bias_of(b, b[6])},
        attributes);
  return b[7] != nullptr ? quantized(b, y, 7, b[0]->type) : Values{y};
}

Values convolution(const Builder& b) {
  return quantized(
      b, b("Conv", {operand(b, 0), operand(b, 3, 0), bias_of(b, b[8])}, b.node().attributes), 6,
      b[0]->type);
}

Values matmul(const Builder& b) {
  if (rank_of(b[1]).value_or(2) > 1 || rank_of(b[4]).value_or(2) > 1 || b[6]->dims != b[7]->dims)
    return {};
  return quantized(b, b("MatMul", {operand(b, 0, -2), operand(b, 3)}), 6, b[0]->type);
}

// The same nodes as the standard ones, from before those took 4 and 16 bits.
Values same_but_standard(const Builder& b) {
  const DType zero_type = b[2] != nullptr ? b[2]->type : DType::UInt8;
  const DType type = b.node().op == "QuantizeLinear" ? zero_type : b[1]->type;
  return {b(b.node().op, b.node().inputs(), b.node().attributes, type)};
}

Values dynamic_matmul(const Builder& b) {
  const Values x =
      b.emit("DynamicQuantizeLinear", {b[0]}, {}, {DType::UInt8, DType::Float32, DType::UInt8});
  return {b.add(integer_product(b, x[0], b[1], x[2], b[3], x[1], b[2]), b[4])};
}

Values matmul_to_float(const Builder& b) {
  return {b.add(b.cast(integer_product(b, b[0], b[1], b[4], b[5], b[2], b[3]), b[2]->type), b[6])};
}

Value* to_byte(const Builder& b, Value* whole) {
  Value* clipped = b("Clip", {whole, b.scalar(0, DType::Float32), b.scalar(255, DType::Float32)});
  return b.cast(clipped, DType::UInt8);
}

// Whether every element is a whole number, by the way it was made.
bool is_whole(const Value* x) {
  const Node* node = x->producer();
  if (node == nullptr) return scalar_of(x) && *scalar_of(x) == std::round(*scalar_of(x));
  return node->is("Round") || (node->is_any({"Add", "Clip"}) &&
                               std::ranges::all_of(node->inputs(), [](const Value* input) {
                                 return input == nullptr || is_whole(input);
                               }));
}

// TensorRT casts no 8-bit weights and has no uint8 inside a network, so this does without the cast
// where it can.
Value* from_byte(const Builder& b, Value* x, DType type) {
  if (x->constant) return b.constant(hone::cast(*x->constant, type));
  const Node* cast = x->type == DType::UInt8 ? produced_by(x, "Cast") : nullptr;
  const Node* clip = cast != nullptr ? produced_by(cast->input(0), "Clip") : nullptr;
  const bool exact = clip != nullptr && scalar_of(clip->input(1)) == 0.0F &&
                     scalar_of(clip->input(2)) == 255.0F && is_whole(clip->output());
  return b.cast(exact ? clip->output() : x, type);
}

// The range always holds 0. One that holds nothing else gets the scale 1, as in ONNX Runtime.
Values dynamic_quantize(const Builder& b) {
  Value* zero = b.scalar(0, DType::Float32);
  Value* least = b("Min", {b.reduce("ReduceMin", b[0], {}, false), zero});
  Value* range = b("Sub", {b("Max", {b.reduce("ReduceMax", b[0], {}, false), zero}), least});
  Value* scale = b.where(b.compare("Equal", range, zero), b.scalar(1, DType::Float32),
                         b("Div", {range, b.scalar(255, DType::Float32)}));
  Value* zero_point = to_byte(b, b("Round", {b("Div", {b("Neg", {least}), scale})}));
  Value* steps = b("Round", {b("Div", {b[0], scale})});
  return {to_byte(b, b.add(steps, from_byte(b, zero_point, DType::Float32))), scale, zero_point};
}

// FP32 is exact while a sum stays below 2^24. Past that it rounds, which matters only to a reader
// that does not cast the sum to a float anyway.
bool may_sum_in_floats(const Builder& b, std::optional<int64_t> terms) {
  const Node* reader = b.node().output()->only_reader();
  return (reader != nullptr && reader->is("Cast") && is_float(reader->output()->type) &&
          reader->output()->type != DType::Float64) ||
         (terms && *terms * 255 * 255 <= 1 << 24);
}

// Several zero points lie along the axis that has `after` more after it.
Value* centred(const Builder& b, size_t index, DType type, size_t after) {
  Value* x = from_byte(b, b[index], type);
  Value* zero_point = b[index + 2];
  if (zero_point == nullptr) return x;
  Value* zero = from_byte(b, zero_point, type);
  if (rank_of(zero_point) == 1 && fixed_size(zero_point, 0) != 1 && after > 0) {
    Shape shape(after + 1, 1);
    shape[0] = -1;
    zero = b.reshape(zero, shape);
  }
  return b("Sub", {x, zero});
}

Values integer_matmul(const Builder& b) {
  const DType type = may_sum_in_floats(b, fixed_size(b[0], -1)) ? DType::Float32 : DType::Int32;
  return {b.cast(b("MatMul", {centred(b, 0, type, 1), centred(b, 1, type, 0)}), DType::Int32)};
}

// A fast algorithm for convolution may miss the whole number by a little.
Values integer_convolution(const Builder& b) {
  const auto shape = fixed_shape(b[1]->dims);
  if (!shape || shape->size() < 3 ||
      !may_sum_in_floats(b, element_count({shape->begin() + 1, shape->end()})))
    return {};
  Value* y = b("Conv",
               {centred(b, 0, DType::Float32, 0), centred(b, 1, DType::Float32, shape->size() - 1)},
               b.node().attributes);
  return {b.cast(b("Round", {y}), DType::Int32)};
}

}  // namespace

Value* dequantize(const Builder& b, Value* x, Value* scale, Value* zero_point, int64_t axis) {
  Attributes attributes;
  if (rank_of(scale) != 0 && fixed_size(scale, 0) != 1) attributes["axis"] = axis;
  return b("DequantizeLinear", {x, b.cast(scale, DType::Float32), zero_point}, attributes,
           DType::Float32);
}

Value* integer_product(const Builder& b, Value* x, Value* w, Value* x_zero, Value* w_zero,
                       Value* x_scale, Value* w_scale) {
  Value* sums = b("MatMulInteger", {x, w, x_zero, w_zero}, {}, DType::Int32);
  return b("Mul", {b.cast(sums, DType::Float32),
                   b("Mul", {b.cast(x_scale, DType::Float32), b.cast(w_scale, DType::Float32)})});
}

Rules quantized_rules() {
  return {
      {kMicrosoft, "QLinearAdd", binary, 7, 8, {}, 13, 0b100100},
      {kMicrosoft, "QLinearMul", binary, 7, 8, {}, 13, 0b100100},
      {kMicrosoft, "QLinearSigmoid", unary, 4, 5, {}, 13, 0b100},
      {kMicrosoft, "QLinearLeakyRelu", unary, 4, 5, {"alpha"}, 13, 0b100},
      {kMicrosoft, "QLinearSoftmax", unary, 4, 5, {"axis", "opset"}, 13, 0b100},
      {kMicrosoft, "QLinearGlobalAveragePool", unary, 5, 5, {"channels_last"}, 13},
      {kMicrosoft,
       "QLinearAveragePool",
       unary,
       4,
       5,
       {"auto_pad", "ceil_mode", "channels_last", "count_include_pad", "kernel_shape", "pads",
        "strides"},
       13,
       0b100},
      {kMicrosoft, "QLinearConcat", concat, 5, SIZE_MAX, {"axis"}, 13},
      {kMicrosoft, "QLinearWhere", where, 9, 9, {}, 13},
      {kMicrosoft, "QGemm", gemm, 6, 9, {"alpha", "transA", "transB"}, 13},
      {kMicrosoft, "QuantizeLinear", same_but_standard, 2, 3, {"axis"}, 21},
      {kMicrosoft, "DequantizeLinear", same_but_standard, 2, 3, {"axis"}, 21},
      {kMicrosoft, "DynamicQuantizeMatMul", dynamic_matmul, 3, 5, {}, 13},
      {kMicrosoft, "MatMulIntegerToFloat", matmul_to_float, 4, 7, {}, 13},
  };
}

Rules integer_rules() {
  const std::vector<std::string_view> window{"auto_pad",     "dilations", "group",
                                             "kernel_shape", "pads",      "strides"};
  return {
      {"", "QLinearConv", convolution, 8, 9, window, 13},
      {"", "QLinearMatMul", matmul, 8, 8, {}, 13},
      {"", "DynamicQuantizeLinear", dynamic_quantize, 1, 1, {}, 13},
      {"", "MatMulInteger", integer_matmul, 2, 4, {}, 13},
      {"", "ConvInteger", integer_convolution, 2, 4, window, 13},
  };
}

}  // namespace hone::expand
