#pragma once

// A model as the list of steps that a GPU runs, for one shape or for a bucket of them. Nothing here
// needs a GPU.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <functional>
#include <memory>
#include "hone/backends/cuda/sizes/bucket.hpp"
#include "hone/base/tensor.hpp"
#include "hone/graph/custom_call.hpp"
#include "hone/graph/model.hpp"
#include "hone/passes/guards.hpp"

namespace hone::compiler {

/// What a program is made for. The defaults suit every GPU that Hone runs on.
struct Target {
  int compute_capability = 80;
  int sm_count = 16;
  size_t shared_bytes = 99 << 10;  ///< The most that a block may have.
  /// From 0 to 3: how many tiled kernels a contraction gets as candidates for autotuning.
  int effort = 2;
  /// Whether FP32 operands may be rounded to TF32.
  bool tf32 = false;
  /// For a program that will not be tuned: kernels take all numbers as arguments and come from
  /// short lists, so that few are compiled.
  bool generic = false;
  /// Step::origins of the contractions that are to multiply floats, though the graph quantizes
  /// their operands.
  std::set<std::string> in_floats;
  /// The nodes of the main graph that run on the host if they cannot be lowered.
  std::set<std::string> on_host;

  /// For a decoder's step form; see rewrite/steps.hpp. Its kernels are few, and can take their
  /// sizes from memory.
  bool steps = false;
  /// For comparisons: Hone's GEMMs run only what no library can.
  bool prefers_libraries = false;

  bool has_tma_and_wgmma() const { return compute_capability == 90; }
};

/// The elements of a constant in the order in which the steps want them.
struct Weight {
  Tensor tensor;
  int64_t offset = 0;
  /// Both empty for the tensor as it is.
  Shape sizes;
  std::vector<int64_t> strides;

  Tensor contents() const;
};

/// The bytes of the buffer `host` from `offset` on. The host is no alias itself.
struct Alias {
  size_t host = 0;
  Size offset;
};

struct Buffer {
  enum class Role {
    Input,
    Output,
    Weight,
    Prepared,  ///< Written once, by steps that depend on weights and constant sizes alone.
    PerShape,  ///< The same with sizes that vary, so written whenever those change.
    Scratch,
    Flags,  ///< A word for each of the program's guards, which a kernel sets if that trips.
    Host,   ///< Pinned memory, for what passes between the GPU and the host at a Measurement.
  };

  Role role;
  /// Of an input or output, the model's. Weights with equal names are equal, in all programs of
  /// one model.
  std::string name;
  DType type;
  Sizes shape;
  Weight weight;
  /// Absent unless it is a range of another buffer, and has no memory of its own.
  std::optional<Alias> alias;
  size_t stage = 0;  ///< That which writes it; see Measurement.
  /// If its contents steer the kernels that read it: what to fill it with to time those.
  std::optional<uint8_t> typical_byte;

  Size bytes() const { return element_count(shape) * (bit_width(type) / 8); }
};

/// Describes a tensor of bytes to the TMA, and the box that one load takes: rows of `span` bytes.
/// Axes are listed from the innermost.
struct TensorMap {
  size_t read = 0;  ///< A place in Kernel::buffers.
  Size offset;
  Sizes sizes;
  Sizes strides;  ///< Of all axes but the first.
  int64_t span = 0;
  Shape rows;  ///< Of a box, along each axis after the first; 1 along those left out.
  /// For im2col loads: how far the windows' corners reach past each edge, and their strides.
  Sizes lower, upper;
  Shape steps;
};

/// A table of ints in memory, and the size that belongs in each.
struct SizeSlots {
  static constexpr size_t kMost = 128;

  /// Adds it if it is new. Nothing if the table is full.
  std::optional<int32_t> slot_of(const Size& size);

  const void* address = nullptr;
  Sizes sizes;
};

/// A generated kernel. It takes one struct: its tensor maps, a pointer for each buffer, the address
/// and size of memory to prefetch, perhaps that of a table of sizes, then the numbers.
struct Kernel {
  /// Follows prelude().
  std::string source;
  std::vector<size_t> buffers;
  /// The sizes that are not in its source, each an int.
  Sizes numbers;
  Size blocks;
  int threads = 0;
  Size shared_bytes;
  std::string label;
  std::vector<TensorMap> maps;
  /// Of its entry point, which is what a profiler shows.
  std::string name = "hone_kernel";
  int64_t cluster = 1;  ///< The CTAs of one, as its source declares.
  /// A candidate may serve only part of the bucket: where none of these is negative.
  Sizes limits;
  /// If not empty, it takes a table. Given one, the numbers that are marked here are slots in it.
  std::vector<bool> looked_up;

