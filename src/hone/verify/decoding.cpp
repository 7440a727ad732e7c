#include "hone/verify/decoding.hpp"

#include <algorithm>

#include "hone/base/convert.hpp"

namespace hone {
namespace {

// One run for each, on top of the samples' own.
constexpr int64_t kMostSteps = 256;

// Empty unless the run is one text, with no past and no input that a text does not give.
std::vector<int64_t> text_of(const TensorMap& run, const DecoderForm& form) {
  const Tensor& ids = run.at(form.ids);
  if (ids.rank() != 2 || ids.shape()[0] != 1) return {};
  std::vector<int64_t> tokens = to_integers(ids);
  TensorMap plain = form.step_inputs({tokens}, {std::vector<int64_t>(tokens.size(), 1)});
  for (const StatePair& pair : form.pairs) {
    if (run.at(pair.input).size() == 0) plain[pair.input] = run.at(pair.input);
  }
  return plain == run ? tokens : std::vector<int64_t>();
}

// For the tokens from `first` to `end`. `earlier` is the run's own inputs if there is no past, and
// else the results for the tokens before.
TensorMap step_of(const std::vector<int64_t>& tokens, int64_t first, int64_t end,
                  const TensorMap& earlier, const DecoderForm& form) {
  TensorMap run = form.step_inputs({{tokens.begin() + first, tokens.begin() + end}},
                                   {std::vector<int64_t>(end, 1)});
  for (const StatePair& pair : form.pairs)
    run[pair.input] = earlier.at(first == 0 ? pair.input : pair.output);
  return run;
}

bool is_taken(const TensorMap& run, const std::vector<Profile>& profiles) {
  return profiles.empty() || std::ranges::any_of(profiles, [&](const Profile& profile) {
           return holds(profile, shapes_of(run));
         });
}

class WithPasts final : public Dataset {
 public:
  WithPasts(Samples texts, DecoderForm form, RunFunction reference, std::vector<Profile> profiles)
      : texts_(std::move(texts)),
        form_(std::move(form)),
        reference_(std::move(reference)),
        profiles_(std::move(profiles)) {}

  size_t size() const override { return texts_.size(); }

  Batch read(size_t index) const override {
    Batch sample = texts_.read(index);
    const std::vector<int64_t> tokens = text_of(sample.inputs, form_);
    // The data split deals samples out in turn, so each part must get both kinds.
    if ((index + index / 4) % 2 == 0 || tokens.size() < 2) return sample;
    const int64_t past = std::ssize(tokens) - 1;
    const TensorMap before = reference_(step_of(tokens, 0, past, sample.inputs, form_));
    if (TensorMap step = step_of(tokens, past, past + 1, before, form_); is_taken(step, profiles_))
      sample.inputs = std::move(step);
    return sample;
  }

 private:
  Samples texts_;
  DecoderForm form_;
  RunFunction reference_;
  std::vector<Profile> profiles_;
};

}  // namespace

Samples with_pasts(const Samples& texts, const DecoderForm& form, RunFunction reference,
                   const std::vector<Profile>& profiles) {
  return {std::make_shared<WithPasts>(texts, form, std::move(reference), profiles), form.inputs};
}

Profile decoding_profile(const DecoderForm& form, const Profile& seen) {
  int64_t longest = seen.at(form.ids).max.back();
  for (const StatePair& pair : form.pairs) {
    if (pair.grows())
      longest = std::max(longest, seen.at(pair.input).max.at(pair.axis.value()) + 1);
  }
  return form.profile(1, longest, longest);
}

std::optional<Accuracy> compare_over_time(const Samples& samples, const DecoderForm& form,
                                          const RunFunction& reference,
                                          const RunFunction& candidate,
                                          const std::vector<Profile>& profiles,
                                          const AccuracyOptions& options) {
  Comparison comparison({form.logits}, options);
  int64_t steps = 0;
  for (size_t i = 0; i < samples.size() && steps < kMostSteps; ++i) {
    Batch sample = samples.read(i);
    const std::vector<int64_t> tokens = text_of(sample.inputs, form);
    std::vector<Tensor> logits;
    TensorMap earlier = sample.inputs;
    for (int64_t at = 0; at < std::min(std::ssize(tokens), kMostSteps); ++at) {
      const TensorMap run = step_of(tokens, at, at + 1, earlier, form);
      if (!is_taken(run, profiles)) break;
      earlier = candidate(run);
      logits.push_back(earlier.at(form.logits));
    }
    if (logits.size() < 2) continue;
    steps += std::ssize(logits);
    sample.inputs = step_of(tokens, 0, std::ssize(logits), sample.inputs, form);
    const Tensor expected = reference(sample.inputs).at(form.logits);
    // Some exports give the logits of the last position alone.
    if (expected.shape().at(1) == 1) logits = {logits.back()};
    comparison.add(sample, {{form.logits, expected}}, {{form.logits, concatenate(logits, 1)}});
  }
  return steps > 0 ? std::optional(comparison.result()) : std::nullopt;
}

}  // namespace hone
