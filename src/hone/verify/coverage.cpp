#include "hone/verify/coverage.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "hone/base/convert.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/branches.hpp"

namespace hone {
namespace {

using Corner = Shape ShapeRange::*;

ShapeMap opt_with_batch_of(const std::vector<TensorSpec>& inputs, const Profile& profile,
                           Corner corner) {
  ShapeMap shapes = shapes_at(profile, &ShapeRange::opt);
  for (const TensorSpec& input : inputs) {
    if (const auto axis = batch_axis(input, inputs))
      shapes.at(input.name).at(*axis) = (profile.at(input.name).*corner).at(*axis);
  }
  return shapes;
}

// Near the geometric mean of each size's two ends. Odd sizes find the most faults in kernels, and
// many models take only multiples of a stride.
ShapePoint between(const Profile& profile, Corner from, Corner to) {
  ShapePoint point{.promised = false};
  for (const int64_t multiple : {1, 8, 32, 64}) {
    ShapeMap& shapes = point.choices.emplace_back();
    for (const auto& [name, range] : profile) {
      Shape& shape = shapes[name] = range.*from;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const int64_t high = (range.*to)[axis];
        const auto middle = static_cast<int64_t>(
            std::sqrt(static_cast<double>(shape[axis]) * static_cast<double>(high)));
        const int64_t size =
            multiple == 1 ? middle | 1 : (middle + multiple / 2) / multiple * multiple;
        if (size > shape[axis] && size < high) shape[axis] = size;
      }
    }
  }
  return point;
}

// A corner of a profile may break a relation, as its least sum need not be the sum of the least.
void relate(ShapePoint& point, const Dimensions& dimensions, const Profile& profile) {
  for (ShapeMap& shapes : point.choices) {
    ShapeMap related =
        point.promised ? dimensions.shapes(dimensions.values(shapes)) : dimensions.nearest(shapes);
    related.insert(shapes.begin(), shapes.end());
    if (holds(profile, related)) shapes = related;
  }
}

Tensor fit(Tensor tensor, const Shape& shape) {
  if (tensor.rank() != shape.size())
    throw bad_input("a sample has another rank than the profile", "");
  if (tensor.size() == 0)
    return cast(Tensor::floats(shape, std::vector<float>(element_count(shape))), tensor.type());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (tensor.shape()[axis] != shape[axis]) tensor = slice_cyclic(tensor, axis, 0, shape[axis]);
  }
  return tensor;
}

Tensor transformed(const Tensor& tensor, float (*change)(float)) {
  std::vector<float> values = to_floats(tensor);
  std::ranges::transform(values, values.begin(), change);
  return cast(Tensor::floats(tensor.shape(), values), tensor.type());
}

}  // namespace

std::vector<ShapePoint> shape_points(const std::vector<TensorSpec>& inputs,
                                     const std::vector<Profile>& profiles,
                                     const Dimensions* dimensions) {
  std::vector<ShapePoint> points;
  std::set<ShapeMap> listed;
  for (const Profile& profile : profiles) {
    const auto add = [&](ShapePoint point) {
      if (dimensions != nullptr) relate(point, dimensions->within(profile), profile);
      if (listed.insert(point.choices[0]).second) points.push_back(point);
    };
    for (const Corner corner : {&ShapeRange::opt, &ShapeRange::min, &ShapeRange::max})
      add({{shapes_at(profile, corner)}});
    for (const Corner corner : {&ShapeRange::min, &ShapeRange::max})
      add({{opt_with_batch_of(inputs, profile, corner)}, false});
    add(between(profile, &ShapeRange::min, &ShapeRange::opt));
    add(between(profile, &ShapeRange::opt, &ShapeRange::max));
  }
  return points;
}

TensorMap fit_samples(const Samples& samples, const std::vector<TensorSpec>& inputs,
                      const ShapeMap& shapes) {
  const auto lead = find_batch(inputs);
  const int64_t rows = lead ? shapes.at(lead->first->name).at(lead->second) : 1;
  const Samples chosen = samples.spread(std::max<int64_t>(rows, 1));
  std::map<std::string, std::vector<Tensor>> pieces;
  for (size_t i = 0; i < chosen.size(); ++i) {
    const Batch sample = chosen.read(i);
    for (const TensorSpec& input : inputs) {
      const Tensor& tensor = sample.inputs.at(input.name);
      const auto axis = batch_axis(input, inputs);
      Shape shape = shapes.at(input.name);
      if (axis) shape.at(*axis) = tensor.shape().at(*axis);
      if (axis || i == 0) pieces[input.name].push_back(fit(tensor, shape));
    }
  }
  TensorMap run;
  for (const TensorSpec& input : inputs) {
    run[input.name] = fit(concatenate(pieces.at(input.name), batch_axis(input, inputs).value_or(0)),
                          shapes.at(input.name));
  }
  return run;
}

BranchCoverage::BranchCoverage(const Model& model, const std::vector<Profile>& profiles,
                               const Backend& emulator) {
  if (std::ranges::none_of(model.graph->all_nodes(),
                           [](const Node* node) { return node->is("If"); }))
    return;
  Model counter = profiles.empty() ? model.clone() : specialize(model, profiles);
  raise_opset(counter, 13);
  simplify(counter, constant_evaluator());
  names_ = count_branches(counter);
  taken_.resize(names_.size());
  if (!names_.empty()) count_ = runner(emulator.compile(counter, {}));
}

bool BranchCoverage::note(const TensorMap& inputs) {
  if (std::ranges::count(taken_, false) == 0) return false;
  const std::vector<int64_t> counts = to_integers(count_(inputs).begin()->second);
  const std::vector<bool> before = taken_;
  for (size_t i = 0; i < counts.size(); ++i) taken_[i] = taken_[i] || counts[i] > 0;
  return taken_ != before;
}

std::vector<std::string> BranchCoverage::missed() const {
  std::vector<std::string> names;
  for (size_t i = 0; i < names_.size(); ++i) {
    if (!taken_[i]) names.push_back(names_[i]);
  }
  return names;
}

std::vector<TensorMap> BranchCoverage::variants(const TensorMap& inputs) {
  constexpr float (*kChanges[])(float) = {
      [](float x) { return -x; }, [](float x) { return std::abs(x); },
      [](float x) { return -std::abs(x); }, [](float x) { return x / 16; }};
  std::vector<TensorMap> all;
  for (const auto& [name, tensor] : inputs) {
    const bool flag = !is_float(tensor.type()) && max_magnitude(tensor) <= 1;
    if (flag)
      all.emplace_back(inputs)[name] =
          transformed(tensor, [](float x) { return x == 0 ? 1.0F : 0.0F; });
    if (!is_float(tensor.type())) continue;
    for (const auto change : kChanges) all.emplace_back(inputs)[name] = transformed(tensor, change);
  }
  return all;
}

}  // namespace hone
