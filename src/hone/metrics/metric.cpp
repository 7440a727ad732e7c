#include "hone/metrics/metric.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "hone/base/convert.hpp"
#include "hone/base/names.hpp"
#include "hone/base/option.hpp"
#include "hone/base/random.hpp"
#include "hone/metrics/tasks/dense.hpp"
#include "hone/metrics/tasks/labelled.hpp"

namespace hone {
namespace {

constexpr Named<Task> kTasks[] = {{"auto", Task::Auto},
                                  {"classification", Task::Classification},
                                  {"detection", Task::Detection},
                                  {"score", Task::Score},
                                  {"embedding", Task::Embedding},
                                  {"tensor", Task::Tensor},
                                  {"tokens", Task::Tokens},
                                  {"text", Task::Text},
                                  {"mask", Task::Mask},
                                  {"picture", Task::Picture},
                                  {"depth", Task::Depth},
                                  {"audio", Task::Audio},
                                  {"regression", Task::Regression}};

bool has_unit_rows(const Tensor& tensor) {
  const std::vector<float> values = to_floats(tensor.rows(0, 1));
  double length = 0;
  for (const float value : values) length += double{value} * value;
  return std::abs(length - 1) < 1e-3 && std::ranges::min(values) < 0;
}

// Such as [N, C] or [N, C, 1, 1].
bool is_vector_per_row(const Tensor& tensor) {
  return std::count_if(tensor.shape().begin() + 1, tensor.shape().end(),
                       [](int64_t size) { return size != 1; }) == 1;
}

// Null if the output has no such layout.
std::unique_ptr<DenseMetric> make_agreement_metric(const TaskHint& hint, const Tensor& output) {
  const size_t rank = output.rank();
  switch (hint.task) {
    case Task::Tokens:
      return rank == 3 ? make_token_metric(hint) : nullptr;
    case Task::Text:
      return rank == 3 ? make_text_metric(hint.output) : nullptr;
    case Task::Mask:
      return rank == 3 || rank == 4 ? make_mask_metric(hint.output) : nullptr;
    case Task::Picture:
      return make_picture_metric(hint.output);
    case Task::Depth:
      return make_depth_metric(hint.output);
    case Task::Audio:
      return make_audio_metric(hint.output);
    case Task::Regression:
      return make_regression_metric(hint.output);
    default:
      return nullptr;
  }
}

std::unique_ptr<Metric> make_hinted_metric(const TaskHint& hint, const Tensor& output,
                                           const LabelSource& labels) {
  if (!labels.empty() && !takes_dense_labels(hint.task)) return nullptr;
  if (!is_dense(hint.task)) return make_embedding_metric(hint.output);
  auto metric = make_agreement_metric(hint, output);
  if (!metric || labels.empty()) return metric;
  return make_labelled_metric(hint, labels, std::move(metric));
}

Task guess_task(const std::string& name, const Tensor& output, bool labelled) {
  if (labelled) return Task::Classification;
  if (output.size() == static_cast<size_t>(output.shape()[0])) return Task::Score;
  if (!is_vector_per_row(output)) {
    // A map of features has no one vector for each place.
    const bool named = is_named_as_embedding(name) && !contains_any(lowercase(name), {"feat"});
    return named ? Task::Embedding : Task::Tensor;
  }
  return is_named_as_embedding(name) || has_unit_rows(output) ? Task::Embedding
                                                              : Task::Classification;
}

}  // namespace

std::string to_string(Task task) { return task == Task::Custom ? "custom" : name_of(kTasks, task); }

Task parse_task(std::string_view name) { return parse_name(kTasks, name, "task"); }

bool is_named_as_embedding(const std::string& output) {
  return contains_any(lowercase(output),
                      {"embed", "hidden", "pooler", "sentence", "descriptor", "feat"});
}

std::unique_ptr<Metric> make_metric(Task task, const std::vector<std::string>& outputs,
                                    const TensorMap& reference, size_t rows,
                                    const LabelSource& labels, const TaskHint& hint) {
  if (task == Task::Tensor) return nullptr;
  if (task == Task::Auto || task == Task::Detection) {
    if (auto metric = make_detection_metric(outputs, reference, labels)) return metric;
  }
  const auto is_usable = [&](const std::string& name) {
    const Tensor& tensor = reference.at(name);
    return is_float(tensor.type()) && tensor.rank() > 0 && tensor.size() > 0 &&
           std::cmp_equal(tensor.shape()[0], rows);
  };
  if (is_dense(task) && !takes_dense_labels(task) && !labels.empty())
    throw bad_input(fmt::format("the task {} is judged against the model itself", to_string(task)),
                    fmt::format("leave out {}", "labels"_option));
  if (reference.contains(hint.output) && is_usable(hint.output)) {
    if (auto metric = make_hinted_metric(hint, reference.at(hint.output), labels)) return metric;
  }
  const auto usable = std::ranges::find_if(outputs, is_usable);
  const auto ids = std::ranges::find_if(outputs, [&](const std::string& name) {
    const Tensor& tensor = reference.at(name);
    return is_integer(tensor.type()) && tensor.rank() > 0 && tensor.size() == rows;
  });
  if (usable == outputs.end() && ids != outputs.end() && !labels.empty() &&
      (task == Task::Auto || task == Task::Classification))
    return make_class_id_metric(*ids, labels);
  if (task == Task::Detection || usable == outputs.end()) {
    if (task == Task::Auto && labels.empty()) return nullptr;
    throw bad_input(fmt::format("the outputs {} fit no {} metric", quoted_list(outputs),
                                task == Task::Auto ? "task" : to_string(task)),
                    fmt::format("judge them with {} or {}; docs/reference/accuracy.md lists the "
                                "layouts that metrics read",
                                "min_cosine"_option, "max_error"_option));
  }
  const Tensor& output = reference.at(*usable);
  const auto refuse = [&](std::string_view why, const std::string& fix) {
    return bad_input(fmt::format("the output '{}' has shape {}, and {}", *usable,
                                 to_string(output.shape()), why),
                     fix);
  };
  if (task == Task::Auto) task = guess_task(*usable, output, !labels.empty());
  const bool single = output.size() == rows;
  switch (task) {
    case Task::Classification:
      if (single)
        throw refuse("top-1 on one logit is always right",
                     fmt::format("use {}, which compares rankings", "task"_option("score")));
      if (!is_vector_per_row(output))
        throw refuse("top-1 needs one row of scores per sample",
                     fmt::format("use {} or {}", "min_cosine"_option, "max_error"_option));
      return make_classification_metric(*usable, labels);
    case Task::Score:
      if (!single)
        throw refuse("ranking needs one number per sample",
                     fmt::format("choose another {}", "task"_option));
      return make_score_metric(*usable, labels);
    case Task::Embedding:
      if (!labels.empty())
        throw bad_input("embeddings have no labels", fmt::format("leave out {}", "labels"_option));
      return make_embedding_metric(*usable);
    default:
      if (!is_dense(task)) return nullptr;
      if (auto metric = make_hinted_metric({task, *usable}, output, labels)) return metric;
      throw refuse(fmt::format("that is no layout of the task {}", to_string(task)),
                   fmt::format("choose another {}", "task"_option));
  }
}

Interval bootstrap(size_t samples,
                   const std::function<double(const std::vector<int>&)>& statistic) {
  constexpr size_t kDraws = 200;
  Random random(1);
  std::vector<double> results;
  for (size_t draw = 0; draw < kDraws; ++draw) {
    std::vector<int> counts(samples);
    for (size_t i = 0; i < samples; ++i) ++counts[random.below(samples)];
    results.push_back(statistic(counts));
  }
  std::ranges::sort(results);
  return {results[kDraws / 40], results[kDraws - 1 - kDraws / 40]};
}

Interval wilson_interval(size_t hits, size_t samples) {
  constexpr double kZ = 1.96;
  const auto n = static_cast<double>(samples);
  const auto k = static_cast<double>(hits);
  const double centre = (k + kZ * kZ / 2) / (n + kZ * kZ);
  const double reach = kZ * std::sqrt(k * (n - k) / n + kZ * kZ / 4) / (n + kZ * kZ);
  return {100 * std::max(centre - reach, 0.0), 100 * std::min(centre + reach, 1.0)};
}

}  // namespace hone
