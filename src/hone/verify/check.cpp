#include "hone/verify/check.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/graph/ops.hpp"
#include "hone/metrics/tasks/hint.hpp"
#include "hone/verify/bisect.hpp"
#include "hone/verify/coverage.hpp"
#include "hone/verify/decoding.hpp"
#include "hone/verify/over_time.hpp"
#include "hone/verify/verdict.hpp"

namespace hone {
namespace {

using Status = Verification::Status;

ErrorDetail miss_of(const Verdict& verdict) {
  return {.cause = "the check failed: " + verdict.reason,
          .fix = fmt::format("use a wider {}, or state a looser budget", "precision"_option)};
}

Precision tolerance_of(const Workload& workload, const ConvertedGraph& conversion,
                       const CheckTarget& target) {
  // TF32 has the digits of FP16.
  const bool tf32 = conversion.precision == Precision::Fp32 &&
                    (target.options.tf32 || target.backend.info().forces_tf32);
  return workload.coarsest(tf32 ? Precision::Fp16 : conversion.precision);
}

class Checker {
 public:
  Checker(Workload& workload, const Job& job, const ConvertedGraph& conversion,
          const CheckTarget& target)
      : workload_(workload),
        job_(job),
        conversion_(conversion),
        target_(target),
        split_(workload.data_split()),
        samples_(test_samples(split_, conversion)),
        // Noise does not fit scales that were measured on real samples.
        against_emulation_(!samples_.real() && is_8bit(conversion.precision) &&
                           !has_quantization(workload.model())),
        budget_(against_emulation_ ? Budget() : job.convert.budget),
        precision_(job.convert.weights != DType::Undefined
                       ? Precision::Int8
                       : tolerance_of(workload, conversion, target)),
        reference_(
            [&workload](const TensorMap& inputs) { return workload.reference().run(inputs); }),
        engine_(target.load()),
        candidate_(workload.folding().before(runner(engine_))),
        branches_(workload.model(),
                  target.options.profiles.empty() ? std::vector<Profile>()
                                                  : workload.profiles_for(target.backend.info()),
                  workload.emulator()) {
    if (against_emulation_)
      reference_ =
          workload.folding().before(runner(workload.emulator().compile(conversion.model, {})));
  }

  Check run() {
    check_samples();
    for (size_t i = 0; !is_8bit(precision_) && i < split_.outliers.size(); ++i) check_outlier(i);
    for (const TensorMap& inputs : split_.runs) check_beside(inputs, "on the inputs of a run");
    for (const ShapePoint& point : points()) check_at(point);
    check_branches();
    check_over_time();

    Check check{record(), summarize(accuracy_)};
    if (!verdict_.passed()) explain(check);
    return check;
  }

 private:
  // An open axis is checked from its least size to as far as the reference can afford.
  std::vector<ShapePoint> points() const {
    const std::vector<TensorSpec> inputs = workload_.model().inputs();
    const std::vector<Profile>& usual = workload_.profiles();
    std::vector<ShapePoint> all = shape_points(inputs, usual, &workload_.dimensions());
    const BackendInfo& backend = target_.backend.info();
    for (size_t i = 0; workload_.opens_axes_for(backend) && i < usual.size(); ++i) {
      const Profile reach = within_reach(workload_.profiles_for(backend)[i], usual[i]);
      for (const ShapePoint& point : shape_points(inputs, {reach}, &workload_.dimensions())) {
        const ShapeMap near = workload_.dimensions().within(reach).nearest(point.choices[0]);
        if (holds(usual[i], near) || !holds(workload_.profiles_for(backend)[i], near)) continue;
        all.push_back({point.promised ? std::vector{near} : point.choices, false});
      }
    }
    return all;
  }

  void check_samples() {
    const AccuracyOptions& options = workload_.accuracy_options();
    const auto noted = [&](const TensorMap& inputs) {
      branches_.note(inputs);
      shapes_run_.insert(shapes_of(inputs));
      return candidate_(inputs);
    };
    accuracy_ = compare(outputs(), reference_, noted, samples_, target_.batching,
                        samples_.real() ? options : options.values_only(), "Verifying");
    verdict_ = judge(accuracy_, budget_, precision_);
    for (const Difference& d : accuracy_.differences) {
      if (d.part.empty() && d.compared == 0 && d.shared_nan > 0)
        gaps_.push_back(fmt::format("the model itself gives only NaN for '{}'", d.output));
    }
  }

