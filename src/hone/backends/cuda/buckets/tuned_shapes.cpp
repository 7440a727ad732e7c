#include "hone/backends/cuda/buckets/tuned_shapes.hpp"

#include <algorithm>

namespace hone::compiler {

std::vector<ShapeMap> tuned_shapes(const Profile& profile, const Dimensions& dimensions) {
  std::vector<ShapeMap> all{shapes_at(profile, &ShapeRange::opt)};
  const Shape opt = dimensions.values(all[0]);
  for (const auto end : {&ShapeRange::min, &ShapeRange::max}) {
    Shape values = dimensions.values(shapes_at(profile, end));
    bool near = true;
    for (size_t i = 0; i < values.size(); ++i) {
      if (!dimensions.free[i].is_batch) values[i] = opt[i];
      near &= values[i] <= 32 * opt[i];
    }
    const ShapeMap shapes = dimensions.shapes(values);
    if (near && values != opt && holds(profile, shapes)) all.push_back(shapes);
  }
  return all;
}

}  // namespace hone::compiler
