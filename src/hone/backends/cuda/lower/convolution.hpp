#pragma once

// What the lowering of convolutions and of transposed ones shares.

#include "hone/backends/cuda/codegen/kernel_writer.hpp"
#include "hone/backends/cuda/ir/contraction.hpp"

namespace hone::compiler {

Sizes result_shape(const ArrayPtr& x, const Size& channels, const Window& window);
/// Whether the windows lie side by side and so touch each element once.
bool tiles(const Window& window);
/// The bias may be null. Its axis has so many after it.
ArrayPtr plus_bias(const ArrayPtr& x, const ArrayPtr& bias, size_t trailing_axes);
/// Each weight is used once for each place in each sample.
Size flops_of(const ArrayPtr& x, const ArrayPtr& w, const Size& places);

/// The element of the image, or of the weights, that one step of the sum for the result `at` takes.
using Term =
    std::function<Access(KernelWriter&, const Contraction&, const Coordinates&, const Index&)>;
Scalar load(KernelWriter& writer, const Access& x);
/// A GEMM for each group, with a row for each place in each sample.
GemmView as_gemm(const Sizes& shape, int64_t groups, int64_t length, const Term& pixel,
                 const Term& weight);

}  // namespace hone::compiler