  // Errors in a decoder's past can add up from token to token.
  void check_over_time() {
    if (!form_ || !verdict_.passed() || !OverTime::can_run(*engine_)) return;
    OverTime steps(engine_, *form_, reference_, workload_.threads());
    try {
      if (samples_.real()) check_texts(steps);
      for (const OverTime::Trial& trial : steps.trials()) {
        if (!verdict_.passed()) return;
        const auto found =
            steps.compare(trial, samples_, workload_.accuracy_options().values_only());
        if (!found) continue;
        note(judge_beside(*found, accuracy_, budget_, precision_),
             fmt::format("in steps of batch {} after {} tokens", trial.rows, trial.past));
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Inaccurate) throw;
      note({INFINITY, error.detail().cause}, "token by token");  // a guard has tripped
    }
  }

  void check_texts(OverTime& steps) {
    const AccuracyOptions& options = workload_.accuracy_options();
    const bool by_task = accuracy_.metric && accuracy_.metric->task == Task::Tokens;
    auto stepped = steps.compare(samples_, by_task ? options.for_trials() : options.values_only());
    if (!stepped) return;
    // The samples as a whole have shown the task, though these may be too few to.
    stepped->left_to_task = accuracy_.left_to_task;
    if (by_task && stepped->metric) stepped->metric->guessed = accuracy_.metric->guessed;
    note(by_task ? judge(*stepped, budget_, precision_)
                 : judge_beside(*stepped, accuracy_, budget_, precision_),
         "token by token");
  }

  void note(const Verdict& verdict, const std::string& where) {
    if (!verdict.passed()) verdict_ = {verdict.budget_used, where + ", " + verdict.reason};
  }

  void check_outlier(size_t position) {
    split_.outliers.where([&](size_t i) { return i == position; })
        .for_each_batch("Verifying", target_.batching, [&](const Batch& batch) {
          check_beside(batch.inputs, fmt::format("on the sample '{}'", batch.rows.at(0).name));
        });
  }

  // Once a check has failed, no more is run.
  void check_beside(const TensorMap& inputs, const std::string& where,
                    std::optional<TensorMap> expected = {}) {
    if (!verdict_.passed()) return;
    Comparison comparison(outputs(), workload_.accuracy_options().values_only());
    if (!expected) expected = reference_(inputs);
    comparison.add({}, std::move(*expected), candidate_(inputs));
    branches_.note(inputs);
    shapes_run_.insert(shapes_of(inputs));
    note(judge_beside(comparison.result(), accuracy_, budget_, precision_), where);
    if (!verdict_.passed()) failed_run_ = inputs;
  }

  void check_at(const ShapePoint& point) {
    if (!verdict_.passed()) return;
    std::string problem;
    for (const ShapeMap& shapes : point.choices) {
      const std::string text = shapes_text(shapes);
      if (!shapes_run_.contains(shapes)) {
        const auto run = reference_run_at(shapes, point.promised, problem);
        if (!run) continue;
        check_beside(run->first, "at the shapes " + text, run->second);
      }
      std::vector<Shape>& listed = shapes_covered_.emplace_back();
      for (const auto& [name, shape] : shapes) listed.push_back(shape);
      return;
    }
    if (point.promised)
      gaps_.push_back(fmt::format("no inputs were found that the model takes at {} ({})",
                                  shapes_text(point.choices[0]), problem));
  }

