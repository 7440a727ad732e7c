#pragma once

// What the races of optimize and sweep share.

#include "hone/workflows/project.hpp"

namespace hone {

/// Those with these names; with none, every GPU back end that works, or else the CPU.
std::vector<std::shared_ptr<Backend>> open_contenders(BackendOptions options,
                                                      const std::vector<std::string>& names);
/// The job to make the project from. The data is divided once, so that every contender is judged
/// on the same samples.
Job shared_job(Job job, const std::vector<Precision>& precisions);
/// The job in that precision, without the options that are for others.
Job job_in(Job job, Precision precision);
/// With real samples and a task to measure, the default budget is a drop.
Budget default_budget(Project& project, const Job& job);
/// Whether 8 bits need samples, which the project lacks, to be made or to be judged.
bool lacks_data_for(Project& project, Precision precision);

}  // namespace hone
