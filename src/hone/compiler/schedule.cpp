#include "hone/compiler/schedule.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "hone/base/hash.hpp"
#include "hone/compiler/fusion.hpp"
#include "hone/compiler/generate.hpp"
#include "hone/compiler/product.hpp"
#include "hone/compiler/views.hpp"

namespace hone::compiler {
namespace {

std::string weight_name(const Array& constant) {
  return constant.name.empty() ? "#" + hash_bytes(constant.constant->bytes()) : "=" + constant.name;
}

// A constant as it is, or in another order.
std::optional<Buffer> as_weight(const Array& array) {
  Buffer buffer{Buffer::Role::Weight, "", array.type, array.shape};
  const auto strided = array.copies ? as_strided(array.sources[0]) : std::nullopt;
  const Array& base = strided ? *strided->base : array;
  if (!base.constant) return std::nullopt;
  buffer.name = weight_name(base);
  buffer.weight.tensor = *base.constant;
  if (!strided) return buffer;
  buffer.weight.offset = strided->offset;
  buffer.weight.sizes = {1};
  buffer.weight.strides = {0};
  for (const size_t axis : array.order) {
    if (array.shape[axis] == 1) continue;
    buffer.weight.sizes.push_back(array.shape[axis]);
    buffer.weight.strides.push_back(strided->strides[axis]);
  }
  buffer.name +=
      fmt::format("{}{}+{}", buffer.weight.sizes, buffer.weight.strides, strided->offset);
  return buffer;
}

class Scheduler {
 public:
  explicit Scheduler(bool generic) : generic_(generic) {}

  // An output that is all of a stored array, in the right order, needs no copy.
  ArrayPtr claim(const std::string& name, const ArrayPtr& output) {
    const Order order = row_major(output->shape.size());
    ArrayPtr array =
        output->fixed ? stored_copy(output, order) : as_strided(packed(output, order)).value().base;
    if (!array->element || array->size() != output->size() || outputs_.contains(array.get()))
      array = stored_copy(output, order);
    array->fixed = false;  // the caller's memory is written on every run
    outputs_[array.get()] = name;
    program_.output_shapes[name] = output->shape;
    return array;
  }

  Program run(const Arrays& outputs) {
    choose_stored(outputs);
    // Without recursion, as models are deep: an array waits on the stack for those that it reads.
    Arrays pending(outputs.rbegin(), outputs.rend());
    std::map<ArrayPtr, std::vector<Draft>> waiting;
    while (!pending.empty()) {
      const ArrayPtr array = pending.back();
      if (buffers_.contains(array) || add_ready(array)) {
        pending.pop_back();
      } else if (const auto drafts = waiting.extract(array)) {
        add_steps(array, drafts.mapped());
      } else {
        Arrays reads;
        for (const Draft& draft : waiting[array] = draft_steps(array))
          reads.insert(reads.end(), draft.reads.begin(), draft.reads.end());
        if (array->product) {
          for (const ArrayPtr& source : library_operands(*array->product))
            reads.push_back(as_strided(source).value().base);
        }
        // Short branches first: they can then run beside the long one without sharing its memory.
        std::ranges::stable_sort(reads, std::greater(), &Array::depth);
        pending.insert(pending.end(), reads.begin(), reads.end());
      }
    }
    return std::move(program_);
  }

 private:
  static Arrays library_operands(const Product& product) {
    if (product.stem) return {product.operands[1]};
    Arrays operands = product.operands;
    operands.resize(product.call.kind == Call::Kind::Attention ? 3 : 2);
    for (const ArrayPtr& extra : {product.bias, product.residual}) {
      if (extra) operands.push_back(extra);
    }
    return operands;
  }

  size_t add_buffer(const ArrayPtr& array, Buffer buffer) {
    program_.buffers.push_back(std::move(buffer));
    return buffers_[array] = program_.buffers.size() - 1;
  }

  // Inputs and weights need no step.
  bool add_ready(const ArrayPtr& array) {
    if (outputs_.contains(array.get())) return false;
    auto buffer = as_weight(*array);
    if (!buffer && !array->element)
      buffer = {Buffer::Role::Input, array->name, array->type, array->shape};
    if (buffer) add_buffer(array, *buffer);
    return buffer.has_value();
  }

