#include "hone/timing/tokens.hpp"

#include <algorithm>

#include "hone/base/log.hpp"
#include "hone/base/progress.hpp"
#include "hone/graph/model.hpp"
#include "hone/runtime/decoding/decoder.hpp"
#include "hone/timing/latency.hpp"

namespace hone {
namespace {

// The first of them also warms up.
constexpr int kTexts = 5;

// Of a table that is only looked up, a step reads one row.
uint64_t weights_of_a_step(const Graph& graph) {
  uint64_t bytes = count_weights(graph).bytes;
  for (const Value* value : graph.values()) {
    const auto looks_up = [](const Use& use) { return use.node->is("Gather") && use.index == 0; };
    if (value->constant && std::ranges::all_of(value->uses(), looks_up))
      bytes -= value->constant->bytes().size();
  }
  return bytes;
}

double copied_bytes_per_ms(const Device& device) {
  constexpr size_t kBytes = 256 << 20;  // beyond any L2 cache
  const Buffer source = device.allocate(kBytes);
  const Buffer target = device.allocate(kBytes);
  const auto stream = device.create_stream();
  const auto timer = stream->create_timer();
  std::vector<double> times;
  for (int i = 0; i < kTexts; ++i) {
    timer->start();
    stream->copy(target.data(), source.data(), kBytes);
    timer->stop();
    times.push_back(timer->milliseconds());
  }
  return 2.0 * kBytes / summarize(times).p50;
}

State new_state(const DecoderForm& form, const TensorMap& inputs) {
  State state;
  for (const auto& [name, values] : inputs) {
    if (!form.makes(name)) state.set(name, values);
  }
  return state;
}

TokenTiming time_texts(const std::shared_ptr<const Engine>& engine, const DecoderForm& form,
                       const TensorMap& inputs) {
  Decoder decoder(engine);
  const int64_t room = std::min<int64_t>(decoder.capacity().value_or(INT64_MAX), 160);
  TokenTiming timing{.prompt_tokens = std::max<int64_t>(room / 5, 1)};
  timing.new_tokens = std::max<int64_t>(room - timing.prompt_tokens, 2);
  const TokenRows prompts(inputs.at(form.ids).shape()[0],
                          std::vector<int64_t>(timing.prompt_tokens, 1));
  std::vector<double> firsts;
  std::vector<double> others;
  for (int i = 0; i < kTexts; ++i) {
    State state = new_state(form, inputs);
    const Stopwatch clock;
    std::optional<double> first;
    const auto note = [&](size_t, int64_t) {
      if (!first) first = clock.seconds();
      return true;
    };
    decoder.generate(state, prompts, {.max_tokens = timing.new_tokens, .on_token = note});
    others.push_back((clock.seconds() - first.value()) /
                     static_cast<double>(timing.new_tokens - 1));
    firsts.push_back(first.value());
  }
  timing.first_token_ms = 1000 * summarize(firsts).p50;
  timing.token_ms = 1000 * summarize(others).p50;
  return timing;
}

}  // namespace

std::optional<TokenTiming> time_tokens(const std::shared_ptr<const Engine>& engine,
                                       const TensorMap& inputs) {
  const Model* model = engine->graph();
  const auto form = DecoderForm::find(engine->info().inputs, engine->info().outputs, model);
  if (!form) return std::nullopt;
  TokenTiming timing;
  try {
    timing = time_texts(engine, *form, inputs);
  } catch (const Error& error) {
    log_warning("the decoder's tokens are not timed: {}", error.summary());
    return std::nullopt;
  }
  if (model != nullptr && engine->device().info().is_gpu() &&
      std::ranges::none_of(form->pairs, &StatePair::once)) {
    timing.bandwidth_percent = 100.0 * static_cast<double>(weights_of_a_step(*model->graph)) /
                               timing.token_ms / copied_bytes_per_ms(engine->device());
  }
  return timing;
}

}  // namespace hone
