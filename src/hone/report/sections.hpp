#pragma once

// The sections that several commands share.

#include <vector>

#include "hone/measure/accuracy.hpp"
#include "hone/measure/timing.hpp"
#include "hone/report/report.hpp"

namespace hone {

Json tensor_table(const std::vector<TensorSpec>& specs);
Json profile_table(const std::vector<Profile>& profiles);
/// Adds "differences" and, if there is one, "metric".
void add_accuracy(Json& sections, const Accuracy& accuracy);
Json phase_row(const std::string& name, const Phase& phase);
/// A row for compute and one for end to end.
Json timing_table(const Timing& timing, int64_t batch);

}  // namespace hone
