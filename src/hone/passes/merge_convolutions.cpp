#include "hone/passes/merge_convolutions.hpp"

#include <algorithm>

#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"
#include "hone/passes/weights.hpp"

namespace hone {
namespace {

using Wanted = std::function<bool(const Node&)>;

// With fewer results, the time goes into reading the weights, of which the 2x2 form has more.
constexpr int64_t kFewestPixels = 4096;

// A Conv whose parameters are constants, and whose padding is spelled out.
struct Convolution {
  static std::optional<Convolution> of(Node* node) {
    const Tensor* weights = node != nullptr && node->is("Conv") ? node->constant(1) : nullptr;
    if (weights == nullptr || weights->rank() < 3 || weights->size() == 0 ||
        weights->type() == DType::Float64 ||
        (node->input(2) != nullptr && node->constant(2) == nullptr) ||
        node->get<std::string>("auto_pad", "NOTSET") != "NOTSET")
      return std::nullopt;
    const size_t axes = weights->rank() - 2;
    return Convolution{node,
                       weights->shape(),
                       {weights->shape().begin() + 2, weights->shape().end()},
                       node->get("strides", Shape(axes, 1)),
                       node->get("dilations", Shape(axes, 1)),
                       node->get("pads", Shape(2 * axes, 0)),
                       node->get<int64_t>("group", 1)};
  }

  bool is_one_tap() const {
    return element_count(size) == 1 &&
           std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; });
  }
  std::vector<float> weights() const { return to_floats(*node->constant(1)); }
  std::vector<float> bias() const {
    return node->input(2) != nullptr ? to_floats(*node->constant(2)) : std::vector<float>(shape[0]);
  }
  void set(const Shape& new_shape, const std::vector<float>& new_weights,
           const std::vector<float>& new_bias) const {
    const DType type = node->constant(1)->type();
    set_constant(*node, 1, cast(Tensor::floats(new_shape, new_weights), type));
    node->set_input(
        2, Cursor::before(*node).constant(node->name() + "/bias",
                                          cast(Tensor::floats({new_shape[0]}, new_bias), type)));
  }

  Node* node;
  Shape shape, size, strides, dilations, pads;
  int64_t groups;
};

bool is_middle_tap(const Convolution& small, const Convolution& large) {
  if (small.node->input(0) != large.node->input(0) || small.groups != large.groups ||
      small.shape[0] != large.shape[0] || small.shape[1] != large.shape[1] ||
      small.strides != large.strides || !small.is_one_tap() ||
      large.dilations.size() != large.size.size() || large.pads.size() != 2 * large.size.size())
    return false;
  for (size_t i = 0; i < large.pads.size(); ++i) {
    const size_t axis = i % large.size.size();
    if (large.size[axis] % 2 == 0 || large.pads[i] != large.size[axis] / 2 * large.dilations[axis])
      return false;
  }
  return true;
}

// The two that nothing but this Add reads; else none.
std::vector<Convolution> branches_of(const Node& sum) {
  if (!sum.is("Add") || sum.input(0) == sum.input(1)) return {};
  std::vector<Convolution> branches;
  for (const Value* x : sum.inputs()) {
    const auto found = Convolution::of(x->producer());
    if (!found || x->only_reader() != &sum || &x->graph() != &sum.graph()) return {};
    branches.push_back(*found);
  }
  return branches;
}

// Gives `kept` these weights and both biases, and makes it write the sum.
void replace_sum(Node& sum, const Convolution& kept, const Convolution& other, const Shape& shape,
                 const std::vector<float>& weights) {
  std::vector<float> bias = kept.bias();
  std::ranges::transform(bias, other.bias(), bias.begin(), std::plus());
  kept.set(shape, weights, bias);
  kept.node->origins.insert(kept.node->origins.end(), {other.node->name(), sum.name()});
  kept.node->set_output(0, sum.output());
  sum.graph().erase(sum);
}

