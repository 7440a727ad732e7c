#pragma once

// A contraction is a matmul, a convolution or attention: a sum of products that runs on tensor
// cores, in a library or in one of the families in kernels/. Its epilogue is the pointwise work
// that is fused after the sum: scale, bias, residual, activation and quantization.

#include "hone/backends/cuda/ir/program.hpp"
#include "hone/backends/cuda/ir/views.hpp"

namespace hone::compiler {

struct Window {
  Shape size, strides, dilations;
  Sizes pads;    ///< Before each axis, then after each.
  Sizes output;  ///< The spatial sizes of the result.
};

/// The first convolution of an image network. With so few input channels, kernels/stem is faster
/// than the libraries.
struct Stem {
  Window filter;
  /// A max pool that follows the activation.
  std::optional<Window> pool;
};

/// A grouped convolution as tensor cores want it: a row of dense ones, each over a few whole
/// groups.
struct Bands {
  /// The channels that each band reads and gives. The last may have fewer.
  int64_t inputs = 0, outputs = 0;
  /// As [output, input within its band, tap...], with zeros between groups and up to whole loads.
  ArrayPtr weights;
};

/// An element of an operand, which counts as 0 where it is not wanted: in the padding.
struct Access {
  ArrayPtr array;
  Coordinates at;
  Scalar wanted{1, DType::Bool};
};

/// A matmul or a convolution of any kind as `batches` GEMMs, for a kernel that gathers its operands
/// element by element.
struct GemmView {
  /// An element of a matrix, by batch, row or column, and place along K.
  using Locate = std::function<Access(KernelWriter&, const Contraction&, const Index&, const Index&,
                                      const Index&)>;

  Size batches, rows, columns, depth;
  Locate left, right;
  /// The result's coordinates, by batch, row and column.
  std::function<Coordinates(const Index&, const Index&, const Index&)> place;
};

/// The second half of a gated product, such as SwiGLU: a matmul of the same input, with weights of
/// the same shape. Its sums multiply those of the first, after their activation.
struct UpProjection {
  ArrayPtr weights, scale, bias;
  std::string origin;
};

struct Contraction {
  /// Its operands are filled in when buffers are known.
  Call call;
  /// In the shapes that Call::Kind gives.
  Arrays operands;
  /// One element of the sum, before the epilogue.
  std::function<Scalar(KernelWriter&, const Contraction&, const Coordinates&)> sum;
  Size flops;
  /// Of a convolution, transposed or not.
  Window window;
  int64_t groups = 1;
  /// Absent for attention, stems and depthwise convolutions.
  std::optional<GemmView> gemm;

  /// Of a convolution that only Hopper's kernels can do: the tensors that hold the image's
  /// channels,
  /// which is then not in memory as a whole.
  Arrays parts;
  std::optional<Bands> bands;
  /// Of FP32 weights that go to tensor cores: what cutting them to TF32 leaves out.
  ArrayPtr low_weights;

  // In the order in which they apply. All but the residual have one axis.
  ArrayPtr scale;  ///< Where the operands are quantized: the product of their scales.
  ArrayPtr bias;
  ArrayPtr residual;
  ArrayPtr residual_scale;
  Formula activate;
  std::optional<UpProjection> up;
  /// Where the results are quantized: what they are multiplied by before rounding, which is one
  /// over their Q/DQ scale. One number, or one for each channel.
  ArrayPtr output_scale;
  std::string origin;  ///< The DequantizeLinear of weights that are multiplied in 8 bits.
  bool depthwise = false;
  std::optional<Stem> stem;

  /// The two matrices as the model has them, for attention to take over.
  Arrays factors;
  /// Attention: `logits` is pointwise in `scores`, which is q times k, and in `masks`.
  ArrayPtr scores;
  ArrayPtr logits;
  Arrays masks;
  double score_scale = 1;  ///< What was taken out of q and k.
  bool plain = true;       ///< Whether the logits are just the scores times call.scale.
  /// Whether they are that plus a bias, which differs from query to query.
  bool has_full_bias = false;
  bool zeroes_nan = false;
  /// Of attention in a decoder's step: its kernel works out q, k, v and the masks as it reads them,
  /// so that a rotary embedding and the joining of the past need no kernels.
  bool computes_operands = false;
  /// Null, or what the masks do to each tile; see lower/masks.hpp. In a clear tile the logits are
  /// the scores times call.scale.
  ArrayPtr tile_map;
  ArrayPtr hidden_keys;  ///< Null, or the bits that stand for the masks in a binary tile.

