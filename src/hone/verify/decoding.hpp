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

/// The tokens of a run that is one text, with no past and no input that a text does not give. Else
/// none.
std::vector<int64_t> text_of(const TensorMap& run, const DecoderForm& form);

}  // namespace hone
