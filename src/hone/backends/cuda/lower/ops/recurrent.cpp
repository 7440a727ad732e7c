// LSTM, GRU and RNN: one matmul for the inputs of all steps, and one kernel for the steps.

#include <fmt/format.h>

#include <algorithm>

#include "hone/backends/cuda/kernels/recurrence/emit.hpp"
#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/base/text.hpp"

namespace hone::compiler {
namespace {

// A node's activations, which may differ between its directions.
class Activations {
 public:
  Activations(const Op& op, const std::vector<std::string>& usual, int64_t directions)
      : count_(usual.size()), clip_(op.real("clip", 0)) {
    names_ = op.node.get("activations", std::vector<std::string>());
    for (std::string& name : names_) name = lowercase(name);
    if (names_.empty()) {
      for (int64_t i = 0; i < directions; ++i)
        names_.insert(names_.end(), usual.begin(), usual.end());
    }
    require(names_.size() >= count_ * directions, "it names too few activations");
    names_.resize(count_ * directions);
    for (const std::string& name : names_) {
      if (name != "sigmoid" && name != "tanh" && name != "relu")
        throw unsupported(fmt::format("its activation is '{}'", name));
    }
  }

  Scalar of_gate(KernelWriter& writer, const CellInputs& in, size_t which, const Scalar& x) const {
    return plain(writer, in, which, clip_ > 0 ? clamp(x, -clip_, clip_) : x);
  }

  Scalar plain(KernelWriter& writer, const CellInputs& in, size_t which,
               const Scalar& argument) const {
    const Scalar x = writer.name(argument);
    const auto apply = [&](const std::string& name) {
      return name == "relu" ? larger(x, 0) : call(name, {x});
    };
    const std::string& last = names_[names_.size() - count_ + which];
    return writer.name(names_[which] == last ? apply(last)
                                             : select(equal(writer.value(in.direction), 0),
                                                      apply(names_[which]), apply(last)));
  }

 private:
  size_t count_;
  double clip_;
  std::vector<std::string> names_;
};

Scalar gate(const CellInputs& in, size_t i) { return in.given[i] + in.recurrent[i]; }

// What the three operators share. Their cells are filled in.
struct Layer {
  Layer(const Op& op, int64_t gates) : batch_first(op.flag("layout")) {
    const std::string direction = op.text("direction", "forward");
    directions = direction == "bidirectional" ? 2 : 1;
    require(op[0]->rank() == 3 && op[1]->rank() == 3 && op[2]->rank() == 3,
            "its input and its weights must have three axes");
    if (computed_as(op[0]->type) != DType::Float32)
      throw unsupported("it has no kernel for " + to_string(op[0]->type));
    x = swapped(op[0]);
    units = op[2]->shape[2].pinned();
    const int64_t rows = gates * units;
    require(agree(op[1]->shape, {directions, rows, x->shape[2]}) &&
                agree(op[2]->shape, {directions, rows, units}) &&
                (!op.optional(3) || agree(op[3]->shape, {directions, 2 * rows})) &&
                (!op.optional(4) || agree(op[4]->shape, {x->shape[1]})),
            "its weights or lengths do not fit its input");
    const ArrayPtr biases = op.optional(3) ? op[3] : filled({directions, 2 * rows}, 0, x->type);
    input_bias = slice(biases, 1, 0, rows);
    recurrent_bias = slice(biases, 1, rows, rows);
    recurrence = {.weights = op[2],
                  .hidden = state(op.optional(5)),
                  .lengths = op.optional(4),
                  .reverses = direction != "forward"};
  }

  ArrayPtr swapped(const ArrayPtr& y) const { return batch_first ? transpose(y, {1, 0, 2}) : y; }

  ArrayPtr state(const ArrayPtr& first) const {
    if (!first) return nullptr;
    require(first->rank() == 3 && agree(swapped(first)->shape, {directions, x->shape[1], units}),
            "its first state does not fit its input");
    return swapped(first);
  }

