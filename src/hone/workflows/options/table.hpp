#pragma once

// The table of options, in the groups that commands share; commands.hpp adds each command's own.
// The flags, Python's keywords and stubs, the provider's keys, the engine cache's key and what a
// sweep tells its children all come from these rows.

#include "hone/report/gate.hpp"
#include "hone/report/ranking.hpp"
#include "hone/timing/latency.hpp"
#include "hone/workflows/job.hpp"
#include "hone/workflows/options/option.hpp"

namespace hone {

Option precision_option(Job& job);
Option backend_option(Job& job);
Option verify_option(Job& job);
Option pin_option(Job& job);
Option dim_option(Job& job, std::string help);

Options conversion_options(Job& job);
Options shape_options(Job& job);
/// With those for images.
Options data_options(Job& job);
Options runtime_options(Job& job);
Options builder_options(Job& job);
Options shipping_options(Job& job, bool writes_engines);
Options timing_options(TimingOptions& timing);
Options limit_options(Limits& limits);
Options gate_options(GateOptions& gate);

/// All that a command needs which takes a model and may have to build it.
Options build_options(Job& job);
/// Every option that sets a part of a Job.
Options job_options(Job& job);
/// The values of those that can change the engine or its verdict, by name.
Json engine_options(Job job);

}  // namespace hone
