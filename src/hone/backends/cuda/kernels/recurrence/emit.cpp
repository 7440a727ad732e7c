#include "hone/backends/cuda/kernels/recurrence/emit.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hone/backends/cuda/codegen/generate.hpp"
#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/views.hpp"

namespace hone::compiler {
namespace {

// See recurrence_sm90.cuh.
constexpr int64_t kUnitsOfCta = 32;
constexpr int64_t kLargestCluster = 8;

// As [direction, piece, row, 16 bytes], so that a warp's threads, which take a row each, load side
// by side.
ArrayPtr in_pieces(const ArrayPtr& weights) {
  const Shape shape = pinned(weights->shape);
  const int64_t lanes = 128 / bit_width(weights->type);
  const int64_t pieces = ceil_div(shape[2], lanes);
  const ArrayPtr whole = zero_padded(weights, {0, 0, 0, 0, 0, pieces * lanes - shape[2]});
  return stored_copy(transpose(reshape(whole, {shape[0], shape[1], pieces, lanes}), {0, 2, 1, 3}),
                     row_major(4));
}

// As [direction, gate, unit, unit], with as many units as the CTAs have.
ArrayPtr for_cluster(const ArrayPtr& weights, int64_t ctas) {
  const Shape shape = pinned(weights->shape);
  const int64_t more = ctas * kUnitsOfCta - shape[2];
  return stored_copy(
      zero_padded(reshape(weights, {shape[0], shape[1] / shape[2], shape[2], shape[2]}),
                  {0, 0, 0, 0, 0, 0, more, more}),
      row_major(4));
}

// Of the floats in shared memory: see recurrence.cuh.
int64_t state_bytes(const Shape& pieces) {
  return 4 * (3 * pieces[1] * pieces[3] + 2 * ceil_div(pieces[2], 4) * 4);
}

// Declares the lambdas of a kernel in which `ctas` CTAs share a sample and direction, and returns
// the arguments that both kernels take.
std::string write_callbacks(KernelWriter& writer, const Recurrence& given, int64_t units,
                            int64_t ctas) {
  const Sizes& shape = given.given->shape;
  writer.line(fmt::format("const int block = blockIdx.x / {};", ctas));
  writer.line("follow();");
  const Coordinates place =
      unflatten(Index::variable("block", shape[2] * shape[1]), {shape[2], shape[1]});
  const Index unit = Index::variable("unit", units);
  writer.lambda("start", "int unit", [&] {
    const auto of = [&](const ArrayPtr& x) {
      return x ? writer.at(x, {place[0], place[1], unit}).text() : "0";
    };
    return fmt::format("State{{{}, {}}}", of(given.hidden), of(given.memory));
  });
  writer.lambda("input", "int step, int row", [&] {
    return writer
        .at(given.given, {Index::variable("step", shape[0]), place[1], place[0],
                          Index::variable("row", shape[3])})
        .text();
  });
  CellInputs inputs{
      place[0], unit, {}, {}, {"last.hidden", DType::Float32}, {"last.memory", DType::Float32}};
  for (int64_t gate = 0; gate < shape[3].pinned() / units; ++gate) {
    inputs.given.emplace_back(fmt::format("given[{} * apart]", gate), DType::Float32);
    inputs.recurrent.emplace_back(fmt::format("recurrent[{} * apart]", gate), DType::Float32);
  }
  const std::string parameters =
      "int unit, const float* given, const float* recurrent, int apart, State last";
  writer.lambda("cell", parameters, [&] {
    const auto [hidden, memory] = given.cell(writer, inputs);
    return fmt::format("State{{{}, {}}}", hidden.text(), memory.text());
  });
  writer.lambda("reset", parameters,
                [&] { return given.reset ? given.reset(writer, inputs).text() : "0.F"; });

  const Scalar steps(shape[0], DType::Int32);
  const Scalar length =
      given.lengths ? clamp(writer.at(given.lengths, {place[1]}), 0, steps) : steps;
  const Scalar backwards =
      given.reverses ? equal(writer.value(place[0]), number(shape[2] - 1)) : Scalar(0, DType::Bool);
  return fmt::format("{} + {}, a.out + i64(block) * {}, {}, {}, {}, {}, start, input, cell",
                     writer.pointer(given.weights),
                     writer.value(place[0] * (given.weights->size() / shape[2])).text(), units,
                     marked(shape[2] * shape[1] * units), steps.text(), length.text(),
                     backwards.text());
}

Draft draft_in_one_cta(const Recurrence& given, int64_t units, int64_t shared_bytes) {
  const Shape pieces = pinned(given.weights->shape);
  const int64_t rows = pieces[2];
  const int64_t cached = std::min(pieces[1], (shared_bytes - state_bytes(pieces)) / (16 * rows));
  const auto threads = static_cast<int>(std::min<int64_t>(ceil_div(rows, 32) * 32, 1024));
  KernelWriter writer({});
  writer.line(fmt::format("recur<{}, {}, {}, {}, {}>({}, reset);", threads, units, rows, cached,
                          given.reset != nullptr, write_callbacks(writer, given, units, 1)));
  return declare(writer, given.weights->type,
                 {.blocks = pieces[0] * given.given->shape[1],
                  .threads = threads,
                  .shared_bytes = state_bytes(pieces) + 16 * rows * cached,
                  .label = "recurrence"},
                 {"recurrence.cuh"});
}

Draft draft_in_cluster(const Recurrence& given, int64_t units, int64_t ctas) {
  const Shape shape = pinned(given.weights->shape);
  KernelWriter writer({});
  writer.line(fmt::format("recur_in_cluster<{}, {}, {}>({});", ctas, units, shape[1],
                          write_callbacks(writer, given, units, ctas)));
  return declare(writer, given.weights->type,
                 {.blocks = ctas * shape[0] * given.given->shape[1],
                  .threads = 8 * kUnitsOfCta,
                  .shared_bytes = 8 * ctas * kUnitsOfCta + 16,
                  .label = "recurrence in clusters",
                  .cluster = ctas},
                 {"recurrence_sm90.cuh"});
}

}  // namespace

ArrayPtr recur(Recurrence given, const Target& target) {
  const int64_t units = given.weights->shape[2].pinned();
  const auto shared_bytes = static_cast<int64_t>(target.shared_bytes);
  const Sizes shape = given.given->shape;
  const int64_t ctas = ceil_div(units, kUnitsOfCta);
  // A cluster's step is several times as short, which pays until they take as many waves.
  const bool clusters = target.has_tma_and_wgmma() && !given.reset && ctas > 1 &&
                        ctas <= kLargestCluster &&
                        ctas * (shape[1] * shape[2]).hint() <= 4 * int64_t{target.sm_count};
  given.weights = clusters ? for_cluster(given.weights, ctas) : in_pieces(given.weights);
  if (!clusters && state_bytes(pinned(given.weights->shape)) > shared_bytes)
    throw Error(ErrorCode::Unsupported,
                {.cause = "its state does not fit the GPU's shared memory"});
  Arrays sources = given.sources;
  sources.insert(sources.end(),
                 {given.given, given.weights, given.hidden, given.memory, given.lengths});
  std::erase(sources, nullptr);
  for (const ArrayPtr& source : sources) settled(source);
  return written_by(given.weights->type, {shape[0] + 2, shape[2], shape[1], units}, sources, [=] {
    return clusters ? draft_in_cluster(given, units, ctas)
                    : draft_in_one_cta(given, units, shared_bytes);
  });
}

}  // namespace hone::compiler
