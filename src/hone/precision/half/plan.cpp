// The rules that work forward, and the decision for each node.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/base/minifloat.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/onnx/schema.hpp"
#include "hone/graph/ops.hpp"
#include "hone/precision/half/narrow.hpp"

namespace hone {
namespace {

// Why a wide value should not be narrowed yet, from mild to strict.
enum class Risk {
  None,
  Delicate,   // fit for a contraction, but pointwise work on it should stay wide
  Inverse,    // one over something: harmless again once it has scaled a tensor
  Unbounded,  // may leave FP16's range
  Pinned,     // the author of a 16-bit model cast it up on purpose
};

struct Hazard {
  Risk risk = Risk::None;
  std::string source;  // a noun phrase that says where it began
};

constexpr float kLargeConstant = 1024;
constexpr int64_t kShortSum = 64;
constexpr size_t kLargeTable = 4096;

bool sums_many(const Node& node) {
  if (node.is("CumSum")) return true;
  // Without weights, an Einsum is a sum, or a sum of squares, by another name.
  if (node.is("Einsum") &&
      std::ranges::count(node.inputs(), node.input(0)) == std::ssize(node.inputs()))
    return node.inputs().size() > 1 || summed_length(node).value_or(kShortSum + 1) > kShortSum;
  if (!node.is_any({"ReduceSum", "ReduceL1"})) return false;
  const auto& dims = node.input(0)->dims;
  const auto axes = node.constant(1) != nullptr ? to_integers(*node.constant(1))
                                                : node.get("axes", std::vector<int64_t>());
  if (!dims || dims->empty() || axes.empty()) return true;
  int64_t count = 1;
  for (const int64_t axis : axes) {
    const Dim& dim = (*dims)[(axis + std::ssize(*dims)) % dims->size()];
    count *= dim.fixed() ? dim.size : kShortSum + 1;
  }
  return count > kShortSum;
}

Risk own_risk(const Node& node) {
  if (is_square(node)) {
    const Node* before = node.input(0)->producer();
    return before != nullptr && before->is_any({"Sin", "Cos", "Tanh", "Sigmoid", "Softmax"})
               ? Risk::None
               : Risk::Unbounded;
  }
  if (node.is_any({"Exp", "Sinh", "Cosh", "ReduceSumSquare", "ReduceProd"}) || sums_many(node))
    return Risk::Unbounded;
  if (node.is("Reciprocal") || (node.is("Div") && node.input(0)->constant) ||
      (node.is("Pow") && scalar_of(node.input(1)) < 0.0F)) {
    return Risk::Inverse;
  }
  return node.is_any({"ReduceL2", "Softplus", "ReduceLogSumExp", "GlobalLpPool", "LpPool", "LRN"})
             ? Risk::Delicate
             : Risk::None;
}

// How a constant suffers in `type`: by overflow, or by underflow of much of it or, if `each` is
// set, of any element.
std::optional<std::string> constant_damage(const Tensor& tensor, DType type, bool each) {
  const float peak = max_magnitude(tensor);
  if (!std::isfinite(to_floats(cast(Tensor::floats({}, {peak}), type))[0]))
    return fmt::format("{:.3g}, too large", peak);
  if (type != DType::Float16 || (peak >= kFp16MinNormal * 256 && !each)) return std::nullopt;
  double error = 0;
  double energy = 0;
  for (const float value : to_floats(tensor)) {
    const double miss = std::isfinite(value) ? value - from_fp16(to_fp16(value)) : 0;
    if (each && std::abs(miss) > std::abs(value) / 256)
      return fmt::format("{:.3g}, too small", value);
    error += miss * miss;
    energy += std::isfinite(value) ? double{value} * value : 0;
  }
  return error > energy * 0x1p-16 ? std::optional(fmt::format("at most {:.3g}, too small", peak))
                                  : std::nullopt;
}

// In any other model, FP64 is there because its author needed the digits.
bool is_written_in_doubles(const Model& model) {
  const auto is_shorter = [](const Value* v) {
    return v != nullptr && !v->constant && is_float(v->type) && v->type != DType::Float64;
  };
  return std::ranges::none_of(model.graph->inputs(), is_shorter) &&
         std::ranges::none_of(model.graph->all_nodes(), [&](const Node* node) {
           return !node->is("Cast") && std::ranges::any_of(node->inputs(), is_shorter);
         });
}

class Planner {
 public:
  Planner(const Model& model, const NarrowOptions& options, const ValueSet& masks)
      : model_(model),
        options_(options),
        masks_(masks),
        demands_(find_demands(model)),
        label_(options.type == DType::Float16 ? "FP16" : "BF16") {}

