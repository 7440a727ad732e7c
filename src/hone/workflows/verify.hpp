#pragma once

#include <optional>
#include <string>

#include "hone/workflows/conversion.hpp"

namespace hone {

struct Verification {
  /// "verification", and where a check ran "differences", "metric" and "first_wrong_node".
  Json sections;
  std::optional<Error> miss;
};

Verification unverified(const std::string& reason);

/// Where a conversion is run for its check.
struct Bench {
  const Backend& backend;
  BuildOptions options;
  Batching batching;
  /// Called only if a check can run.
  std::function<std::shared_ptr<const Engine>()> load;
};

/// Checks a conversion against the reference. On a miss with no reserve left, it looks for the node
/// to blame.
Verification verify(Project& project, const Job& job, const Conversion& conversion,
                    const Bench& bench);

/// A warning if the samples are too few to show that the drop is within the budget.
std::optional<std::string> doubt(const Accuracy& accuracy, const Budget& budget);

}  // namespace hone
