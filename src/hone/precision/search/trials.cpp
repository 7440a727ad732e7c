#include "hone/precision/search/trials.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"
#include "hone/verify/verdict.hpp"

namespace hone {
namespace {

constexpr size_t kEnoughAnswers = 128;

size_t affordable(double flops, double work, size_t least, size_t most) {
  return static_cast<size_t>(std::clamp(work / std::max(flops, 1.0), static_cast<double>(least),
                                        static_cast<double>(most)));
}

// Gives the operands and results of contractions the shapes that they have for one sample.
void measure_shapes(Workload& workload, const Model& prepared, Model& sized) {
  Model probe = prepared.clone();
  std::map<std::string, Value*> shapes;
  for (Node* node : probe.graph->nodes()) {
    if (!is_contraction(*node)) continue;
    for (Value* value : {node->input(0), node->input(1), node->output()}) {
      if (value == nullptr || value->constant || shapes.contains(value->name())) continue;
      Value* shape =
          Cursor::after(*value).emit(value->name() + "/shape", "Shape", {value}, {}, DType::Int64);
      shape->dims.reset();
      shapes[value->name()] = shape;
    }
  }
  std::vector<Value*> outputs;
  for (const auto& [name, shape] : shapes) outputs.push_back(shape);
  if (outputs.empty()) return;
  probe.graph->set_outputs(outputs);
  const TensorMap measured = runner(workload.emulator().compile(probe, {}))(workload.first_batch());
  for (Value* value : sized.graph->values()) {
    if (const auto shape = shapes.find(value->name()); shape != shapes.end())
      value->dims = to_dims(to_integers(measured.at(shape->second->name())));
  }
}

}  // namespace

std::map<std::string, double> contraction_flops(Workload& workload, const Model& prepared) {
  ShapeMap shapes = shapes_at(workload.profiles().at(0), &ShapeRange::opt);
  const std::vector<TensorSpec> inputs = prepared.inputs();
  for (const TensorSpec& input : inputs) {
    if (const auto axis = batch_axis(input, inputs))
      shapes[input.name][*axis] = static_cast<int64_t>(workload.model_batching().least);
  }
  Model sized = specialize(prepared, {exact_profile(shapes)});
  // Where sizes depend on data, as a vocoder's do, inference misses most of the work.
  if (!std::ranges::all_of(sized.graph->nodes(),
                           [](const Node* node) { return count_flops(*node).has_value(); }) &&
      !workload.obstacle())
    measure_shapes(workload, prepared, sized);
  std::map<std::string, double> flops;
  for (const Node* node : sized.graph->all_nodes()) {
    if (is_contraction(*node)) flops[node->name()] = count_flops(*node).value_or(0);
  }
  return flops;
}

Trials::Trials(Workload& workload, const Model& prepared, const ConvertOptions& options,
               const Backend* gpu)
    : workload_(workload),
      prepared_(prepared),
      gpu_(gpu),
      budget_(options.budget),
      labelled_(!workload.accuracy_options().labels.empty()),
      precision_(workload.coarsest(options.quantizes() ? Precision::Int8 : options.precision)),
      flops_(contraction_flops(workload, prepared)),
      time_limit_(options.time_limit) {
  // An error settles on a few samples; a task's metric needs many.
  const size_t count = (budget_.max_drop || labelled_) && is_8bit(precision_)
                           ? affordable(total_flops(), 4e12, 128, 512)
                           : affordable(total_flops(), 2e10, 8, 64);
  validation_ = workload.data_split().validation.spread(count);
}

double Trials::total_flops() const {
  double total = 0;
  for (const auto& [name, count] : flops_) total += count;
  return total;
}

// A trial runs four samples or more. Loading a weight for it costs as much as about 3,000 FLOPs.
size_t Trials::affordable_trials(double work, size_t least) const {
  double cost = 4 * total_flops();
  for (const Node* node : prepared_.graph->all_nodes())
    cost += is_contraction(*node) ? 3000 * static_cast<double>(count_parameters(*node)) : 0;
  return affordable(cost, work, least, std::max<size_t>(least, 1000));
}

Samples Trials::few() const { return validation_.spread(affordable(total_flops(), 1e10, 4, 16)); }

RunFunction Trials::emulated(const Recipe& recipe) const {
  return runner(workload_.emulator().compile(apply_recipe(prepared_, recipe).model, {}));
}

Accuracy Trials::run(const RunFunction& candidate, const Samples& samples,
                     const AccuracyOptions& options) {
  return workload_.reference().compare(candidate, samples, workload_.model_batching(), options,
                                       "Trial run");
}

double Trials::worst_rms_error(const Recipe& recipe) { return worst_rms_error(emulated(recipe)); }

double Trials::worst_rms_error(const RunFunction& candidate) {
  return run(candidate, few(), workload_.accuracy_options().values_only()).worst_rms_error();
}

double Trials::budget_used(const Recipe& recipe) {
  std::string key = recipe.narrows() ? "16" : "32";
  for (const Reasons* kept : {&recipe.keep_fp32, &recipe.keep_fp16}) {
    for (const auto& [name, reason] : *kept) key += '\n' + name;
    key += '\0';
  }
  if (const auto found = budgets_used_.find(key); found != budgets_used_.end())
    return found->second;
  const AccuracyOptions& options = workload_.accuracy_options();
  const bool has_task = validation_.real() && (budget_.max_drop || !budget_.stated());
  Accuracy accuracy =
      run(emulated(recipe), validation_, has_task ? options.for_trials() : options.values_only());
  // One overturned answer among a few may be bad luck. More samples cost less than a wide node
  // does.
  const auto is_doubtful = [](const Answers& a) {
    return a.overturned > 0 && a.count < kEnoughAnswers;
  };
  const Samples more = workload_.data_split().validation.spread(kEnoughAnswers);
  if (more.size() > validation_.size() && std::ranges::any_of(accuracy.answers, is_doubtful)) {
    validation_ = more;
    budgets_used_.clear();
    return budget_used(recipe);
  }
  // A count of changed answers is too coarse to steer by, so the drop is the one to expect.
  if (auto& metric = accuracy.metric) {
    metric->candidate =
        metric->reference - metric->expected_disagreement / (labelled_ ? kDisagreementPerDrop : 1);
    metric->labelled = labelled_;
    metric->guessed &= !labelled_;
  }
  by_task_ = !accuracy.left_to_task.empty() && !is_8bit(precision_);
  const Verdict verdict = judge(accuracy, budget_, precision_);
  log_debug("trial with {} nodes kept wide: {}", recipe.keep_fp32.size() + recipe.keep_fp16.size(),
            verdict.reason);
  return budgets_used_[key] = verdict.budget_used;
}

bool Trials::is_late() {
  if (late_ || !time_limit_ || clock_.seconds() < *time_limit_) return late_;
  log_warning("{} has passed, so the search for nodes to keep wide ends early",
              "time_limit"_option);
  return late_ = true;
}

size_t Trials::fewest(size_t most, const std::function<Recipe(size_t)>& widened,
                      std::optional<double> other_aim) {
  for (const double limit : {other_aim.value_or(aim()), 1.0}) {
    const auto meets = [&](size_t count) { return budget_used(widened(count)) <= limit; };
    if (is_late() || meets(0)) return 0;
    size_t fails = 0;
    size_t works = std::min<size_t>(1, most);
    Progress progress("Choosing nodes to keep wide", 2 * std::bit_width(most));
    while (works < most && !meets(works)) {
      fails = std::exchange(works, std::min(2 * works, most));
      progress.advance();
      if (is_late()) return works;
    }
    if (!meets(works)) continue;
    for (; works - fails > 1 && !is_late(); progress.advance()) {
      const size_t middle = (works + fails) / 2;
      (meets(middle) ? works : fails) = middle;
    }
    return works;
  }
  return 0;
}

}  // namespace hone
