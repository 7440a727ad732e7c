#pragma once

// A decoder's samples come as texts, with an empty past. These give them one.

#include "hone/runtime/decoding/form.hpp"
#include "hone/verify/reference.hpp"

namespace hone {

/// Turns half of the texts into the step for their last token, with the past that the reference
/// makes of those before it. A text stays whole if none of the profiles holds that step. For a
/// cache with slots, the texts need only their ids.
Samples with_pasts(const Samples& texts, const DecoderForm& form, RunFunction reference,
                   const std::vector<Profile>& profiles);

/// For steps after a past as long as the longest of such samples, whose shapes are `seen`.
Profile decoding_profile(const DecoderForm& form, const Profile& seen);

/// Two texts that take turns in the rows, made of the samples' tokens.
TokenRows texts_from(const Samples& samples, const DecoderForm& form, int64_t rows, size_t length);

/// Those two alone, unless the model's batch is fixed.
TokenRows without_repeats(TokenRows texts, const DecoderForm& form);

/// A run on such texts, with the past that the reference makes of their start. A past that is
/// merely cut to fit is none that the model would make, and can magnify rounding. Nothing if the
/// model has other inputs, or if no text has these shapes.
std::optional<TensorMap> run_with_past(const Samples& samples, const DecoderForm& form,
                                       const RunFunction& reference, const ShapeMap& shapes);

/// The tokens of a run that is one text, with no past and no input that a text does not give. Else
/// none.
std::vector<int64_t> text_of(const TensorMap& run, const DecoderForm& form);

}  // namespace hone
