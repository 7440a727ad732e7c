#include "hone/backends/cuda/buckets/samples.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "hone/base/random.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kDraws = 2048;
// A longer range has just its ends listed.
constexpr int64_t kLongestListed = 1024;

}  // namespace

std::vector<Shape> sample_points(const Dimensions& dimensions, const Profile& profile) {
  const Shape low = dimensions.values(shapes_at(profile, &ShapeRange::min));
  const Shape high = dimensions.values(shapes_at(profile, &ShapeRange::max));
  std::set<Shape> points{dimensions.values(shapes_at(profile, &ShapeRange::opt))};
  Random random(1);
  // Most keep to the model's steps, as it may take few other sizes.
  const auto draw = [&](bool in_steps) {
    Shape point;
    for (size_t i = 0; i < low.size(); ++i) {
      const int64_t most = std::max(low[i], in_steps ? dimensions.free[i].most : high[i]);
      const double ratio = static_cast<double>(most + 2) / static_cast<double>(low[i] + 1);
      const auto size = static_cast<int64_t>(static_cast<double>(low[i] + 1) *
                                             std::pow(ratio, random.uniform())) -
                        1;
      point.push_back(in_steps ? dimensions.free[i].nearest(size)
                               : std::clamp(size, low[i], high[i]));
    }
    return point;
  };
  for (int64_t i = 0; i < kDraws; ++i) points.insert(draw(i % 8 != 0));

  double count = 1;
  for (size_t i = 0; i < low.size(); ++i) {
    count *= static_cast<double>(high[i] - low[i] + 1);
    for (int64_t size = low[i]; size <= high[i]; ++size) {
      if (size == low[i] + kLongestListed) size = std::max(size, high[i] - 8);
      Shape point = draw(true);
      point[i] = size;
      points.insert(point);
    }
  }
  // Each dimension at one of its ends, or the size after the least, or drawn.
  for (int64_t i = 0; i < kDraws / 4; ++i) {
    Shape point = draw(true);
    for (size_t k = 0; k < point.size(); ++k) {
      const Dimension& dimension = dimensions.free[k];
      const Shape choices{dimension.least, dimension.nearest(dimension.least + dimension.step),
                          dimension.nearest(high[k]), point[k]};
      point[k] = choices[random.below(choices.size())];
    }
    points.insert(point);
  }
  for (int64_t number = 0; count <= 2 * kDraws && static_cast<double>(number) < count; ++number) {
    Shape point = low;
    int64_t rest = number;
    for (size_t i = 0; i < point.size(); rest /= high[i] - low[i] + 1, ++i)
      point[i] += rest % (high[i] - low[i] + 1);
    points.insert(point);
  }
  std::erase_if(points,
                [&](const Shape& point) { return !holds(profile, dimensions.shapes(point)); });
  return {points.begin(), points.end()};
}

}  // namespace hone::compiler
