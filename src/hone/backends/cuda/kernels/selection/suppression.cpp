#include "hone/backends/cuda/kernels/selection/suppression.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "hone/backends/cuda/codegen/generate.hpp"

namespace hone::compiler {
namespace {

// Up to these, all pairs of boxes are tested at once: see suppression_masks.cuh.
constexpr int64_t kMostMaskedBoxes = 4096;
constexpr int64_t kMostMaskedRows = 16;

// Declares the lambdas that read one row, and returns the most overlap that a box survives.
std::string write_callbacks(KernelWriter& writer, const Suppression& given, const Index& row) {
  const Size count = given.scores->shape[1];
  writer.line("follow();");
  const Index box = Index::variable("box", count);
  const Index sample = row / (given.scores->shape[0] / given.boxes->shape[0]);
  writer.lambda("ranked", "int rank", [&] {
    return writer
        .value(writer.index(writer.at(given.order, {row, Index::variable("rank", count)}), count))
        .text();
  });
  writer.lambda("is_candidate", "int box", [&] {
    return given.least_score
               ? (writer.at(given.least_score, {}) < writer.at(given.scores, {row, box})).text()
               : "true";
  });
  writer.lambda("box_of", "int box", [&] {
    std::vector<std::string> numbers;
    for (int64_t i = 0; i < 4; ++i)
      numbers.push_back(writer.at(given.boxes, {sample, box, i}).text());
    return fmt::format("Box::{}({})", given.has_centres ? "around" : "between",
                       fmt::join(numbers, ", "));
  });
  return given.most_overlap ? writer.at(given.most_overlap, {}).text() : "0";
}

Draft draft_masks(const Suppression& given, const Sizes& masks) {
  KernelWriter writer({});
  writer.line("const int block = blockIdx.x;");
  const Sizes grid{masks[0], masks[1], masks[1]};
  const Coordinates at = unflatten(Index::variable("block", element_count(grid)), grid);
  const std::string overlap = write_callbacks(writer, given, at[0]);
  writer.line(fmt::format("mask_overlaps({}, {}, {}, {}, a.out + {}, ranked, box_of);",
                          marked(masks[2]), writer.value(at[1]).text(), writer.value(at[2]).text(),
                          overlap, writer.value(at[0] * (masks[1] * masks[2])).text()));
  return declare(writer, DType::Int32,
                 {.blocks = element_count(grid), .threads = 32, .label = "overlaps"},
                 {"suppression_masks.cuh"});
}

// `masks` may be null.
Draft draft_suppression(const Suppression& given, const ArrayPtr& masks) {
  const Size rows = given.scores->shape[0];
  const Size count = given.scores->shape[1];
  KernelWriter writer({});
  writer.line("const int row = blockIdx.x;");
  const Index row = Index::variable("row", rows);
  const std::string overlap = write_callbacks(writer, given, row);
  const std::string sizes = fmt::format("{}, {}", marked(count), marked(given.most));
  const std::string kept = "a.out + " + writer.value(row * given.most).text();
  const int threads = !masks && count.high() <= 256 ? 256 : 1024;
  writer.line(masks ? fmt::format("settle_overlaps<{}>({}, {} + {}, {}, ranked, is_candidate);",
                                  kMostMaskedBoxes / 32, sizes, writer.pointer(masks),
                                  writer.value(row * (masks->shape[1] * count)).text(), kept)
                    : fmt::format("suppress<{}>({}, {}, {}, ranked, is_candidate, box_of);",
                                  threads, sizes, overlap, kept));
  return declare(writer, DType::Int32, {.blocks = rows, .threads = threads, .label = "suppression"},
                 {masks ? "suppression_masks.cuh" : "suppression.cuh"});
}

}  // namespace

ArrayPtr suppress_overlaps(const Suppression& given) {
  Arrays sources{given.boxes, given.scores, given.order, given.most_overlap, given.least_score};
  std::erase(sources, nullptr);
  const Size rows = given.scores->shape[0];
  const Size count = given.scores->shape[1];
  ArrayPtr masks;
  if (rows <= kMostMaskedRows && count <= kMostMaskedBoxes) {
    const Sizes shape{rows, ceil_div(count, 32), count};
    masks = written_by(DType::Int32, shape, sources, [=] { return draft_masks(given, shape); });
    sources.push_back(masks);
  }
  return written_by(DType::Int32, {rows, given.most}, sources,
                    [=] { return draft_suppression(given, masks); });
}

}  // namespace hone::compiler
