#include "hone/workflows/verify.hpp"

#include "hone/base/log.hpp"
#include "hone/report/sections.hpp"
#include "hone/workflows/bisect.hpp"

namespace hone {
namespace {

ErrorDetail miss_of(const Verdict& verdict) {
  return {.cause = "the check failed: " + verdict.reason,
          .fix = "use a wider --precision, or state a looser budget"};
}

Error explain_miss(Project& project, const Conversion& conversion, const Bench& bench,
                   const RunFunction& candidate, const Samples& samples, const Verdict& verdict,
                   Json& sections) {
  ErrorDetail detail = miss_of(verdict);
  try {
    const auto reference = [&](const TensorMap& inputs) { return project.reference().run(inputs); };
    const TensorMap inputs = worst_run(reference, candidate, samples.spread(32), bench.batching);
    if (const auto blame =
            bisect(project.model(), conversion.model, bench.backend, bench.options, inputs)) {
      sections["first_wrong_node"] = to_json(*blame, bench.backend.info().name);
      detail = {blame->node,
                fmt::format("it is the first to go wrong ({}), and {}", blame->cause, detail.cause),
                blame->fix.starts_with("--")
                    ? fmt::format("add {}, or state a looser budget", blame->fix)
                    : blame->fix};
    }
  } catch (const Error& error) {
    log_warning("the node to blame was not found: {}", error.summary());
  }
  return {ErrorCode::Inaccurate, detail};
}

}  // namespace

Verification unverified(const std::string& reason) {
  Verification result;
  result.sections["verification"] = {{"status", "unverified"}, {"reason", reason}};
  return result;
}

std::optional<std::string> doubt(const Accuracy& accuracy, const Budget& budget) {
  const auto& metric = accuracy.metric;
  if (!budget.max_drop || !metric || metric->drop() > *budget.max_drop ||
      metric->drop_interval.high <= *budget.max_drop)
    return std::nullopt;
  return fmt::format(
      "{} samples cannot prove this budget: the true drop may be up to {:.1f} points",
      metric->samples, metric->drop_interval.high);
}

Verification verify(Project& project, const Job& job, const Conversion& conversion,
                    const Bench& bench) {
  if (conversion.timing_only)
    return unverified("timing only: the scales come from noise, so the results are not to be used");
  if (!job.verify) return unverified("--no-verify was given");
  if (const auto obstacle = project.check_obstacle()) return unverified(*obstacle);

  const Evidence& evidence = project.evidence();
  const bool all = !conversion.steered && !evidence.unsteered.empty();
  const Samples& samples = all ? evidence.unsteered : evidence.judgement;
  // TF32 has the digits of FP16.
  const bool tf32 = job.convert.precision == Precision::Fp32 &&
                    (bench.options.tf32 || bench.backend.info().forces_tf32);
  const Precision precision = project.coarsest(tf32 ? Precision::Fp16 : job.convert.precision);
  const AccuracyOptions options =
      samples.real() ? job.data.accuracy : job.data.accuracy.values_only();
  const RunFunction candidate = project.folding().before(runner(bench.load()));
  const Accuracy accuracy =
      project.reference().compare(candidate, samples, bench.batching, options, "Verifying");
  const Verdict verdict = judge(accuracy, job.convert.budget, precision);
  const bool excused = !samples.real() && is_8bit(precision);
  const char* missed = excused ? "warning" : "failed";

  Verification result;
  result.sections["verification"] = {
      {"status", verdict.passed() ? "verified" : missed},
      {"reason", verdict.reason},
      {"limits", describe(job.convert.budget, precision)},
      {"backend", bench.backend.info().name},
      {"data", project.data_name()},
      {"samples", accuracy.samples},
      {"held_out", evidence.held_out || !conversion.steered},
      {"stray_samples", evidence.strays > 0 ? Json(evidence.strays) : Json()},
      {"uncertainty", or_null(doubt(accuracy, job.convert.budget))}};
  add_accuracy(result.sections, accuracy);
  if (verdict.passed()) return result;
  if (excused) {
    log_warning(
        "on seeded inputs {}; noise does not fit scales from real samples, so check with --data",
        verdict.reason);
  } else if (!conversion.reserves.empty()) {
    result.miss = Error(ErrorCode::Inaccurate, miss_of(verdict));
  } else {
    result.miss =
        explain_miss(project, conversion, bench, candidate, samples, verdict, result.sections);
  }
  return result;
}

}  // namespace hone
