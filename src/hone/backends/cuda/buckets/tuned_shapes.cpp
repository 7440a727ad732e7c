#include "hone/backends/cuda/buckets/tuned_shapes.hpp"

#include <algorithm>
#include <utility>

namespace hone::compiler {

std::vector<ShapeMap> tuned_shapes(const std::vector<Profile>& profiles) {
  std::vector<ShapeMap> all;
  for (const Profile& profile : profiles) {
    for (const auto batch : {&ShapeRange::opt, &ShapeRange::min, &ShapeRange::max}) {
      ShapeMap shapes = shapes_at(profile, &ShapeRange::opt);
      bool near = true;
      for (auto& [name, shape] : shapes) {
        if (shape.empty()) continue;
        const int64_t opt = std::exchange(shape[0], (profile.at(name).*batch)[0]);
        near &= shape[0] <= 32 * opt;
      }
      if (near && std::ranges::count(all, shapes) == 0) all.push_back(shapes);
    }
  }
  return all;
}

}  // namespace hone::compiler
