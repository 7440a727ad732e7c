#include "hone/backends/cuda/passes/schedule.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/kernels/families.hpp"
#include "hone/base/hash.hpp"

namespace hone::compiler {
namespace {

std::string weight_name(const Array& constant) {
  return constant.name.empty() ? "#" + hash_bytes(constant.constant->bytes()) : "=" + constant.name;
}

Size bytes_of(const ArrayPtr& x) { return x->size() * (bit_width(x->type) / 8); }

bool has_constant_layout(const ArrayPtr& x) {
  const Strided strided = as_strided(x).value();
  return is_constant(x->shape) && is_constant(strided.strides) && strided.offset.constant();
}

// A constant as it is, or in another order.
std::optional<Buffer> as_weight(const Array& array) {
  Buffer buffer{Buffer::Role::Weight, "", array.type, array.shape};
  const auto strided = array.copies ? as_strided(array.sources[0]) : std::nullopt;
  const Array& base = strided ? *strided->base : array;
  if (!base.constant || (strided && !has_constant_layout(array.sources[0]))) return std::nullopt;
  buffer.name = weight_name(base);
  buffer.weight.tensor = *base.constant;
  if (!strided) return buffer;
  buffer.weight.offset = strided->offset.pinned();
  buffer.weight.sizes = {1};
  buffer.weight.strides = {0};
  for (const size_t axis : array.order) {
    if (array.shape[axis] == 1) continue;
    buffer.weight.sizes.push_back(array.shape[axis].pinned());
    buffer.weight.strides.push_back(strided->strides[axis].pinned());
  }
  buffer.name +=
      fmt::format("{}{}+{}", buffer.weight.sizes, buffer.weight.strides, buffer.weight.offset);
  return buffer;
}

class Scheduler {
 public:
  explicit Scheduler(Compilation& compilation)
      : target_(compilation.target), twins_(compilation.twins), program_(compilation.program) {
    for (const auto& [name, array] : compilation.outputs) outputs_[array.get()] = name;
  }

  void run(const std::vector<std::pair<Arrays, Arrays>>& measured, const Arrays& outputs) {
    for (Measurement& measurement : program_.measurements) {
      const auto& [read, written] = measured[stage_];
      run(read);
      measurement.end = program_.steps.size();
      ++stage_;
      run(written);
      if (auto& part = measurement.part) {
        for (const ArrayPtr& x : read) part->inputs.push_back({buffers_.at(x), x->shape});
        for (const ArrayPtr& x : written) part->outputs.push_back(buffers_.at(x));
      } else if (!read.empty()) {
        measurement.buffer = buffers_.at(read[0]);
      }
    }
    run(outputs);
  }

 private:
  void run(const Arrays& outputs) {
    std::map<ArrayPtr, ArrayPtr> roots;
    for (const auto& [root, twin] : twins_) roots[twin] = root;
    // Without recursion, as models are deep: an array waits on the stack for those that it reads.
    Arrays pending(outputs.rbegin(), outputs.rend());
    std::map<ArrayPtr, std::vector<Draft>> waiting;
    while (!pending.empty()) {
      const ArrayPtr array = pending.back();
      if (buffers_.contains(array) || add_ready(array)) {
        pending.pop_back();
      } else if (const auto root = roots.find(array); root != roots.end()) {
        pending.back() = root->second;
      } else if (const auto drafts = waiting.extract(array)) {
        array->custom ? add_custom_step(*array) : add_steps(array, drafts.mapped());
      } else {
        Arrays reads;
        for (const Draft& draft : waiting[array] = draft_steps(array))
          reads.insert(reads.end(), draft.reads.begin(), draft.reads.end());
        if (array->contraction || array->custom) {
          for (const ArrayPtr& source :
               array->custom ? array->sources : library_operands(*array->contraction))
            reads.push_back(as_strided(source).value().base);
        }
        // Short branches first: they can then run beside the long one without sharing its memory.
        std::ranges::stable_sort(reads, std::greater(), &Array::depth);
        pending.insert(pending.end(), reads.begin(), reads.end());
      }
    }
  }

  static Arrays library_operands(const Contraction& contraction) {
    if (contraction.stem) return {contraction.operands[1]};
    Arrays operands = contraction.extras();
    if (contraction.computes_operands) return operands;
    const auto first = contraction.operands.begin();
    operands.insert(operands.begin(), first + (contraction.parts.empty() ? 0 : 1),
                    first + (contraction.call.kind == Call::Kind::Attention ? 3 : 2));
    operands.insert(operands.end(), contraction.parts.begin(), contraction.parts.end());
    return operands;
  }