  NarrowPlan run() {
    const std::vector<Node*> nodes = model_.graph->all_nodes();
    authored_ = std::ranges::any_of(nodes, [](const Node* node) {
      return is_contraction(*node) && is_half(node->input(0)->type);
    });
    mostly_double_ = is_written_in_doubles(model_);
    if (options_.narrow_io)
      narrow_.insert(model_.graph->inputs().begin(), model_.graph->inputs().end());
    for (const Node* node : nodes) {
      if (node->bodies.empty() || node->is("If")) continue;
      for (const auto& [attribute, body] : node->bodies) {
        for (const Value* state : body->inputs())
          hazards_[state] = {Risk::Delicate,
                             fmt::format("the state of the {} '{}'", node->op, node->name())};
      }
    }
    for (const Node* node : nodes) visit(*node);
    return std::move(plan_);
  }

 private:
  const Hazard& hazard(const Value* value) { return hazards_[value]; }

  void visit(const Node& node) {
    if (node.is("Cast") && authored_ && is_half(node.input(0)->type) &&
        is_wide_activation(node.output())) {
      hazards_[node.output()] = {Risk::Pinned,
                                 fmt::format("the model's own cast to FP32, '{}'", node.name())};
      return;
    }
    if (node.is("DequantizeLinear")) return;  // decided with its reader
    const Hazard own = own_hazard(node);
    const Hazard passed = passed_hazard(node);
    for (const Value* output : node.outputs()) {
      if (is_wide_activation(output))
        hazards_[output] = own.risk == Risk::Inverse || own.risk > passed.risk ? own : passed;
    }
    note_return(node);
    const auto is_wide = [](const Value* v) {
      return v != nullptr && (v->type == DType::Float32 || v->type == DType::Float64);
    };
    if (node.is("Cast") || reads_shape_only(node) || std::ranges::none_of(node.inputs(), is_wide))
      return;
    const auto slots = narrowable_slots(node, model_, options_.type);
    if (const auto reason = reason_to_keep(node, own, slots.has_value())) {
      if (!node.is("QuantizeLinear")) plan_.wide[node.name()] = *reason;
      return;
    }
    plan_.narrow.insert(&node);
    for (const size_t i : slots.value().outputs) narrow_.insert(node.output(i));
    for (const size_t i : slots.value().inputs) {
      if (const Node* source = produced_by(node.input(i), "DequantizeLinear"))
        plan_.narrow.insert(source);
    }
  }

  // Once a wide stretch has normalised a narrow tensor, the nodes after it are narrow again.
  void note_return(const Node& node) {
    const auto rounded = [&](const Value* input) {
      return narrow_.contains(input) || once_narrow_.contains(input);
    };
    if (std::ranges::none_of(node.inputs(), rounded)) return;
    for (const Value* output : node.outputs()) {
      if (is_wide_activation(output)) once_narrow_.insert(output);
    }
    if (normalizes(node)) narrow_.insert(node.output());
  }

  // Whether the node divides by a norm, or multiplies by one over it.
  bool normalizes(const Node& node) {
    if (!is_wide_activation(node.input(0)) || !is_wide_activation(node.input(1))) return false;
    if (node.is("Div")) return hazard(node.input(1)).risk != Risk::None;
    return node.is("Mul") && std::ranges::any_of(node.inputs(), [&](const Value* input) {
             return hazard(input).risk == Risk::Inverse;
           });
  }

