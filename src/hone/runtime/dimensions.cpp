#include "hone/runtime/dimensions.hpp"

#include <algorithm>
#include <cmath>

namespace hone {

int64_t Dimension::nearest(int64_t size) const {
  const int64_t steps = (std::max(size, least) - least + step / 2) / step;
  return least + std::min(steps, (most - least) / step) * step;
}

ShapeMap Dimensions::shapes(const Shape& values) const {
  ShapeMap all;
  for (const auto& [name, axes] : inputs) {
    Shape& shape = all[name];
    for (const Axis& axis : axes) {
      int64_t& size = shape.emplace_back(axis.constant);
      for (const size_t addend : axis.addends) size += values[addend];
    }
  }
  return all;
}

Shape Dimensions::values(const ShapeMap& shapes) const {
  Shape all;
  for (const Dimension& dimension : free)
    all.push_back(shapes.at(dimension.input).at(dimension.axis));
  if (std::ranges::count(all, 0) == 0) return all;
  for (const auto& [name, axes] : inputs) {
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].addends.empty() || axes[i].is_derived()) continue;
      if (int64_t& value = all[axes[i].addends[0]]; value == 0) value = shapes.at(name).at(i);
    }
  }
  return all;
}

std::optional<Shape> Dimensions::values_if_related(const ShapeMap& given) const {
  Shape all = values(given);
  return shapes(all) == given ? std::optional(std::move(all)) : std::nullopt;
}

ShapeMap Dimensions::nearest(const ShapeMap& given) const {
  Shape near = values(given);
  for (size_t i = 0; i < free.size(); ++i) near[i] = free[i].nearest(near[i]);
  ShapeMap all = shapes(near);
  all.insert(given.begin(), given.end());  // those of unknown rank
  return all;
}

Dimensions Dimensions::within(const Profile& profile) const {
  Dimensions result = *this;
  for (Dimension& dimension : result.free) {
    const ShapeRange& range = profile.at(dimension.input);
    const int64_t low = range.min.at(dimension.axis);
    const int64_t high = range.max.at(dimension.axis);
    int64_t least = dimension.nearest(low);
    if (least < low) least += dimension.step;
    const int64_t most = std::min(dimension.most, high);
    // Where none of its sizes is in the profile, the profile knows better.
    if (least > most || least < low) dimension.step = 1;
    dimension.least = least > most || least < low ? low : least;
    dimension.most = least > most || least < low ? high : most;
  }
  return result;
}

Profile opened(const Profile& profile, const Dimensions& dimensions) {
  Shape least = dimensions.values(shapes_at(profile, &ShapeRange::min));
  Shape most = dimensions.values(shapes_at(profile, &ShapeRange::max));
  for (size_t i = 0; i < least.size(); ++i) {
    const Dimension& dimension = dimensions.free[i];
    const int64_t bound =
        std::max(dimension.is_batch ? kOpenBatch : kOpenSize, kOpenFactor * most[i]);
    least[i] = std::min(least[i], dimension.least);
    most[i] = std::max(most[i], dimension.nearest(bound));
  }
  Profile open = profile;
  const ShapeMap largest = dimensions.shapes(most);
  for (const auto& [name, smallest] : dimensions.shapes(least)) {
    ShapeRange& range = open.at(name);
    for (size_t axis = 0; axis < smallest.size(); ++axis) {
      range.min[axis] = std::min(range.min[axis], smallest[axis]);
      range.max[axis] = std::max(range.max[axis], largest.at(name)[axis]);
    }
  }
  return open;
}

Profile within_reach(const Profile& open, const Profile& usual) {
  int64_t most_axes = 1;
  for (const auto& [name, range] : open) {
    int64_t axes = 0;
    for (size_t i = 0; i < range.max.size(); ++i)
      axes += range.max[i] > usual.at(name).max[i] ? 1 : 0;
    most_axes = std::max(most_axes, axes);
  }
  const double factor = std::pow(kOpenFactor, 1.0 / static_cast<double>(most_axes));
  Profile reach = open;
  for (auto& [name, range] : reach) {
    for (size_t i = 0; i < range.max.size(); ++i) {
      const auto largest = static_cast<double>(std::max<int64_t>(usual.at(name).max[i], 1));
      range.max[i] = std::min<int64_t>(range.max[i], std::lround(factor * largest));
    }
  }
  return reach;
}

}  // namespace hone
