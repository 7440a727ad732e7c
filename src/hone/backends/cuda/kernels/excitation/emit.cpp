#include "hone/backends/cuda/kernels/excitation/emit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "hone/backends/cuda/codegen/generate.hpp"
#include "hone/backends/cuda/ir/contraction.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kThreads = 512;
constexpr int64_t kLanes = 8;
constexpr int64_t kMostCtas = 8;
// A narrower slice would use only part of each sector that it loads.
constexpr int64_t kFewestChannels = 16;
// Of the weights, which take half of a thread's registers.
constexpr int64_t kMostThreadBytes = 256;
// While SMs are idle, separate kernels move a larger slice sooner than one CTA does.
constexpr int64_t kMostSliceElements = 128 << 10;
// Each sample loads all the weights anew. That may take so much more than moving the images.
constexpr int64_t kSpareBytes = 16 << 20;

// As in excitation.cuh.
struct Dense {
  Dense(int64_t results, int64_t inputs)
      : results(results),
        members(static_cast<int64_t>(
            std::bit_floor<uint64_t>(std::clamp<int64_t>(kThreads / results, 1, 32)))),
        rounds(ceil_div(inputs, kLanes * members)) {}

  int64_t padded_inputs() const { return kLanes * members * rounds; }
  std::string type() const { return fmt::format("Dense<{}, {}, {}>", results, members, rounds); }

  int64_t results, members, rounds;
};

struct Slicing {
  Slicing(int64_t channels, int64_t units, int64_t wanted)
      : slice(std::max(ceil_div(channels, wanted * kLanes) * kLanes,
                       std::min(channels, kFewestChannels))),
        ctas(ceil_div(channels, slice)),
        reducing(units, slice),
        expanding(slice, units) {}

  int64_t thread_bytes(DType weights) const {
    return (reducing.rounds + expanding.rounds) * bit_width(weights);
  }
  int64_t shared_bytes() const {
    return 4 * (kThreads * kLanes + reducing.padded_inputs() + expanding.padded_inputs() +
                (ctas + 1) * ceil_div(reducing.results, 4) * 4) +
           16;
  }

  int64_t slice, ctas;
  Dense reducing, expanding;
};

int64_t columns_of(const ArrayPtr& layer) {
  return layer->contraction->gemm.value().columns.pinned();
}

// FP16 holds every value of 8 bits, and is widened faster.
DType weight_type(const Excitation& block) {
  const auto of = [](const ArrayPtr& layer) {
    const DType type = layer->contraction->call.type;
    return is_8bit_operand(type) ? DType::Float16 : type;
  };
  return of(block.reducing) == of(block.expanding) ? of(block.reducing) : DType::Float32;
}

// As many CTAs as fill the GPU, or as it takes to hold the weights.
std::optional<Slicing> choose_slicing(const Excitation& block, const Target& target) {
  const int64_t samples = block.image->shape[0].hint();
  const int64_t channels = columns_of(block.expanding);
  const int64_t units = columns_of(block.reducing);
  const int64_t elements = block.image->size().hint();
  const DType type = weight_type(block);
  if (channels % kLanes != 0 || units > kThreads) return std::nullopt;
  for (int64_t wanted = std::clamp<int64_t>(target.sm_count / samples, 1, kMostCtas);
       wanted <= kMostCtas; ++wanted) {
    const Slicing slicing(channels, units, wanted);
    if (slicing.slice > kThreads || slicing.thread_bytes(type) > kMostThreadBytes) continue;
    const int64_t ctas = samples * slicing.ctas;
    const bool pays = (2 * ctas > target.sm_count || elements <= ctas * kMostSliceElements) &&
                      ctas * kThreads * slicing.thread_bytes(type) <= kSpareBytes + 4 * elements;
    return pays ? std::optional(slicing) : std::nullopt;
  }
  return std::nullopt;
}

// [CTA, round, thread, lane], with zeros wherever a thread or a lane has no weight.
ArrayPtr arranged_weights(const Excitation& block, const Slicing& slicing, bool expands) {
  const auto layer = (expands ? block.expanding : block.reducing)->contraction;
  const Dense dense = expands ? slicing.expanding : slicing.reducing;
  const int64_t slice = slicing.slice;
  ArrayPtr weights = computed(
      weight_type(block), {slicing.ctas, dense.rounds, kThreads, kLanes}, {layer->operands[1]},
      [=](KernelWriter& writer, const Coordinates& at) {
        const GemmView& gemm = layer->gemm.value();
        Index result = at[2] / dense.members;
        Index input = (at[1] * dense.members + at[2] % dense.members) * kLanes + at[3];
        Index& channel = expands ? result : input;
        const Scalar in_slice = writer.within(channel, slice);
        channel = at[0] * slice + channel;
        const Access weight = gemm.right(writer, *layer, 0, result, input);
        return writer.at_if(in_slice && writer.within({result, input}, {gemm.columns, gemm.depth}),
                            weight.array, weight.at, 0);
      });
  weights->order = row_major(4);
  weights->stored = true;
  return weights;
}

