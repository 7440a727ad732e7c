#include "hone/verify/over_time.hpp"

#include <algorithm>

#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/base/parallel.hpp"
#include "hone/runtime/decoding/step_engine.hpp"
#include "hone/verify/decoding.hpp"

namespace hone {
namespace {

// Of all texts together, and of one trial.
constexpr int64_t kMostSteps = 256;
constexpr int64_t kTrialSteps = 8;
constexpr size_t kProbedTokens = 3;
// The most that the order of its sums is taken to change the logits of a reference in 16 bits.
constexpr double kRounding = 5e-3;

TokenRows column(const TokenRows& texts, size_t at) {
  TokenRows tokens;
  for (const auto& text : texts) tokens.push_back({text[at]});
  return tokens;
}

// The sample's inputs that a decoder does not make itself, repeated for so many rows.
TensorMap given_inputs(const TensorMap& sample, const DecoderForm& form, int64_t rows) {
  TensorMap given;
  for (const auto& [name, values] : sample) {
    if (form.makes(name)) continue;
    const auto axis = batch_axis(find_input(form.inputs, name), form.inputs);
    given[name] = axis ? slice_cyclic(slice_cyclic(values, *axis, 0, 1), *axis, 0, rows) : values;
  }
  return given;
}

// Some exports give the logits of the last position alone.
void add_ends(Comparison& comparison, const Batch& batch, const std::string& name,
              const Tensor& expected, const Tensor& actual) {
  const int64_t count = std::min(expected.shape().at(1), actual.shape()[1]);
  const auto end_of = [&](const Tensor& logits) {
    const Tensor end = slice_cyclic(logits, 1, logits.shape()[1] - count, count);
    return TensorMap{{name, slice_cyclic(end, 0, 0, actual.shape()[0])}};
  };
  comparison.add(batch, end_of(expected), end_of(actual));
}

}  // namespace

bool OverTime::can_run(const Engine& engine) {
  const EngineInfo& info = engine.info();
  const auto form = DecoderForm::find(info.inputs, info.outputs, engine.graph());
  return form && std::ranges::all_of(form->pairs, [&](const StatePair& pair) {
           return std::ranges::find(info.outputs, pair.output, &TensorSpec::name)->type ==
                  find_input(info.inputs, pair.input).type;
         });
}

OverTime::OverTime(const std::shared_ptr<const Engine>& engine, DecoderForm form,
                   RunFunction reference, size_t threads)
    : engine_(engine),
      decoder_(engine),
      form_(std::move(form)),
      reference_(std::move(reference)),
      threads_(threads) {}

// For the whole texts, with an empty past.
std::optional<TensorMap> OverTime::first_run(const TokenRows& texts,
                                             const TensorMap& sample) const {
  auto run = form_.first_inputs(texts);
  if (run) run->merge(given_inputs(sample, form_, std::ssize(texts)));
  return run;
}

// How many of the texts' tokens the engine takes one by one.
int64_t OverTime::steps_taken(const TokenRows& texts, const TensorMap& sample) const {
  const auto first = first_run(column(texts, 0), sample);
  if (!first) return 0;
  const EngineInfo& info = engine_->info();
  ShapeMap shapes = shapes_of(*first);
  const auto is_declared = [&](const auto& input) {
    return fits(input.second, find_input(info.inputs, input.first).dims);
  };
  const auto is_within = [&](const Profile& profile) {
    return std::ranges::all_of(shapes, [&](const auto& input) {
      return !profile.contains(input.first) || profile.at(input.first).holds(input.second);
    });
  };
  const int64_t most = std::min(std::ssize(texts[0]), form_.slots.value_or(INT64_MAX));
  int64_t past = 0;
  while (past < most && std::ranges::all_of(shapes, is_declared) &&
         (info.profiles.empty() || std::ranges::any_of(info.profiles, is_within))) {
    const TokenRows visible(texts.size(), std::vector<int64_t>(++past + 1, 1));
    for (const auto& [name, values] : form_.step_inputs(column(texts, 0), visible))
      shapes[name] = values.shape();
    for (const StatePair& pair : form_.pairs) {
      if (pair.grows()) shapes[pair.input][pair.axis.value()] = past;
      if (pair.once) shapes.erase(pair.input);  // only a run tells its size
    }
  }
  return past;
}

Tensor OverTime::reference_in_steps(const TokenRows& texts, const TensorMap& sample) const {
  TensorMap run = first_run(column(texts, 0), sample).value();
  std::vector<Tensor> logits;
  for (size_t at = 0; at < texts[0].size(); ++at) {
    const TokenRows visible(texts.size(), std::vector<int64_t>(at + 1, 1));
    for (const auto& [name, values] : form_.step_inputs(column(texts, at), visible))
      run[name] = values;
    const TensorMap outputs = reference_(run);
    logits.push_back(outputs.at(form_.logits));
    for (const StatePair& pair : form_.pairs) {
      if (at == 0 || !pair.once) run[pair.input] = outputs.at(pair.output);
    }
  }
  return concatenate(logits, 1);
}

// Whether, in one run of the reference, later tokens change the logits of earlier ones.
bool OverTime::looks_ahead(TokenRows texts, const TensorMap& sample) const {
  for (auto& text : texts) text.resize(std::min(text.size(), kProbedTokens));
  Comparison comparison({form_.logits}, {Task::Tensor});
  add_ends(comparison, {}, form_.logits, reference_in_steps(texts, sample),
           reference_(first_run(texts, sample).value()).at(form_.logits));
  return comparison.result().worst_rms_error() > kRounding;
}

Tensor OverTime::expected_logits(const TokenRows& texts, const TensorMap& sample) {
  if (!looks_ahead_) looks_ahead_ = looks_ahead(texts, sample);
  return *looks_ahead_ ? reference_in_steps(texts, sample)
                       : reference_(first_run(texts, sample).value()).at(form_.logits);
}

// As [rows, positions from `first` on, vocabulary].
Tensor OverTime::logits_from(Decoder& decoder, int64_t first, const TokenRows& texts,
                             const TensorMap& sample) const {
  State state;
  for (const auto& [name, values] : given_inputs(sample, form_, std::ssize(texts)))
    state.set(name, values);
  std::vector<Tensor> kept;
  for (int64_t at = 0; at < std::ssize(texts[0]); ++at) {
    const Tensor logits = decoder.step(state, column(texts, at));
    if (at >= first) kept.push_back(logits.reshaped({std::ssize(texts), 1, logits.shape()[1]}));
  }
  return concatenate(kept, 1);
}

std::optional<Accuracy> OverTime::compare(const Samples& samples, const AccuracyOptions& options) {
  struct Text {
    Batch sample;
    TokenRows tokens;
    Tensor logits;
  };
  std::vector<Text> texts;
  int64_t steps = 0;
  for (size_t i = 0; i < samples.size() && steps < kMostSteps; ++i) {
    Batch sample = samples.read(i);
    TokenRows text{text_of(sample.inputs, form_)};
    text[0].resize(std::min(std::ssize(text[0]), kMostSteps));
    if (!text[0].empty()) text[0].resize(steps_taken(text, sample.inputs));
    if (text[0].size() < 2) continue;
    steps += std::ssize(text[0]);
    sample.inputs = first_run(text, sample.inputs).value();
    texts.push_back({std::move(sample), std::move(text)});
  }
  if (texts.empty()) return std::nullopt;

  // A step is mostly small nodes, which keep only one or two cores busy.
  const bool on_cpu = !engine_->device().info().is_gpu() && !step_engine_of(*engine_);
  const size_t at_once = on_cpu ? std::max<size_t>(threads_ / 2, 1) : 1;
  const auto step_through = [&](size_t i) {
    std::optional<Decoder> own;
    texts[i].logits = logits_from(at_once > 1 ? own.emplace(engine_) : decoder_, 0, texts[i].tokens,
                                  texts[i].sample.inputs);
  };
  parallel_for(texts.size(), step_through, at_once);
  Comparison comparison({form_.logits}, options);
  for (const Text& text : texts) {
    add_ends(comparison, text.sample, form_.logits,
             expected_logits(text.tokens, text.sample.inputs), text.logits);
  }
  return comparison.result();
}

std::vector<OverTime::Trial> OverTime::trials() const {
  const auto steps = step_engine_of(*engine_);
  std::vector<Trial> all;
  for (const Profile& profile : steps ? steps->info().profiles : std::vector<Profile>()) {
    const ShapeRange& extent = profile.at(kStepExtent);
    all.push_back({profile.at(form_.ids).min[0], extent.min[1],
                   std::min(extent.max[1] + 1 - extent.min[1], kTrialSteps)});
  }
  return all;
}

std::optional<Accuracy> OverTime::compare(const Trial& trial, const Samples& samples,
                                          const AccuracyOptions& options) {
  const TokenRows texts = texts_from(samples, form_, trial.rows, trial.past + trial.steps);
  const TensorMap sample = samples.read(0).inputs;
  if (steps_taken(texts, sample) < std::ssize(texts[0])) return std::nullopt;
  std::optional<Tensor> expected;
  try {
    expected = expected_logits(without_repeats(texts, form_), sample);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Interrupted) throw;
    log_debug("the model takes no {} tokens: {}", texts[0].size(), error.summary());
    return std::nullopt;
  }
  Comparison comparison({form_.logits}, options);
  add_ends(comparison, {}, form_.logits, *expected,
           logits_from(decoder_, trial.past, texts, sample));
  return comparison.result();
}

}  // namespace hone
