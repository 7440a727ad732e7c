// What a model's graph shows of its task.

#pragma once

#include "hone/graph/model.hpp"
#include "hone/metrics/metric.hpp"

namespace hone {

/// With Task::Auto it is the task that the graph points to, if any. Another task is taken as given,
/// and only its output is looked for.
TaskHint find_task(const Model& model, Task asked);

}  // namespace hone
