// Detections as a set. Behind a TopK or NMS, the least rounding changes their order.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "hone/base/convert.hpp"
#include "hone/metrics/tasks/dense.hpp"

namespace hone {
namespace {

// More would take too long to pair, and no TopK leaves as many.
constexpr int64_t kMostDetections = 1024;

// The squared distance of each of the reference's detections to each of the candidate's.
void add_distances(const Tensor& expected, const Tensor& actual, std::vector<float>& distances) {
  const std::vector<float> a = to_floats(expected);
  const std::vector<float> b = to_floats(actual);
  const auto count = static_cast<size_t>(expected.shape()[1]);
  const size_t width = a.size() / count;
  const float peak = std::max(max_magnitude(expected), 1e-30F);
  for (size_t pair = 0; pair < distances.size(); ++pair) {
    float sum = 0;
    for (size_t k = 0; k < width; ++k) {
      const float step = (a[pair / count * width + k] - b[pair % count * width + k]) / peak;
      sum += step * step;
    }
    distances[pair] += std::isnan(sum) ? INFINITY : sum / static_cast<float>(width);
  }
}

// The closest pairs are taken first. For each of the reference's, the candidate's.
std::vector<size_t> pair_up(const std::vector<float>& distances, size_t count) {
  std::vector<size_t> pairs(distances.size());
  std::iota(pairs.begin(), pairs.end(), 0);
  std::ranges::stable_sort(pairs, {}, [&](size_t pair) { return distances[pair]; });
  std::vector<size_t> partners(count, count);
  std::vector<bool> taken(count);
  for (const size_t pair : pairs) {
    if (partners[pair / count] < count || taken[pair % count]) continue;
    partners[pair / count] = pair % count;
    taken[pair % count] = true;
  }
  return partners;
}

}  // namespace

void match_detections(const std::vector<std::string>& outputs, const TensorMap& reference,
                      TensorMap& candidate) {
  const Shape shape = reference.at(outputs.at(0)).shape();
  if (element_count(shape) == 0 || shape[1] > kMostDetections) return;
  std::map<std::string, std::vector<Tensor>> rows;
  for (int64_t row = 0; row < shape[0]; ++row) {
    std::vector<float> distances(shape[1] * shape[1]);
    for (const std::string& name : outputs)
      add_distances(reference.at(name).rows(row, 1), candidate.at(name).rows(row, 1), distances);
    const std::vector<size_t> partners = pair_up(distances, shape[1]);
    for (const std::string& name : outputs) {
      const Tensor own = candidate.at(name).rows(row, 1);
      std::vector<Tensor> ordered;
      for (const size_t i : partners)
        ordered.push_back(slice_cyclic(own, 1, static_cast<int64_t>(i), 1));
      rows[name].push_back(concatenate(ordered, 1));
    }
  }
  for (const auto& [name, parts] : rows) candidate[name] = concatenate(parts);
}

}  // namespace hone