  const ArrayPtr& tiled_weights() const { return bands ? bands->weights : operands[1]; }
  /// Those of the scales, bias, residual, other forms of the weights and of the masks that it has.
  Arrays extras() const;
  DType sum_type() const { return call.type == DType::Int8 ? DType::Int32 : call.type; }
};

size_t channel_axis(const Contraction& contraction, size_t rank);
/// Whether it is one sum whose operands, residual and results have one type, as all libraries can
/// take them.
bool is_uniform(const Array& array);
/// Whether Hone's tiled kernels can compute the contraction, with results of that type.
bool suits_tiles(const Array& array, DType result);
/// The same, whatever the type of its operands.
bool has_shape_for_tiles(const Array& array, DType result);
/// The bytes that one TMA load takes of a row of so many.
constexpr int64_t tma_span(int64_t bytes) {
  return bytes <= 32 ? 32 : (bytes % 128 > 0 && bytes % 128 <= 64 ? 64 : 128);
}
/// Whether the TMA's im2col mode can follow the window.
bool suits_tma(const Window& window);
/// The elements from one pixel to the next, if the channels are last and the TMA can step so.
std::optional<Size> pixel_pitch(const Strided& strided, const ArrayPtr& x);
bool repeats_elements(const Strided& strided, const ArrayPtr& x);

/// Of attention: whether its heads are past what the portable kernel holds in registers.
bool has_wide_heads(const Contraction& attention);
/// The heads of the queries that share one of the keys and values.
Size sharing_of(const Contraction& attention);
/// What `x` is of q times k, if it is a multiple of that; else 0.
double factor_of(const Contraction& attention, ArrayPtr x);
/// Whether the rows of a matrix are contiguous and start on multiples of 16 bytes.
bool has_aligned_rows(const Strided& strided, const ArrayPtr& x);

/// A stored array that `contraction` gives.
ArrayPtr contraction_array(DType type, const Sizes& shape, const Order& order,
                           Contraction contraction, std::optional<Reduction> reduction);

/// As numpy's. It becomes attention if `a` is the softmax of another contraction.
ArrayPtr matmul(ArrayPtr a, ArrayPtr b, const Target& target = {});
/// Null unless `probabilities` times `values` is attention that fits one kernel.
ArrayPtr fuse_attention(const ArrayPtr& probabilities, const ArrayPtr& values,
                        const Target& target);

using Tap = std::function<Scalar(const Coordinates&)>;
/// Reduces `tap` over the places in the window of the result `at`.
Scalar over_window(KernelWriter& writer, const Window& window, Reducer reducer, DType type,
                   Coordinates at, const Tap& tap, size_t axis = 0);
/// The nearest place in `shape`. A max pool may read that for its padding: it is in the window
/// already.
Coordinates nearest_inside(KernelWriter& writer, Coordinates at, const Sizes& shape);

/// The bias may be null.
ArrayPtr convolve(ArrayPtr x, ArrayPtr w, const ArrayPtr& bias, Window window, int64_t groups);
ArrayPtr convolve_transposed(const ArrayPtr& x, const ArrayPtr& w, const ArrayPtr& bias,
                             const Window& window, int64_t groups);

// Epilogue fusion. Each gives a contraction that also does the next node's work, or null if it
// cannot.
ArrayPtr with_addend(const ArrayPtr& contraction, const ArrayPtr& addend, bool residual_too);
ArrayPtr with_activation(const ArrayPtr& contraction, const Formula& formula, Activation activation,
                         float low, float high);
ArrayPtr with_max_pool(const ArrayPtr& contraction, const Window& pool);

/// In a gated product, the residual is the up projection.
struct Terms {
  Scalar scale, bias, residual, residual_scale;
};

/// Scale, bias, residual and activation, applied to one sum.
Scalar finish(KernelWriter& writer, const Contraction& contraction, const Terms& terms, Scalar sum);
Scalar finish(KernelWriter& writer, const Contraction& contraction, const Coordinates& at,
              Scalar sum);
/// The same and, for a result of 8 bits, its quantization.
Scalar finish_as(KernelWriter& writer, DType type, const Contraction& contraction,
                 const Coordinates& at, Scalar sum);
/// The output scale of a channel, or 1 where the results are not quantized.
Scalar output_scale(KernelWriter& writer, const Contraction& contraction, const Index& channel);
/// Of attention: the logit at `at`, where q times k is `dot`.
Scalar logit(KernelWriter& writer, const Contraction& contraction, const Coordinates& at,
             const Scalar& dot = {"dot", DType::Float32});
/// Makes `array` the result of `contraction`.
void adopt(Array& array, Contraction contraction);
/// `x`, with the array beneath it stored, if it `fits` as it lies there; else `x` stored in
/// `order`.
ArrayPtr place(const ArrayPtr& x, const Order& order,
               const std::function<bool(const Strided&)>& fits);
/// The same for one that must have no gaps.
ArrayPtr packed(const ArrayPtr& x, const Order& order);
ArrayPtr stored_copy(const ArrayPtr& x, const Order& order);

}  // namespace hone::compiler
