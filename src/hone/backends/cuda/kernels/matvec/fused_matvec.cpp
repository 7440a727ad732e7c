#include "hone/backends/cuda/kernels/matvec/fused_matvec.hpp"

#include <fmt/format.h>

namespace hone::compiler {

FusedMatvec::FusedMatvec(const ArrayPtr& result, const Arrays& matvecs)
    : result_(result),
      sums_(matvecs.begin(), matvecs.end()),
      columns_(matvecs[0]->shape.back().pinned()) {
  for (const ArrayPtr& array : matvecs) matvecs_.push_back(array->matvec);
}

Coordinates FusedMatvec::place_in(const Array& x) const {
  return unflatten(Index::variable("row", rows()) * columns_ + Index::variable("column", columns_),
                   x.shape);
}

void FusedMatvec::write_rows(
    KernelWriter& writer, int64_t members, const std::function<void()>& before,
    const std::function<std::string(const Piece&, const Scalar&)>& take) const {
  writer.line("constexpr int L = 8;");
  writer.line(fmt::format("const int member = threadIdx.x % {};", members));
  std::vector<Piece> pieces;
  for (int64_t row = 0; row < rows(); ++row) {
    for (int64_t round = 0; round < ceil_div(depth() / 8, members); ++round) {
      const auto [place, exists] = writer.piece(round, depth() / 8);
      pieces.push_back({row, round, place * 8, exists});
      // Such as a norm's gains, which would else come from memory only after its reduction.
      writer.load_constants(first().rows, {row, place * 8 + writer.lane()});
    }
  }
  writer.line("follow();");
  const ArrayPtr result = result_.lock();
  writer.lambda("finish", "const float* totals", 1, [&] {
    if (result->matvec) return std::string("totals[0]");
    for (size_t i = 0; i < sums_.size(); ++i)
      writer.substitute(sums_[i].lock(), {fmt::format("totals[{}]", i), DType::Float32});
    return as(result->element(writer, place_in(*result)), result->type).text();
  });
  // What the epilogue reads is then in L1 by the time that it is needed.
  writer.line(fmt::format("float sums[{}] = {{}};", count()));
  writer.line("const float early = finish(sums);");
  before();
  std::vector<std::string> lines;
  for (const Piece& piece : pieces)
    lines.push_back(take(piece, writer.at(first().rows, {piece.row, piece.first + writer.lane()})));
  for (const std::string& line : lines) writer.line(line);
  writer.line("touch(early);");
}

Draft FusedMatvec::finish(KernelWriter& writer, const Kernel& kernel,
                          const std::string& header) const {
  const ArrayPtr result = result_.lock();
  writer.line("matvec.run(sums);");
  writer.line("if (!matvec.finishes()) return;");
  const Scalar value = writer.name({"finish(sums)", computed_as(result->type)});
  if (result->guard_site) writer.trip_if(*result->guard_site, is_lost(*result, value));
  writer.line(fmt::format("store(a.out + {}, {});",
                          writer.value(result->offset(place_in(*result))).text(), value.text()));
  Draft draft = declare(writer, result->type, kernel, {header});
  draft.kernel.label = "matvec";
  for (const ArrayPtr& read : draft.reads)
    draft.bytes_read += read->size() * (bit_width(read->type) / 8);
  return draft;
}

}  // namespace hone::compiler