  // The inputs and the expected outputs. Samples that are cut or repeated may be no valid input any
  // more, as where one gives the length of another.
  std::optional<std::pair<TensorMap, TensorMap>> reference_run_at(const ShapeMap& shapes,
                                                                  bool promised,
                                                                  std::string& problem) {
    try {
      if (const auto inputs = form_ && samples_.real()
                                  ? run_with_past(samples_, *form_, reference_, shapes)
                                  : std::nullopt)
        return std::pair(*inputs, reference_(*inputs));
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Interrupted) throw;
      problem = error.summary();  // its positions end sooner, perhaps
    }
    for (const bool seeded : {false, true}) {
      const bool may_seed = !is_8bit(precision_) && steered_by_inputs(workload_.model()) == nullptr;
      if (seeded != split_.seeded && !(seeded && may_seed)) continue;
      try {
        TensorMap inputs = seeded ? workload_.seeded_run(shapes)
                                  : fit_samples(samples_, workload_.model().inputs(), shapes);
        TensorMap expected = reference_(inputs);
        return std::pair(std::move(inputs), std::move(expected));
      } catch (const Error& error) {
        if (promised && split_.seeded) throw;
        problem = error.summary();
      }
    }
    return std::nullopt;
  }

  void check_branches() {
    if (branches_.missed().empty() || !verdict_.passed()) return;
    for (const TensorMap& inputs : BranchCoverage::variants(workload_.first_batch())) {
      std::optional<TensorMap> expected;
      try {
        expected = reference_(inputs);
      } catch (const Error&) {
        continue;  // the model does not take such inputs
      }
      if (branches_.note(inputs))
        check_beside(inputs, "in a branch that the samples do not take", expected);
    }
    if (const auto missed = branches_.missed(); !missed.empty())
      gaps_.push_back(fmt::format("{} never ran; give {} that takes it", fmt::join(missed, " and "),
                                  "data"_option));
  }

  bool is_held_out() const {
    const auto& learned = conversion_.learned_from;
    if (!samples_.real() && split_.seeded) return true;
    return learned && std::ranges::none_of(samples_.ids(),
                                           [&](const auto& id) { return learned->contains(id); });
  }

  Verification record() const {
    using Kind = Verification::Evidence;
    const BackendInfo& backend = target_.backend.info();
    const Kind kind = split_.seeded ? Kind::SeededInputs : Kind::Samples;
    Verification result{.status = verdict_.passed() ? Status::Verified : Status::Failed,
                        .reason = verdict_.reason,
                        .evidence = against_emulation_ ? Kind::Emulation : kind,
                        .data = workload_.data_name(),
                        .samples = accuracy_.samples,
                        .held_out = is_held_out(),
                        .strays = is_8bit(precision_) ? split_.outliers.size() : 0,
                        .shapes = shapes_covered_,
                        .budget = budget_,
                        .tolerance = precision_,
                        .limits = describe(accuracy_, budget_, precision_),
                        .uncertainty = sampling_caveat(accuracy_, budget_, precision_).value_or(""),
                        .backend = backend.name,
                        .device = backend.device.value().name};
    if (task_decides(accuracy_, budget_, precision_))
      result.deciding_task = to_string(accuracy_.metric.value().task);
    if (!gaps_.empty()) result.revoke(fmt::format("{}", fmt::join(gaps_, "; ")));
    if (against_emulation_ && !conversion_.scales_verified)
      result.revoke(
          fmt::format("it matches the emulation of its graph, but only {} can judge the scales of "
                      "the calibration cache",
                      "data"_option));
    return result;
  }

  TensorMap worst_inputs() {
    return failed_run_ ? *failed_run_
                       : worst_run(reference_, candidate_, samples_.spread(32), target_.batching);
  }

  void explain(Check& check) {
    check.miss = Error(ErrorCode::Inaccurate, miss_of(verdict_));
    log_debug("{}", check.miss->summary());
    try {
      const bool overflowed =
          std::isinf(verdict_.budget_used) && job_.convert.widen && !against_emulation_;
      if (!target_.will_retry(overflowed ? std::optional(worst_inputs()) : std::nullopt) &&
          job_.blames)
        blame(check);
    } catch (const Error& error) {
      log_warning("the node to blame was not found: {}", error.summary());
    }
  }

  void blame(Check& check) {
    const Model& source = against_emulation_ ? conversion_.model : workload_.model();
    const TensorMap inputs =
        against_emulation_ ? workload_.folding()(worst_inputs()) : worst_inputs();
    const Backend& backend = workload_.check_obstacle() ? workload_.emulator() : target_.backend;
    const auto found = bisect(source, conversion_.model, backend, target_.options, inputs);
    if (!found) return;
    check.first_wrong_node = *found;
    check.miss =
        Error(ErrorCode::Inaccurate,
              {found->node,
               fmt::format("it is the first to go wrong ({}), and {}", found->cause,
                           miss_of(verdict_).cause),
               found->fix_is_options ? fmt::format("add {}, or state a looser budget", found->fix)
                                     : found->fix});
  }

