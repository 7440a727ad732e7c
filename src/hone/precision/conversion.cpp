#include "hone/precision/conversion.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <set>
#include "hone/base/log.hpp"
#include "hone/base/minifloat.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/onnx/schema.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/emulate.hpp"
#include "hone/passes/fold_preprocess.hpp"
#include "hone/precision/calibrate/calibrate.hpp"
#include "hone/precision/calibrate/int8_cache.hpp"
#include "hone/precision/calibrate/probe.hpp"
#include "hone/precision/search/trials.hpp"

namespace hone {
namespace {

bool matches(const std::string& pattern, const Node& node) {
  const auto named = [&](const std::string& name) { return glob_match(pattern, name); };
  return named(node.name()) || pattern == node.op || std::ranges::any_of(node.origins, named);
}

Reasons match_patterns(const std::vector<std::string>& patterns, const OptionId& option,
                       const Model& source, const Model& prepared) {
  Reasons kept;
  for (const std::string& pattern : patterns) {
    // An operator may be that of a node which has been expanded into others.
    std::set<std::string> sources;
    for (const Node* node : source.graph->all_nodes()) {
      if (node->op == pattern && !has_schema(*node, source)) sources.insert(node->name());
    }
    const auto is_match = [&](const Node* node) {
      return matches(pattern, *node) ||
             (!node->origins.empty() && sources.contains(node->origins[0]));
    };
    if (std::ranges::none_of(source.graph->all_nodes(), is_match) &&
        std::ranges::none_of(prepared.graph->all_nodes(), is_match)) {
      throw bad_input(
          fmt::format("{} matches no node", option(pattern)),
          "give a whole node name, an operator, or a pattern with * such as '*attention*'");
    }
    for (const Node* node : prepared.graph->all_nodes()) {
      if (is_match(node)) kept.emplace(node->name(), format_as(option(pattern)));
    }
  }
  return kept;
}

void check_request(Workload& workload, const ConvertOptions& options) {
  if (options.weights != DType::Undefined ? options.precision != Precision::Fp16
                                          : options.weight_block.has_value()) {
    throw bad_input(
        "narrow weights alone need their type, and FP16 for the rest",
        fmt::format("give {} and {}", "precision"_option("fp16"), "weights"_option("int4")));
  }
  if ((!is_8bit(options.precision) && !options.int8_cache.empty()) ||
      (!options.quantizes() && !options.keep_fp16.empty())) {
    throw bad_input(
        fmt::format("{} and {} are for 8 bits, and the precision is {}", "int8_cache"_option,
                    "keep_fp16"_option, to_string(options.precision)),
        fmt::format("add {} or {}", "precision"_option("int8"), "precision"_option("fp8")));
  }
  if (!needs_calibration(workload, options)) return;
  if (!workload.data_split().calibration.real() && !options.timing_only) {
    throw bad_input(
        fmt::format(
            "{} needs scales from real samples, and there is neither data nor a calibration "
            "cache{}",
            to_string(options.precision),
            options.int8_cache.empty() ? "" : fmt::format(" at '{}'", options.int8_cache.string())),
        fmt::format("give {} or an existing {}{}", "data"_option, "int8_cache"_option,
                    is_offered("timing_only"_option)
                        ? fmt::format("; to measure speed alone, add {}", "timing_only"_option)
                        : ""));
  }
  if (const auto obstacle = workload.obstacle()) {
    throw Error(ErrorCode::Unsupported,
                {.cause = "calibration is impossible, as " + *obstacle,
                 .fix = fmt::format("give an existing {}", "int8_cache"_option)});
  }
  if (!options.int8_cache.empty()) check_writable(options.int8_cache);
}

std::vector<KeptNode> kept_nodes(const Converted& converted) {
  std::vector<KeptNode> table;
  for (const Node* node : converted.model.graph->all_nodes()) {
    const auto wide = converted.wide.find(node->name());
    const auto unquantized = converted.unquantized.find(node->name());
    if (wide == converted.wide.end() && unquantized == converted.unquantized.end()) continue;
    table.push_back({node->name(), node->op, precision_name(*node),
                     (unquantized != converted.unquantized.end() ? unquantized : wide)->second});
  }
  return table;
}

void count_contractions(const Workload& workload, const Converted& converted, Precision precision,
                        const std::map<std::string, double>& flops, ConversionSummary& summary) {
  std::map<bool, size_t> all;  // by whether the contraction is a convolution
  std::map<bool, size_t> narrow;
  double work = 0;
  double narrow_work = 0;
  for (const Node* node : converted.model.graph->all_nodes()) {
    if (!is_contraction(*node)) continue;
    const bool reached = precision_name(*node) == to_string(precision);
    const bool convolves = node->op.find("Conv") != std::string::npos;
    const double count = flops.contains(node->name()) ? flops.at(node->name()) : 0;
    ++all[convolves];
    narrow[convolves] += reached ? 1 : 0;
    work += count;
    narrow_work += reached ? count : 0;
  }
  if (precision != Precision::Fp32 && narrow[false] + narrow[true] == 0) {
    log_warning("no convolution or matrix product of '{}' runs in {}", workload.name(),
                to_string(precision));
  }
  summary.precision = to_string(precision);
  summary.opset = converted.model.opset();
  summary.convolutions = all[true];
  summary.convolutions_in_precision = narrow[true];
  summary.matrix_products = all[false];
  summary.matrix_products_in_precision = narrow[false];
  if (work > 0) summary.flops_in_precision_percent = 100 * narrow_work / work;
}

void learn_from(const Samples& samples, Conversion& conversion) {
  if (conversion.learned_from) conversion.learned_from->merge(samples.ids());
}

void raise_peaks(Workload& workload, const Model& prepared, const Samples& samples, Peaks& peaks) {
  if (samples.empty()) return;
  for (const auto& [name, peak] : measure_peaks(workload, prepared, samples).by_tensor)
    peaks.by_tensor[name] = std::max(peaks.by_tensor[name], peak);
}

// The recipe with the ranges that these inputs give too. Nothing if no more tensors near overflow.
std::optional<Recipe> remeasure(Workload& workload, Recipe recipe, const TensorMap& inputs) {
  if (!recipe.narrows() || recipe.precision == Precision::Bf16) return std::nullopt;
  const Model prepared = prepare(workload.model(), recipe, constant_evaluator());
  const auto beyond_fp16 = [&] {
    return std::ranges::count_if(recipe.peaks.by_tensor,
                                 [](const auto& peak) { return peak.second > kFp16Max / 2; });
  };
  const auto before = beyond_fp16();
  raise_peaks(workload, prepared, samples_from({inputs}, prepared.inputs()), recipe.peaks);
  return beyond_fp16() > before ? std::optional(recipe) : std::nullopt;
}

// The ranges that decide what stays in FP32.
Peaks measure_ranges(Workload& workload, const Model& prepared, double flops, bool quantizes) {
  const DataSplit& data_split = workload.data_split();
  const double affordable = (quantizes ? 3e10 : 3e11) / std::max(flops, 1.0);
  Peaks peaks = measure_peaks(
      workload, prepared,
      data_split.calibration.spread(static_cast<size_t>(std::clamp(affordable, 4.0, 1024.0))));
  if (!quantizes) raise_peaks(workload, prepared, data_split.outliers, peaks);
  raise_peaks(workload, prepared, samples_from(data_split.runs, prepared.inputs()), peaks);
  return peaks;
}

// Measures, calibrates and widens. Returns what the summary says about the scales.
ConversionSummary complete_recipe(Workload& workload, const Model& prepared,
                                  const ConvertOptions& options, const Target& target,
                                  std::optional<Trials>& trials, Conversion& conversion) {
  Recipe& recipe = conversion.recipe;
  const bool quantizes = is_8bit(options.precision) && !has_quantization(prepared);
  const bool cached = quantizes && !needs_calibration(workload, options);
  bool whole = false;
  if (cached) {
    const CachedCalibration stored = read_int8_cache(options, workload, prepared, recipe);
    whole = stored.whole;
    conversion.learned_from = stored.learned_from;
    conversion.scales_verified = stored.verified;
  }
  ConversionSummary scales;
  if (is_8bit(options.precision)) scales.scales = cached ? "from a cache" : "the model's own";
  if (!trials) return scales;

  const Samples& samples = workload.data_split().calibration;
  if (!whole && (recipe.narrows() || !options.int8_cache.empty())) {
    recipe.peaks = measure_ranges(workload, prepared, trials->total_flops(), quantizes);
    if (quantizes || (samples.real() && peaks_matter(prepared, recipe)))
      learn_from(samples, conversion);
  }
  Calibration calibration;
  if (quantizes && !cached) {
    calibration = calibrate(workload, prepared, options, target.calibrator, recipe);
    release_free_memory();
    learn_from(samples, conversion);
    conversion.timing_only = !samples.real();
    scales = {.scales = samples.real() ? "calibrated" : "from noise: for timing only",
              .calibration_method =
                  options.precision == Precision::Fp8 ? "peak" : to_string(options.method),
              .calibration_samples = calibration.samples,
              .calibration_backend = calibration.backend,
              .equalized_regions = recipe.factors.size()};
  }
  if (!options.widen || workload.check_obstacle(/*same_noise=*/true)) return scales;
  const size_t kept = recipe.keep_fp32.size() + recipe.keep_fp16.size();
  if (quantizes && samples.real() && (!whole || options.budget.stated()))
    keep_in_fp16(*trials, calibration.noise, !whole, recipe);
  if (quantizes && !whole && !samples.real()) keep_unprofitable_in_fp16(*trials, recipe);
  if (!quantizes && recipe.narrows() && (samples.real() || !has_quantization(prepared))) {
    conversion.reserves = keep_in_fp32(*trials, recipe, target.checked);
    if (!trials->is_late()) conversion.last_search = options;
  }
  const bool widened = recipe.keep_fp32.size() + recipe.keep_fp16.size() > kept;
  conversion.steered = quantizes || widened;
  if (widened) learn_from(workload.data_split().validation, conversion);
  return scales;
}

// For a recipe that meets FP16's own budget.
void narrow_weights(Workload& workload, const Model& prepared, const ConvertOptions& options,
                    Conversion& conversion) {
  Recipe& recipe = conversion.recipe;
  const size_t sites = find_block_sites(prepared).size();
  if (sites == 0) {
    throw bad_input(
        fmt::format("'{}' has no MatMul with a large constant matrix in FP32", workload.name()),
        fmt::format("leave out {}", "weights"_option));
  }
  recipe.weights = {options.weights,
                    options.weight_block.value_or(options.weights == DType::Int4 ? 32 : 128)};
  const bool has_samples = !workload.obstacle() && workload.data_split().calibration.real();
  if (has_samples) {
    measure_energies(workload, prepared, recipe);
    learn_from(workload.data_split().calibration, conversion);
  }
  if (has_samples && options.widen && !workload.check_obstacle(/*same_noise=*/true)) {
    Trials trials(workload, prepared, options);
    keep_weights_wide(trials, recipe);
    learn_from(workload.data_split().validation, conversion);
  }
  conversion.steered |= has_samples;
  // Those are for a miss of FP16's.
  conversion.reserves.clear();
  conversion.last_search.reset();
  conversion.findings.conversion.value().scales = fmt::format(
      "{} weights in blocks of {}, {}", precision_name(options.weights), recipe.weights.block,
      has_samples ? "fitted to the samples' activations" : "fitted to the weights alone");
}

// Makes the model and the findings from the recipe.
void carry_out(const Workload& workload, const Model& prepared,
               const std::map<std::string, double>& flops, Conversion& conversion) {
  const Recipe& recipe = conversion.recipe;
  Converted converted = apply_recipe(prepared, recipe);
  if (folds_of(workload.model()).empty()) fold_preprocess(converted.model, workload.folds());
  // A model that the checker refuses already, as for a custom operator, cannot be held to it.
  if (const auto complaint = checker_complaint(converted.model);
      complaint && !checker_complaint(workload.model())) {
    throw failure("the converted model is not valid ONNX: " + *complaint,
                  "report this as a bug in Hone");
  }
  conversion.precision = precision_reached(converted.model, recipe.precision);
  if (conversion.precision != recipe.precision) {
    log_message(
        recipe.precision == Precision::Fp32 ? LogLevel::Info : LogLevel::Warning,
        fmt::format("no node of '{}' runs in {}, so the result counts as {}", workload.name(),
                    to_string(recipe.precision), to_string(conversion.precision)));
  }
  count_contractions(workload, converted, conversion.precision, flops,
                     conversion.findings.conversion.value());
  conversion.findings.kept_wide = kept_nodes(converted);
  conversion.model = std::move(converted.model);
  mark_converted(conversion.model, recipe.precision);
  if (conversion.timing_only) conversion.model.metadata["hone.timing_only"] = "true";
}

}  // namespace

void mark_converted(Model& model, Precision asked) {
  std::string& mark = model.metadata["hone.precision"];
  if (asked != Precision::Fp32) mark = to_string(precision_reached(model, asked));
  if (mark.empty()) mark = "fp32";
}

Conversion convert_model(Workload& workload, const ConvertOptions& options, const Target& target) {
  check_request(workload, options);
  const bool eight_bit = is_8bit(options.precision);
  Conversion conversion;
  Recipe& recipe = conversion.recipe;
  recipe = {.precision = options.precision,
            .half_rest = eight_bit && target.gpu,
            .half_scales = eight_bit && target.gpu && target.half_scales,
            .half_io = options.half_io,
            .integer_kernels = options.precision == Precision::Int8 && !target.gpu,
            .merges_convolutions = eight_bit && target.gpu,
            .weights = {options.weights}};
  const Model prepared = prepare(workload.model(), recipe, constant_evaluator());
  recipe.weights = {};  // until the rest is settled
  recipe.keep_fp32 =
      match_patterns(options.keep_fp32, "keep_fp32"_option, workload.model(), prepared);
  recipe.keep_fp16 =
      match_patterns(options.keep_fp16, "keep_fp16"_option, workload.model(), prepared);

  if (options.precision == Precision::Bf16 && target.builder != nullptr) {
    for (const Node* node : prepared.graph->all_nodes()) {
      if (target.builder->lacks_bf16.contains(node->op))
        recipe.keep_fp32.emplace(node->name(), target.builder->version + " refuses it in BF16");
    }
  }

  std::optional<Trials> trials;
  // A stated budget is for narrow weights to spend.
  ConvertOptions first = options;
  if (std::exchange(first.weights, DType::Undefined) != DType::Undefined) first.budget = {};
  if (options.precision != Precision::Fp32 && !workload.obstacle())
    trials.emplace(workload, prepared, first, target.calibrator);
  conversion.findings.conversion =
      complete_recipe(workload, prepared, first, target, trials, conversion);
  if (options.weights != DType::Undefined) narrow_weights(workload, prepared, options, conversion);
  carry_out(workload, prepared, trials ? trials->flops() : std::map<std::string, double>(),
            conversion);
  stamp_findings(workload, options, conversion.findings);
  return conversion;
}

bool plan_retry(Workload& workload, const std::optional<TensorMap>& overflowed,
                Conversion& conversion) {
  if (overflowed) conversion.remeasured = remeasure(workload, conversion.recipe, *overflowed);
  if (!conversion.remeasured && conversion.reserves.empty() && conversion.last_search) {
    const Model prepared = prepare(workload.model(), conversion.recipe, constant_evaluator());
    Trials trials(workload, prepared, std::exchange(conversion.last_search, std::nullopt).value());
    if (const auto wider = keep_more_in_fp32(trials, conversion.recipe))
      conversion.reserves.push_back(*wider);
    learn_from(workload.data_split().validation, conversion);
  }
  return conversion.remeasured || !conversion.reserves.empty();
}

bool widen_further(Workload& workload, const Error& miss, Conversion& conversion) {
  const std::optional<Recipe> remeasured = std::exchange(conversion.remeasured, std::nullopt);
  if (!remeasured && conversion.reserves.empty()) return false;
  log_info("Keeping more nodes in FP32, as {}", miss.summary());
  if (remeasured) {
    conversion.recipe = *remeasured;
    for (Recipe& reserve : conversion.reserves) reserve.peaks = remeasured->peaks;
  } else {
    conversion.recipe = std::move(conversion.reserves.front());
    conversion.reserves.erase(conversion.reserves.begin());
    conversion.steered = true;
  }
  learn_from(workload.data_split().test, conversion);
  conversion.model = {};  // first, as two may not fit in memory
  const Model prepared = prepare(workload.model(), conversion.recipe, constant_evaluator());
  carry_out(workload, prepared, contraction_flops(workload, prepared), conversion);
  return true;
}

Findings findings_of(const Conversion& conversion, const Check& check) {
  Findings findings = conversion.findings;
  findings.accuracy = check.accuracy;
  findings.first_wrong_node = check.first_wrong_node;
  return findings;
}

void stamp_findings(const Workload& workload, const ConvertOptions& options, Findings& findings) {
  if (auto& summary = findings.conversion) {
    summary->model = workload.name();
    if (is_8bit(options.precision) && !has_quantization(workload.model()) &&
        !needs_calibration(workload, options))
      summary->scales = "from " + options.int8_cache.string();
  }
  findings.preprocessing.reset();
  if (workload.reads_images() || options.fold_preprocess)
    findings.preprocessing = workload.preprocess();
}

void save_calibration(Workload& workload, const ConvertOptions& options, const Recipe& recipe,
                      bool verified) {
  if (options.int8_cache.empty() || !needs_calibration(workload, options) || !recipe.peaks.real)
    return;
  write_int8_cache(options, workload, recipe, verified);
  log_info("Wrote the calibration to {} and {}", options.int8_cache.string(),
           companion_path(options.int8_cache).string());
}

}  // namespace hone
