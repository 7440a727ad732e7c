#pragma once

// What the emitters of this folder share: a contraction's sizes, operands and epilogue, as their
// kernels take them.

#include "hone/backends/cuda/kernels/families.hpp"
#include "hone/backends/cuda/kernels/gemm/tiling.hpp"

namespace hone::compiler {

/// A contraction as a convolution in two dimensions, with each pair as height and width. It mirrors
/// Geometry in epilogue.cuh.
struct Geometry {
  explicit Geometry(const Array& array);
  Sizes numbers() const;

  GemmProblem work;  ///< But for its rows, which a rung gives.
  Size rows, pitch;
  int64_t band_bytes = 0;
  bool windows = false;
  Shape taps{1, 1}, steps{1, 1}, gaps{1, 1};
  Sizes image, output, before{0, 0}, after{0, 0};
};

/// The epilogue: `describe` and `finish`.
void write_lambdas(KernelWriter& writer, const Array& array, int64_t columns);
/// The arguments for the residual, the results and the geometry.
std::string results_of(KernelWriter& writer, const Contraction& contraction, const Geometry& g);

/// With a `run`, the maps permute the columns as epilogue.cuh says.
void add_weight_maps(KernelWriter& writer, const Contraction& contraction, const Geometry& g,
                     int64_t span, int64_t columns, int64_t run, Kernel& kernel);
/// A map for each part of the image, which loads as `box` does. Returns the Image of staging.cuh.
std::string add_image_maps(KernelWriter& writer, const Contraction& contraction, const Geometry& g,
                           const TensorMap& box, Kernel& kernel);

/// The size of the results as direct_candidates() sees it. Where a side varies, it takes one that
/// is the same for all buckets, as they share what autotuning finds.
Shape image_for_ranking(const Geometry& g);
/// Those of direct_sm90.cuh for so many rows, if the cost model puts them near `clocks` or below.
std::vector<Candidate> direct_candidates(const Request& request, const Geometry& g, int64_t rows,
                                         double clocks);

}  // namespace hone::compiler
