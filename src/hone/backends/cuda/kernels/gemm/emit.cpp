#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/codegen/hopper.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/kernels/families.hpp"
#include "hone/backends/cuda/kernels/gemm/tiling.hpp"

namespace hone::compiler {
namespace {

int64_t size_of(DType type) { return bit_width(type) / 8; }

// A contraction as a convolution in two dimensions, with each pair as height and width. It mirrors
// Geometry in epilogue.cuh.
struct Geometry {
  explicit Geometry(const Array& array) {
    const Contraction& contraction = *array.contraction;
    const Call& call = contraction.call;
    const ArrayPtr& x = contraction.operands[0];
    const ArrayPtr& w = contraction.operands[1];
    const bool matrices = call.kind == Call::Kind::Matmul;
    work.columns = w->shape[matrices ? 2 : 0].pinned();
    rows = array.size() / work.columns;
    work.varies = !rows.constant();
    pitch = work.bytes = w->shape[1].pinned() * size_of(x->type);
    // cuBLASLt fuses only GELU's tanh form, and would need a second kernel for the exact one.
    work.has_libraries = is_uniform(array) && call.activation != Activation::Gelu;
    work.result_size = size_of(array.type);
    work.residual_size = contraction.residual ? size_of(contraction.residual->type) : 0;
    work.heavy_activation = call.activation > Activation::LeakyRelu;
    image = output = {1, rows};
    if (matrices) {
      pitch = max_of(pitch, as_strided(x).value().strides[1] * size_of(x->type));
      return;
    }
    const Window& window = contraction.window;
    const size_t axes = window.size.size();
    for (size_t i = 0, to = 2 - axes; i < axes; ++i, ++to) {
      taps[to] = window.size[i], steps[to] = window.strides[i], gaps[to] = window.dilations[i];
      before[to] = window.pads[i], after[to] = window.pads[i + axes];
      windows |= taps[to] > 1 || steps[to] > 1 || !surely(before[to] + after[to] <= 0);
      const int64_t reach = (taps[to] - 1) * gaps[to];
      work.regular &=
          steps[to] <= 8 && std::max({reach, before[to].high(), after[to].high()}) < 128;
    }
    work.taps = element_count(taps);
    if (!windows) return;
    image = {axes == 2 ? x->shape[2] : 1, x->shape.back()};
    output = {axes == 2 ? array.shape[2] : 1, array.shape.back()};
  }

  Sizes numbers() const {
    Sizes all{rows, work.columns, work.bytes, pitch};
    for (const Sizes& pair : {image, output, Sizes(taps), Sizes(steps), Sizes(gaps), before})
      all.insert(all.end(), pair.begin(), pair.end());
    return all;
  }

