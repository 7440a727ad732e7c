#include "hone/backends/cuda/passes/excitations.hpp"

#include <algorithm>

#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/kernels/excitation/emit.hpp"
#include "hone/backends/cuda/passes/chains.hpp"
#include "hone/backends/cuda/passes/fusion.hpp"

namespace hone::compiler {
namespace {

// Beyond so many arrays, the work after the gates is left to a kernel of its own.
constexpr size_t kLongestTail = 16;

// The shape of an image with one pixel.
Sizes pooled_shape(const Array& image) {
  Sizes shape(image.shape.size(), 1);
  std::copy_n(image.shape.begin(), 2, shape.begin());
  return shape;
}

// The image whose channels `sums` adds up, if it is one with its channels last.
ArrayPtr summed_image(const Array& sums) {
  const ArrayPtr& image = sums.summand;
  if (!image || image->fixed || image->rank() < 3 || sums.type != DType::Float32 ||
      image->order != channels_last(image->shape.size()) || !image->shape[1].constant() ||
      !fits_int32(image->size()))
    return nullptr;
  return same(between(sums.shape, sums.rank() - image->rank(), sums.rank()), pooled_shape(*image))
             ? image
             : nullptr;
}

// Whether it multiplies one row for each sample with a matrix.
bool is_dense(const Array& layer, const Size& samples) {
  if (!layer.contraction || !layer.contraction->gemm) return false;
  const Contraction& contraction = *layer.contraction;
  const GemmView& gemm = *contraction.gemm;
  const Window& window = contraction.window;
  const Array& rows = *contraction.operands[0];
  const bool is_one_tap =
      contraction.call.kind == Call::Kind::Convolution && element_count(window.size) == 1 &&
      same(window.pads, Sizes(window.pads.size())) && same(rows.shape, pooled_shape(rows));
  return (is_one_tap || contraction.call.kind == Call::Kind::Matmul) && !contraction.up &&
         contraction.operands[1]->fixed && surely(gemm.batches == 1) &&
         surely(gemm.rows == samples) && is_constant({gemm.columns, gemm.depth}) &&
         (contraction.scale || computed_as(contraction.call.type) == DType::Float32);
}

// Walks from the sums to the results, through arrays that nothing else reads.
class Walk {
 public:
  Walk(const Chains& chains, const ArrayPtr& sums) : chains_(chains), path_{sums} {}

  // The next dense layer, or null.
  ArrayPtr to_layer(const Size& samples) {
    along_row();
    return step([&](const Array& x) { return is_dense(x, samples) && takes_only_last(x); });
  }

  // The last array that has one row for each sample.
  ArrayPtr along_row() {
    while (step([&](const Array& x) { return (x.formula || x.reshapes) && takes_only_last(x); })) {
    }
    return path_.back();
  }

  // Null unless the gates are repeated for each pixel, and then read by pointwise work.
  ArrayPtr to_result(const Array& image) {
    if (!same(path_.back()->shape, pooled_shape(image)) ||
        !step([&](const Array& x) { return x.broadcasts && same(x.shape, image.shape); }))
      return nullptr;
    const size_t repeated = path_.size();
    while (path_.size() < repeated + kLongestTail && !path_.back()->stored &&
           step([](const Array& x) { return x.formula != nullptr; })) {
    }
    // Such as a cast to FP32, which its reader does for nothing.
    while (path_.size() > repeated && path_.back()->cheap) path_.pop_back();
    return path_.size() > repeated ? path_.back() : nullptr;
  }

  const Arrays& path() const { return path_; }

  // What the path reads after its start, but for the layers' matrices.
  Arrays operands() const {
    Arrays all;
    for (size_t i = 1; i < path_.size(); ++i) {
      const Array& x = *path_[i];
      std::ranges::remove_copy(x.contraction ? x.contraction->extras() : x.sources,
                               std::back_inserter(all), path_[i - 1]);
    }
    return all;
  }

 private:
  bool takes_only_last(const Array& x) const {
    return std::ranges::all_of(x.sources,
                               [&](const ArrayPtr& y) { return y == path_.back() || y->fixed; }) &&
           !(x.contraction && x.contraction->residual);
  }

  ArrayPtr step(const std::function<bool(const Array&)>& suits) {
    ArrayPtr next = chains_.only_reader(path_.back().get());
    return next && suits(*next) ? path_.emplace_back(next) : nullptr;
  }

  const Chains& chains_;
  Arrays path_;
};

void fuse_block(const Chains& chains, const ArrayPtr& sums, const ArrayPtr& image,
                const Target& target) {
  Walk walk(chains, sums);
  Excitation block{image, sums, walk.to_layer(image->shape[0])};
  if (!block.reducing) return;
  block.expanding = walk.to_layer(image->shape[0]);
  if (!block.expanding) return;
  block.gates = walk.along_row();
  const ArrayPtr result = walk.to_result(*image);
  if (!result || !is_float(block.gates->type)) return;

  // The readers hold `result`, so that becomes the kernel's array, and its rule moves to a copy.
  block.result = computed(result->type, result->shape, result->sources, result->element);
  block.result->formula = result->formula;
  const ArrayPtr fused = excitation_array(block, walk.operands(), target);
  if (!fused) return;
  for (const ArrayPtr& link : walk.path()) link->stored = false;
  for (const ArrayPtr& operand : fused->sources) settled(operand);
  fused->name = result->name;
  *result = *fused;
}

}  // namespace

void fuse_excitations(const Arrays& outputs, const Target& target) {
  if (!target.has_tma_and_wgmma() || target.generic || target.prefers_libraries) return;
  const Chains chains(outputs);
  for (const Array* array : sorted(outputs)) {
    if (const ArrayPtr image = summed_image(*array))
      fuse_block(chains, chains.owner(array), image, target);
  }
}

}  // namespace hone::compiler
