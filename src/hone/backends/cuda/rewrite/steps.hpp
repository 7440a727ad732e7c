#pragma once

// A decoder's step form: the model for one new token, on a past that stays where it is. Its inputs
// and outputs are those of runtime/decoding/step_engine.hpp.

#include "hone/graph/model.hpp"
#include "hone/runtime/profile.hpp"

namespace hone::compiler {

/// Operators that only this form has.
inline constexpr const char* kChooseToken = "hone.ChooseToken";
inline constexpr const char* kCollect = "hone.Collect";
inline constexpr const char* kPackedMatMul = "hone.PackedMatMul";

/// From so many keys on, attention is worth dealing out to clusters.
inline constexpr int64_t kLongPast = 512;

struct StepForm {
  Model model;
  /// For the least and the opt batch of each of the decoder's own, with a short and a long past.
  std::vector<Profile> profiles;
};

/// Nothing unless the model is a decoder whose every present is its past with the new token's
/// behind it.
std::optional<StepForm> step_form(const Model& prepared, const std::vector<Profile>& profiles);

bool is_step_form(const Model& model);

/// Matmuls of up to so many rows with weights of 4 or 8 bits read those packed, as matvec.cuh does.
bool pack_weights(Model& model, int64_t rows);

}  // namespace hone::compiler
