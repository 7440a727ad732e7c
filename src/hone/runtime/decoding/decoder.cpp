#include "hone/runtime/decoding/decoder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/runtime/decoding/step_engine.hpp"

namespace hone {
namespace {

// A run gives logits for each of its tokens, which for a long prompt would take gigabytes.
constexpr int64_t kMostTokensInARun = 256;

constexpr int64_t kGranule = 64;

// Rounding moves logits by a few thousandths of the largest, and a misplaced past by far more.
bool are_alike(const Tensor& a, const Tensor& b) {
  constexpr float kMostGap = 0.02F;
  const float limit = kMostGap * max_magnitude(a);
  return std::ranges::equal(to_floats(a), to_floats(b),
                            [&](float x, float y) { return x == y || std::abs(x - y) <= limit; });
}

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

// The texts of a batch as they grow.
class Decoder::Texts {
 public:
  Texts(size_t rows, const GenerateOptions& options, size_t first_prompt)
      : options_(options),
        first_prompt_(first_prompt),
        tokens_(rows),
        running_(rows, options.max_tokens > 0 ? 1 : 0) {
    // Each has random numbers of its own, whatever else is in the batch.
    for (size_t i = 0; i < rows; ++i)
      randoms_.emplace_back(options.sampling.seed + ((first_prompt + i) << 32));
  }

  const TokenRows& tokens() const { return tokens_; }
  /// 1 for each that goes on.
  const std::vector<int64_t>& running() const { return running_; }
  /// The most tokens that any may still get.
  int64_t left() const {
    const auto row = std::ranges::find(running_, 1);
    return row == running_.end()
               ? 0
               : options_.max_tokens - std::ssize(tokens_[row - running_.begin()]);
  }

  void add(size_t row, int64_t token) {
    tokens_[row].push_back(token);
    const bool wanted = !options_.on_token || options_.on_token(first_prompt_ + row, token);
    if (!wanted || std::ssize(tokens_[row]) >= options_.max_tokens ||
        std::ranges::count(options_.stop_tokens, token) > 0)
      running_[row] = 0;
  }

  void choose(size_t row, std::vector<float> logits) {
    suppress(logits, options_.suppressed);
    if (tokens_[row].empty()) suppress(logits, options_.suppressed_first);
    add(row, sample_token(logits, options_.sampling, randoms_[row]));
  }

  /// For so many steps on the device. A row's numbers are used up as it gets its tokens.
  Stepper::Choice choice(int64_t count) const {
    Stepper::Choice choice{options_.sampling, options_.suppressed};
    for (Random random : randoms_) {
      std::ranges::generate(choice.draws.emplace_back(count),
                            [&] { return static_cast<float>(random.uniform()); });
    }
    return choice;
  }

  void add_chosen(size_t row, int64_t token) {
    if (token < 0) throw logits_not_finite();
    randoms_[row].uniform();
    add(row, token);
  }

