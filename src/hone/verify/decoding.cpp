#include "hone/verify/decoding.hpp"

#include <algorithm>

#include "hone/base/convert.hpp"

namespace hone {
namespace {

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
    if (form_.slots) {
      std::vector<int64_t> ids = to_integers(sample.inputs.at(form_.ids));
      ids.resize(std::min(std::ssize(ids), *form_.slots));
      sample.inputs = form_.first_inputs({ids}).value_or(sample.inputs);
    }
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

std::vector<int64_t> text_of(const TensorMap& run, const DecoderForm& form) {
  const Tensor& ids = run.at(form.ids);
  if (ids.rank() != 2 || ids.shape()[0] != 1) return {};
  std::vector<int64_t> tokens = to_integers(ids);
  return form.first_inputs({tokens}) == run ? tokens : std::vector<int64_t>();
}

TokenRows texts_from(const Samples& samples, const DecoderForm& form, int64_t rows, size_t length) {
  std::vector<int64_t> pool;
  for (size_t i = 0; i < samples.size() && pool.size() < 2 * length + 1; ++i)
    std::ranges::copy(to_integers(samples.read(i).inputs.at(form.ids)), std::back_inserter(pool));
  TokenRows texts(rows);
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < length; ++i)
      texts[row].push_back(pool.at((row % 2 * (length + 1) + i) % pool.size()));
  }
  return texts;
}

TokenRows without_repeats(TokenRows texts, const DecoderForm& form) {
  if (!find_input(form.inputs, form.ids).dims.value_or(Dims(1))[0].fixed())
    texts.resize(std::min<size_t>(texts.size(), 2));
  return texts;
}

std::optional<TensorMap> run_with_past(const Samples& samples, const DecoderForm& form,
                                       const RunFunction& reference, const ShapeMap& shapes) {
  // A longer past repeats, as the reference would take too long over it.
  constexpr int64_t kLongestPast = 512;
  const auto is_made = [&](const TensorSpec& input) { return form.makes(input.name); };
  const Shape& ids = shapes.at(form.ids);
  if (!std::ranges::all_of(form.inputs, is_made) ||
      !std::ranges::all_of(form.pairs, &StatePair::grows) || ids.size() != 2)
    return std::nullopt;
  const int64_t past = shapes.at(form.pairs[0].input).at(form.pairs[0].axis.value());
  if (past == 0 || element_count(ids) == 0) return std::nullopt;
  const int64_t made = std::min(past, kLongestPast);
  TokenRows starts = texts_from(samples, form, ids[0], made + ids[1]);
  TokenRows ends;
  for (auto& text : starts) {
    ends.emplace_back(text.begin() + made, text.end());
    text.resize(made);
  }
  const auto first = form.first_inputs(without_repeats(starts, form));
  if (!first) return std::nullopt;
  const TensorMap before = reference(*first);
  TensorMap run = form.step_inputs(ends, TokenRows(ids[0], std::vector<int64_t>(past + ids[1], 1)));
  for (const StatePair& pair : form.pairs) {
    const size_t rows = batch_axis(find_input(form.inputs, pair.input), form.inputs).value_or(0);
    const Tensor longer = slice_cyclic(before.at(pair.output), pair.axis.value(), 0, past);
    run[pair.input] = slice_cyclic(longer, rows, 0, shapes.at(pair.input).at(rows));
  }
  return shapes_of(run) == shapes ? std::optional(run) : std::nullopt;
}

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

}  // namespace hone
