#include "hone/runtime/findings.hpp"

#include "hone/base/record.hpp"
#include "hone/base/text.hpp"
#include "hone/data/preprocess/source.hpp"

namespace hone {

BOOST_DESCRIBE_STRUCT(ConversionSummary, (),
                      (model, precision, opset, convolutions, convolutions_in_precision,
                       matrix_products, matrix_products_in_precision, flops_in_precision_percent,
                       scales, calibration_method, calibration_samples, calibration_backend,
                       equalized_regions))
BOOST_DESCRIBE_STRUCT(KeptNode, (), (node, op, precision, reason))
BOOST_DESCRIBE_STRUCT(OutputDifference, (),
                      (output, part, max_absolute, max_error, rms_error, cosine, nan_count,
                       mismatch_percent, changed_answers_percent))
BOOST_DESCRIBE_STRUCT(TaskScore, (),
                      (task, name, samples, reference, candidate, drop, drop_95_interval))
BOOST_DESCRIBE_STRUCT(WorstSample, (),
                      (sample, drop, reference, candidate, reference_jpeg, candidate_jpeg))
BOOST_DESCRIBE_STRUCT(AccuracySummary, (), (differences, metric))
BOOST_DESCRIBE_STRUCT(WrongNode, (),
                      (backend, node, op, tensor, precision, input_error, output_error, nan_count,
                       expected_range, actual_range, cause, fix))
BOOST_DESCRIBE_STRUCT(Findings, (), (conversion, kept_wide, first_wrong_node))

namespace {

constexpr std::string_view kPercent = "_percent";

// A metric's other figures are percentages, and their keys say so.
bool has_own_unit(std::string_view figure) {
  return is_one_of(
      figure, {"mean_kl", "worst_kl", "reference_perplexity", "candidate_perplexity", "psnr_db"});
}

AccuracySummary read_accuracy(const Json& sections) {
  AccuracySummary accuracy;
  read_value(sections, accuracy);
  if (!accuracy.metric) return accuracy;
  for (const auto& [key, value] : sections.at("metric").items()) {
    if (!key.ends_with(kPercent) && !has_own_unit(key)) continue;
    const std::string name = has_own_unit(key) ? key : key.substr(0, key.size() - kPercent.size());
    read_value(value, accuracy.metric->extras.emplace_back(name, 0).second);
  }
  return accuracy;
}

}  // namespace

void add_preprocessing(Json& sections, const Preprocess& options) {
  if (options.source.empty()) return;
  const bool whole =
      !options.preset.empty() || (!options.mean.empty() && !options.deviation.empty());
  Json& record = sections["preprocessing"] = to_json(whole ? spelled_out(options) : options);
  for (const char* key : {"preset", "layout"}) {
    if (options.preset.empty() || record[key].get_ref<const std::string&>().empty())
      record.erase(key);
  }
}

void add_accuracy(Json& sections, const AccuracySummary& accuracy) {
  sections.update(without_nulls(write_value(accuracy), {"metric"}));
  if (!accuracy.metric) return;
  for (const auto& [name, value] : accuracy.metric->extras)
    sections["metric"][has_own_unit(name) ? name : name + std::string(kPercent)] = value;
}

Json to_json(const WrongNode& node) { return write_value(node); }
Json to_json(const std::vector<WorstSample>& samples) { return write_value(samples); }

Json to_sections(const Findings& findings, const Verification& verification, const Folds& folds) {
  Json sections = Json::object();
  if (findings.conversion) {
    sections["conversion"] = without_nulls(write_value(*findings.conversion),
                                           {"scales", "calibration_method", "calibration_samples",
                                            "calibration_backend", "equalized_regions"});
    if (!folds.empty()) sections["folded_preprocessing"] = to_json(folds);
    sections["kept_wide"] = write_value(findings.kept_wide);
  }
  if (findings.preprocessing) add_preprocessing(sections, *findings.preprocessing);
  sections["verification"] = to_json(verification);
  if (findings.accuracy) add_accuracy(sections, *findings.accuracy);
  if (findings.first_wrong_node) sections["first_wrong_node"] = to_json(*findings.first_wrong_node);
  return sections;
}

Findings findings_from_sections(const Json& sections) {
  Findings findings;
  read_value(sections, findings);
  if (sections.contains("preprocessing")) {
    Json record = {{"preset", ""}, {"layout", ""}};
    record.update(sections["preprocessing"]);
    findings.preprocessing = preprocess_from_json(record);
  }
  if (sections.contains("differences")) findings.accuracy = read_accuracy(sections);
  return findings;
}

}  // namespace hone