  static std::vector<Draft> draft_steps(const ArrayPtr& array) {
    if (array->size() == 0) return {};
    std::vector<Draft> drafts;
    drafts.push_back(draft_kernel(array));
    if (array->scatter) drafts.push_back(draft_scatter(array));
    return drafts;
  }

  Kernel finished(Draft draft, size_t output) const {
    for (const ArrayPtr& read : draft.reads) draft.kernel.buffers.push_back(buffers_.at(read));
    draft.kernel.buffers.push_back(output);
    settle_numbers(draft.kernel, generic_);
    return draft.kernel;
  }

  Operand operand(const ArrayPtr& x, const Shape& shape) const {
    const Strided strided = as_strided(reshape(x, shape)).value();
    return {buffers_.at(strided.base), strided.offset, shape, strided.strides};
  }

  void add_steps(const ArrayPtr& array, const std::vector<Draft>& drafts) {
    const auto output = outputs_.find(array.get());
    const Buffer::Role role = array->fixed ? Buffer::Role::Prepared : Buffer::Role::Scratch;
    const size_t buffer = add_buffer(
        array, output != outputs_.end()
                   ? Buffer{Buffer::Role::Output, output->second, array->type, array->shape}
                   : Buffer{role, array->name, array->type, array->shape});
    for (const Draft& draft : drafts) {
      Step step{.name = array->name,
                .kind = draft.kernel.label,
                .type = array->type,
                .writes = buffer,
                .kernel = finished(draft, buffer)};
      std::set reads(step.kernel.buffers.begin(), step.kernel.buffers.end() - 1);
      if (array->product) {
        describe_product(array, step);
        for (const ArrayPtr& x : library_operands(*array->product))
          reads.insert(operand(x, x->shape).buffer);
      }
      step.reads = {reads.begin(), reads.end()};
      (array->fixed ? program_.preparation : program_.steps).push_back(std::move(step));
    }
  }

  void describe_product(const ArrayPtr& array, Step& step) {
    const Product& product = *array->product;
    Call call = product.call;
    constexpr const char* kKinds[] = {"convolution", "transposed convolution", "matrix product",
                                      "attention"};
    step.kind = kKinds[static_cast<int>(call.kind)];
    step.flops = product.flops;
    if (call.kind == Call::Kind::Attention || product.stem) {
      for (Draft& draft : (product.stem ? draft_stem : draft_attention)(array, !generic_))
        step.rivals.push_back(finished(std::move(draft), step.writes));
    }
    // cuDNN adds a mask in FP32, where a row that is wholly masked would not come out even.
    if (product.stem || !product.plain || (array->type != DType::Float32 && !is_half(array->type)))
      return;

    const Arrays& operands = product.operands;
    for (size_t i = 0; i < (call.kind == Call::Kind::Attention ? 3 : 2); ++i)
      call.inputs.push_back(operand(operands[i], operands[i]->shape));
    const bool matrices = call.kind == Call::Kind::Matmul;
    const Shape shape =
        matrices ? Shape{operands[0]->shape[0], operands[0]->shape[1], operands[1]->shape[2]}
                 : array->shape;
    call.output = operand(array, shape);
    if (product.residual) call.residual = operand(product.residual, shape);
    if (product.bias) {
      Shape channels(shape.size(), 1);
      channels[matrices ? 2 : 1] = product.bias->size();
      call.bias = operand(product.bias, channels);
    }
    step.call = call;
    if (product.bias || product.residual || product.activate)
      step.finish = finishing_kernel(array, step.writes);
  }

  Kernel finishing_kernel(const ArrayPtr& array, size_t buffer) {
    const ArrayPtr bare = input_array("", array->type, array->shape);
    bare->order = array->order;
    buffers_[bare] = buffer;
    return finished(draft_kernel(computed(array->type, array->shape, {bare},
                                          [&](Code& code, const Coordinates& at) {
                                            return finish(code, *array->product, at,
                                                          code.at(bare, at));
                                          })),
                    buffer);
  }

  bool generic_;
  Program program_;
  std::map<const Array*, std::string> outputs_;
  std::map<ArrayPtr, size_t> buffers_;
};

}  // namespace

Program schedule(const std::map<std::string, ArrayPtr>& outputs, bool generic) {
  Scheduler scheduler(generic);
  Arrays claimed;
  for (const auto& [name, array] : outputs) claimed.push_back(scheduler.claim(name, array));
  return scheduler.run(claimed);
}

}  // namespace hone::compiler
