#include "hone/workflows/conversion.hpp"

#include <algorithm>

#include "hone/base/file.hpp"
#include "hone/base/log.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/onnx.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/emulate.hpp"
#include "hone/passes/fold_preprocess.hpp"
#include "hone/workflows/calibrate.hpp"
#include "hone/workflows/int8_cache.hpp"
#include "hone/workflows/probe.hpp"
#include "hone/workflows/trials.hpp"

namespace hone {
namespace {

bool matches(const std::string& pattern, const Node& node) {
  const auto named = [&](const std::string& name) { return glob_match(pattern, name); };
  return named(node.name()) || pattern == node.op || std::ranges::any_of(node.origins, named);
}

Reasons match_patterns(const std::vector<std::string>& patterns, const char* flag,
                       const Model& source, const Model& prepared) {
  Reasons kept;
  for (const std::string& pattern : patterns) {
    const auto is_match = [&](const Node* node) { return matches(pattern, *node); };
    if (std::ranges::none_of(source.graph->all_nodes(), is_match) &&
        std::ranges::none_of(prepared.graph->all_nodes(), is_match)) {
      throw bad_input(
          fmt::format("{} '{}' matches no node", flag, pattern),
          "give a whole node name, an operator, or a pattern with * such as '*attention*'");
    }
    for (const Node* node : prepared.graph->all_nodes()) {
      if (is_match(node)) kept.emplace(node->name(), fmt::format("{} '{}'", flag, pattern));
    }
  }
  return kept;
}

void check_request(Project& project, const ConvertOptions& options) {
  if (!is_8bit(options.precision) && (!options.int8_cache.empty() || !options.keep_fp16.empty())) {
    throw bad_input(
        fmt::format("--int8-cache and --keep-fp16 are for 8 bits, and the precision is {}",
                    to_string(options.precision)),
        "add --precision int8 or --precision fp8");
  }
  if (!project.calibrates(options)) return;
  if (!project.evidence().calibration.real() && !options.timing_only) {
    throw bad_input(
        fmt::format(
            "{} needs scales from real samples, and there is neither data nor a calibration "
            "cache{}",
            to_string(options.precision),
            options.int8_cache.empty() ? "" : fmt::format(" at '{}'", options.int8_cache.string())),
        "give --data or an existing --int8-cache; to measure speed alone, add --timing-only");
  }
  if (const auto obstacle = project.obstacle()) {
    throw Error(ErrorCode::Unsupported, {.cause = "calibration is impossible, as " + *obstacle,
                                         .fix = "give an existing --int8-cache"});
  }
  if (!options.int8_cache.empty()) check_writable(options.int8_cache);
}

Json kept_table(const Converted& converted) {
  Json table = Json::array();
  for (const Node* node : converted.model.graph->all_nodes()) {
    const auto wide = converted.wide.find(node->name());
    const auto unquantized = converted.unquantized.find(node->name());
    if (wide == converted.wide.end() && unquantized == converted.unquantized.end()) continue;
    table.push_back(
        {{"node", node->name()},
         {"op", node->op},
         {"precision", precision_name(*node)},
         {"reason", (unquantized != converted.unquantized.end() ? unquantized : wide)->second}});
  }
  return table;
}

Json summary(const Project& project, const Converted& converted, Precision precision,
             const std::map<std::string, double>& flops) {
  std::map<bool, size_t> all;  // by whether the product is a convolution
  std::map<bool, size_t> narrow;
  double work = 0;
  double narrow_work = 0;
  for (const Node* node : converted.model.graph->all_nodes()) {
    if (!is_product(*node)) continue;
    const bool reached = precision_name(*node) == to_string(precision);
    const bool convolves = node->op.find("Conv") != std::string::npos;
    const double count = flops.contains(node->name()) ? flops.at(node->name()) : 0;
    ++all[convolves];
    narrow[convolves] += reached ? 1 : 0;
    work += count;
    narrow_work += reached ? count : 0;
  }
  if (precision != Precision::Fp32 && narrow[false] + narrow[true] == 0) {
    log_warning("no convolution or matrix product of '{}' runs in {}", project.name(),
                to_string(precision));
  }
  return {{"model", project.name()},
          {"precision", to_string(precision)},
          {"opset", converted.model.opset()},
          {"convolutions", all[true]},
          {"convolutions_in_precision", narrow[true]},
          {"matrix_products", all[false]},
          {"matrix_products_in_precision", narrow[false]},
          {"flops_in_precision_percent", work > 0 ? Json(100 * narrow_work / work) : Json()}};
}

// Measures, calibrates and widens. Returns what the report says about the scales.
Json complete_recipe(Project& project, const Model& prepared, const ConvertOptions& options,
                     const Target& target, std::optional<Trials>& trials, Conversion& conversion) {
  Recipe& recipe = conversion.recipe;
  const bool quantizes = is_8bit(options.precision) && !has_quantization(prepared);
  const bool cached = quantizes && !project.calibrates(options);
  const bool whole = cached && read_int8_cache(options.int8_cache, project, prepared, recipe);
  Json scales = Json::object();
  if (is_8bit(options.precision))
    scales["scales"] = cached ? "from " + options.int8_cache.string() : "the model's own";
  if (!trials) return scales;

  const Samples& samples = project.evidence().calibration;
  if (!whole && (recipe.narrows() || !options.int8_cache.empty())) {
    const double affordable = (quantizes ? 3e10 : 3e11) / std::max(trials->total_flops(), 1.0);
    recipe.peaks =
        measure_peaks(project, prepared,
                      samples.spread(static_cast<size_t>(std::clamp(affordable, 4.0, 1024.0))));
  }
  Calibration calibration;
  if (quantizes && !cached) {
    calibration = calibrate(project, prepared, options, target.calibrator, recipe);
    release_free_memory();
    conversion.timing_only = !samples.real();
    scales = {{"scales", samples.real() ? "calibrated" : "from noise: for timing only"},
              {"calibration_method",
               options.precision == Precision::Fp8 ? "peak" : to_string(options.method)},
              {"calibration_samples", calibration.samples},
              {"calibration_backend", calibration.backend},
              {"equalized_regions", recipe.factors.size()}};
  }
  if (!options.widen || project.check_obstacle()) return scales;
  const size_t kept = recipe.keep_fp32.size();
  if (quantizes && samples.real() && (!whole || options.budget.stated()))
    widen_to_fp16(*trials, calibration.noise, !whole, recipe);
  if (quantizes && !whole && !samples.real()) keep_pointless_products(*trials, recipe);
  if (!quantizes && recipe.narrows() && (samples.real() || !has_quantization(prepared)))
    conversion.reserves = widen_to_fp32(*trials, recipe, target.checked);
  conversion.steered = quantizes || recipe.keep_fp32.size() > kept;
  return scales;
}

// Makes the model and the sections from the recipe.
void carry_out(const Project& project, const Model& prepared,
               const std::map<std::string, double>& flops, Conversion& conversion) {
  const Recipe& recipe = conversion.recipe;
  Converted converted = apply_recipe(prepared, recipe);
  if (folds_of(project.model()).empty()) fold_preprocess(converted.model, project.folds());
  // A model that the checker refuses already, as for a custom operator, cannot be held to it.
  if (const auto complaint = checker_complaint(converted.model);
      complaint && !checker_complaint(project.model())) {
    throw failure("the converted model is not valid ONNX: " + *complaint,
                  "report this as a bug in Hone");
  }
  conversion.sections["conversion"] = summary(project, converted, recipe.precision, flops);
  if (!project.folds().empty())
    conversion.sections["folded_preprocessing"] = to_json(project.folds());
  conversion.sections["kept_wide"] = kept_table(converted);
  conversion.model = std::move(converted.model);
  conversion.model.metadata["hone.precision"] = to_string(recipe.precision);
  if (conversion.timing_only) conversion.model.metadata["hone.timing_only"] = "true";
}

}  // namespace

Conversion convert_model(Project& project, const ConvertOptions& options, const Target& target) {
  check_request(project, options);
  const bool eight_bit = is_8bit(options.precision);
  Conversion conversion;
  Recipe& recipe = conversion.recipe;
  recipe = {.precision = options.precision,
            .half_rest = eight_bit && target.gpu,
            .half_scales = eight_bit && target.gpu && target.half_scales,
            .half_io = options.half_io};
  const Model prepared = prepare(project.model(), recipe, constant_evaluator());
  recipe.keep_fp32 = match_patterns(options.keep_fp32, "--keep-fp32", project.model(), prepared);
  recipe.keep_fp16 = match_patterns(options.keep_fp16, "--keep-fp16", project.model(), prepared);

  std::optional<Trials> trials;
  if (options.precision != Precision::Fp32 && !project.obstacle())
    trials.emplace(project, prepared, options);
  const Json scales = complete_recipe(project, prepared, options, target, trials, conversion);
  carry_out(project, prepared, trials ? trials->flops() : std::map<std::string, double>(),
            conversion);
  conversion.sections["conversion"].update(scales);
  return conversion;
}

bool widen_further(const Project& project, const Error& miss, Conversion& conversion) {
  if (conversion.reserves.empty()) return false;
  log_info("Keeping more nodes in FP32, as {}", miss.summary());
  conversion.recipe = std::move(conversion.reserves.front());
  conversion.reserves.erase(conversion.reserves.begin());
  conversion.steered = true;
  conversion.model = {};  // first, as two may not fit in memory
  const Model prepared = prepare(project.model(), conversion.recipe, constant_evaluator());
  carry_out(project, prepared, product_flops(project, prepared), conversion);
  return true;
}

void save_calibration(const Project& project, const ConvertOptions& options, const Recipe& recipe) {
  if (options.int8_cache.empty() || !project.calibrates(options) || !recipe.peaks.real) return;
  write_int8_cache(options.int8_cache, project, recipe);
  log_info("Wrote the calibration to {} and {}", options.int8_cache.string(),
           companion_path(options.int8_cache).string());
}

}  // namespace hone
