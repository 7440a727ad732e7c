#include "hone/backends/cuda/kernels/selection/emit.hpp"

#include <fmt/format.h>

#include "hone/backends/cuda/codegen/generate.hpp"

namespace hone::compiler {

ArrayPtr compacted(const ArrayPtr& x) {
  const Size size = x->size();
  return written_by(DType::Int32, {size + 1}, {x}, [=] {
    KernelWriter writer({});
    writer.line("follow();");
    writer.lambda("is_kept", "int place", [&] {
      return (!equal(writer.at(x, {Index::variable("place", size)}), 0)).text();
    });
    writer.line(
        fmt::format("compact<{}>({}, a.out, is_kept);", ceil_div(size.high(), 1024), marked(size)));
    return declare(writer, DType::Int32, {.blocks = 1, .threads = 1024, .label = "compaction"},
                   {"compaction.cuh"});
  });
}

ArrayPtr ranked_positions(const ArrayPtr& values, const Size& k, const Precedes& precedes) {
  return written_by(DType::Int32, {values->shape[0], k}, {values}, [=] {
    const Size size = values->shape[1];
    const int threads = size.hint() <= 128 ? 32 : 128;
    KernelWriter writer({});
    writer.line("const int block = blockIdx.x;");
    writer.line("follow();");
    const Coordinates at = unflatten(Index::variable("block", values->size()), values->shape);
    const Scalar own = writer.at(values, at);
    const Scalar place = writer.value(at[1]);
    writer.lambda("leads", "int other", [&] {
      const Index other = Index::variable("other", size);
      return precedes(writer.at(values, {at[0], other}), own, writer.value(other), place).text();
    });
    writer.line(fmt::format("place_by_rank<{}>({}, {}, {}, a.out + {}, leads);", threads,
                            place.text(), marked(size), marked(k), writer.value(at[0] * k).text()));
    return declare(writer, DType::Int32,
                   {.blocks = values->size(), .threads = threads, .label = "ranking"},
                   {"ranking.cuh"});
  });
}

}  // namespace hone::compiler
