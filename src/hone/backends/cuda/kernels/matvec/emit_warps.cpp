#include <fmt/ranges.h>

#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/kernels/matvec/fused_matvec.hpp"

namespace hone::compiler {
namespace {

// Of 8 weights, which take a register each.
constexpr int64_t kMostPiecesHeld = 12;

// The sum of attention's shares that the row is made of, if there is one.
ArrayPtr shares_in(const ArrayPtr& x) {
  if (x->stored) return nullptr;
  if (x->sums_shares) return x;
  for (const ArrayPtr& source : x->sources) {
    if (ArrayPtr sum = shares_in(source)) return sum;
  }
  return nullptr;
}

// The CTA computes `x` together, and from here on it is read from shared memory.
void stage(KernelWriter& writer, const ArrayPtr& x, int64_t threads) {
  const int64_t pieces = x->size().pinned() / 8;
  const std::string type = type_name(x->type);
  writer.pack_lambda("piece_at", "int piece", x->type, 8, [&] {
    const Index place = Index::variable("piece", pieces) * 8 + writer.lane();
    return writer.at(x, unflatten(place, x->shape));
  });
  writer.line(fmt::format("const {0}* const staged = stage_row<{0}, {1}, {2}>(piece_at);", type,
                          pieces, threads));
  writer.substitute(x, [shape = x->shape, real = computed_as(x->type)](KernelWriter& reader,
                                                                       const Coordinates& at) {
    return reader.load_from("staged", real, flatten(at, shape));
  });
}

Draft draft_warps(const FusedMatvec& fused, int64_t warps, int64_t columns) {
  KernelWriter writer({8, 32, 1, true});
  const std::string type = type_name(fused.first().rows->type);
  std::vector<std::string> matrices;
  for (const auto& matvec : fused.all()) matrices.push_back(address(writer, matvec->weights));
  writer.line(fmt::format("const {}* const matrices[] = {{{}}};", type, fmt::join(matrices, ", ")));
  writer.line(fmt::format("WarpMatvec<{}, {}, {}, {}, {}> matvec(matrices, {});", type,
                          fused.count(), fused.depth(), warps, columns, fused.columns()));
  writer.line("const int row = 0, column = matvec.own_column();");
  ArrayPtr sum = shares_in(fused.first().rows);
  if (sum && !surely(sum->size() == fused.depth())) sum = nullptr;
  fused.write_rows(
      writer, 32,
      [&] {
        if (sum) stage(writer, sum, 32 * warps);
      },
      [](const FusedMatvec::Piece& piece, const Scalar& value) {
        return fmt::format("matvec.add({}, {}, [&](int l) {{ return {}; }});", piece.round,
                           piece.exists.text(), value.text());
      });
  return fused.finish(writer,
                      {.blocks = ceil_div(fused.columns(), warps * columns),
                       .threads = static_cast<int>(32 * warps),
                       .shared_bytes = sum ? fused.depth() * (bit_width(sum->type) / 8) : 0},
                      "warp_matvec.cuh");
}

}  // namespace

std::vector<OwnCandidate> warp_matvecs(const FusedMatvec& fused, const Target& target) {
  const int64_t pieces = ceil_div(fused.depth(), 8 * 32);  // of a column, in a thread
  std::vector<OwnCandidate> all;
  if (fused.rows() > 1 || fused.first().scales || pieces > kMostPieces) return all;
  for (const int64_t columns : {2, 4, 1}) {
    for (const int64_t warps : {4, 8}) {
      if (fused.count() * columns * pieces > kMostPiecesHeld ||
          fused.columns() > warps * columns * target.sm_count)
        continue;
      all.push_back({fmt::format("matvec, {} warps with {} columns each", warps, columns),
                     [=] { return draft_warps(fused, warps, columns); }});
    }
  }
  return all;
}

}  // namespace hone::compiler
