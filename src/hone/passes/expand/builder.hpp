// What a rule that expands an operator works with, and the tables of rules.

#pragma once

#include "hone/graph/edit.hpp"

namespace hone::expand {

using Values = std::vector<Value*>;

/// Adds standard nodes in front of the node that is being expanded. They have types and no shapes.
class Builder {
 public:
  Builder(Node& node, int64_t opset) : node_(node), opset_(opset) {}

  const Node& node() const { return node_; }
  /// Null where an optional input is left out.
  Value* operator[](size_t index) const { return node_.input(index); }
  bool wants(size_t output) const;
  int64_t integer(const std::string& name, int64_t fallback = 0) const;
  /// The node's attributes, apart from these.
  Attributes attributes_but(std::initializer_list<const char*> names) const;

  /// The result has the first input's type, unless `type` says otherwise.
  Value* operator()(const std::string& op, const Values& inputs, Attributes attributes = {},
                    DType type = DType::Undefined) const;
  Values emit(const std::string& op, const Values& inputs, Attributes attributes,
              const std::vector<DType>& types) const;

  Value* constant(Tensor tensor) const;
  Value* scalar(double value, DType type) const;
  Value* list(const Shape& values) const;

  Value* cast(Value* x, DType type) const;
  /// `addend` may be null.
  Value* add(Value* x, Value* addend) const;
  Value* times(Value* x, double factor) const;
  Value* compare(const char* op, Value* a, Value* b) const;
  Value* where(Value* condition, Value* yes, Value* no) const;
  Value* reduce(const std::string& op, Value* x, const Shape& axes, bool keep) const;

  Value* reshape(Value* x, const Shape& shape) const;
  Value* unsqueeze(Value* x, const Shape& axes) const;
  Value* transpose(Value* x, const Shape& order) const;
  Value* concat(const Values& parts, int64_t axis) const;
  Values split(Value* x, int64_t axis, const Shape& sizes) const;
  /// The bounds are lists of one number, and a null `end` is the axis's own.
  Value* slice(Value* x, int64_t axis, Value* start, Value* end, int64_t step = 1) const;
  /// The size of an axis, as a list of one number.
  Value* size(Value* x, int64_t axis) const;
  /// 0, 1, ... up to such a size.
  Value* positions(Value* size) const;

 private:
  Node& node_;
  int64_t opset_;
};

struct Rule {
  std::string_view domain, op;
  /// Gives the node's outputs. It gives none if it does not know this form, or needs a rank that
  /// is not known yet. The types of all inputs are known.
  Values (*expand)(const Builder&);
  /// A node with fewer or more inputs, or with another attribute, is of a form that it does not
  /// know. An optional input among the first `least_inputs` has its bit set in `optional`.
  size_t least_inputs, most_inputs;
  std::vector<std::string_view> attributes;
  int64_t opset = 17;
  unsigned optional = 0;
};

using Rules = std::vector<Rule>;

inline constexpr std::string_view kMicrosoft = "com.microsoft";

Rules layer_rules();
Rules attention_rules();
Rules quantized_rules();
Rules block_rules();
/// These are for standard operators.
Rules integer_rules();
Rules rotary_rules();
Rules cache_rules();

/// (x - zero_point) * scale in FP32. Where there are several scales, they lie along `axis`.
Value* dequantize(const Builder& b, Value* x, Value* scale, Value* zero_point, int64_t axis = -1);

/// The product of two quantized matrices in FP32. The zero points may be null.
Value* integer_product(const Builder& b, Value* x, Value* w, Value* x_zero, Value* w_zero,
                       Value* x_scale, Value* w_scale);

/// From [batch, token, heads * feature] to [batch, head, token, feature], and back.
Value* split_heads(const Builder& b, Value* x, int64_t heads);
Value* merge_heads(const Builder& b, Value* x);

/// Rotary embedding of `x`, as [batch, head, token, feature], by [batch, token, pair] cosines and
/// sines. Unless `whole`, features may be left over beyond those pairs, and stay as they are.
Value* rotate(const Builder& b, Value* x, Value* cosines, Value* sines, bool interleaved,
              bool whole);

}  // namespace hone::expand