 private:
  const GenerateOptions& options_;
  size_t first_prompt_;
  TokenRows tokens_;
  std::vector<int64_t> running_;
  std::vector<Random> randoms_;
};

Decoder::Decoder(const std::shared_ptr<const Engine>& engine, std::optional<int64_t> granule)
    : form_(DecoderForm::of(engine->info().inputs, engine->info().outputs, engine->graph())),
      session_(engine, form_.pairs),
      granule_(granule.value_or(engine->device().info().is_gpu() ? kGranule : 1)) {
  if (auto steps = step_engine_of(*engine))
    stepper_ = std::make_unique<Stepper>(std::move(steps), form_);
}

bool Decoder::may_step(const State& state, size_t rows) const {
  return stepper_ && state.engine_ == session_.engine_ && state.mask_.size() == rows &&
         std::ssize(state.mask_[0]) == state.length();
}

std::optional<int64_t> Decoder::most_of(const std::string& input, size_t axis) const {
  const Dims dims = find_input(form_.inputs, input).dims.value_or(Dims(axis + 1));
  std::optional<int64_t> most;
  if (dims.at(axis).fixed()) most = dims[axis].size;
  for (const Profile& profile : session_.info().profiles)
    most = std::max(most.value_or(0), profile.at(input).max.at(axis));
  return most;
}

std::optional<int64_t> Decoder::capacity() const {
  if (form_.slots) return *form_.slots - 1;
  const StatePair& pair = *std::ranges::find_if(form_.pairs, &StatePair::grows);
  return most_of(pair.input, pair.axis.value());
}

void Decoder::run(State& state, const TokenRows& tokens, const TokenRows& visible) {
  const auto count = std::ssize(tokens[0]);
  if (form_.slots && state.length() + count > *form_.slots) {
    throw Error(ErrorCode::OverLimit,
                {.cause = fmt::format("the cache is full: the model has {} slots", *form_.slots),
                 .fix = "cut the state back, or export the model with a larger cache"});
  }
  if (const auto most = capacity(); most && state.length() > *most) {
    throw Error(ErrorCode::OverLimit,
                {.cause = fmt::format("the cache is full: the engine takes {} past tokens", *most),
                 .fix = fmt::format("cut the state back, or build for a longer past with {}",
                                    "dim"_option)});
  }
  const int64_t slack = count == 1 && state.slack_ == 0 ? slack_for(state) : 0;
  if (slack > 0) state.rearrange(state.length(), slack);
  if (state.slack_ > 0 && count > state.slack_) state.rearrange(state.length(), 0);
  run_as_it_is(state, tokens, visible);
}

void Decoder::run_as_it_is(State& state, const TokenRows& tokens, const TokenRows& visible) {
  TokenRows mask = state.mask_;
  mask.resize(visible.size());
  TokenRows slots;
  for (size_t i = 0; i < mask.size(); ++i) {
    mask[i].insert(mask[i].end(), visible[i].begin(), visible[i].end());
    auto& own = slots.emplace_back(state.slack_);
    own.insert(own.end(), mask[i].begin(), mask[i].end());
  }
  session_.step(state, form_.step_inputs(tokens, slots));
  state.mask_ = std::move(mask);
  if (form_.slots) state.length_ = std::ssize(state.mask_[0]);
}

// Up to the next multiple of the granule, within the engine's bounds.
int64_t Decoder::slack_for(const State& state) {
  if (granule_ <= 1 || state.length() == 0 || padding() != Padding::Hidden) return 0;
  const int64_t most =
      std::min(capacity().value_or(INT64_MAX), most_of(form_.mask, 1).value_or(INT64_MAX) - 1);
  return std::min((state.length() / granule_ + 1) * granule_, most) - state.length();
}

Decoder::Padding Decoder::padding() {
  if (!padding_) padding_ = form_.can_pad() ? try_padding() : Padding::Harmful;
  return *padding_;
}

// A model may take a mask and yet expect its padding behind the text, as GroupQueryAttention does.
Decoder::Padding Decoder::try_padding() {
  const std::vector<Profile>& profiles = session_.info().profiles;
  const Dims dims = find_input(form_.inputs, form_.ids).dims.value_or(Dims(1));
  const int64_t rows = profiles.empty() ? dims[0].size : profiles[0].at(form_.ids).min[0];
  const auto logits_with = [&](int64_t slack) {
    const auto each = [&](int64_t value) { return TokenRows(std::max<int64_t>(rows, 1), {value}); };
    State state;
    for (const int64_t token : {1, 2, 3}) {
      if (token == 3) state.rearrange(state.length(), slack);
      run_as_it_is(state, each(token), each(1));
    }
    return cast(session_.fetch(form_.logits, /*last=*/true), DType::Float32);
  };
  try {
    const Tensor expected = logits_with(0);
    return are_alike(expected, logits_with(4)) ? Padding::Hidden : Padding::Harmful;
  } catch (const Error& error) {
    log_debug("padding could not be tried: {}", error.summary());  // it needs an encoder, perhaps
    return Padding::Untried;
  }
}

Tensor Decoder::step(State& state, const TokenRows& tokens) { return step(state, tokens, 0); }

Tensor Decoder::step(State& state, const TokenRows& tokens, int64_t to_come) {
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
  std::vector<int64_t> firsts;
  for (const auto& row : tokens) firsts.insert(firsts.end(), row.begin(), row.end());
  if (longest == 1 && firsts.size() == tokens.size() && may_step(state, tokens.size()) &&
      stepper_->start(state, firsts, 1 + to_come, {}) > 0) {
    stepper_->enqueue();
    stepper_->finish();
    stepper_->take(state, std::vector<int64_t>(tokens.size(), 1));
    return stepper_->logits();
  }
  // Padding goes in front, so that the last position is every row's own.
  TokenRows padded;
  TokenRows visible;
  for (const auto& row : tokens) {
    if (size(row) < longest && padding() == Padding::Harmful) {
      throw bad_input("the rows differ in length, and the model cannot hide padding in front",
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

// Each step is queued before the one in front of it is awaited. If the texts end there, it has
// only written behind their past.
bool Decoder::run_on_device(State& state, Texts& texts) {
  constexpr int64_t kMostSteps = 4096;
  if (!may_step(state, texts.tokens().size())) return false;
  std::vector<int64_t> last;
  for (const auto& text : texts.tokens()) last.push_back(text.back());
  const bool pads = last.size() > 1 && padding() != Padding::Harmful;
  const int64_t wanted = std::min(texts.left(), kMostSteps);
  const int64_t count = stepper_->start(state, last, wanted, texts.choice(wanted));
  if (count == 0) return false;
  try {
    stepper_->enqueue();
    for (int64_t done = 0; done < count && texts.left() > 0; ++done) {
      if (done + 1 < count) stepper_->enqueue();
      const std::vector<int64_t> chosen = stepper_->await();
      stepper_->take(state, pads ? texts.running() : std::vector<int64_t>(last.size(), 1));
      for (size_t i = 0; i < chosen.size(); ++i) {
        if (texts.running()[i] != 0) texts.add_chosen(i, chosen[i]);
      }
    }
  } catch (...) {
    stepper_->finish();  // the state may go, and a guard knows more of the cause
    throw;
  }
  stepper_->finish();
  return true;
}

TokenRows Decoder::continue_texts(State& state, TokenRows next, const GenerateOptions& options,
                                  size_t first_prompt) {
  check_sampling(options.sampling);
  if (std::ranges::any_of(next, &std::vector<int64_t>::empty))
    throw bad_input("a prompt has no tokens", "give at least the one that starts a text");
  Texts texts(next.size(), options, first_prompt);
  while (texts.left() > 0) {
    const Tensor all = step(state, next, texts.left() - 1);
    for (size_t i = 0; i < next.size(); ++i) {
      if (texts.running()[i] != 0) texts.choose(i, to_floats(all.rows(static_cast<int64_t>(i), 1)));
    }
    while (texts.left() > 0 && run_on_device(state, texts)) continue;
    for (size_t i = 0; i < next.size(); ++i) {
      // A row that has ended gets padding, or where that cannot be hidden its last token again.
      const bool is_fed =
          texts.running()[i] != 0 || next.size() == 1 || padding() == Padding::Harmful;
      next[i].assign(is_fed ? 1 : 0, texts.tokens()[i].back());
    }
  }
  return texts.tokens();
}

TokenRows Decoder::generate(State& state, const TokenRows& prompts,
                            const GenerateOptions& options) {
  return continue_texts(state, prompts, options, 0);
}

TokenRows Decoder::generate(const TokenRows& prompts, const GenerateOptions& options) {
  size_t most = most_of(form_.ids, 0).value_or(std::ssize(prompts));
  if (std::min(most, prompts.size()) > 1 && padding() == Padding::Harmful) most = 1;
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
