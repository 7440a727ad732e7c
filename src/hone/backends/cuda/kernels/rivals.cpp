#include "hone/backends/cuda/kernels/rivals.hpp"

namespace hone::compiler {

void offer_rivals(const ArrayPtr& array, OwnProblem problem, const Target& target) {
  if (target.effort == 0 || target.generic) problem.rivals.clear();
  array->describe = [problem, weak = std::weak_ptr(array)](
                        Step& step, const std::function<Kernel(Draft)>& finish) {
    std::vector<Candidate> candidates;
    for (const Rival& rival : problem.rivals) {
      candidates.push_back({rival.label, [=, owner = weak.lock()] {
                              Kernel kernel = finish(rival.draft());
                              kernel.label = rival.label;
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