Draft draft_excitation(const Excitation& block, const Slicing& slicing, const Arrays& weights) {
  const Sizes& shape = block.image->shape;
  const Sizes sides = between(shape, 2, shape.size());
  const Size pixels = element_count(sides);
  const int64_t channels = columns_of(block.expanding);
  KernelWriter writer({kLanes});
  writer.line(fmt::format("constexpr int L = {};", kLanes));
  writer.line(fmt::format("using Block = Excitation<{}, {}, {}, {}, {}>;", kThreads, slicing.ctas,
                          channels, slicing.reducing.type(), slicing.expanding.type()));
  const auto variable = [&](const std::string& name, const Size& count) {
    writer.line(fmt::format("const int {0} = Block::{0}();", name));
    return Index::variable(name, count);
  };
  const Index sample = variable("sample", shape[0]);
  const Index piece = variable("piece", channels / kLanes);
  const Index channel = variable("channel", channels);
  const Index unit = variable("unit", slicing.reducing.results);
  const auto at_pixel = [&](const Index& place) {
    Coordinates at = unflatten(place, sides);
    at.insert(at.begin(), {sample, piece * kLanes + writer.lane()});
    return at;
  };
  const Coordinates here = at_pixel(Index::variable("place", pixels));

  // Declares the lambda that gives `to` from a sum of `from`, at one column of both.
  const auto link = [&](const std::string& name, const ArrayPtr& from, const ArrayPtr& to,
                        const Index& column, const Size& columns) {
    const auto in = [&](const ArrayPtr& x) {
      return unflatten(sample * columns + column, x->shape);
    };
    const auto finished = [&](const Scalar& sum) {
      return from->contraction ? finish_as(writer, from->type, *from->contraction, in(from), sum)
                               : sum;
    };
    // Each constant would else be loaded between two barriers.
    finished({"0.F", DType::Float32});
    writer.load_constants(to, in(to));
    writer.lambda(name, "float total", [&] {
      writer.substitute(from, writer.name(finished({"total", DType::Float32})));
      return as(writer.at(to, in(to)), DType::Float32).text();
    });
  };
  link("squeeze", block.sums, block.reducing->contraction->operands[0], channel, channels);
  link("activate", block.reducing, block.expanding->contraction->operands[0], unit,
       slicing.reducing.results);
  link("gate", block.expanding, block.gates, channel, channels);
  writer.pack_lambda("pixel", "int place", DType::Float32, kLanes,
                     [&] { return writer.at(block.image, here); });
  writer.load_constants(block.result, at_pixel(0));
  writer.pack_lambda("scale", "int place, const float* values, const float* gates",
                     block.result->type, kLanes, [&] {
                       writer.remember(block.image, here, {"values[l]", DType::Float32, kByLane});
                       writer.substitute(block.gates, {"gates[l]", DType::Float32, kByLane});
                       return writer.at(block.result, here);
                     });
  const std::string reducing = writer.pointer(weights[0]);
  writer.line(fmt::format(
      "Block::run_in_cluster({}, {}, a.out, {}, pixel, squeeze, activate, gate, scale);", reducing,
      writer.pointer(weights[1]), marked(pixels)));

  Draft draft = declare(writer, block.result->type,
                        {.blocks = shape[0] * slicing.ctas,
                         .threads = kThreads,
                         .shared_bytes = slicing.shared_bytes(),
                         .label = "squeeze-and-excitation",
                         .cluster = slicing.ctas},
                        {"excitation.cuh"});
  draft.arguments = Arguments::All;  // so that blocks which differ in their scales share it
  for (const ArrayPtr& read : draft.reads)
    draft.bytes_read += read->size() * (bit_width(read->type) / 8);
  return draft;
}

}  // namespace

ArrayPtr excitation_array(const Excitation& block, Arrays operands, const Target& target) {
  const auto slicing = choose_slicing(block, target);
  if (!slicing) return nullptr;
  const Arrays weights{arranged_weights(block, *slicing, false),
                       arranged_weights(block, *slicing, true)};
  operands.insert(operands.end(), {block.image, weights[0], weights[1]});
  ArrayPtr array = written_by(block.result->type, block.result->shape, operands,
                              [=] { return draft_excitation(block, *slicing, weights); });
  array->order = channels_last(array->shape.size());
  array->describe = [block](Step& step, const std::function<Kernel(Draft)>&) {
    for (const ArrayPtr& layer : {block.reducing, block.expanding}) {
      step.flops += layer->contraction->flops;
      if (layer->contraction->scale) step.origins.insert(layer->contraction->origin);
    }
  };
  return array;
}

}  // namespace hone::compiler
