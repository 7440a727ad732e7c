#pragma once

// What the rule of an operator is given, and the tables of rules.

#include <map>

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/lower/measure.hpp"
#include "hone/graph/graph.hpp"

namespace hone::compiler {

/// A node with the arrays that it reads.
struct Op {
  const Node& node;
  const Target& target;
  int64_t opset;
  /// Null where an optional input is left out.
  Arrays inputs;

  /// Of a node that takes indices.
  std::optional<GuardSite> guard_site;
  /// In the branch of an If that depends on data, whether it is taken; else null.
  ArrayPtr taken;
  /// Null unless the program may run in stages.
  Measurer* measurer = nullptr;
  /// Of a node with bodies: the results of one, for these inputs and this `taken`.
  std::function<Arrays(const Graph&, const Arrays&, const ArrayPtr&)> run_body;

  const ArrayPtr& operator[](size_t index) const;
  ArrayPtr optional(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  bool wants(size_t output) const {
    return node.output(output) != nullptr && node.output(output)->is_used();
  }

  int64_t integer(const std::string& name, int64_t fallback) const {
    return node.get(name, fallback);
  }
  bool flag(const std::string& name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double real(const std::string& name, float fallback) const { return node.get(name, fallback); }
  std::string text(const std::string& name, const std::string& fallback) const {
    return node.get(name, fallback);
  }
  /// The attribute "axis", counted from 0 in the first input.
  size_t axis(int64_t fallback) const;

  /// The values of an input that decides a shape; empty if it is left out. Those that depend on
  /// data are measured.
  Scalars values(size_t index) const;
  /// Throws if the program may not run in stages.
  Measurer& measure() const;
  Sizes sizes(size_t index) const;
  /// The same for what cannot vary within a program, such as axes.
  Shape integers(size_t index) const { return pinned(sizes(index)); }
  /// The same for what older opsets have as an attribute.
  Shape integers(const std::string& name, size_t index) const;
};

struct Results {
  Results(ArrayPtr only) : arrays{std::move(only)} {}
  Results(Arrays all) : arrays(std::move(all)) {}

  Arrays arrays;
};

using Rule = std::function<Results(const Op&)>;
using Rules = std::map<std::string, Rule>;

Rules pointwise_rules();
Rules movement_rules();
Rules indexing_rules();
Rules reduction_rules();
Rules sorting_rules();
Rules window_rules();
Rules sampling_rules();
Rules contraction_rules();
Rules quantization_rules();
Rules control_flow_rules();
Rules selection_rules();
Rules recurrent_rules();
Rules signal_rules();
Rules region_rules();
Rules random_rules();
Rules decoding_rules();
Results custom_operator(const Op& op, const plugin::Operator& described);

Error unsupported(const std::string& what);

/// Throws an error about shapes unless `holds`.
void require(bool holds, const std::string& what);
/// Refuses a node that is to turn large numbers into NaN in FP8.
void require_saturation(const Op& op, DType type);
size_t axis_in(int64_t axis, int64_t rank);
std::vector<size_t> axes_in(const Shape& axes, int64_t rank);
/// The product of the sizes of the axes from `begin` up to `end`.
Size count_between(const Sizes& shape, size_t begin, size_t end);
/// Each element is its own position along `axis`.
ArrayPtr positions(const Sizes& shape, size_t axis);

/// From the attributes of a convolution or a pool.
Window sliding_window(const Op& op, const Shape& size);
/// Each element is the sum of itself and those before it along `axis`, in FP32 for 16 bits.
ArrayPtr running_sum(ArrayPtr x, size_t axis, bool reverse = false, bool exclusive = false);
/// For each row of a matrix, where its `k` best elements are, as int32. Equal ones keep their
/// order.
ArrayPtr sorted_positions(const ArrayPtr& values, const Size& k, bool largest);
/// The elements of each row of a matrix at such positions.
ArrayPtr at_positions(const ArrayPtr& values, const ArrayPtr& places);

ArrayPtr scaled(const ArrayPtr& x, double factor);
ArrayPtr added(const ArrayPtr& a, const ArrayPtr& b);
ArrayPtr chosen(const ArrayPtr& condition, const ArrayPtr& yes, const ArrayPtr& no);
/// A row that is wholly minus infinity gives NaN, or with `hidden_is_zero` zeros.
ArrayPtr softmax(const ArrayPtr& x, size_t axis, bool hidden_is_zero = false);

/// The one node that needs the elements, if there is just one.
const Node* only_reader(const Value& value);
/// A contraction among the operands that has taken over the node, or null. `plain` is the node's
/// result.
ArrayPtr absorb(const Op& op, const ArrayPtr& plain);

}  // namespace hone::compiler
