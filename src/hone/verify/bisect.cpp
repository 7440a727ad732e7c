#include "hone/verify/bisect.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <set>
#include <tuple>

#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/base/minifloat.hpp"
#include "hone/base/option.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/emulate.hpp"
#include "hone/runtime/partition.hpp"
#include "hone/verify/refolding.hpp"

namespace hone {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();
constexpr double kFp32Noise = 1e-5;

// A mask has done its job if it is still very negative.
Difference difference(const Tensor& expected, const Tensor& actual) {
  DifferenceMeter meter("");
  if (!is_float(expected.type()) || expected.shape() != actual.shape()) {
    meter.add(expected, actual);
    return meter.results()[0];
  }
  std::vector<float> wanted = to_floats(expected);
  std::vector<float> got = to_floats(actual);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] < -kFp16Max && got[i] < -1000 && std::isfinite(got[i])) wanted[i] = got[i] = 0;
  }
  meter.add(Tensor::floats(expected.shape(), wanted), Tensor::floats(expected.shape(), got));
  return std::ranges::max(meter.results(), {}, &Difference::rms_error);
}

double error_of(const Tensor& expected, const Tensor& actual) {
  return Accuracy{.differences = {difference(expected, actual)}}.worst_rms_error();
}

double worst_error(const TensorMap& expected, const TensorMap& actual) {
  double worst = 0;
  for (const auto& [name, tensor] : actual)
    worst = std::max(worst, expected.contains(name) ? error_of(expected.at(name), tensor) : 0);
  return worst;
}

Interval range_of(const Tensor& tensor) {
  Interval range{kInfinite, -kInfinite};
  for (const float value : to_floats(tensor)) {
    if (!std::isnan(value))
      range = {std::min<double>(range.low, value), std::max<double>(range.high, value)};
  }
  return range;
}

// The nearest 8-bit contraction at or before `value`.
const Node* quantized_source(const Value* value) {
  std::vector<const Value*> pending{value};
  for (size_t i = 0; i < pending.size() && i < 64; ++i) {
    const Node* node = pending[i] != nullptr ? pending[i]->producer() : nullptr;
    if (node == nullptr) continue;
    if (is_contraction(*node) && is_one_of(precision_name(*node), {"int8", "fp8"})) return node;
    if (!is_contraction(*node))
      pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
  }
  return nullptr;
}

// The nearest of the user's nodes before `value` that computes in 16 bits.
const Node* narrow_source(const Value& value, const std::set<std::string>& users_nodes) {
  std::vector<const Value*> pending{&value};
  for (size_t i = 0; i < pending.size() && i < 1024; ++i) {
    const Node* node = pending[i] != nullptr ? pending[i]->producer() : nullptr;
    if (node == nullptr) continue;
    if (!node->is("Cast") && is_one_of(precision_name(*node), {"fp16", "bf16"}) &&
        !users_name(*node, users_nodes).empty())
      return node;
    pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
  }
  return nullptr;
}

class Bisection {
 public:
  Bisection(const Model& source, const Model& candidate, const Backend& backend,
            BuildOptions options, const TensorMap& inputs)
      : source_(source),
        candidate_(candidate),
        backend_(backend),
        options_(std::move(options)),
        inputs_(Refolding(folds_of(source), folds_of(candidate))(inputs)),
        originals_(values_by_name(source)),
        converted_(values_by_name(candidate)) {
    options_.profiles = {exact_profile(shapes_of(inputs_))};
    for (const Node* node : source.graph->nodes()) {
      for (const Value* value : node->outputs()) {
        if (value == nullptr || !(value->is_output() || is_float(value->type)) || !value->is_used())
          continue;
        all_.push_back(value->name());
        const auto twin = converted_.find(value->name());
        if (twin != converted_.end() && twin->second->producer() != nullptr)
          shared_.push_back(value->name());
      }
    }
    for (const Node* node : source.graph->all_nodes()) users_nodes_.insert(node->name());
    expected_ = runner(open_emulator()->compile(expose(source, all_), {}))(inputs);
    expected_.insert(inputs.begin(), inputs.end());
  }

  std::optional<Blame> run() {
    const std::vector<std::string> outputs = names_of(candidate_.outputs());
    const double final_error = worst_error(expected_, observe(outputs));
    if (final_error < kFp32Noise || shared_.empty()) return std::nullopt;
    threshold_ = std::min(final_error / 2, 0.1);
    // With every tensor in view a back end fuses less, which can hide its fault or fail to build.
    try {
      actual_ = observe(shared_);
    } catch (const Error& error) {
      log_debug("{}", error.summary());
    }
    const auto wrong = [&](const std::string& name) {
      return actual_.contains(name) && error_of(expected_.at(name), actual_.at(name)) >= threshold_;
    };
    if (std::ranges::any_of(outputs, wrong)) return blame(*std::ranges::find_if(shared_, wrong));
    actual_.clear();
    const auto first = std::ranges::partition_point(shared_, [&](const std::string& name) {
      actual_.merge(observe({name}));
      return !wrong(name);
    });
    return first == shared_.end() ? std::nullopt : std::optional(blame(*first));
  }