  size_t add_buffer(const ArrayPtr& array, Buffer buffer) {
    buffer.stage = stage_;
    buffer.typical_byte = array->typical_byte;
    program_.buffers.push_back(std::move(buffer));
    return buffers_[array] = program_.buffers.size() - 1;
  }

  // Inputs and weights need no step.
  bool add_ready(const ArrayPtr& array) {
    if (outputs_.contains(array.get())) return false;
    auto buffer = as_weight(*array);
    if (!buffer && !array->element)
      buffer = {array->holds_flags ? Buffer::Role::Flags : Buffer::Role::Input, array->name,
                array->type, array->shape};
    if (buffer && array->on_host) buffer->role = Buffer::Role::Host;
    if (buffer) add_buffer(array, *buffer);
    return buffer.has_value();
  }

  ArrayPtr twin_of(const ArrayPtr& array) const {
    const auto found = twins_.find(array);
    return found != twins_.end() ? found->second : nullptr;
  }

  std::vector<Draft> draft_steps(const ArrayPtr& array) const {
    if (array->empty() || array->custom) return {};
    std::vector<Draft> drafts;
    drafts.push_back(draft_kernel(array, twin_of(array)));
    if (array->scatter) drafts.push_back(draft_scatter(array));
    return drafts;
  }

  // It holds no reference to the scheduler, as candidates are written long after that is gone.
  std::function<Kernel(Draft)> finisher(const Step& step, const Arrays& reads) const {
    std::map<const Array*, size_t> buffers;
    for (const ArrayPtr& read : reads) buffers[read.get()] = buffers_.at(read);
    // What does not run every time need not be fast, and is better not compiled for each layer.
    const Buffer::Role role = program_.buffers[step.writes].role;
    const bool generic =
        target_.generic || role == Buffer::Role::Prepared || role == Buffer::Role::PerShape;
    return [buffers, generic, table = target_.steps, twin = step.also_writes, result = step.writes,
            bucket = program_.bucket.get()](Draft draft) {
      for (const ArrayPtr& read : draft.reads)
        draft.kernel.buffers.push_back(buffers.at(read.get()));
      if (twin) draft.kernel.buffers.push_back(*twin);
      draft.kernel.buffers.push_back(result);
      settle_numbers(draft.kernel,
                     draft.arguments.value_or(generic ? Arguments::All : Arguments::None), *bucket,
                     table);
      return draft.kernel;
    };
  }

  Operand operand(const ArrayPtr& x, const Shape& shape) const {
    const Strided strided = as_strided(reshape(x, shape)).value();
    return {buffers_.at(strided.base), strided.offset.pinned(), shape, pinned(strided.strides),
            x->type};
  }

  // Whether a size that varies has a part in what the kernel writes.
  bool depends_on_shape(const Draft& draft) const {
    return !draft.kernel.blocks.constant() ||
           draft.kernel.source.find({kNumberStart, kSizeMark}) != std::string::npos ||
           std::ranges::any_of(draft.reads, [&](const ArrayPtr& read) {
             return follows_shapes_.contains(buffers_.at(read));
           });
  }

  size_t add_result(const ArrayPtr& array, const std::vector<Draft>& drafts = {}) {
    Buffer buffer{Buffer::Role::Scratch, array->name, array->type, array->shape};
    if (const auto output = outputs_.find(array.get()); output != outputs_.end()) {
      buffer.role = Buffer::Role::Output;
      buffer.name = output->second;
    } else if (array->on_host) {
      buffer.role = Buffer::Role::Host;
    } else if (array->fixed && is_constant(array->shape) &&
               std::ranges::none_of(drafts,
                                    [&](const Draft& draft) { return depends_on_shape(draft); })) {
      buffer.role = Buffer::Role::Prepared;
    } else if (array->fixed) {
      follows_shapes_.insert(program_.buffers.size());
      // A program in stages learns its shapes as it runs.
      if (program_.measurements.empty()) buffer.role = Buffer::Role::PerShape;
    }
    return add_buffer(array, buffer);
  }

  // A Concat along the outermost axis of stored arrays, or the copy that a scatter starts with.
  std::vector<std::pair<size_t, Size>> copies_of(const Array& array) const {
    if (array.guard_site || (!array.scatter && !array.concat_axis)) return {};
    for (size_t i = 0; array.concat_axis && array.order[i] != *array.concat_axis; ++i) {
      if (!surely(array.shape[array.order[i]] == 1)) return {};
    }
    std::vector<std::pair<size_t, Size>> copies;
    Size offset;
    for (const ArrayPtr& part : array.scatter ? Arrays{array.sources[0]} : array.sources) {
      const auto strided = as_strided(part);
      if (!strided || !buffers_.contains(strided->base) ||
          !is_packed(*strided, part->shape, array.order) ||
          !surely(strided->base->size() == part->size()))
        return {};
      copies.emplace_back(buffers_.at(strided->base),
                          std::exchange(offset, offset + bytes_of(part)));
    }
    return copies;
  }