  Hazard own_hazard(const Node& node) const {
    const std::string where = fmt::format("the {} '{}'", node.op, node.name());
    if (const Risk risk = own_risk(node); risk != Risk::None) return {risk, where};
    if (node.is("ConstantOfShape") && !masks_.contains(node.output()) &&
        is_wide_activation(node.output())) {
      const auto worst_rms_error =
          constant_damage(node.get("value", Tensor::floats({}, {0})), options_.type, false);
      if (worst_rms_error)
        return {Risk::Delicate,
                fmt::format("a constant of {} ({} for {})", where, *worst_rms_error, label_)};
    }
    for (size_t i = 0; i < node.inputs().size() && !node.is_any({"Resize", "QuantizeLinear"});
         ++i) {
      const Tensor* tensor = node.constant(i);
      if (tensor == nullptr || !is_float(tensor->type()) || masks_.contains(node.input(i)))
        continue;
      const bool divides = (node.is("Div") && i == 1) || (node.is("BatchNormalization") && i == 4);
      const bool scales = is_contraction(node) ? i < 2 : node.is_any({"Mul", "Div"});
      // A bias may underflow: what it is added to is the result.
      const bool bias = (is_contraction(node) && i == 2) || (node.is("Add") && tensor->size() > 1);
      const auto worst_rms_error = bias && max_magnitude(*tensor) < 1
                                       ? std::nullopt
                                       : constant_damage(*tensor, options_.type, divides);
      if (worst_rms_error)
        return {scales ? Risk::Unbounded : Risk::Delicate,
                fmt::format("a constant of {} ({} for {})", where, *worst_rms_error, label_)};
      if (node.is_any({"Add", "Sub", "Mul"}) && max_magnitude(*tensor) >= kLargeConstant) {
        return {Risk::Delicate,
                fmt::format("a large constant of {} ({:.3g})", where, max_magnitude(*tensor))};
      }
    }
    return {};
  }

  // What is left of the inputs' hazards in the node's result.
  Hazard passed_hazard(const Node& node) {
    Hazard worst;
    bool meets_plain = false;

    for (const Value* input : node.inputs()) {
      if (!is_wide_activation(input)) continue;
      if (hazard(input).risk > worst.risk) worst = hazard(input);
      meets_plain |= hazard(input).risk == Risk::None;
    }
    if (worst.risk == Risk::Pinned) return worst;

    const bool clips = node.is("Clip") && scalar_of(node.input(1)) > -kLargeConstant &&
                       scalar_of(node.input(2)).value_or(kFp16Max) < kLargeConstant;
    if (normalizes(node) || clips || is_contraction(node) || is_bounded(node)) return {};
    if (worst.risk == Risk::Unbounded) {
      const bool root = node.is("Sqrt") || (node.is("Pow") && !is_square(node));
      if (root || (meets_plain && node.is_any({"Add", "Sub", "Div"}))) worst.risk = Risk::Delicate;
      return worst;
    }
    return meets_plain ? Hazard() : worst;
  }