  std::vector<NodeError> errors() {
    std::vector<NodeError> rows;
    actual_ = observe(shared_);
    for (const std::string& name : shared_) {
      const Node& node = *originals_.at(name)->producer();
      rows.push_back({error_of(expected_.at(name), actual_.at(name)),
                      precision_name(writer_of(name)), node.op, node.name()});
    }
    return rows;
  }

 private:
  // The candidate's node that does the work, before any cast that the conversion added.
  const Node& writer_of(const std::string& name) const {
    const Node& writer = *converted_.at(name)->producer();
    const bool added = writer.is("Cast") && !originals_.at(name)->producer()->is("Cast");
    return added && writer.input(0)->producer() != nullptr ? *writer.input(0)->producer() : writer;
  }

  TensorMap observe(const std::vector<std::string>& names) const {
    return runner(backend_.compile(specialize(expose(candidate_, names), options_.profiles),
                                   options_))(inputs_);
  }

  // The node, and those that read what FP16 cannot hold of its result.
  void collect_overflow(const Node& node, std::vector<std::string>& names) const {
    if (std::ranges::count(names, node.name()) > 0) return;
    names.push_back(node.name());
    for (const Value* value : node.outputs()) {
      if (value == nullptr || !expected_.contains(value->name())) continue;
      const float peak = max_magnitude(expected_.at(value->name()));
      if (peak <= kFp16Max && (peak >= kFp16MinNormal || peak == 0)) continue;
      for (const Use& use : value->uses()) collect_overflow(*use.node, names);
    }
  }

  // The nodes, and those before them whose results the candidate does not have, in the model's
  // order.
  std::vector<Node*> region_of(std::set<const Node*> nodes) const {
    std::vector<Node*> region;
    const std::vector<Node*> all = source_.graph->nodes();
    for (Node* node : std::views::reverse(all)) {
      if (!nodes.contains(node)) continue;
      region.insert(region.begin(), node);
      std::vector<Value*> inputs = node->inputs();
      for (const auto& [attribute, body] : node->bodies) {
        for (const Node* inner : body->all_nodes())
          inputs.insert(inputs.end(), inner->inputs().begin(), inner->inputs().end());
      }
      for (const Value* input : inputs) {
        if (input != nullptr && std::ranges::count(shared_, input->name()) == 0)
          nodes.insert(input->producer());
      }
    }
    return region;
  }

  // What the candidate has for the tensors that go into a part of the source.
  TensorMap feed(const Model& part) {
    std::vector<std::string> missing;
    for (const std::string& name : names_of(part.inputs())) {
      if (originals_.at(name)->producer() != nullptr && !actual_.contains(name))
        missing.push_back(name);
    }
    if (!missing.empty()) actual_.merge(observe(missing));
    TensorMap inputs;
    for (const TensorSpec& input : part.inputs()) {
      const Tensor& exact = expected_.at(input.name);
      inputs[input.name] =
          actual_.contains(input.name) ? cast(actual_.at(input.name), exact.type()) : exact;
    }
    return inputs;
  }

  double input_error(const Node& node) {
    const TensorMap inputs = feed(extract(source_, region_of({&node})));
    return worst_error(expected_, inputs);
  }

  // The nodes to keep in FP32 for `tensor` to be right, if a few do. Each trial computes more of
  // those before it from the source, and feeds them what the candidate has.
  std::optional<std::vector<std::string>> find_cure(const std::string& tensor) {
    constexpr size_t kMostNodes = 12;
    std::set<const Node*> nodes{originals_.at(tensor)->producer()};
    for (size_t tried = 0; nodes.size() > tried && nodes.size() <= kMostNodes;) {
      tried = nodes.size();
      const std::vector<Node*> region = region_of(nodes);
      const Model part = expose(extract(source_, region), {tensor});
      const TensorMap results = runner(open_emulator()->compile(part, {}))(feed(part));
      if (error_of(expected_.at(tensor), results.at(tensor)) < threshold_ / 2) {
        std::vector<std::string> names;
        for (const Node* node : region) {
          if (nodes.contains(node) || is_contraction(*node)) names.push_back(node->name());
        }
        return names;
      }
      for (const TensorSpec& input : part.inputs())
        nodes.insert(originals_.at(input.name)->producer());
      nodes.erase(nullptr);
    }
    return std::nullopt;
  }