  std::vector<std::string> outputs() const { return names_of(workload_.model().outputs()); }

  Workload& workload_;
  const Job& job_;
  const ConvertedGraph& conversion_;
  const CheckTarget& target_;
  const DataSplit& split_;
  const Samples& samples_;
  const bool against_emulation_;
  const Budget budget_;
  const Precision precision_;
  const std::optional<DecoderForm> form_ = DecoderForm::find(
      workload_.model().inputs(), workload_.model().outputs(), &workload_.model());
  RunFunction reference_;
  std::shared_ptr<const Engine> engine_;
  RunFunction candidate_;
  BranchCoverage branches_;

  Accuracy accuracy_;
  Verdict verdict_;
  std::set<ShapeMap> shapes_run_;
  std::vector<std::vector<Shape>> shapes_covered_;
  /// What the check should have covered, and could not.
  std::vector<std::string> gaps_;
  std::optional<TensorMap> failed_run_;
};

}  // namespace

Check unverified(const std::string& reason) { return {{.reason = reason}}; }

const Samples& test_samples(const DataSplit& data_split, const ConvertedGraph& conversion) {
  return !conversion.steered && !data_split.full_test.empty() ? data_split.full_test
                                                              : data_split.test;
}

Check verify(Workload& workload, const Job& job, const ConvertedGraph& conversion,
             const CheckTarget& target) {
  if (conversion.timing_only) {
    return {{.reason = "timing only: the scales come from noise, so the results are not to be used",
             .timing_only = true}};
  }
  if (!job.verify) return unverified(fmt::format("{} was given", "no_verify"_option));
  const auto obstacle = workload.check_obstacle();
  if (!obstacle) return Checker(workload, job, conversion, target).run();

  // The emulator and some back ends can be given the reference's noise, which follows from the
  // nodes' names. The emulator computes floats as ONNX Runtime on the CPU does, so it can stand in
  // for that.
  const bool emulated = &target.backend == &workload.emulator() ||
                        (target.backend.info().freezes_noise && !job.anonymize);
  const bool stands_in = target.backend.info().runs_onnx_directly && !is_8bit(conversion.precision);
  if ((!emulated && !stands_in) || workload.check_obstacle(/*same_noise=*/true))
    return unverified(*obstacle);
  CheckTarget frozen = target;
  if (!emulated)
    frozen.load = [&] { return workload.emulator().compile(*target.load()->graph(), {}); };
  return Checker(workload, job, conversion, frozen).run();
}

bool can_check_runs(const Verification& verification) {
  return verification.tolerance && !is_8bit(*verification.tolerance);
}

std::optional<Error> check_run(Reference& reference, const RunFunction& candidate,
                               const Verification& verification, const TensorMap& inputs) {
  if (reference.obstacle() || reference.chance([&] { return inputs; })) return std::nullopt;
  TensorMap expected = reference.run(inputs);
  const bool by_task = !verification.deciding_task.empty();
  const TaskHint hint =
      find_task(reference.model(), by_task ? parse_task(verification.deciding_task) : Task::Auto);
  Comparison comparison(reference.outputs(), {.task = Task::Tensor, .hint = hint});
  comparison.add({}, std::move(expected), candidate(inputs));
  const Budget& budget = verification.budget;
  // One run cannot show a drop.
  Accuracy accuracy = comparison.result();
  if (by_task) accuracy.left_to_task = hint.output;
  const Verdict verdict = budget.max_drop ? judge_numbers(accuracy)
                                          : judge(accuracy, budget, verification.tolerance.value());
  if (verdict.passed()) return std::nullopt;
  return Error(ErrorCode::Inaccurate,
               {.cause = "on these inputs the engine fails its check: " + verdict.reason,
                .fix = fmt::format("build it with such inputs in {}, or in a wider {}",
                                   "data"_option, "precision"_option)});
}

}  // namespace hone
