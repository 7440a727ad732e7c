// Tiled kernels move 16 bytes at once, so in 8 bits they want multiples of 16 channels. Where a
// model has other counts, channels are added. Their weights are zeros, so they change no result.
// A pixel that starts in the middle of a 32-byte sector takes about a third longer to load, so a
// multiple of 32 is better still, if it adds few.

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/base/bytes.hpp"
#include "hone/base/convert.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kPiece = 16;
constexpr int64_t kSector = 32;

Tensor lengthened(const Tensor& x, size_t axis, int64_t size, float fill = 0) {
  Shape more = x.shape();
  more[axis] = size - more[axis];
  const Tensor added = Tensor::floats(more, std::vector(element_count(more), fill));
  return concatenate({x, cast(added, x.type())}, axis);
}

// A convolution's constant weights, which may be quantized for each output channel.
const Tensor* weights_of(const Node& node) {
  if (!node.is("Conv") || (node.input(2) != nullptr && node.constant(2) == nullptr)) return nullptr;
  const Node* source = produced_by(node.input(1), "DequantizeLinear");
  if (source == nullptr) return node.constant(1);
  const bool by_output = is_symmetric(*source) &&
                         (source->constant(1)->size() == 1 || source->get<int64_t>("axis", 1) == 0);
  return by_output ? source->constant(0) : nullptr;
}

bool is_dense(const Node& node) {
  return weights_of(node) != nullptr && node.get<int64_t>("group", 1) == 1;
}

void lengthen_weights(Node& convolution, size_t axis, int64_t size) {
  if (axis == 0 && convolution.input(2) != nullptr)
    set_constant(convolution, 2, lengthened(*convolution.constant(2), 0, size));
  const Tensor weights = lengthened(*weights_of(convolution), axis, size);
  const Value& old = *convolution.input(1);
  if (old.constant) return set_constant(convolution, 1, weights);
  const Node& source = *old.producer();
  const Tensor& scales = *source.constant(1);
  const Cursor at = Cursor::before(convolution);
  Value* longer =
      at.constant(old.name() + "/scales",
                  axis == 0 && scales.size() > 1 ? lengthened(scales, 0, size, 1) : scales);
  convolution.set_input(1, at.emit(source.name() + "/padded", "DequantizeLinear",
                                   {at.constant(old.name() + "/values", weights), longer},
                                   source.attributes, old.type));
}

// Tensors that have the same channels: dense convolutions write and read them, and the nodes
// between keep channels apart, and make finite numbers of zeros.
class Region {
 public:
  explicit Region(Value& first)
      : channels_(fixed_size(&first, 1).value()), rank_(rank_of(&first).value()), values_{&first} {}

  // False if a tensor comes from a node that cannot give more channels.
  bool close() {
    for (size_t next = 0; next < values_.size();) {  // join() adds to them
      const Value& value = *values_[next++];
      Node* writer = value.producer();
      if (writer == nullptr || value.is_output() || !(is_dense(*writer) || join(*writer)))
        return false;
      for (const Use& use : value.uses()) {
        if (&use.node->graph() != &value.graph()) return false;
        if (!is_dense(*use.node)) join(*use.node);
      }
    }
    return true;
  }

  const std::vector<Value*>& values() const { return values_; }

  // False if the channels are as good as they get.
  bool pad() const {
    const int64_t least = round_up(channels_, multiple_);
    const int64_t best = round_up(channels_, std::lcm(multiple_, kSector));
    const int64_t size = 6 * best <= 7 * least ? best : least;
    if (size == channels_) return false;
    for (Value* value : values_) {
      Node& writer = *value->producer();
      if (writer.is("Conv")) {
        if (const auto groups = writer.get<int64_t>("group", 1); groups > 1)
          writer.attributes["group"] = size / (channels_ / groups);
        lengthen_weights(writer, 0, size);
      }
      for (size_t i = 0; writer.is_any({"Add", "Mul", "Sub"}) && i < 2; ++i) {
        if (const Tensor* each = writer.constant(i); each != nullptr && each->size() > 1)
          set_constant(writer, i, lengthened(*each, each->rank() + 1 - rank_, size));
      }
      for (const Use& use : std::vector(value->uses())) {
        if (is_dense(*use.node)) {
          lengthen_weights(*use.node, 1, size);
        } else if (!inner_.contains(use.node)) {
          use.node->set_input(use.index, without_padding(*value, *use.node));
        }
      }
      value->dims.value()[1] = {size};
    }
    return true;
  }

 private:
  Value* without_padding(Value& value, Node& reader) const {
    const Cursor at = Cursor::before(reader);
    const auto number = [&](int64_t x) {
      return at.constant(value.name() + "/bound", Tensor::integers({1}, {x}));
    };
    return at.emit(value.name() + "/unpadded", "Slice",
                   {&value, number(0), number(channels_), number(1)});
  }

  bool has_the_channels(const Value* x) const {
    return rank_of(x) == rank_ && fixed_size(x, 1) == channels_;
  }

  bool keeps_channels_apart(const Node& node) const {
    if (node.outputs().size() != 1 || !has_the_channels(node.output())) return false;
    if (node.is("Conv")) return weights_of(node) != nullptr && has_the_channels(node.input(0));
    if (node.is_any({"Add", "Mul", "Sub"})) {
      return std::ranges::all_of(node.inputs(), [&](const Value* x) {
        if (!x->constant) return has_the_channels(x);
        const Tensor& each = *x->constant;
        return each.size() == 1 ||
               (std::cmp_equal(each.size(), channels_) && std::ssize(each.shape()) >= rank_ - 1 &&
                each.shape()[each.rank() + 1 - rank_] == channels_);
      });
    }
    return is_symmetric(node)
               ? node.constant(1)->size() == 1
               : node.is_any({"Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish",
                              "Swish", "Gelu", "Tanh", "Cast", "MaxPool", "AveragePool",
                              "GlobalAveragePool", "GlobalMaxPool"});
  }

  bool join(Node& node) {
    if (!keeps_channels_apart(node)) return false;
    inner_.insert(&node);
    // A grouped convolution gains whole groups.
    if (node.is("Conv")) multiple_ = std::lcm(multiple_, weights_of(node)->shape()[1]);
    const bool binary = node.is_any({"Add", "Mul", "Sub"});
    for (Value* x : {node.input(0), node.input(binary ? 1 : 0), node.output()}) {
      if (!x->constant && std::ranges::count(values_, x) == 0) values_.push_back(x);
    }
    return true;
  }

  int64_t channels_, rank_;
  int64_t multiple_ = kPiece;
  std::vector<Value*> values_;
  std::set<const Node*> inner_;
};

}  // namespace

bool pad_channels(Model& model) {
  std::set<const Value*> seen;
  return rewrite(model, [&](Node& node) {
    Value* x = node.input(0);
    if (!node.is("QuantizeLinear") || seen.contains(x) || rank_of(x) < 3 ||
        fixed_size(x, 1).value_or(0) % kSector == 0)
      return false;
    Region region(*x);
    const bool closed = region.close();
    seen.insert(region.values().begin(), region.values().end());
    return closed && region.pad();
  });
}

}  // namespace hone::compiler
