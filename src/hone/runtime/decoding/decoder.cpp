#include "hone/runtime/decoding/decoder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/base/option.hpp"

namespace hone {
namespace {

// A run gives logits for each of its tokens, which for a long prompt would take gigabytes.
constexpr int64_t kMostTokensInARun = 256;

void suppress(std::vector<float>& logits, const std::vector<int64_t>& tokens) {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < std::ssize(logits)) logits[token] = -INFINITY;
  }
}

TokenRows columns(const TokenRows& rows, int64_t first, int64_t end) {
  TokenRows part;
  for (const auto& row : rows) part.emplace_back(row.begin() + first, row.begin() + end);
  return part;
}

}  // namespace

Decoder::Decoder(const std::shared_ptr<const Engine>& engine)
    : form_(DecoderForm::of(engine->info().inputs, engine->info().outputs, engine->graph())),
      session_(engine, form_.pairs) {}

std::optional<int64_t> Decoder::most_of(const std::string& input, size_t axis) const {
  const Dims dims = find_input(form_.inputs, input).dims.value_or(Dims(axis + 1));
  std::optional<int64_t> most;
  if (dims.at(axis).fixed()) most = dims[axis].size;
  for (const Profile& profile : session_.info().profiles)
    most = std::max(most.value_or(0), profile.at(input).max.at(axis));
  return most;
}

std::optional<int64_t> Decoder::capacity() const {
  const StatePair& pair = *std::ranges::find_if(form_.pairs, &StatePair::grows);
  return most_of(pair.input, pair.axis.value());
}

void Decoder::run(State& state, const TokenRows& tokens, const TokenRows& visible) {
  if (const auto most = capacity(); most && state.length() > *most) {
    throw Error(ErrorCode::OverLimit,
                {.cause = fmt::format("the cache is full: the engine takes {} past tokens", *most),
                 .fix = fmt::format("cut the state back, or build for a longer past with {}",
                                    "dim"_option)});
  }
  TokenRows mask = state.mask_;
  mask.resize(visible.size());
  for (size_t i = 0; i < mask.size(); ++i)
    mask[i].insert(mask[i].end(), visible[i].begin(), visible[i].end());
  session_.advance(state, form_.step_inputs(tokens, mask));
  state.mask_ = std::move(mask);
}

Tensor Decoder::step(State& state, const TokenRows& tokens) {
  const auto size = [](const auto& row) { return std::ssize(row); };
  const int64_t longest = tokens.empty() ? 0 : size(std::ranges::max(tokens, {}, size));
  if (longest == 0) throw bad_input("a step has no tokens", "give at least one");
  if (state.length() > 0 && state.mask_.size() != tokens.size()) {
    throw bad_input(
        fmt::format("the state has {} rows, and the step {}", state.mask_.size(), tokens.size()),
        "give a row of tokens for each");
  }
  for (const StatePair& pair : form_.pairs) {
    if (state.pending_.contains(pair.input))
      throw bad_input(
          fmt::format("the past '{}' was set, and a decoder keeps that itself", pair.input),
          "give its tokens in a step, or use a StatefulSession");
  }
  if (state.length() == 0) state.mask_.clear();
  // Padding goes in front, so that the last position is every row's own.
  TokenRows padded;
  TokenRows visible;
  for (const auto& row : tokens) {
    if (size(row) < longest && !form_.can_pad()) {
      throw bad_input("the rows differ in length, and the model lacks a mask or positions",
                      "give each its own state");
    }
    padded.emplace_back(longest - size(row)).insert(padded.back().end(), row.begin(), row.end());
    visible.emplace_back(longest - size(row)).resize(longest, 1);
  }
  const int64_t before = state.length();
  const int64_t most = std::min(most_of(form_.ids, 1).value_or(INT64_MAX), kMostTokensInARun);
  try {
    for (int64_t done = 0; done < longest;) {
      // The branch of a merged decoder that has a past was traced without a causal mask.
      const bool singly = !form_.uses_past.empty() && state.length() > 0;
      const int64_t end = std::min(done + (singly ? 1 : std::max<int64_t>(most, 1)), longest);
      run(state, columns(padded, done, end), columns(visible, done, end));
      done = end;
    }
  } catch (const Error&) {
    if (state.length() > before) state.truncate(before);
    throw;
  }
  return cast(session_.fetch(form_.logits, /*last=*/true), DType::Float32);
}

TokenRows Decoder::continue_texts(State& state, TokenRows next, const GenerateOptions& options,
                                  size_t first_prompt) {
  check_sampling(options.sampling);
  if (std::ranges::any_of(next, &std::vector<int64_t>::empty))
    throw bad_input("a prompt has no tokens", "give at least the one that starts a text");
  TokenRows texts(next.size());
  std::vector<bool> running(next.size(), options.max_tokens > 0);
  // A text's draws do not depend on what else is in the batch.
  std::vector<Random> randoms;
  for (size_t i = 0; i < next.size(); ++i)
    randoms.emplace_back(options.sampling.seed + ((first_prompt + i) << 32));
  while (std::ranges::count(running, true) > 0) {
    const Tensor all = step(state, next);
    for (size_t i = 0; i < next.size(); ++i) {
      if (!running[i]) continue;
      std::vector<float> logits = to_floats(all.rows(static_cast<int64_t>(i), 1));
      suppress(logits, options.suppressed);
      if (texts[i].empty()) suppress(logits, options.suppressed_first);
      const int64_t token =
          texts[i].emplace_back(sample_token(logits, options.sampling, randoms[i]));
      const bool wanted = !options.on_token || options.on_token(first_prompt + i, token);
      running[i] = wanted && std::ssize(texts[i]) < options.max_tokens &&
                   std::ranges::count(options.stop_tokens, token) == 0;
      // A row that has ended gets padding, or where that cannot be hidden its last token again.
      next[i].assign(running[i] || !form_.can_pad() ? 1 : 0, token);
    }
  }
  return texts;
}

TokenRows Decoder::generate(State& state, const TokenRows& prompts,
                            const GenerateOptions& options) {
  return continue_texts(state, prompts, options, 0);
}

TokenRows Decoder::generate(const TokenRows& prompts, const GenerateOptions& options) {
  const size_t most = form_.can_pad() ? most_of(form_.ids, 0).value_or(std::ssize(prompts)) : 1;
  TokenRows texts;
  while (texts.size() < prompts.size()) {
    const auto first = prompts.begin() + std::ssize(texts);
    const auto count = static_cast<int64_t>(std::min(most, prompts.size() - texts.size()));
    State state;
    const TokenRows part = continue_texts(state, {first, first + count}, options, texts.size());
    texts.insert(texts.end(), part.begin(), part.end());
  }
  return texts;
}

}  // namespace hone
