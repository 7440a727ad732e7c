#pragma once

// Dense tasks that are scored against labels, as well as against the unchanged model.

#include "hone/metrics/tasks/dense.hpp"

namespace hone {

bool takes_dense_labels(Task task);

/// Throws unless the labels of such a task pair with the rows of a data set.
void check_dense_labels(Task task, const LabelSource& labels, const std::vector<Row>& rows);

/// Its expected_disagreement is the drop without labels.
std::unique_ptr<Metric> make_labelled_metric(const TaskHint& hint, const LabelSource& labels,
                                             std::unique_ptr<DenseMetric> agreement);

}  // namespace hone