  std::optional<float> peak_of(const Value* value) const {
    if (value == nullptr || masks_.contains(value)) return std::nullopt;
    const auto found = options_.peaks.by_tensor.find(value->name());
    return found == options_.peaks.by_tensor.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<std::string> measured_trouble(const Node& node) const {
    if (options_.type != DType::Float16) return std::nullopt;
    // Room for inputs that were not seen; a few seeded ones show less than real samples do.
    const float headroom = options_.peaks.real ? 2 : 8;
    for (const auto* side : {&node.outputs(), &node.inputs()}) {
      for (const Value* value : *side) {
        const float peak = peak_of(value).value_or(0);
        if (peak > kFp16Max / headroom)
          return fmt::format("'{}' reaches {:.3g}; FP16 ends at {:.0f}", value->name(), peak,
                             kFp16Max);
        if (peak > 0 && peak < kFp16MinNormal)
          return fmt::format("'{}' stays below {:.2g}, where FP16 loses digits", value->name(),
                             peak);
      }
    }
    return std::nullopt;
  }

  bool has_narrow_scale(const Node& node) const {
    const Tensor* scale = node.constant(1);
    return scale != nullptr && scale->type() == DType::Float32 &&
           narrowable_slots(node, model_, options_.type) &&
           cast(cast(*scale, options_.type), DType::Float32) == *scale &&
           max_magnitude(*scale) * kFp8Max < kFp16Max;
  }

  std::optional<std::string> input_trouble(const Node& node) {
    for (const Value* input : node.inputs()) {
      const Node* source = produced_by(input, "DequantizeLinear");
      if (source != nullptr && is_wide_activation(input) &&
          (!has_narrow_scale(*source) || input->only_reader() == nullptr)) {
        return fmt::format("it reads the Q/DQ '{}', whose scale is FP32", source->name());
      }
      const Hazard& found = hazard(input);
      const bool proven =
          options_.type != DType::Float16 || (options_.peaks.real && peak_of(input));
      const Risk tolerated = !is_contraction(node) ? Risk::None
                             : proven              ? Risk::Unbounded
                                                   : Risk::Inverse;
      if (found.risk > tolerated) return "it follows " + found.source;
    }
    return std::nullopt;
  }

  // Other nodes gain nothing from a narrow type unless they are handed one.
  bool gains(const Node& node) const {
    if (is_contraction(node) || (node.is("Gather") && node.constant(0) != nullptr &&
                                 node.constant(0)->size() >= kLargeTable))
      return true;
    return std::ranges::any_of(node.inputs(), [&](const Value* input) {
      return is_wide_activation(input) &&
             (narrow_.contains(input) || produced_by(input, "DequantizeLinear") != nullptr);
    });
  }

  std::optional<std::string> reason_to_keep(const Node& node, const Hazard& own, bool has_form) {
    if (const auto kept = options_.keep.find(node.name()); kept != options_.keep.end())
      return kept->second;
    for (const Value* input : node.inputs()) {
      if (has_form && input != nullptr && input->type == DType::Undefined &&
          input->opaque_type.empty())
        return fmt::format("the type of '{}' is not known", input->name());
    }
    const auto unknown = [](const Value* v) {
      return v != nullptr && (v->type == DType::Undefined || !v->opaque_type.empty());
    };
    if (!has_form || !node.bodies.empty() || is_random(node) ||
        node.is_any({"EyeLike", "CastLike", "DFT", "STFT", "Det"}) ||
        std::ranges::any_of(node.inputs(), unknown) ||
        std::ranges::any_of(node.outputs(), unknown)) {
      return fmt::format("{} has no {} form here", node.op, label_);
    }
    const auto is_double = [](const Value* v) { return v != nullptr && v->type == DType::Float64; };
    if (!mostly_double_ && std::ranges::any_of(node.inputs(), is_double))
      return "the model computes it in FP64";
    if (node.is("QuantizeLinear"))
      return has_narrow_scale(node) && gains(node) ? std::nullopt : std::optional<std::string>("");
    if (auto trouble = measured_trouble(node)) return trouble;
    if (own.risk != Risk::None)
      return own_risk(node) != Risk::None
                 ? fmt::format("its result can leave the range of {}", label_)
                 : own.source;
    if (auto trouble = input_trouble(node)) return trouble;
    if (const auto demand = demands_.find(&node); demand != demands_.end()) return demand->second;
    if (!gains(node)) return "its inputs are FP32, so narrowing would only add rounding";
    return std::nullopt;
  }

  const Model& model_;
  const NarrowOptions& options_;
  const ValueSet& masks_;
  std::unordered_map<const Node*, std::string> demands_;
  std::string label_;
  bool authored_ = false;
  bool mostly_double_ = false;
  std::unordered_map<const Value*, Hazard> hazards_;
  ValueSet narrow_;
  ValueSet once_narrow_;
  NarrowPlan plan_;
};

}  // namespace

NarrowPlan plan_narrowing(const Model& model, const NarrowOptions& options, const ValueSet& masks) {
  return Planner(model, options, masks).run();
}

}  // namespace hone
