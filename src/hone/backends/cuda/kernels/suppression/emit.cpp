#include "hone/backends/cuda/kernels/suppression/emit.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "hone/backends/cuda/codegen/generate.hpp"

namespace hone::compiler {
namespace {

Draft draft_suppression(const Suppression& given) {
  const Size rows = given.scores->shape[0];
  const Size count = given.scores->shape[1];
  KernelWriter writer({});
  writer.line("const int row = blockIdx.x;");
  writer.line("follow();");
  const Index row = Index::variable("row", rows);
  const Index box = Index::variable("box", count);
  const Index sample = row / (rows / given.boxes->shape[0]);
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
  const std::string overlap = given.most_overlap ? writer.at(given.most_overlap, {}).text() : "0";
  const int threads = count.high() <= 256 ? 256 : 1024;
  writer.line(fmt::format("suppress<{}>({}, {}, {}, a.out + {}, ranked, is_candidate, box_of);",
                          threads, marked(count), marked(given.most), overlap,
                          writer.value(row * given.most).text()));
  return declare(writer, DType::Int32, {.blocks = rows, .threads = threads, .label = "suppression"},
                 {"suppression.cuh"});
}

}  // namespace

ArrayPtr suppress_overlaps(const Suppression& given) {
  Arrays sources{given.boxes, given.scores, given.order, given.most_overlap, given.least_score};
  std::erase(sources, nullptr);
  return written_by(DType::Int32, {given.scores->shape[0], given.most}, sources,
                    [given] { return draft_suppression(given); });
}

}  // namespace hone::compiler