  void add_steps(const ArrayPtr& array, const std::vector<Draft>& drafts) {
    const size_t buffer = add_result(array, drafts);
    const ArrayPtr twin = twin_of(array);
    for (const Draft& draft : drafts) {
      Step step{.name = array->name,
                .kind = draft.kernel.label,
                .type = array->type,
                .writes = buffer,
                .also_writes = twin ? std::optional(add_result(twin)) : std::nullopt,
                .bytes = draft.bytes_read + bytes_of(array) + (twin ? bytes_of(twin) : 0)};
      Arrays reads = draft.reads;
      for (const ArrayPtr& x :
           array->contraction ? library_operands(*array->contraction) : Arrays())
        reads.push_back(as_strided(x).value().base);
      std::set<size_t> numbers;
      for (const ArrayPtr& read : reads) numbers.insert(buffers_.at(read));
      step.reads = {numbers.begin(), numbers.end()};
      step.kernel = finisher(step, reads)(draft);
      if (array->contraction) describe_contraction(array, reads, step);
      if (array->describe) array->describe(step, finisher(step, reads));
      if (!twin && &draft == drafts.data()) step.copies = copies_of(*array);
      step.reads_fresh_constants = array->contraction && !program_.measurements.empty() &&
                                   std::ranges::any_of(step.reads, [&](size_t read) {
                                     return follows_shapes_.contains(read);
                                   });
      const Buffer::Role role = program_.buffers[buffer].role;
      (role == Buffer::Role::PerShape
           ? program_.per_shape
           : (role == Buffer::Role::Prepared ? program_.preparation : program_.steps))
          .push_back(std::move(step));
    }
  }

  void add_custom_step(const Array& array) {
    const Custom& custom = *array.custom;
    CustomWork work{custom.call};
    Step step{.name = array.name, .kind = full_name(custom.call.op()), .type = array.type};
    for (const ArrayPtr& source : array.sources) {
      const Strided strided = as_strided(source).value();
      step.reads.push_back(buffers_.at(strided.base));
      work.inputs.push_back({step.reads.back(), strided.offset, source->shape, source->type});
      step.bytes += bytes_of(source);
    }
    for (size_t i = 0; i < custom.shapes.size(); ++i) {
      ArrayPtr output = custom.outputs[i].lock();
      if (!output)
        output = input_array(array.name, custom.types[i], custom.shapes[i]);  // none reads it
      work.outputs.push_back({add_result(output), 0, output->shape, output->type});
      step.bytes += bytes_of(output);
    }
    const auto workspace = [work](Point& point) {
      return static_cast<int64_t>(work.call.workspace(CustomWork::tensors(work.inputs, point),
                                                      CustomWork::tensors(work.outputs, point)));
    };
    Point hints = program_.bucket->hints();
    work.workspace = step.bytes.constant()
                         ? workspace(hints)
                         : program_.bucket->computed(
                               fmt::format("workspace {}", program_.steps.size()), workspace);
    step.writes = work.outputs[0].buffer;
    step.custom = std::move(work);
    program_.steps.push_back(std::move(step));
  }

  void describe_contraction(const ArrayPtr& array, const Arrays& reads, Step& step) {
    const Contraction& contraction = *array->contraction;
    constexpr const char* kKinds[] = {"convolution", "transposed convolution", "matrix product",
                                      "attention"};
    step.kind = kKinds[static_cast<int>(contraction.call.kind)];
    step.type = contraction.call.type;
    step.flops = contraction.flops;
    if (contraction.scale)
      step.origins = {contraction.origin,
                      contraction.up ? contraction.up->origin : contraction.origin};
    // A filter that is smaller than its steps leaves most of the image unread.
    if (contraction.call.kind == Call::Kind::Convolution && !contraction.stem) {
      const Window& window = contraction.window;
      Size read = bytes_of(contraction.operands[0]);
      for (size_t i = 0; i < window.size.size(); ++i)
        read = read * std::min(window.size[i], window.strides[i]) / window.strides[i];
      step.bytes += read - bytes_of(contraction.operands[0]);
    }

    if (suits_libraries(array) && program_.buffers[step.writes].role != Buffer::Role::PerShape) {
      step.call = call_of(array);
      if (is_uniform(*array) && (contraction.bias || contraction.residual || contraction.activate))
        step.finish = finishing_kernel(array, step);
    }
    // Of an input that outgrows L2, that cache holds the end which was written last: start there.
    const auto input = as_strided(contraction.operands[0]);
    const bool backwards = input && !written_backwards_.contains(input->base.get());
    Problem problem = problem_of(
        {array, twin_of(array), target_, step.call.has_value(), finisher(step, reads), backwards});
    if (problem.backwards) written_backwards_.insert(array.get());
    if (step.call || !problem.extents.empty()) step.problem = std::move(problem);
  }