bool merge_branches(Node& sum, const Wanted& wanted) {
  const std::vector<Convolution> branches = branches_of(sum);
  if (branches.empty() || !wanted(sum) || !wanted(*branches[0].node) || !wanted(*branches[1].node))
    return false;
  const size_t first = element_count(branches[0].size) > 1 ? 0 : 1;
  const Convolution& large = branches[first];
  const Convolution& small = branches[1 - first];
  if (!is_middle_tap(small, large)) return false;

  std::vector<float> weights = large.weights();
  const std::vector<float> middle = small.weights();
  const size_t taps = weights.size() / middle.size();
  for (size_t i = 0; i < middle.size(); ++i) weights[i * taps + taps / 2] += middle[i];
  replace_sum(sum, large, small, large.shape, weights);
  return true;
}

// Whether the images have the same size, so that the Add broadcasts neither.
bool lie_alike(const Value& a, const Value& b) {
  if (!a.dims || !b.dims || a.dims->size() != b.dims->size()) return false;
  for (size_t axis = 0; axis < a.dims->size(); ++axis) {
    const Dim& x = (*a.dims)[axis];
    const Dim& y = (*b.dims)[axis];
    if (axis != 1 && (x.fixed() ? x.size != y.size : x.name.empty() || x.name != y.name))
      return false;
  }
  return true;
}

bool merge_shortcut(Node& sum) {
  const std::vector<Convolution> branches = branches_of(sum);
  const auto is_pointwise = [](const Convolution& x) {
    return x.is_one_tap() && element_count(x.strides) == 1 && x.groups == 1;
  };
  if (branches.empty() || !std::ranges::all_of(branches, is_pointwise)) return false;
  const Convolution& a = branches[0];
  const Convolution& b = branches[1];
  Shape shape = a.shape;
  shape[1] += b.shape[1];
  if (b.shape[0] != shape[0] || shape[1] > shape[0] ||
      !lie_alike(*a.node->input(0), *b.node->input(0)))
    return false;

  const Cursor at = Cursor::before(sum);
  Value* joined = at.emit(sum.name() + "/inputs", "Concat", {a.node->input(0), b.node->input(0)},
                          {{"axis", int64_t{1}}});
  joined->dims.value()[1] = {shape[1]};
  std::vector<Value*> inputs = a.node->inputs();
  inputs[0] = joined;
  Convolution merged = a;
  merged.node = at.emit(a.node->name() + "/merged", "Conv", inputs, a.node->attributes)->producer();
  replace_sum(sum, merged, b, shape,
              to_floats(concatenate({*a.node->constant(1), *b.node->constant(1)}, 1)));
  return true;
}

bool doubles_pixels(const Node& resize) {
  if (!repeats_when_doubling(resize) || resize.attributes.contains("axes")) return false;
  if (const Tensor* scales = resize.constant(2); scales != nullptr && scales->size() > 0)
    return to_floats(*scales) == std::vector<float>{1, 1, 2, 2};
  const auto from = fixed_shape(resize.input(0)->dims);
  const Tensor* to = resize.constant(3);
  return from && from->size() == 4 && to != nullptr &&
         resize.get<std::string>("keep_aspect_ratio_policy", "stretch") == "stretch" &&
         to_integers(*to) == Shape{(*from)[0], (*from)[1], 2 * (*from)[2], 2 * (*from)[3]};
}

// A 3x3 window over doubled pixels sees just 2x2 of them. Which taps fall on the same one depends
// on the result's place in its square of four, so each place gets output channels of its own.
void merge_taps(const Convolution& convolution) {
  const std::vector<float> weights = convolution.weights();
  const size_t filters = weights.size() / 9;
  std::vector<float> merged(16 * filters);
  std::vector<float> bias;
  for (size_t place = 0; place < 4; ++place) {
    for (size_t i = 0; i < weights.size(); ++i) {
      const size_t tap = (i % 9 / 3 + place / 2) / 2 * 2 + (i % 3 + place % 2) / 2;
      merged[(place * filters + i / 9) * 4 + tap] += weights[i];
    }
    std::ranges::copy(convolution.bias(), std::back_inserter(bias));
  }
  convolution.set({4 * convolution.shape[0], convolution.shape[1], 2, 2}, merged, bias);
  convolution.node->attributes["kernel_shape"] = Shape{2, 2};
}

