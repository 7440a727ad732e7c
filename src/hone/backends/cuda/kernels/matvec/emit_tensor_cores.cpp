#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/kernels/matvec/fused_matvec.hpp"

namespace hone::compiler {
namespace {

// A CTA's warps take its columns in eights, and `splits` of them share the K of each.
struct Division {
  int64_t warps, splits;
  bool prefetches = false;
  bool operator==(const Division&) const = default;
};

class Emitter {
 public:
  explicit Emitter(const FusedMatvec& fused)
      : fused_(fused), chunks_(ceil_div(fused.depth(), 4 * fused.first().encoding.piece())) {}

  // The most promising first: K is split until the GPU has warps enough, each with a few loads.
  std::vector<Division> divisions(const Target& target) const {
    int64_t splits = 1;
    while (splits < 16 && ceil_div(fused_.columns(), 8) * splits < 16 * target.sm_count &&
           chunks_ >= 6 * splits)
      splits *= 2;
    std::vector<Division> all;
    const auto add = [&](int64_t warps, int64_t parts) {
      const Division division{std::max(warps, parts), parts};
      if (parts >= 1 && parts <= chunks_ && division.warps <= 16 &&
          std::ranges::count(all, division) == 0)
        all.push_back(division);
    };
    const int64_t warps = fused_.depth() > 4096 ? 16 : (fused_.depth() > 1024 ? 8 : 4);
    add(warps, splits);
    add(warps, 2 * splits);
    add(warps, splits / 2);
    add(2 * warps, splits);
    add(warps / 2, splits);
    for (Division division : std::vector(all)) {
      division.prefetches = true;
      if (target.compute_capability >= 90 && chunks_ahead(division) > 0) all.push_back(division);
    }
    return all;
  }

  Draft draft(const Division& division) const {
    const int64_t threads = 32 * division.warps;
    KernelWriter writer({8, threads, 1, true});
    write_start(writer, division);
    fused_.write_rows(
        writer, threads, [] {},
        [&](const FusedMatvec::Piece& piece, const Scalar& value) {
          return fmt::format("if ({}) STORE_LANES(matvec.row({}) + {}, {});", piece.exists.text(),
                             piece.row, writer.value(piece.first).text(), value.text());
        });
    const int64_t pitch = 4 * chunks_ * fused_.first().encoding.piece() + 8;
    return fused_.finish(
        writer,
        {.blocks = ceil_div(fused_.columns(), 8 * division.warps / division.splits),
         .threads = static_cast<int>(threads),
         .shared_bytes = fused_.rows() * (2 * pitch + threads * fused_.count())},
        "matvec.cuh");
  }

 private:
  // The loads that a thread has under way for each matrix.
  int64_t slots(const Division& division) const {
    const int64_t share = ceil_div(chunks_, division.splits);
    const int64_t most = (fused_.count() > 1 && share > 6 ? 4 : 8) + (share == 9 ? 1 : 0);
    return ceil_div(share, ceil_div(share, most));
  }

  // As many as L2 keeps until they are read.
  int64_t chunks_ahead(const Division& division) const {
    constexpr int64_t kMostBytes = 24 << 20;
    const int64_t bytes_of_each = 64 * fused_.columns() * division.splits * fused_.count();
    return std::min(ceil_div(chunks_, division.splits) - slots(division),
                    division.prefetches ? kMostBytes / bytes_of_each : 0);
  }

  void write_start(KernelWriter& writer, const Division& division) const {
    const Matvec& first = fused_.first();
    const auto& [format, block, zero] = first.encoding;
    const std::string scale = type_name(first.scales ? first.scales->type : DType::UInt16);
    std::vector<std::string> matrices;
    for (const auto& matvec : fused_.all()) {
      const std::string values = address(writer, matvec->weights);
      matrices.push_back(fmt::format("{{{}, {}}}", values,
                                     matvec->scales ? address(writer, matvec->scales) : "nullptr"));
    }
    writer.line(fmt::format("const WeightMatrix<{}> matrices[] = {{{}}};", scale,
                            fmt::join(matrices, ", ")));
    writer.line(fmt::format(
        "Matvec<{}, Encoding<Format::{}, {}, {}>, {}, {}, {}, {}, {}, {}, {}, {}> matvec(matrices, "
        "{});",
        type_name(first.rows->type), format, block, zero, scale, fused_.count(), fused_.rows(),
        fused_.depth(), division.warps, division.splits, slots(division), chunks_ahead(division),
        fused_.columns()));
    writer.line("const int row = matvec.own_row(), column = matvec.own_column();");
  }

  FusedMatvec fused_;
  int64_t chunks_;  // of 64 bytes, in a column
};

}  // namespace

std::vector<OwnCandidate> tensor_core_matvecs(const FusedMatvec& fused, const Target& target) {
  const Emitter emitter(fused);
  std::vector<OwnCandidate> all;
  for (const Division& division : emitter.divisions(target)) {
    all.push_back({fmt::format("matvec, {} warps with K split in {}{}", division.warps,
                               division.splits, division.prefetches ? ", prefetching" : ""),
                   [=] { return emitter.draft(division); }});
  }
  return all;
}

}  // namespace hone::compiler