  GemmProblem work;  // but for its rows, which a rung gives
  Size rows, pitch;
  bool windows = false;
  Shape taps{1, 1}, steps{1, 1}, gaps{1, 1};
  Sizes image, output, before{0, 0}, after{0, 0};
};

std::string braced(const Sizes& numbers) {
  std::vector<std::string> texts;
  for (const Size& number : numbers) texts.push_back(fmt::format("int({})", marked(number)));
  return fmt::format("{{{}}}", fmt::join(texts, ", "));
}

std::string address(KernelWriter& writer, const ArrayPtr& x) {
  const Strided strided = as_strided(x).value();
  return fmt::format("{} + {}", writer.pointer(strided.base), marked(strided.offset));
}

void write_lambdas(KernelWriter& writer, const Array& array, int64_t columns) {
  const Contraction& contraction = *array.contraction;
  writer.lambda("describe", "int column", [&] {
    const auto of = [&](const ArrayPtr& x) {
      return x ? writer.at(x, {Index::variable("column", columns) % x->size()}).text() : "0";
    };
    return fmt::format("Channel{{{}, {}, {}}}", of(contraction.scale), of(contraction.bias),
                       of(contraction.output_scale));
  });
  // One number for all is loaded once, outside.
  const auto once = [&](const ArrayPtr& x, const char* otherwise) {
    return x && x->size() == 1 ? writer.at(x, {0}) : Scalar(otherwise, DType::Float32);
  };
  const Terms terms{.scale = {"c.scale", DType::Float32},
                    .bias = {"c.bias", DType::Float32},
                    .residual = {"residual", DType::Float32},
                    .residual_scale = once(contraction.residual_scale, "1")};
  const Scalar output_scale = once(contraction.output_scale, "c.gain");
  writer.lambda("finish", "float sum, Channel c, float residual", [&] {
    const Scalar result = finish(writer, contraction, terms, {"sum", DType::Float32});
    return (contraction.output_scale ? result * output_scale : result).text();
  });
}

std::vector<TensorMap> tensor_maps(KernelWriter& writer, const Contraction& contraction,
                                   const Geometry& g, const Tiling& tiling) {
  const GemmProblem& work = g.work;
  TensorMap x = map_of(writer, contraction.operands[0], tiling.span, tiling.rows());
  x.sizes = {work.bytes, g.rows};
  x.strides = {g.pitch};
  if (g.windows) {
    x.sizes = {work.bytes, g.image[1], g.image[0], contraction.operands[0]->shape[0]};
    x.strides = {g.pitch, g.pitch * g.image[1], g.pitch * element_count(g.image)};
    for (const size_t i : {1, 0}) {
      x.lower.push_back(-g.before[i]);
      x.upper.push_back(g.after[i] - (g.taps[i] - 1) * g.gaps[i]);
      x.steps.push_back(g.steps[i]);
    }
  }
  TensorMap w = map_of(writer, contraction.operands[1], tiling.span, tiling.columns());
  w.sizes = {work.taps * work.bytes, work.columns};
  w.strides = {w.sizes[0]};
  return {x, w};
}

Draft draft_tiled(const ArrayPtr& array, const Geometry& g, const Tiling& t, int64_t sm_count) {
  const Contraction& contraction = *array->contraction;
  // As Tiling has them for the rung's rows: the fewest CTAs that take no more turns than all SMs
  // would.
  const int64_t across = ceil_div(g.work.columns, t.columns());
  Size down = ceil_div(g.rows, t.rows());
  if (t.consumers > 0)
    down = ceil_div(down, ceil_div(down, std::max<int64_t>(sm_count / across, 1)));
  KernelWriter writer({});
  Kernel kernel{.blocks = down * across,
                .threads = static_cast<int>(t.threads()),
                .shared_bytes = t.shared_bytes};
  write_lambdas(writer, *array, g.work.columns);
  const std::string rest =
      fmt::format("{}, a.out, {}",
                  contraction.residual ? address(writer, contraction.residual)
                                       : "static_cast<const NoResidual*>(nullptr)",
                  braced(g.numbers()));
  if (t.consumers == 0) {
    const std::string x = address(writer, contraction.operands[0]);
    writer.line(fmt::format("multiply_tiles<{}, {}, {}>({}, {}, {}, describe, finish);", t.down,
                            t.strips, t.width, x, address(writer, contraction.operands[1]), rest));
  } else {
    kernel.maps = tensor_maps(writer, contraction, g, t);
    write_instruction(writer, "multiply", contraction.call.type, t.width);
    writer.line(fmt::format(
        "multiply_pipelined<{}, {}, {}, {}, {}, {}, {}>(a.maps[0], a.maps[1], {}, {}, multiply, "
        "describe, finish);",
        t.consumers, t.down, t.across, t.strips, t.width, t.span, type_name(contraction.call.type),
        rest,
        braced({t.stages, t.depth, t.steps, t.resident ? 1 : 0, g.windows ? 1 : 0, across, down})));
  }
  Draft draft =
      declare(writer, array->type, kernel, {t.consumers == 0 ? "gemm.cuh" : "gemm_sm90.cuh"});
  draft.kernel.name +=
      fmt::format("_from_{}_{}x{}", to_string(contraction.call.type), t.rows(), t.columns());
  draft.arguments = Arguments::Integers;  // so that layers of all sizes share it
  return draft;
}

}  // namespace

std::optional<Problem> gemm_problem(const Request& request) {
  const ArrayPtr& array = request.array;
  const Contraction& contraction = request.contraction();
  const ArrayPtr& x = contraction.operands[0];
  if (!suits_tiles(*array, array->type) ||
      (contraction.call.kind == Call::Kind::Matmul && !has_aligned_rows(as_strided(x).value(), x)))
    return std::nullopt;

  Geometry g(*array);
  g.work.has_libraries &= request.has_call;
  // In 16 bits the libraries need no compiling, and only a pipeline can beat them.
  const Target& target = request.target;
  const bool reserve =
      request.has_call && is_uniform(*array) &&
      (target.generic || target.effort < 2 || !target.has_tma_and_wgmma() || !g.work.regular);
  const int64_t most =
      most_rows(2 * g.work.columns * g.work.taps * g.work.bytes / size_of(x->type),
                g.work.bytes + g.work.columns * (g.work.result_size + g.work.residual_size));
  const auto candidates = [=](const Shape& rung) {
    GemmProblem work = g.work;
    work.rows = rung[0];
    std::vector<Candidate> all;
    for (const Tiling& tiling : choose_tilings(work, request.target, request.is_untuned())) {
      const auto draft = [array, g, tiling, sm_count = request.target.sm_count] {
        return draft_tiled(array, g, tiling, sm_count);
      };
      all.push_back(request.candidate(tiling.label(), draft, reserve));
    }
    return all;
  };
  return Problem{fmt::format("gemm N {} K {} x {} steps {} gaps {} regular {}", g.work.columns,
                             g.taps, g.work.bytes, g.steps, g.gaps, g.work.regular),
                 {g.rows},
                 [most](const Shape& rows) { return Shape{rung_of_rows(rows[0], most)}; },
                 candidates};
}

}  // namespace hone::compiler