// The squares of four straddle the image's edges, so the outermost results are cut off. An
// activation stays next to the convolution, to be fused with it.
void spread_results(Node& convolution, Counterparts& counterparts) {
  Node* reader = convolution.output()->only_reader();
  const bool activates =
      reader != nullptr && &reader->graph() == &convolution.graph() &&
      reader->is_any({"Relu", "LeakyRelu", "HardSwish", "Gelu", "Elu", "Mish", "Swish"});
  Node& last = activates ? *reader : convolution;
  Value* result = last.output();
  Graph& graph = convolution.graph();
  const std::string name = convolution.name();
  const Cursor at = Cursor::after(*result);
  const auto pair = [&](const char* role, int64_t first, int64_t second) {
    return at.constant(name + role, Tensor::integers({2}, {first, second}));
  };
  Value* spread = at.emit(name + "/spread", "DepthToSpace", {result}, {{"blocksize", int64_t{2}}});
  Node* crop = at.emit(name + "/crop", "Slice",
                       {spread, pair("/starts", 1, 1), pair("/ends", -1, -1), pair("/axes", 2, 3)})
                   ->producer();
  Value* squares = graph.add_value(name + "/squares", result->type);
  last.set_output(0, squares);
  spread->producer()->set_input(0, squares);
  crop->set_output(0, result);
  spread->producer()->origins = crop->origins = {name};
  if (activates) {
    Value* sums = graph.add_value(name + "/sums", result->type);
    counterparts[sums->name()] = convolution.output()->name();
    sums->dims = Dims(4);
    convolution.set_output(0, sums);
    last.set_input(0, sums);
  }
  for (Value* value : {squares, spread}) {
    value->dims = Dims(4);
    counterparts[value->name()] = result->name();
  }
}

bool merge_upsampling(Node& node, const Wanted& wanted, Counterparts& counterparts) {
  const auto convolution = Convolution::of(&node);
  if (!convolution || !wanted(node) || convolution->size != Shape{3, 3} ||
      convolution->groups != 1 || convolution->strides != Shape{1, 1} ||
      convolution->dilations != Shape{1, 1} || convolution->pads != Shape(4, 1) ||
      convolution->shape[0] % 8 != 0 || convolution->shape[1] % 8 != 0)
    return false;
  Value* large = node.input(0);
  // Equalisation may have put a factor for each channel between the two.
  const Node* scaling = produced_by(large, "Mul");
  const Node* resize = produced_by(scaling != nullptr ? scaling->input(0) : large, "Resize");
  if (resize == nullptr || !wanted(*resize) || !doubles_pixels(*resize) ||
      (scaling != nullptr &&
       !per_channel_values(*scaling->input(1), *large, 1, convolution->shape[1])))
    return false;
  const auto shape = fixed_shape(large->dims);
  if (shape && element_count(*shape) < kFewestPixels * convolution->shape[1]) return false;

  Value* small = resize->input(0);
  if (scaling != nullptr)
    small = Cursor::before(node).emit(scaling->name() + "/before_resize", "Mul",
                                      {small, scaling->input(1)});
  counterparts[small->name()] = large->name();
  node.set_input(0, small);
  node.origins.push_back(resize->name());
  merge_taps(*convolution);
  spread_results(node, counterparts);
  return true;
}

}  // namespace

bool repeats_when_doubling(const Node& resize) {
  const auto transformation =
      resize.get<std::string>("coordinate_transformation_mode", "half_pixel");
  const auto rounding = resize.get<std::string>("nearest_mode", "round_prefer_floor");
  return resize.get<std::string>("mode", "nearest") == "nearest" &&
         (transformation == "asymmetric"
              ? rounding.ends_with("floor")
              : transformation == "half_pixel" && rounding.starts_with("round"));
}

Counterparts merge_convolutions(Model& model, const Wanted& wanted) {
  Counterparts counterparts;
  const auto merge = [&](Model&) {
    const bool summed = rewrite(model, [&](Node& node) { return merge_branches(node, wanted); });
    const bool upsampled =
        rewrite(model, [&](Node& node) { return merge_upsampling(node, wanted, counterparts); });
    return summed || upsampled;
  };
  run_pass(model, {"merge_convolutions", merge});
  return counterparts;
}

bool merge_shortcuts(Model& model) { return rewrite(model, merge_shortcut); }

}  // namespace hone
