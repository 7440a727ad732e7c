#include "hone/backends/cuda/buckets/cover.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "hone/backends/cuda/buckets/samples.hpp"
#include "hone/backends/cuda/buckets/tuned_shapes.hpp"
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/base/log.hpp"
#include "hone/base/parallel.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kBandRatio = 8;
constexpr size_t kMostBands = 6;
// For each band. A model that pins a long axis would else get a program for each of its sizes.
constexpr size_t kMostPrograms = 12;
constexpr size_t kMostRefusals = 48;
// With volumes past this, which could overflow, all shapes are one band.
constexpr int64_t kLargestVolume = int64_t{1} << 60;
// No GPU holds inputs of more elements.
constexpr double kLargestInputs = 0x1p36;

// The shapes whose volume is above `low`, up to `high`.
struct Band {
  int64_t low, high;
  std::vector<Shape> samples;
  std::vector<Cover::Part> parts;
  std::optional<ShapeMap> gap;
};

class Search {
 public:
  Search(const Model& prepared, const Profile& profile, const Dimensions& dimensions,
         const Target& target)
      : model_(prepared),
        dimensions_(dimensions),
        target_(target),
        low_(dimensions.values(shapes_at(profile, &ShapeRange::min))),
        opt_(dimensions.values(shapes_at(profile, &ShapeRange::opt))),
        high_(dimensions.values(shapes_at(profile, &ShapeRange::max))) {}

  // They are counted down from the largest shapes or, if those lie far off, from 512 times the opt
  // ones.
  std::vector<Band> bands(const std::vector<Shape>& samples) const {
    if (volume(high_) == kLargestVolume || target_.steps)
      return {{0, Interval::kUnbounded, samples}};
    const int64_t least = volume(low_);
    int64_t top = std::min(volume(high_), std::min(volume(opt_), int64_t{1} << 40) * 512);
    std::vector<Band> all;
    for (int64_t high = Interval::kUnbounded; high > 0; high = all.back().low) {
      top /= kBandRatio;
      all.push_back({top < 4 * least || all.size() + 1 == kMostBands ? 0 : top, high});
    }
    for (const Shape& sample : samples)
      std::ranges::find_if(all, [&](const Band& band) {
        return volume(sample) > band.low;
      })->samples.push_back(sample);
    return all;
  }

  void cover(Band& band) const {
    std::vector<Shape> left = band.samples;
    std::ranges::stable_sort(left, {}, [&](const Shape& sample) { return oddness(sample, band); });
    for (size_t refusals = 0; !left.empty() && refusals < kMostRefusals;) {
      const ShapeMap shapes = dimensions_.shapes(left[0]);
      if (band.parts.size() == kMostPrograms) {
        if (takes_shapes(model_, shapes)) band.gap = shapes;
        return;
      }
      std::shared_ptr<Bucket> bucket;
      std::optional<Program> program = compile_at(left[0], band, bucket);
      const auto rest =
          std::stable_partition(left.begin() + 1, left.end(), [&](const Shape& sample) {
            Point point(sample);
            return bucket->holds(point);
          });
      if (program) {
        band.parts.push_back({std::move(*program), {left.begin(), rest}});
      } else {
        ++refusals;
        if (!band.gap && takes_shapes(model_, shapes)) band.gap = shapes;
      }
      left.erase(left.begin(), rest);
    }
  }

 private:
  // The product of the dimensions that vary. One that can be 0 counts from 1.
  int64_t volume(const Shape& values) const {
    double product = 1;
    for (size_t i = 0; i < values.size(); ++i)
      product *= low_[i] == high_[i] ? 1 : static_cast<double>(values[i] + (low_[i] == 0 ? 1 : 0));
    return static_cast<int64_t>(std::min(product, static_cast<double>(kLargestVolume)));
  }

  // Good hints lie in the middle of the band, in the proportions of the opt shapes, keep to the
  // model's steps, and have no size of 0 or 1.
  double oddness(const Shape& sample, const Band& band) const {
    const auto log_of = [](int64_t size) {
      return std::log(static_cast<double>(std::max<int64_t>(size, 1)));
    };
    const int64_t middle =
        band.low > 0 ? 3 * band.low
                     : std::min(band.high,
                                volume(high_) < kLargestVolume ? volume(high_) : 3 * volume(opt_)) /
                           3;
    double sum = target_.steps ? 0 : 2 * std::abs(log_of(volume(sample)) - log_of(middle));
    for (size_t i = 0; i < sample.size(); ++i) {
      if (low_[i] == high_[i]) continue;
      sum += std::abs(log_of(sample[i]) - log_of(opt_[i])) +
             (sample[i] < 2 ? 10 - 5 * static_cast<double>(sample[i]) : 0) +
             (dimensions_.free[i].nearest(sample[i]) != sample[i] ? 20 : 0);
    }
    return sum;
  }

