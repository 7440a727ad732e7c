#include "hone/backends/cuda/kernels/own_candidates.hpp"

namespace hone::compiler {

void offer_candidates(const ArrayPtr& array, OwnProblem problem, const Target& target) {
  if (target.effort == 0 || target.generic) problem.others.clear();
  array->describe = [problem, weak = std::weak_ptr(array)](
                        Step& step, const std::function<Kernel(Draft)>& finish) {
    std::vector<Candidate> candidates;
    for (const OwnCandidate& other : problem.others) {
      candidates.push_back({other.label, [=, owner = weak.lock()] {
                              Kernel kernel = finish(other.draft());
                              kernel.label = other.label;
                              return kernel;
                            }});
    }
    step.type = problem.type;
    step.flops = problem.flops;
    if (candidates.empty()) return;
    step.problem = {.kind = problem.kind,
                    .extents = {1},
                    .ladder = std::identity(),
                    .candidates = [=](const Shape&) { return candidates; },
                    .own_kernel_competes = true};
  };
}

}  // namespace hone::compiler