  bool takes(Point& point) const;

  /// The bytes of that struct after the maps, given the address of each of the program's buffers.
  std::string arguments(std::span<void* const> addresses, Point& point,
                        std::span<const char> ahead = {}, SizeSlots* table = nullptr) const;
};

/// The functions that every kernel may use. The first part is for the GPU alone.
const std::string& gpu_primitives();
const std::string& prelude();
/// The .cuh files of kernels/ by name, for kernels to include.
const std::map<std::string, std::string>& kernel_headers();

struct Operand {
  size_t buffer = 0;
  int64_t offset = 0;  ///< In elements, as are the strides.
  Shape shape;
  std::vector<int64_t> strides;
  DType type = DType::Undefined;
};

enum class Activation {
  None,
  Clip,
  LeakyRelu,
  Sigmoid,
  Tanh,
  Silu,
  Gelu,
  GeluTanh,
  HardSwish,
  /// One that only Hone's own kernels can fuse.
  Other
};

/// A contraction of constant sizes with its epilogue, as cuDNN or cuBLASLt could do it.
struct Call {
  enum class Kind {
    Convolution,            ///< Of x and w, with channels last in memory.
    TransposedConvolution,  ///< Likewise.
    Matmul,                 ///< [batch, m, k] by [batch, k, n].
    Attention,              ///< Of q, k and v, each [batch, head, token, feature], with no mask.
  };

  Kind kind;
  DType type = DType::Undefined;  ///< Of the inputs.
  std::vector<Operand> inputs;
  Operand output;
  /// For each spatial axis; the pads before, then those after.
  Shape strides, dilations, pads;
  float scale = 1;  ///< Of attention's scores.

  // Applied in this order, unless the residual comes last.
  std::optional<Operand> channel_scale;
  std::optional<Operand> bias;
  std::optional<Operand> residual;
  std::optional<Operand> residual_scale;
  Activation activation = Activation::None;
  float low = 0;  ///< Clip's bounds; LeakyRelu's slope.
  float high = 0;
  bool residual_last = false;
  /// Where the results are quantized: what they are multiplied by before rounding.
  std::optional<Operand> output_scale;
  /// Whether an earlier step writes another of its operands than the first.
  bool has_more_activations = false;

  /// Whether all of it has one type, and so no scales.
  bool is_uniform() const { return !channel_scale && !residual_scale && !output_scale; }
  /// Without bias, residual and activation.
  Call bare() const;
  /// The same work as a matmul, if it is one.
  std::optional<Call> as_matmul() const;
  bool is_depthwise() const { return kind == Kind::Convolution && inputs[1].shape[1] == 1; }
  /// All that it reads, then its output.
  std::vector<Operand*> operands();
  /// Equal for calls that differ only in where their buffers are.
  std::string signature() const;
};

/// Work that a plugin does, on operands that have no gaps.
struct CustomWork {
  struct Operand {
    size_t buffer = 0;
    Size offset;  ///< In elements.
    Sizes shape;
    DType type = DType::Undefined;
  };

  /// With no `addresses`, they have no data.
  static CustomTensors tensors(const std::vector<Operand>& operands, Point& point,
                               std::span<void* const> addresses = {});

  CustomCall call;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  Size workspace;
};

/// One configuration of a kernel family, whose source is written only if it is wanted.
struct Candidate {
  std::string label;
  std::function<Kernel()> emit;
  /// Timed only if no library has a kernel for the step.
  bool reserve = false;
};

/// What autotuning solves for a contraction. Its results are stored under `kind` and a rung, so
/// they serve equal layers in every program and model.
struct Problem {
  /// All that the choice of a kernel hangs on, but for the extents: family, types, N, K, epilogue.
  std::string kind;
  /// The sizes that may vary, such as M.
  Sizes extents;
  /// Rounds their values to those of the rung that stands for them.
  std::function<Shape(const Shape&)> ladder;
  /// For a rung, the most promising first. The first has no limits.
  std::function<std::vector<Candidate>(const Shape&)> candidates;

