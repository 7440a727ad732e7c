#pragma once

// Calling a plugin's operator.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hone/graph/plugins.hpp"

namespace hone {

/// What a shape rule computes, for inputs of certain ranks.
struct ShapeFormulas {
  struct Term {
    /// If there is none, the term is axis `b` of input `a`, or with `a` at -1 the number `b`.
    std::optional<plugin::Arithmetic> arithmetic;
    int64_t a = -1;
    int64_t b = 0;
  };

  /// The outputs' sizes in any kind of number: `size(input, axis)`, `number(value)` and
  /// `combine(arithmetic, a, b)` each make one.
  template <typename T>
  std::vector<std::vector<T>> evaluate(const auto& size, const auto& number,
                                       const auto& combine) const {
    std::vector<T> values;
    for (const Term& term : terms) {
      if (term.arithmetic) {
        values.push_back(combine(*term.arithmetic, values[term.a], values[term.b]));
      } else {
        values.push_back(term.a < 0 ? number(term.b) : size(term.a, term.b));
      }
    }
    std::vector<std::vector<T>> shapes;
    for (const std::vector<int64_t>& output : outputs) {
      std::vector<T>& shape = shapes.emplace_back();
      for (const int64_t term : output) shape.push_back(values[term]);
    }
    return shapes;
  }

  std::vector<Term> terms;
  std::vector<std::vector<int64_t>> outputs;
};

struct CustomTensor {
  DType type = DType::Undefined;
  Shape shape;
  const void* data = nullptr;
};

using CustomTensors = std::vector<CustomTensor>;

/// An operator with the attributes of one node. Safe to use from several threads. A problem that
/// the plugin reports is thrown as an Error.
class CustomCall {
 public:
  /// Throws if the attributes are not those that the operator declares.
  CustomCall(const plugin::Operator& op, std::map<std::string, Attribute> attributes);

  const plugin::Operator& op() const { return *op_; }
  /// Throws unless the operator takes inputs of these types.
  std::vector<DType> output_types(const std::vector<DType>& inputs) const;
  ShapeFormulas formulas(const std::vector<size_t>& ranks) const;
  /// The types and shapes, with no data.
  CustomTensors outputs(const CustomTensors& inputs) const;

  size_t workspace(const CustomTensors& inputs, const CustomTensors& outputs) const;
  void launch(const CustomTensors& inputs, const CustomTensors& outputs, void* workspace,
              void* stream) const;
  /// On the host. Narrow floats are computed in FP32 and rounded.
  std::vector<Tensor> reference(std::vector<Tensor> inputs) const;

  /// The attributes as printable text, and back.
  std::string encode() const;
  static CustomCall decode(const plugin::Operator& op, std::string_view text);

 private:
  std::vector<plugin::Attribute> attribute_views() const;
  void check(plugin::Problem problem) const;

  const plugin::Operator* op_;
  std::map<std::string, Attribute> attributes_;
};

/// Throws an error that names the node if it does not fit the operator that its plugin describes.
void check_custom_node(const Node& node, const plugin::Operator& op);

}  // namespace hone