  void explain(const Node& node, const Value& twin, Blame& blame) {
    if (const Node* contraction = quantized_source(&twin)) {
      blame.cause = "8-bit rounding or clipping";
      blame.fix = format_as("keep_fp16"_option(users_name(*contraction, users_nodes_)));
      blame.fix_is_options = true;
      return;
    }
    const Node* narrow = narrow_source(twin, users_nodes_);
    if (!is_one_of(blame.precision, {"fp16", "bf16"}) &&
        blame.input_error < (narrow != nullptr ? kFp32Noise : threshold_ / 100)) {
      blame.cause = "the node is not narrowed, so the two graphs or their back ends disagree on it";
      blame.fix =
          fmt::format("try another {}, and check that the candidate was made from this model",
                      "backend"_option);
      return;
    }
    if (std::ranges::none_of(twin.graph().values(),
                             [](const Value* x) { return is_half(x->type); })) {
      blame.cause = "on these inputs it magnifies even the rounding of FP32";
      blame.fix = fmt::format("give {} like the model's real inputs", "data"_option);
      return;
    }
    std::vector<std::string> names;
    collect_overflow(node, names);
    const Interval range = range_of(expected_.at(blame.tensor));
    const double peak = std::max(-range.low, range.high);
    if (peak > kFp16Max && blame.precision == "fp16") {
      blame.cause = fmt::format("its output reaches {:.3g}; FP16 ends at {:.0f}", peak, kFp16Max);
    } else {
      blame.cause = peak < kFp16MinNormal ? "its output is too small for 16 bits"
                                          : "it magnifies the 16-bit rounding of its inputs";
      for (const Value* input : node.inputs()) {
        if (input != nullptr && input->producer() != nullptr && is_float(input->type))
          collect_overflow(*input->producer(), names);
      }
      const auto cure = find_cure(blame.tensor);
      if (!cure) {
        blame.cause = "it magnifies 16-bit rounding that many nodes before it add up to";
        blame.fix = fmt::format(
            "no few nodes in FP32 mend that; judge the model by its {} on real {}, state a looser "
            "budget, or use a wider {}",
            "task"_option, "data"_option, "precision"_option);
        return;
      }
      for (const std::string& name : *cure) {
        if (std::ranges::count(names, name) == 0) names.push_back(name);
      }
    }
    // Naming only nodes that are wide already would change nothing.
    if (narrow != nullptr && std::ranges::count(names, users_name(*narrow, users_nodes_)) == 0)
      names.push_back(users_name(*narrow, users_nodes_));
    for (std::string& name : names) name = format_as("keep_fp32"_option(name));
    blame.fix = fmt::format("{}", fmt::join(names, " "));
    blame.fix_is_options = true;
  }

  Blame blame(const std::string& name) {
    const Node& node = *originals_.at(name)->producer();
    const Value* twin = converted_.at(name);
    const Difference found = difference(expected_.at(name), actual_.at(name));
    const auto range_text = [](const Tensor& tensor) {
      const Interval range = range_of(tensor);
      return fmt::format("{:.4g} to {:.4g}", range.low, range.high);
    };
    Blame blame{{.backend = backend_.info().name,
                 .node = node.name(),
                 .op = node.op,
                 .tensor = name,
                 .precision = precision_name(writer_of(name)),
                 .output_error = std::max(found.rms_error, found.mismatch),
                 .nan_count = found.non_finite,
                 .expected_range = range_text(expected_.at(name)),
                 .actual_range = range_text(actual_.at(name))}};
    blame.input_error = input_error(node);
    explain(node, *twin, blame);
    return blame;
  }

  const Model& source_;
  const Model& candidate_;
  const Backend& backend_;
  BuildOptions options_;
  TensorMap inputs_;  // the candidate's
  std::unordered_map<std::string, Value*> originals_;
  std::unordered_map<std::string, Value*> converted_;
  std::set<std::string> users_nodes_;
  std::vector<std::string> all_;
  std::vector<std::string> shared_;
  TensorMap expected_;
  TensorMap actual_;
  double threshold_ = 0;
};

}  // namespace

std::optional<Blame> bisect(const Model& source, const Model& candidate, const Backend& backend,
                            BuildOptions options, const TensorMap& inputs) {
  log_info("Looking for the first wrong node on {}", backend.info().name);
  return Bisection(source, candidate, backend, std::move(options), inputs).run();
}

std::vector<NodeError> node_errors(const Model& source, const Model& candidate,
                                   const Backend& backend, BuildOptions options,
                                   const TensorMap& inputs) {
  return Bisection(source, candidate, backend, std::move(options), inputs).errors();
}

TensorMap worst_run(const RunFunction& reference, const RunFunction& candidate,
                    const Samples& samples, Batching batching) {
  TensorMap worst;
  double largest = -1;
  samples.for_each_batch("Finding the worst sample", batching, [&](const Batch& batch) {
    if (largest == kInfinite) return;
    const double error = worst_error(reference(batch.inputs), candidate(batch.inputs));
    if (error > largest) std::tie(largest, worst) = std::pair(error, batch.inputs);
  });
  return worst;
}

}  // namespace hone
