// Normal and uniform noise. Each number is a function of its place, its node and the run, so a
// kernel makes it where it is needed, and needs no state.

#include <fmt/format.h>

#include "hone/backends/cuda/lower/ops/op.hpp"
#include "hone/base/hash.hpp"
#include "hone/passes/noise.hpp"

namespace hone::compiler {
namespace {

Results draw(const Op& op) {
  const Sizes shape = op.optional(0) ? op[0]->shape : Sizes(op.node.get("shape", Shape()));
  const auto type = static_cast<DType>(
      op.integer("dtype", static_cast<int64_t>(op.optional(0) ? op[0]->type : DType::Float32)));
  const bool normal = op.node.op.starts_with("RandomNormal");
  const double start = op.real(normal ? "mean" : "low", 0);
  const double scale = normal ? op.real("scale", 1) : op.real("high", 1) - start;

  // With a seed, every context draws the same sequence. Each copy of a loop's body has a stream of
  // its own.
  const Sizes numbers = op.measure().draw();
  const Size context = op.node.attributes.contains("seed") ? 0 : numbers[1];
  const std::string stream = hash_bytes(fmt::format("{} {} {}", op.node.name(), op.real("seed", 0),
                                                    op.measure().next_use(op.node.name())))
                                 .substr(0, 15);
  const ArrayPtr frozen = constant_array(frozen_noise_table(op.node));
  ArrayPtr noise =
      computed(type, shape, {frozen}, [=](KernelWriter& writer, const Coordinates& at) {
        const Index place = flatten(at, shape);
        const Scalar position = writer.value(place);
        const Scalar run(numbers[0], DType::Int32);
        const Scalar unit(
            fmt::format("random_{}(random_bits(random_bits(0x{}ULL, u64({}) << 32 | {}), {}))",
                        normal ? "normal" : "uniform", stream, Scalar(context, DType::Int32).text(),
                        run.text(), position.text()),
            DType::Float32, position.varies);
        // Indices would need 64 bits for the row's start.
        const Size width = shape.empty() ? 1 : shape.back();
        const Scalar entry =
            as(writer.value(place / width), DType::Int64) * static_cast<double>(kNoiseRowStep) +
            writer.value(place % width);
        return writer.at_if(
            equal(run, 0), frozen,
            {writer.index(call("modulo", {entry, number(frozen->size())}), frozen->size())},
            start + scale * unit);
      });
  noise->fixed = false;
  return noise;
}

}  // namespace

Rules random_rules() {
  return {{"RandomNormal", draw},
          {"RandomNormalLike", draw},
          {"RandomUniform", draw},
          {"RandomUniformLike", draw}};
}

}  // namespace hone::compiler
