#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/codegen/hopper.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/kernels/gemm/geometry.hpp"

namespace hone::compiler {
namespace {

// In im2col mode, if the contraction has windows.
TensorMap box_of(const Geometry& g, const Tiling& tiling) {
  TensorMap box{.span = tiling.span, .rows = {tiling.rows()}};
  if (!g.windows) return box;
  for (const size_t i : {1, 0}) {
    box.lower.push_back(-g.before[i]);
    box.upper.push_back(g.after[i] - (g.taps[i] - 1) * g.gaps[i]);
    box.steps.push_back(g.steps[i]);
  }
  return box;
}

Draft draft_tiled(const Request& request, const Geometry& g, const Tiling& t) {
  const ArrayPtr& array = request.array;
  const Contraction& contraction = *array->contraction;
  // As Tiling has them for the rung's rows: the fewest CTAs that take no more turns than all SMs
  // would.
  const int64_t across = g.work.tiles_across(t.columns());
  Size down = ceil_div(g.rows, t.rows());
  if (t.consumers > 0 && t.splits == 1)
    down = ceil_div(down, ceil_div(down, std::max<int64_t>(request.target.sm_count / across, 1)));
  const int64_t cluster = t.consumers > 0 ? t.splits : 1;
  KernelWriter writer({});
  Kernel kernel{.blocks = down * across * cluster,
                .threads = static_cast<int>(t.threads()),
                .shared_bytes = t.shared_bytes,
                .cluster = cluster};
  write_lambdas(writer, *array, g.work.columns);
  const std::string rest = results_of(writer, contraction, g);
  if (t.consumers == 0) {
    const std::string x = address(writer, contraction.operands[0]);
    writer.line(
        fmt::format("multiply_tiles<{}, {}, {}, {}, {}, {}, {}>({}, {}, {}, {}, describe, finish);",
                    t.down, t.across, t.splits, t.strips, t.width, t.span, t.stages, x,
                    address(writer, contraction.tiled_weights()), rest, marked(across)));
  } else {
    const int64_t run = g.work.run(t.width);
    add_weight_maps(writer, contraction, g, t.span, t.columns() / (g.work.gated ? 2 : 1), run,
                    kernel);
    const std::string image = add_image_maps(writer, contraction, g, box_of(g, t), kernel);
    write_instruction(writer, "multiply", contraction.call.type, t.width,
                      g.work.split ? Operands::Registers : Operands::Shared);
    const Size origin = request.backwards ? (ceil_div(g.rows, t.rows()) - 1) * t.rows() : 0;
    writer.line(fmt::format(
        "multiply_pipelined<{}, {}, {}, {}, {}, {}, {}, {}, {}>(a.maps, {}, {}, {}, multiply, "
        "describe, finish);",
        t.consumers, t.down, t.across, t.strips, t.width, t.span, t.splits, run,
        type_name(contraction.call.type), image, rest,
        braced({t.stages, t.depth, t.steps, t.resident ? 1 : 0, g.windows ? 1 : 0, across, down,
                origin})));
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
  if ((!suits_tiles(*array, array->type) && !contraction.low_weights) ||
      (contraction.call.kind == Call::Kind::Matmul && !has_aligned_rows(as_strided(x).value(), x)))
    return std::nullopt;

  Geometry g(*array);
  g.work.has_libraries &= request.has_call;
  // In 16 bits the libraries need no compiling. On Hopper only a pipeline can beat them, unless
  // there are groups.
  const Target& target = request.target;
  const bool unpromising =
      target.generic || target.effort < 2 ||
      (contraction.groups == 1 && target.has_tma_and_wgmma() && !g.work.regular);
  const bool reserve =
      request.has_call && (target.prefers_libraries || (is_uniform(*array) && unpromising));
  const int64_t most =
      most_rows(2 * g.work.columns * g.work.taps * g.work.bytes / (bit_width(x->type) / 8),
                g.work.bytes + g.work.columns * (g.work.result_size + g.work.residual_size));
  const auto candidates = [=](const Shape& rung) {
    GemmProblem work = g.work;
    work.rows = rung[0];
    std::vector<Candidate> all;
    const std::vector<Tiling> tilings = choose_tilings(work, request.target, request.is_untuned());
    for (const Tiling& tiling : tilings) {
      const auto draft = [=] { return draft_tiled(request, g, tiling); };
      all.push_back(request.candidate(tiling.label(), draft, reserve));
    }
    std::ranges::move(direct_candidates(request, g, rung[0], tilings.at(0).clocks),
                      std::back_inserter(all));
    return all;
  };
  // The image's sizes decide which direct tiles are offered, and how well they fit it.
  const bool slides = g.work.taps > 1 && element_count(g.steps) == 1;
  return Problem{
      .kind = fmt::format("gemm N {} in bands of {} K {} x {} by {} in {} parts, steps {} gaps "
                          "{} regular {} split {} image {}{}",
                          g.work.columns, g.work.band_columns, g.taps, g.work.bytes, g.work.span(),
                          contraction.parts.size(), g.steps, g.gaps, g.work.regular, g.work.split,
                          slides ? image_for_ranking(g) : Shape(), g.work.gated ? " gated" : ""),
      .extents = {g.rows},
      .ladder = [most](const Shape& rows) { return Shape{rung_of_rows(rows[0], most)}; },
      .candidates = candidates,
      .backwards = request.backwards};
}

}  // namespace hone::compiler
