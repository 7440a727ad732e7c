#include "hone/backends/cuda/tune/rungs.hpp"

#include <algorithm>
#include <cmath>

namespace hone::cuda {
namespace {

std::vector<Rung> rungs_of(const compiler::Problem& problem, std::vector<Point>& points) {
  std::vector<Rung> rungs;
  for (Point& point : points) {
    const Shape rung = problem.rung_at(point);
    double miss = 0;
    for (size_t i = 0; i < rung.size(); ++i) {
      if (rung[i] > 0)
        miss += std::abs(std::log(static_cast<double>(problem.extents[i].at(point)) /
                                  static_cast<double>(rung[i])));
    }
    const auto found = std::ranges::find(rungs, rung, &Rung::extents);
    if (found == rungs.end()) {
      rungs.push_back({rung, "", point.dimensions(), miss});
    } else if (miss < found->miss) {
      *found = {rung, "", point.dimensions(), miss};
    }
  }
  return rungs;
}

}  // namespace

std::vector<std::vector<Rung>> find_rungs(const Tunable& tunable, const Search& search) {
  std::vector<Point> points(tunable.samples.begin(), tunable.samples.end());
  std::map<std::string, std::vector<Rung>> known;  // most layers come several times
  std::vector<std::vector<Rung>> all;
  for (const Step& step : tunable.plan->program().steps) {
    std::vector<Rung>& rungs = all.emplace_back();
    if (!step.problem) continue;
    const auto [entry, added] =
        known.try_emplace(step.problem->kind + to_string(step.problem->extents));
    if (added) entry->second = rungs_of(*step.problem, points);
    rungs = entry->second;
    for (Rung& rung : rungs) rung.key = key_of(step, rung.extents, search);
  }
  return all;
}

}  // namespace hone::cuda