  // Nothing if the model fails there; `bucket` then holds the shapes that fail alike.
  std::optional<Program> compile_at(const Shape& hints, const Band& band,
                                    std::shared_ptr<Bucket>& bucket) const {
    for (const Bucket::Width width : {Bucket::Width::Narrow, Bucket::Width::Wide}) {
      bucket = std::make_shared<Bucket>(width);
      Sizes values;
      Size product = 1;
      for (size_t i = 0; i < hints.size(); ++i) {
        values.push_back(
            bucket->add_dimension(dimensions_.free[i].name, {low_[i], high_[i]}, hints[i]));
        if (low_[i] < high_[i] && volume(high_) < kLargestVolume)
          product *= values[i] + (low_[i] == 0 ? 1 : 0);
      }
      ensure(product > band.low && product <= band.high, "a sample lies outside its band");
      try {
        return compile(model_, shapes_from(dimensions_, values), bucket, target_);
      } catch (const Bucket::TooNarrow&) {
        continue;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::BadInput && error.code() != ErrorCode::Unsupported) throw;
        log_debug("no program at {}: {}", shapes_text(dimensions_.shapes(hints)), error.summary());
        break;
      }
    }
    return std::nullopt;
  }

  const Model& model_;
  const Dimensions& dimensions_;
  const Target& target_;
  Shape low_, opt_, high_;
};

// What the profile holds fixed is no dimension.
std::vector<TensorSpec> inputs_within(const Model& model, const Profile& profile) {
  std::vector<TensorSpec> inputs = model.inputs();
  for (TensorSpec& input : inputs) {
    const ShapeRange& range = profile.at(input.name);
    Dims& dims = input.dims.emplace(input.dims.value_or(Dims(range.opt.size())));
    for (size_t i = 0; i < dims.size(); ++i) {
      if (range.min[i] == range.max[i]) dims[i] = {.size = range.min[i]};
    }
  }
  return inputs;
}

}  // namespace

Dimensions dimensions_within(const Model& prepared, const Profile& profile) {
  const auto takes = [&](const ShapeMap& shapes) { return takes_shapes(prepared, shapes); };
  return find_dimensions(inputs_within(prepared, profile), takes,
                         shapes_at(profile, &ShapeRange::opt))
      .within(profile);
}

SizeMap shapes_from(const Dimensions& dimensions, const Sizes& values) {
  SizeMap shapes;
  for (const auto& [name, axes] : dimensions.inputs) {
    Sizes& shape = shapes[name];
    for (const Dimensions::Axis& axis : axes) {
      Size& size = shape.emplace_back(axis.constant);
      for (const size_t addend : axis.addends) size += values[addend];
    }
  }
  return shapes;
}

Cover cover(const Model& prepared, const Profile& profile, const Dimensions& dimensions,
            const Target& target) {
  Cover result{dimensions};
  const std::vector<ShapeMap> tuned = tuned_shapes(profile, dimensions);
  std::vector<Shape> samples = sample_points(dimensions, profile);
  std::erase_if(samples, [&](const Shape& sample) {
    return std::ranges::any_of(dimensions.shapes(sample), [](const auto& input) {
      return std::accumulate(input.second.begin(), input.second.end(), 1.0,
                             [](double product, int64_t size) {
                               return product * static_cast<double>(size);
                             }) > kLargestInputs;
    });
  });
  if (std::ranges::all_of(samples, [&](const Shape& sample) {
        return std::ranges::count(tuned, dimensions.shapes(sample)) > 0;
      }))
    return result;

  const Search search(prepared, profile, dimensions, target);
  std::vector<Band> bands = search.bands(samples);
  parallel_for(bands.size(), [&](size_t i) { search.cover(bands[i]); });
  for (Band& band : bands) {
    std::ranges::move(band.parts, std::back_inserter(result.parts));
    if (band.gap) result.gap = band.gap;
  }
  return result;
}

}  // namespace hone::compiler
