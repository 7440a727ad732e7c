#pragma once

// A decoder's samples come as texts, with an empty past. These give them one.

#include "hone/runtime/decoding/form.hpp"
#include "hone/verify/reference.hpp"

namespace hone {

/// Turns half of the texts into the step for their last token, with the past that the reference
/// makes of those before it. A text stays whole if none of the profiles holds that step.
Samples with_pasts(const Samples& texts, const DecoderForm& form, RunFunction reference,
                   const std::vector<Profile>& profiles);

/// For steps after a past as long as the longest of such samples, whose shapes are `seen`.
Profile decoding_profile(const DecoderForm& form, const Profile& seen);

/// Feeds texts to the candidate token by token, each time with the past that it has made itself,
/// and compares every position with the reference's run on the whole text. Nothing if no sample is
/// such a text, or the profiles take no steps.
std::optional<Accuracy> compare_over_time(const Samples& samples, const DecoderForm& form,
                                          const RunFunction& reference,
                                          const RunFunction& candidate,
                                          const std::vector<Profile>& profiles,
                                          const AccuracyOptions& options);

}  // namespace hone
