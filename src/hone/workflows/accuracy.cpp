// hone accuracy.

#include <algorithm>

#include <fmt/format.h>
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/preprocess/folding.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/verify/bisect.hpp"
#include "hone/verify/coverage.hpp"
#include "hone/verify/verdict.hpp"
#include "hone/workflows/accuracy.hpp"

namespace hone {
namespace {

using Renaming = std::map<std::string, std::string>;

// From the reference's names to the candidate's: equal names, or failing all of those, the order.
Renaming pair_up(const std::vector<TensorSpec>& reference, const std::vector<TensorSpec>& candidate,
                 const char* what) {
  const std::vector<std::string> theirs = names_of(candidate);
  Renaming pairs;
  for (const TensorSpec& spec : reference) {
    if (std::ranges::count(theirs, spec.name) > 0) pairs[spec.name] = spec.name;
  }
  if (pairs.size() == reference.size()) return pairs;
  if (!pairs.empty() || reference.size() != candidate.size()) {
    throw bad_input(fmt::format("the reference has the {} {}, and the candidate {}", what,
                                quoted_list(names_of(reference)), quoted_list(theirs)),
                    "compare two forms of the same model");
  }
  log_warning("the {} have different names, so they are paired in order", what);
  for (size_t i = 0; i < reference.size(); ++i) pairs[reference[i].name] = theirs[i];
  return pairs;
}

// The candidate's folds under the reference's names.
Folds renamed_folds(const Subject& candidate, const Renaming& inputs) {
  Folds folds;
  for (const auto& [from, to] : inputs) {
    if (const FoldedInput* fold = find_fold(candidate.folds, to))
      folds.emplace_back(*fold).name = from;
  }
  return folds;
}

bool can_agree(const std::optional<Dims>& a, const std::optional<Dims>& b) {
  const auto alike = [](const Dim& x, const Dim& y) {
    return !x.fixed() || !y.fixed() || x.size == y.size;
  };
  return !a || !b ||
         (a->size() == b->size() &&
          (a->empty() || std::equal(a->begin() + 1, a->end(), b->begin() + 1, alike)));
}

// Where only one side takes bytes, it takes a record of the fold to get from one form to the other.
void check_forms(const TensorSpec& ours, const FoldedInput* our_fold, const TensorSpec& theirs,
                 const FoldedInput* their_fold) {
  if ((ours.type == DType::UInt8) == (theirs.type == DType::UInt8)) return;
  const bool we_take_bytes = ours.type == DType::UInt8;
  const TensorSpec& bytes = we_take_bytes ? ours : theirs;
  const TensorSpec& other = we_take_bytes ? theirs : ours;
  const FoldedInput* fold = we_take_bytes ? our_fold : their_fold;
  if (fold != nullptr ? is_float(other.type) && can_agree(fold->as_values(bytes).dims, other.dims)
                      : can_agree(bytes.dims, other.dims))
    return;
  throw bad_input(
      fmt::format("the reference takes '{}' as {} {}, and the candidate as {} {}; {}", ours.name,
                  to_string(ours.type), to_string(ours.dims), to_string(theirs.type),
                  to_string(theirs.dims),
                  fold != nullptr ? "what was folded does not lead from one to the other"
                                  : "neither records any folded preprocessing"),
      fold != nullptr ? "compare two forms of the same model"
                      : "keep a folded plan's NAME.engine.json beside it, or fold the model again");
}

// Runs the candidate under the reference's names.
RunFunction translated(const Subject& reference, const Subject& candidate, const Renaming& inputs) {
  const EngineInfo& ours = reference.engine->info();
  const EngineInfo& theirs = candidate.engine->info();
  return [run = runner(candidate.engine), inputs,
          outputs = pair_up(ours.outputs, theirs.outputs, "outputs")](const TensorMap& values) {
    TensorMap given;
    for (const auto& [from, to] : inputs) given[to] = values.at(from);
    const TensorMap results = run(given);
    TensorMap named;
    for (const auto& [from, to] : outputs) named[from] = results.at(to);
    return named;
  };
}

// The profiles of whichever subject is restricted, under the reference's names.
std::vector<Profile> common_profiles(const Subject& reference, const Subject& candidate,
                                     const Refolding& to_reference, bool seeded) {
  if (candidate.engine->info().profiles.empty() && !reference.engine->info().profiles.empty())
    return reference.profiles;
  const std::vector<TensorSpec>& inputs = reference.engine->info().inputs;
  std::vector<Profile> profiles;
  // The model need not take the corners of open axes.
  const bool usual = seeded && candidate.manifest && !candidate.manifest->usual_profiles.empty();
  for (const Profile& theirs : usual ? candidate.manifest->usual_profiles : candidate.profiles) {
    Profile& profile = profiles.emplace_back();
    for (size_t i = 0; i < inputs.size(); ++i) {
      profile[inputs[i].name] =
          theirs.at(theirs.contains(inputs[i].name) ? inputs[i].name
                                                    : candidate.engine->info().inputs.at(i).name);
    }
  }
  return to_reference(profiles);
}

// The batch sizes that both subjects take.
Batching common_batching(const Subject& reference, const Subject& candidate) {
  Batching result{1, SIZE_MAX};
  size_t limit = SIZE_MAX;
  for (const Subject* subject : {&reference, &candidate}) {
    const EngineInfo& info = subject->engine->info();
    const auto lead = find_batch(info.inputs);
    if (!lead) continue;
    const auto& [input, axis] = *lead;
    if (info.profiles.empty() && !input->dims.value()[axis].fixed()) continue;
    const Batching own = batching_for(info.inputs, info.profiles);
    result = {std::max(result.least, own.least), std::min(result.most, own.most)};
    limit = std::min(limit, info.profiles.empty()
                                ? own.most
                                : static_cast<size_t>(info.profiles[0].at(input->name).max[axis]));
  }
  if (result.least > limit)
    throw bad_input("the two subjects take no common batch size",
                    "build one of them again with other shapes");
  return {result.least, result.most == SIZE_MAX ? 1 : std::max(result.most, result.least)};
}

// It is not verified first: finding out how wrong it is is the point.
Subject open_candidate(Job job, const Path& reference) {
  job.data.preprocess.model = reference;
  job.verify = false;
  if (is_engine_file(job.subject)) {  // these are for the reference
    job.pins.clear();
    job.zero_padding.clear();
  }
  const SampleSource data = job.data.source();
  if (data.empty() || !holds_images(data) || is_engine_file(job.subject)) return open_subject(job);
  // A model that does not tell how to read the images takes that from the reference.
  if (const Intake own = subject_intake(job); own.folds.empty() && own.preprocess.source.empty()) {
    const Intake known = subject_intake({.subject = reference, .data = job.data});
    job.data.preprocess = known.folds.empty()
                              ? known.preprocess
                              : options_for(known.folds[0], job.data.preprocess, false);
  }
  return open_subject(job);
}

Subject open_reference(const Job& job, const Path& path, const std::string& backend,
                       const Subject& candidate) {
  Job plain{.subject = path,
            .data = {.preprocess = job.data.preprocess},
            .pins = is_engine_file(path) ? Pins() : job.pins,
            .zero_padding = is_engine_file(path) ? "" : job.zero_padding,
            .batch = job.batch,
            .backend = job.backend,
            .verify = false};
  plain.backend.name = is_engine_file(path) ? "auto" : backend;
  plain.backend.emulate = true;
  plain.backend.kernel_cache.clear();
  plain.backend.provider_options.clear();
  Profile seen;
  const auto [inputs, folds, preprocess] = subject_intake(plain);
  const std::vector<TensorSpec>& theirs = candidate.engine->info().inputs;
  const Renaming pairs = pair_up(inputs, theirs, "inputs");
  for (const auto& [from, to] : pairs) {
    check_forms(find_input(inputs, from), find_fold(folds, from), find_input(theirs, to),
                find_fold(candidate.folds, to));
    seen[from] = candidate.profiles.at(0).at(to);
  }
  return open_subject(plain, Refolding(renamed_folds(candidate, pairs), folds)(seen));
}

// A fold has its own record, and else the reference knows best.
Preprocess preprocess_for(const Job& job, const Subject& truth, const Subject& candidate) {
  if (!truth.folds.empty() || !candidate.folds.empty()) return job.data.preprocess;
  return truth.preprocess.source.empty() ? candidate.preprocess : truth.preprocess;
}

std::vector<ShapeMap> promised_shapes(const std::vector<TensorSpec>& inputs,
                                      const std::vector<Profile>& profiles) {
  std::vector<ShapeMap> runs;
  for (const ShapePoint& point : shape_points(inputs, profiles)) {
    if (point.promised) runs.push_back(point.choices[0]);
  }
  runs.push_back(runs.back());  // a second run at one shape tries the recorded CUDA graph
  return runs;
}

// Without a stated budget, only NaN fails.
void add_verdict(AccuracyResult& report, const Accuracy& result, const Budget& budget,
                 Precision precision) {
  const Verdict verdict =
      budget.stated() ? judge(result, budget, precision) : judge_numbers(result);
  if (budget.stated()) {
    report.budget = {verdict.passed(), verdict.reason, describe(result, budget, precision),
                     sampling_caveat(result, budget, precision)};
  }
  if (!verdict.passed())
    report.miss = Error(ErrorCode::Inaccurate,
                        {.cause = verdict.reason,
                         .fix = fmt::format("find the node to blame with {}", "bisect"_option)});
}

std::optional<WrongNode> find_wrong_node(const Job& job, const Path& reference,
                                         const Subject& candidate, const TensorMap& inputs) {
  if (is_engine_file(reference) || (!candidate.manifest && is_engine_file(job.subject))) {
    throw bad_input(fmt::format("{} needs both graphs: an ONNX reference, and a candidate that is "
                                "ONNX or has its manifest",
                                "bisect"_option),
                    fmt::format("give the ONNX model as both, with the {} and {} to examine",
                                "precision"_option, "backend"_option));
  }
  const Model source =
      load_source(Job{.subject = reference, .pins = job.pins, .zero_padding = job.zero_padding});
  Model converted = is_engine_file(job.subject) ? source.clone() : load_source(job);
  if (candidate.manifest) converted = converted_model(converted, *candidate.manifest);
  const BuildOptions options = candidate.manifest ? candidate.manifest->options : BuildOptions();
  const auto blame = bisect(source, converted, *candidate.backend, options, inputs);
  if (!blame) log_info("No node goes wrong on the worst sample");
  return blame;
}

}  // namespace

AccuracyResult execute(const AccuracyRequest& request) {
  const Path& reference = request.reference;
  Job job = request.job;
  if (job.subject.empty()) job.subject = reference;
  const Subject candidate = open_candidate(job, reference);
  const Subject truth = open_reference(job, reference, request.reference_backend, candidate);
  const std::vector<TensorSpec>& inputs = truth.engine->info().inputs;
  const Renaming pairs = pair_up(inputs, candidate.engine->info().inputs, "inputs");
  Folds folds = renamed_folds(candidate, pairs);
  const Refolding to_candidate(truth.folds, folds);
  std::erase_if(folds, [&](const auto& fold) { return find_fold(truth.folds, fold.name); });
  folds.insert(folds.end(), truth.folds.begin(), truth.folds.end());
  const bool real = !job.data.data.empty();
  const std::vector<Profile> profiles =
      common_profiles(truth, candidate, to_candidate.reversed(), !real);
  if (!real && !job.data.accuracy.labels.empty())
    throw bad_input(
        fmt::format("{} describes {}, which is not given", "labels"_option, "data"_option),
        fmt::format("add {}", "data"_option));
  const bool restricted = !truth.engine->info().profiles.empty() ||
                          !candidate.engine->info().profiles.empty() || !job.shapes.flags.empty();
  const Preprocess preprocess = preprocess_for(job, truth, candidate);
  const Samples samples =
      real ? open_data(job.data.source(), inputs, restricted ? profiles : std::vector<Profile>(),
                       preprocess, folds)
           : seeded_samples(inputs, truth.domains, promised_shapes(inputs, profiles), job.data.seed,
                            folds);
  const Batching batching = real ? common_batching(truth, candidate) : Batching();

  const RunFunction expected = runner(truth.engine);
  const RunFunction actual = to_candidate.before(translated(truth, candidate, pairs));
  AccuracyOptions options = job.data.accuracy;
  if (const Model* graph = truth.engine->graph()) read_graph(*graph, options, reference);
  Comparison comparison(names_of(truth.engine->info().outputs), options);
  std::vector<Row> rows;
  samples.for_each_batch("Comparing", batching, [&](const Batch& batch) {
    rows.insert(rows.end(), batch.rows.begin(), batch.rows.end());
    comparison.add(batch, expected(batch.inputs), actual(batch.inputs));
  });
  check_labels(options, rows);
  const Accuracy result = comparison.result();

  AccuracyResult report{.reference = describe(truth, reference),
                        .candidate = describe(candidate, job.subject),
                        .data = real ? job.data.data.string() : "seeded inputs",
                        .samples = result.samples,
                        .accuracy = summarize(result)};
  if (real && holds_images(job.data.source())) report.preprocessing = preprocess;
  add_verdict(report, result, job.convert.budget,
              candidate.manifest ? candidate.manifest->precision : Precision::Int8);
  if (request.bisect)
    report.first_wrong_node = find_wrong_node(
        job, reference, candidate, worst_run(expected, actual, samples.spread(256), batching));
  return report;
}

}  // namespace hone