  // The hidden states, the last of them and the last memory.
  Arrays run(const Op& op) {
    const Size rows = input_bias->shape[1];
    const ArrayPtr product = matmul(x, transpose(reshape(op[1], {directions * rows, x->shape[2]})));
    const ArrayPtr bias = reshape(added(input_bias, recurrent_bias), {directions * rows});
    const ArrayPtr fused = with_addend(product, bias, false);
    recurrence.given =
        reshape(fused ? fused : added(product, bias), {x->shape[0], x->shape[1], directions, rows});
    const ArrayPtr all = recur(recurrence, op.target);
    const Size steps = x->shape[0];
    const auto last = [&](int64_t i) {
      return swapped(reshape(slice(all, 0, steps + i, 1), between(all->shape, 1, 4)));
    };
    const ArrayPtr states = slice(all, 0, 0, steps);
    return {batch_first ? transpose(states, {2, 0, 1, 3}) : states, last(0), last(1)};
  }

  bool batch_first;
  int64_t directions = 1, units = 0;
  ArrayPtr x, input_bias, recurrent_bias;
  Recurrence recurrence;
};

Results plain_rnn(const Op& op) {
  Layer layer(op, 1);
  layer.recurrence.cell = [f = Activations(op, {"tanh"}, layer.directions)](KernelWriter& writer,
                                                                            const CellInputs& in) {
    return std::pair(f.of_gate(writer, in, 0, gate(in, 0)), in.memory);
  };
  return layer.run(op);
}

// The gates are input, output, forget and cell.
Results lstm(const Op& op) {
  Layer layer(op, 4);
  const ArrayPtr peepholes = op.optional(7);
  require(!peepholes || agree(peepholes->shape, {layer.directions, 3 * layer.units}),
          "its peepholes do not fit its state");
  layer.recurrence.memory = layer.state(op.optional(6));
  layer.recurrence.sources = {peepholes};
  layer.recurrence.cell = [=, f = Activations(op, {"sigmoid", "tanh", "tanh"}, layer.directions),
                           units = layer.units, coupled = op.flag("input_forget")](
                              KernelWriter& writer, const CellInputs& in) {
    const auto opened = [&](int64_t i, const Scalar& memory) {
      const Scalar sum = gate(in, i);
      return f.of_gate(
          writer, in, 0,
          peepholes ? sum + writer.at(peepholes, {in.direction, in.unit + i * units}) * memory
                    : sum);
    };
    const Scalar input = opened(0, in.memory);
    const Scalar forget = coupled ? 1 - input : opened(2, in.memory);
    const Scalar memory =
        writer.name(forget * in.memory + input * f.of_gate(writer, in, 1, gate(in, 3)));
    return std::pair(opened(1, memory) * f.plain(writer, in, 2, memory), memory);
  };
  return layer.run(op);
}

// The gates are update, reset and hidden.
Results gru(const Op& op) {
  Layer layer(op, 3);
  const Activations f(op, {"sigmoid", "tanh"}, layer.directions);
  ArrayPtr inner_bias;
  if (op.flag("linear_before_reset")) {
    inner_bias = slice(layer.recurrent_bias, 1, 2 * layer.units, layer.units);
    layer.recurrent_bias =
        zero_padded(slice(layer.recurrent_bias, 1, 0, 2 * layer.units), {0, 0, 0, layer.units});
    layer.recurrence.sources = {inner_bias};
  } else {
    layer.recurrence.reset = [=](KernelWriter& writer, const CellInputs& in) {
      return f.of_gate(writer, in, 0, gate(in, 1)) * in.hidden;
    };
  }
  layer.recurrence.cell = [=](KernelWriter& writer, const CellInputs& in) {
    const Scalar update = f.of_gate(writer, in, 0, gate(in, 0));
    const Scalar sum =
        inner_bias
            ? in.given[2] + f.of_gate(writer, in, 0, gate(in, 1)) *
                                (in.recurrent[2] + writer.at(inner_bias, {in.direction, in.unit}))
            : gate(in, 2);
    return std::pair((1 - update) * f.of_gate(writer, in, 1, sum) + update * in.hidden, in.memory);
  };
  return layer.run(op);
}

}  // namespace

Rules recurrent_rules() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", plain_rnn}}; }

}  // namespace hone::compiler
