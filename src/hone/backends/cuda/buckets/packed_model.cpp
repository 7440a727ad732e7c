#include "hone/backends/cuda/buckets/packed_model.hpp"

#include <algorithm>

#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/backends/cuda/rewrite/padding.hpp"
#include "hone/base/log.hpp"

namespace hone::compiler {
namespace {

// Sizes that a model's own numbers are unlikely to equal, so that shapes tell its axes apart.
ShapeMap telling_shapes(const Dimensions& dimensions) {
  Shape values;
  for (const Dimension& dimension : dimensions.free)
    values.push_back(dimension.nearest(dimension.is_batch ? 7 : 59 + 2 * std::ssize(values)));
  return dimensions.shapes(values);
}

bool may_have_tokens(const Model& model) {
  return std::ranges::any_of(
             model.graph->nodes(),
             [](const Node* node) { return node->is_any({"Softmax", "Attention"}); }) &&
         std::ranges::any_of(model.graph->inputs(), [](const Value* input) {
           return input->dims.value_or(Dims()).size() == 2;
         });
}

}  // namespace

std::optional<PackedModel> without_padding(const Model& prepared, const Dimensions& dimensions,
                                           int64_t least_flops) {
  if (!may_have_tokens(prepared)) return std::nullopt;
  PackedModel packed{prepared.clone()};
  const ShapeMap inputs = telling_shapes(dimensions);
  ValueShapes shapes;
  try {
    shapes = value_shapes(packed.model, inputs);
  } catch (const Error& error) {
    log_debug("padding is not skipped: {}", error.summary());
    return std::nullopt;
  }
  const auto uses = find_token_uses(packed.model, shapes);
  if (!uses) return std::nullopt;
  const Shape tokens = shapes.at(uses->first);
  const auto input = std::ranges::find_if(inputs, [&](const auto& entry) {
    return entry.second.size() >= 2 && entry.second[0] == tokens[0] && entry.second[1] == tokens[1];
  });
  if (input == inputs.end()) return std::nullopt;
  const Node& rows = pack_tokens(packed.model, *uses, shapes, least_flops);
  // A context has one set of flags for both forms of the model.
  if (kernel_guards(packed.model) != kernel_guards(prepared)) return std::nullopt;
  packed.key = Measurer::key_of(rows.name(), 0);
  packed.input = input->first;
  packed.least_tokens = rows.get<int64_t>("least", 0);
  return packed;
}

std::vector<Trace> PackedModel::typical_runs(const Profile& profile,
                                             const Dimensions& dimensions) const {
  std::vector<ShapeMap> all{shapes_at(profile, &ShapeRange::opt)};
  for (const auto end : {&ShapeRange::opt, &ShapeRange::max}) {
    Shape values = dimensions.values(shapes_at(profile, end));
    for (size_t i = 0; i < values.size(); ++i) {
      const Dimension& free = dimensions.free[i];
      if (!free.is_batch) continue;
      for (int64_t batch = free.most; batch >= std::max<int64_t>(free.least, 1); batch /= 2) {
        values[i] = free.nearest(batch);
        all.push_back(dimensions.shapes(values));
      }
    }
  }
  all.push_back(shapes_at(profile, &ShapeRange::max));
  std::vector<Trace> runs;
  for (const ShapeMap& shapes : all) {
    const int64_t tokens = shapes.at(input)[0] * shapes.at(input)[1];
    if (tokens < least_tokens) continue;
    for (const int64_t percent : {25, 3, 6, 9, 12, 16, 20, 30, 37, 45, 55, 70})
      runs.push_back({shapes, {{key, {ceil_div(tokens * percent, 100)}}}});
  }
  return runs;
}

}  // namespace hone::compiler
