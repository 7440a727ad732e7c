#pragma once

// The sections that several commands share.

#include "hone/base/json.hpp"
#include "hone/report/report.hpp"
#include "hone/timing/latency.hpp"
#include "hone/timing/tokens.hpp"
#include "hone/workflows/engines/subject.hpp"

namespace hone {

Json tensor_table(const std::vector<TensorSpec>& specs);
Json profile_table(const std::vector<Profile>& profiles);
Json subject_record(const SubjectInfo& subject);
Json phase_row(const std::string& name, const Phase& phase);
/// A terminal shows them only after a miss, so set that first.
void add_worst_samples(Report& report, const AccuracySummary& accuracy);
/// Which shapes a mix was made of.
Json mix_record(const MixedTiming& mixed);
Json generation_record(const TokenTiming& tokens);
/// A row for compute and one for end to end.
Json timing_table(const Timing& timing, int64_t batch);

}  // namespace hone
