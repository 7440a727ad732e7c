#include "hone/backends/cuda/kernels/decoding/emit.hpp"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "hone/backends/cuda/codegen/generate.hpp"

namespace hone::compiler {

ArrayPtr chosen_tokens(const ArrayPtr& logits, const ArrayPtr& settings, const ArrayPtr& draws) {
  const Size rows = logits->shape[0];
  const int64_t count = logits->shape[1].pinned();
  return written_by(DType::Int64, {rows}, {logits, settings, draws}, [=] {
    const int64_t lanes = std::gcd<int64_t>(count, 8);
    KernelWriter writer({});
    writer.line("const int row = blockIdx.x;");
    const Index row = Index::variable("row", rows);
    std::string choice;
    for (const int64_t i : {0, 1, 2}) choice += writer.at(settings, {i}).text() + ", ";
    choice += writer.at(draws, {row}).text();
    writer.line("follow();");
    writer.pack_lambda("logits_of", "int piece", DType::Float32, lanes, [&] {
      const Index token = Index::variable("piece", count / lanes) * lanes + writer.lane();
      return writer.at(logits, {row, token});
    });
    writer.line(fmt::format("const i64 token = choose_token<{}>({}, {{{}}}, logits_of);", lanes,
                            count / lanes, choice));
    writer.line("if (threadIdx.x == 0) a.out[row] = token;");
    return declare(writer, DType::Int64, {.blocks = rows, .threads = 1024, .label = "choice"},
                   {"choice.cuh"});
  });
}

ArrayPtr collected(const Arrays& parts) {
  constexpr int kThreads = 256;
  int64_t size = 0;
  for (const ArrayPtr& part : parts) size += part->size().pinned();
  ArrayPtr whole = written_by(parts[0]->type, {size}, parts, [=] {
    KernelWriter writer({});
    writer.line("follow();");
    int64_t start = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      const int64_t count = parts[i]->size().pinned();
      writer.lambda(fmt::format("part{}", i), "int place", [&] {
        return writer.at(parts[i], unflatten(Index::variable("place", count), parts[i]->shape))
            .text();
      });
      writer.line(
          fmt::format("for (int i = threadIdx.x; blockIdx.x == {0} && i < {1}; i += {2}) "
                      "store(a.out + {3} + i, part{0}(i));",
                      i, count, kThreads, std::exchange(start, start + count)));
    }
    return declare(writer, parts[0]->type,
                   {.blocks = std::ssize(parts), .threads = kThreads, .label = "collection"});
  });
  whole->recomputes = true;
  return whole;
}

}  // namespace hone::compiler