  /// Whether all candidates run in clusters of one size. A node of a graph cannot go from one size
  /// to another between rungs, so the plain kernel is then no choice.
  bool only_clusters = false;
  /// Whether the step's own kernel is one more candidate, and no plain one.
  bool own_kernel_competes = false;
  /// Whether its kernels take their tiles from the last to the first.
  bool backwards = false;

  /// Extents that are constant are their own rung.
  Shape rung_at(Point& point) const;
};

struct Step {
  /// Every buffer that it writes.
  std::vector<size_t> written() const;

  std::string name;  ///< The user's node that gives its result.
  std::string kind;
  DType type;  ///< Of what it multiplies, or else of its result.
  std::vector<size_t> reads;
  size_t writes = 0;
  /// A second output: the same results quantized to 8 bits, for a reader that multiplies them so.
  /// Never for a step that has a call.
  std::optional<size_t> also_writes;
  /// Does all of the step. Where there is a `problem`, it is the plain, slow kernel
  /// that autotuning checks those against.
  Kernel kernel;
  std::optional<Problem> problem;
  std::optional<Call> call;
  /// The epilogue as a kernel of its own, for a library that does only Call::bare(). It works in
  /// place.
  std::optional<Kernel> finish;
  /// The least arithmetic and memory traffic that it can be done with, for the roofline.
  Size flops, bytes;
  /// For a contraction in 8 bits: the names of the DequantizeLinear nodes of its weights.
  std::set<std::string> origins;
  /// If the step only copies whole buffers into its result: those, each with the offset in bytes at
  /// which it lands.
  std::vector<std::pair<size_t, Size>> copies;
  /// Whether it reads what a kernel takes for a weight, and may load early, but this run has
  /// written.
  bool reads_fresh_constants = false;
  /// Such a step has no kernel.
  std::optional<CustomWork> custom;
};

/// Nodes that run in ONNX Runtime on the CPU, between two stages.
struct HostPart {
  struct Input {
    size_t buffer = 0;
    Sizes shape;
  };

  std::string node;  ///< The last of them.
  std::shared_ptr<const Model> model;
  /// In the order of the model's. A probe has no buffers for the outputs.
  std::vector<Input> inputs;
  std::vector<size_t> outputs;
};

/// Sizes that depend on data: further dimensions of the bucket, whose values the run itself finds.
/// The steps before one are a stage. The host waits for that, reads the values, and binds the next
/// stage to them.
struct Measurement {
  /// The same in all programs of one model.
  std::string key;
  /// Their places in a Point start at `first`.
  Sizes values;
  size_t first = 0;
  /// Whether they are counts or lengths, as opposed to the bits of a float or a number that the
  /// host gives.
  bool are_sizes = true;
  /// It holds them as int64. Absent where the host gives them.
  std::optional<size_t> buffer;
  /// If set, the values are the rank and the sizes of each of its outputs.
  std::optional<HostPart> part;
  size_t end = 0;  ///< Of the stage's steps.
};
/// Their values by key.
using Measured = std::map<std::string, Shape>;

struct Program {
  /// The shapes that it serves. It owns what all the sizes below point to.
  std::shared_ptr<Bucket> bucket;
  std::vector<Buffer> buffers;
  /// These write the prepared buffers, before the first run.
  std::vector<Step> preparation;
  /// These write the per-shape buffers, before the first run at each shape.
  std::vector<Step> per_shape;
  std::vector<Step> steps;
  SizeMap input_shapes, output_shapes;
  std::vector<Measurement> measurements;
  /// Whether it ends with a measurement, as the rest of the model cannot be compiled without its
  /// values.
  bool is_probe = false;
  /// The same in all programs of one model.
  Guards guards;
  /// The outputs whose kernels check their guards. A library's, or a tiled one, does not.
  std::set<std::string> guarded_outputs;

  /// The first of a stage's steps, and the first after them.
  std::pair<size_t, size_t> steps_of(size_t stage) const {
    return {stage > 0 ? measurements[stage - 1].end : 0,
            stage < measurements.size() ? measurements[stage].end : steps.size()};
  }
};

}  // namespace hone::compiler