  // They plan for each shape, which a run must not wait for.
  static bool suits_libraries(const ArrayPtr& array) {
    const Contraction& contraction = *array->contraction;
    const bool attends = contraction.call.kind == Call::Kind::Attention;
    const bool real = array->type == DType::Float32 || is_half(array->type);
    // cuDNN adds a mask in FP32, where a row that is wholly masked would not come out even.
    return !contraction.stem && !contraction.computes_operands && contraction.plain &&
           contraction.parts.empty() && !contraction.up &&
           (is_uniform(*array) ? real : !attends && !contraction.depthwise) &&
           is_constant(array->shape) && is_constant(contraction.window.pads) &&
           std::ranges::all_of(library_operands(contraction), has_constant_layout);
  }

  Call call_of(const ArrayPtr& array) const {
    const Contraction& contraction = *array->contraction;
    const Arrays& operands = contraction.operands;
    Call call = contraction.call;
    call.strides = contraction.window.strides;
    call.dilations = contraction.window.dilations;
    call.pads = pinned(contraction.window.pads);
    for (size_t i = 0; i < (call.kind == Call::Kind::Attention ? 3 : 2); ++i)
      call.inputs.push_back(operand(operands[i], pinned(operands[i]->shape)));
    const bool matrices = call.kind == Call::Kind::Matmul;
    const Shape shape =
        pinned(matrices ? Sizes{operands[0]->shape[0], operands[0]->shape[1], operands[1]->shape[2]}
                        : array->shape);
    call.output = operand(array, shape);
    if (contraction.residual) call.residual = operand(contraction.residual, shape);
    const auto by_channel = [&](const ArrayPtr& x) -> std::optional<Operand> {
      if (!x) return std::nullopt;
      Shape channels(shape.size(), 1);
      channels[matrices ? 2 : 1] = x->size().pinned();
      return operand(x, channels);
    };
    call.channel_scale = by_channel(contraction.scale);
    call.bias = by_channel(contraction.bias);
    call.residual_scale = by_channel(contraction.residual_scale);
    call.output_scale = by_channel(contraction.output_scale);
    call.has_more_activations =
        std::ranges::any_of(library_operands(contraction), [&](const ArrayPtr& x) {
          return !x->fixed && (x != operands[0] || x == operands[1] || x == contraction.residual);
        });
    return call;
  }

  Kernel finishing_kernel(const ArrayPtr& array, const Step& step) {
    const ArrayPtr bare = input_array("", array->type, array->shape);
    bare->order = array->order;
    buffers_[bare] = step.writes;
    const Draft draft = draft_kernel(computed(
        array->type, array->shape, {bare}, [&](KernelWriter& writer, const Coordinates& at) {
          return finish(writer, *array->contraction, at, writer.at(bare, at));
        }));
    return finisher(step, draft.reads)(draft);
  }

  const Target& target_;
  const Twins& twins_;
  Program& program_;
  std::map<const Array*, std::string> outputs_;
  std::map<ArrayPtr, size_t> buffers_;
  std::set<size_t> follows_shapes_;  // the buffers that depend on sizes which vary, and on no data
  std::set<const Array*> written_backwards_;
  size_t stage_ = 0;
};

}  // namespace

Arrays Compilation::roots() const {
  Arrays all;
  for (const auto& [read, written] : measured) all.insert(all.end(), read.begin(), read.end());
  for (const auto& [name, array] : outputs) all.push_back(array);
  return all;
}

void claim_outputs(Compilation& compilation) {
  std::set<const Array*> claimed;
  for (auto& [name, output] : compilation.outputs) {
    const Order order = row_major(output->shape.size());
    ArrayPtr array =
        output->fixed ? stored_copy(output, order) : as_strided(packed(output, order)).value().base;
    if (!array->element || !surely(array->size() == output->size()) ||
        claimed.contains(array.get()))
      array = stored_copy(output, order);
    array->fixed = false;  // the caller's memory is written on every run
    claimed.insert(array.get());
    const auto guard_site = compilation.guard_sites.on_output(name);
    if (guard_site && array->is_plain()) {
      array->guard_site = guard_site;
      compilation.program.guarded_outputs.insert(name);
    }
    compilation.program.output_shapes[name] = output->shape;
    output = array;
  }
}

void schedule(Compilation& compilation) {
  Scheduler(compilation).run(compilation.measured, compilation.roots());
}

}  // namespace hone::compiler
