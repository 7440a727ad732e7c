#pragma once

// The compiler's IR. An Array is a tensor given as a rule for one element, in terms of the elements
// of other arrays. Only arrays that are marked `stored` reach memory, each written by one kernel;
// all others are computed inside the kernels that read them, which is how operators fuse.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hone/backends/cuda/ir/index.hpp"
#include "hone/backends/cuda/ir/scalar.hpp"
#include "hone/base/tensor.hpp"
#include "hone/graph/custom_call.hpp"
#include "hone/passes/guards.hpp"

namespace hone::compiler {

class KernelWriter;
struct Array;
struct Contraction;
struct Draft;
struct Kernel;
struct Matvec;
struct Step;

using ArrayPtr = std::shared_ptr<Array>;
using Arrays = std::vector<ArrayPtr>;
using Element = std::function<Scalar(KernelWriter&, const Coordinates&)>;
using Formula = std::function<Scalar(const Scalars&)>;
/// The axes from the outermost in memory to the innermost.
using Order = std::vector<size_t>;

/// Each element of the array is a reduction over this many others.
struct Reduction {
  Size length;
  /// How many of those lie next to each other in memory.
  Size run = 1;
};

/// Elements that are written over the array's own, at places that depend on the data.
struct Scatter {
  ArrayPtr updates;
  std::function<Coordinates(KernelWriter&, const Coordinates&)> place;
  std::optional<Reducer> reducer;
};

/// One use of a plugin's operator, which its outputs share. It reads their sources.
struct Custom {
  CustomCall call;
  std::vector<DType> types;  ///< Of the outputs, as are the shapes.
  std::vector<Sizes> shapes;
  std::vector<std::weak_ptr<Array>> outputs;
};

/// Where a kernel reports that a guard has tripped: the word at `place` in `flags`.
struct GuardSite {
  ArrayPtr flags;
  size_t place = 0;
  Guard::Kind kind = Guard::Kind::Index;
};

struct Array {
  Size size() const { return element_count(shape); }
  /// An axis is either empty all over a bucket, or nowhere in it.
  bool empty() const;
  /// Whether it surely has one element.
  bool is_single() const;
  int64_t rank() const { return std::ssize(shape); }
  /// The position in memory.
  Index offset(const Coordinates& at) const;

  DType type = DType::Undefined;
  Sizes shape;
  Order order;
  Arrays sources;
  /// Empty for inputs and constants.
  Element element;
  bool stored = false;
  /// Whether no input's data has a part in it. Their shapes may.
  bool fixed = false;
  /// The length of the longest chain of arrays that leads here.
  size_t depth = 0;
  /// The user's node that made it; for an input or a weight, its own name.
  std::string name;

  // What some kinds of array tell about themselves, so that others can see through them.
  std::optional<Tensor> constant;
  /// A view: where in its source each element is.
  std::function<Coordinates(const Coordinates&)> locate;
  /// A view that takes each element once: lays an array of its shape out as its source is.
  std::function<ArrayPtr(const ArrayPtr&)> undo;
  bool reshapes = false;
  bool broadcasts = false;
  /// Pointwise: each element from those of the sources at its place.
  Formula formula;
  /// The formula multiplies the one source by this.
  std::optional<double> factor;
  bool adds = false;         ///< The formula is the sum of two sources.
  bool selects = false;      ///< The first source chooses between the other two.
  bool multiplies = false;   ///< The formula is the product of two sources.
  bool dequantizes = false;  ///< The same, of quantized values and their scale.
  bool shared = false;       ///< Several nodes read it, or it is an output.
  bool cheap = false;        ///< Better computed twice than stored.
  bool copies = false;       ///< It is its source, laid out in another order.
  /// What has been made of this array for its readers to share, such as a copy in another order.
  std::map<std::string, std::weak_ptr<Array>> derived;
  /// A softmax along the last axis of this.
  ArrayPtr logits;
  bool zeroes_nan = false;  ///< Of a softmax: a row that is wholly masked is 0.
  /// An input is checked wherever it is loaded, and an output where it is stored.
  std::optional<GuardSite> guard_site;
  bool holds_flags = false;
  bool gathers = false;                 ///< It reads its source at positions that it loads.
  std::optional<uint8_t> typical_byte;  ///< See Buffer.
  bool on_host = false;                 ///< Whether it lies in pinned memory.
  std::optional<Reduction> reduction;
  ArrayPtr summand;  ///< It is the sum of this over some axes.
  std::optional<Scatter> scatter;
  /// It is its sources, one after another along this axis.
  std::optional<size_t> concat_axis;
  std::shared_ptr<Contraction> contraction;
  std::shared_ptr<const Custom> custom;
  /// For what no rule for one element can say, such as a recurrence: the whole kernel that stores
  /// it.
  std::function<Draft()> own_kernel;
  /// If that kernel has rivals: adds them to its step. It is given what finishes their drafts.
  std::function<void(Step&, const std::function<Kernel(Draft)>&)> describe;
  std::shared_ptr<const Matvec> matvec;
  /// It adds up the shares of attention's heads, which takes too many loads for each warp to do.
  bool sums_shares = false;
  /// Its kernel is no reason to store what another reads too.
  bool recomputes = false;

  /// Whether `element` is all that it takes to store it, so that its kernel can do more with each.
  bool is_plain() const {
    return element && !contraction && !scatter && !custom && !own_kernel && !matvec;
  }
};

Order row_major(size_t rank);
/// Axis 1 innermost.
Order channels_last(size_t rank);
Sizes strides_of(const Sizes& shape, const Order& order);

ArrayPtr input_array(const std::string& name, DType type, const Sizes& shape);
/// Constants that have a name are weights, which all shapes of a model share.
ArrayPtr constant_array(const Tensor& tensor, const std::string& name = "");
ArrayPtr filled(const Sizes& shape, const Scalar& value, DType type);
/// It takes the order of the largest source of its rank.
ArrayPtr computed(DType type, const Sizes& shape, const Arrays& sources, Element element);
/// A stored array in row-major order that this kernel writes.
ArrayPtr written_by(DType type, const Sizes& shape, const Arrays& sources,
                    std::function<Draft()> kernel);
/// Pointwise, with broadcasting.
ArrayPtr map(DType type, const Arrays& sources, const Formula& formula);
ArrayPtr cast_array(const ArrayPtr& x, DType type);
bool is_float_cast(const ArrayPtr& x);
/// Keeps the reduced axes, with size 1. 16-bit floats are summed, and returned, as FP32.
ArrayPtr reduce(const ArrayPtr& x, Reducer reducer, const std::vector<size_t>& axes);
/// What `make` gives, unless it has given that for the same `x` and `key` before.
ArrayPtr derive(const ArrayPtr& x, const std::string& key, const std::function<ArrayPtr()>& make);

/// For a reader that takes each element many times, such as a matmul: marks `x` as stored if it
/// would else be recomputed for every read.
ArrayPtr settled(const ArrayPtr& x);

/// The values of a small, fixed array, each known or with a value on the host.
std::optional<Scalars> host_values(const ArrayPtr& x);
/// The same for one element.
std::optional<Scalar> host_value(const ArrayPtr& x, const Coordinates& at);
/// The value, if all elements are known to have the same.
std::optional<Number> uniform_value(const ArrayPtr& x);

}  // namespace hone::compiler
