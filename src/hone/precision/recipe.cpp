#include "hone/precision/recipe.hpp"

#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/onnx/schema.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/expand/expand.hpp"
#include "hone/passes/merge_convolutions.hpp"

namespace hone {
namespace {

DType narrow_type(const Recipe& recipe) {
  return recipe.precision == Precision::Bf16 ? DType::BFloat16 : DType::Float16;
}

int64_t needed_opset(const Recipe& recipe) {
  if (recipe.precision == Precision::Bf16) return 22;      // for Conv and pooling
  if (recipe.weights.type != DType::Undefined) return 21;  // for blocks
  if (recipe.precision == Precision::Fp8 || (is_8bit(recipe.precision) && recipe.half_scales))
    return 19;
  return 13;  // per-channel Q/DQ, and constants as inputs rather than attributes
}

// Gives a tensor that was not measured what is known of its counterpart.
template <typename ByTensor>
void inherit(ByTensor& measured, const Counterparts& counterparts) {
  for (const auto& [name, counterpart] : counterparts) {
    if (const auto found = measured.find(counterpart); found != measured.end())
      measured.emplace(name, found->second);
  }
}

}  // namespace

Json to_json(const Recipe& recipe) {
  Json means = Json::object();
  for (const auto& [name, entry] : recipe.means)
    means[name] = {{"exact", entry.exact}, {"quantized", entry.quantized}};
  Json json{{"precision", to_string(recipe.precision)},
            {"half_rest", recipe.half_rest},
            {"half_scales", recipe.half_scales},
            {"half_io", recipe.half_io},
            {"keep_fp32", recipe.keep_fp32},
            {"keep_fp16", recipe.keep_fp16},
            {"peaks_are_real", recipe.peaks.real},
            {"peaks", recipe.peaks.by_tensor},
            {"scales", recipe.scales},
            {"means", means},
            {"factors", recipe.factors},
            {"integer_kernels", recipe.integer_kernels},
            {"merges_convolutions", recipe.merges_convolutions}};
  if (const auto& [type, block, energies] = recipe.weights; type != DType::Undefined)
    json["weights"] = {{"type", to_string(type)}, {"block", block}, {"energies", energies}};
  return json;
}

Recipe recipe_from_json(const Json& json) {
  Recipe recipe{.precision = parse_precision(json.at("precision").get<std::string>()),
                .half_rest = json.at("half_rest"),
                .half_scales = json.at("half_scales"),
                .half_io = json.at("half_io"),
                .keep_fp32 = json.at("keep_fp32"),
                .keep_fp16 = json.at("keep_fp16"),
                .peaks = {json.at("peaks"), json.at("peaks_are_real")},
                .scales = json.at("scales"),
                .factors = json.at("factors"),
                .integer_kernels = json.value("integer_kernels", false),
                .merges_convolutions = json.value("merges_convolutions", false)};
  for (const auto& [name, entry] : json.at("means").items())
    recipe.means[name] = {entry.at("exact"), entry.at("quantized")};
  if (const auto weights = json.find("weights"); weights != json.end()) {
    recipe.weights = {parse_dtype(weights->at("type").get<std::string>()),
                      std::max<int64_t>(weights->at("block").get<int64_t>(), 1),
                      weights->at("energies")};
  }
  return recipe;
}

Model prepare(const Model& source, const Recipe& recipe, const Evaluator& evaluate) {
  Model model = source.clone();
  model.graph->remove_unused();
  raise_opset(model, needed_opset(recipe));
  // In FP32 nothing is to be narrowed, and ONNX Runtime is best at its own operators.
  if (recipe.precision != Precision::Fp32) {
    expand_contrib_operators(model);
    deduce_types(model);
  }
  simplify(model, evaluate);
  return model;
}

bool peaks_matter(const Model& prepared, const Recipe& recipe) {
  if (!recipe.narrows()) return false;
  const DType type = narrow_type(recipe);
  Model model = prepared.clone();
  const ValueSet masks = tame_masks(model, type);
  const auto narrowed = [&](const Peaks& peaks) {
    return plan_narrowing(model, {.type = type, .keep = recipe.keep_fp32, .peaks = peaks}, masks)
        .narrow;
  };
  return narrowed(recipe.peaks) != narrowed({});
}

Converted apply_recipe(const Model& prepared, const Recipe& recipe) {
  Converted result{prepared.clone()};
  Model& model = result.model;
  Reasons keep = recipe.keep_fp32;
  keep.insert(recipe.keep_fp16.begin(), recipe.keep_fp16.end());
  if (recipe.weights.type != DType::Undefined)
    result.unquantized = quantize_weights_in_blocks(model, recipe.weights, keep);
  Peaks peaks = recipe.peaks;
  if (is_8bit(recipe.precision) && !has_quantization(model)) {
    const auto wanted = [&](const Node& node) { return !keep.contains(node.name()); };
    equalize(model, recipe.factors, wanted);
    QuantizeOptions options{
        element_type(recipe.precision), recipe.half_scales, recipe.scales, recipe.means, keep,
        recipe.integer_kernels};
    if (recipe.merges_convolutions) {
      const Counterparts counterparts = merge_convolutions(model, wanted);
      inherit(options.scales, counterparts);
      inherit(options.means, counterparts);
      inherit(peaks.by_tensor, counterparts);
    }
    result.unquantized = quantize(model, options);
  }
  const DType type = narrow_type(recipe);
  if (recipe.narrows())
    result.wide =
        narrow(model, {type, recipe.half_io && type == DType::Float16, recipe.keep_fp32, peaks});
  if (recipe.half_io) retype_io(model, DType::Float16);
  infer_shapes(model);
  return result;
}

}  // namespace hone
