#include "hone/backends/cuda/kernels/matvec/emit.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/codegen/generate.hpp"
#include "hone/backends/cuda/kernels/own_candidates.hpp"

namespace hone::compiler {
namespace {

// A CTA's warps take its columns in eights, and `splits` of them share the K of each.
struct Division {
  int64_t warps, splits;
  bool prefetches = false;
  bool operator==(const Division&) const = default;
};

// It lives within the array that it stores, and so must not own that.
class Emitter {
 public:
  Emitter(const ArrayPtr& result, const Arrays& matvecs)
      : result_(result),
        matvecs_(matvecs.begin(), matvecs.end()),
        first_(matvecs[0]->matvec),
        rows_(first_->rows->shape[0].pinned()),
        depth_(first_->rows->shape[1].pinned()),
        columns_(matvecs[0]->shape.back().pinned()),
        chunks_(ceil_div(depth_, 4 * first_->encoding.piece())) {}

  // The most promising first: K is split until the GPU has warps enough, each with a few loads.
  std::vector<Division> divisions(const Target& target) const {
    int64_t splits = 1;
    while (splits < 16 && ceil_div(columns_, 8) * splits < 16 * target.sm_count &&
           chunks_ >= 6 * splits)
      splits *= 2;
    std::vector<Division> all;
    const auto add = [&](int64_t warps, int64_t parts) {
      const Division division{std::max(warps, parts), parts};
      if (parts >= 1 && parts <= chunks_ && division.warps <= 16 &&
          std::ranges::count(all, division) == 0)
        all.push_back(division);
    };
    const int64_t warps = depth_ > 4096 ? 16 : (depth_ > 1024 ? 8 : 4);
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

  std::string kind() const {
    return fmt::format("matvec {} x {} by {} of {} {} in blocks of {}", rows_, depth_,
                       matvecs_.size(), columns_, first_->encoding.format, first_->encoding.block);
  }

  Size flops() const { return 2 * rows_ * depth_ * columns_ * std::ssize(matvecs_); }

  Draft draft(const Division& division) const {
    const ArrayPtr result = result_.lock();
    const int64_t threads = 32 * division.warps;
    KernelWriter writer({8, threads, 1, true});
    writer.line("constexpr int L = 8;");
    writer.line("const int member = threadIdx.x;");
    write_start(writer, division);
    const auto pieces = [&](const auto& visit) {
      for (int64_t row = 0; row < rows_; ++row) {
        for (int64_t round = 0; round < ceil_div(depth_ / 8, threads); ++round) {
          const auto [piece, exists] = writer.piece(round, depth_ / 8);
          visit(row, piece * 8, exists);
        }
      }
    };
    pieces([&](int64_t row, const Index& first, const Scalar&) {
      load_constants(writer, first_->rows, {row, first + writer.lane()});
    });
    writer.line("follow();");
    write_finish(writer, result);
    // What the epilogue reads is then in L1 by the time that it is needed.
    writer.line(fmt::format("float sums[{}] = {{}};", matvecs_.size()));
    writer.line("const float early = finish(sums);");
    std::vector<std::string> stores;
    pieces([&](int64_t row, const Index& first, const Scalar& exists) {
      const Scalar value = writer.at(first_->rows, {row, first + writer.lane()});
      stores.push_back(fmt::format("if ({}) STORE_LANES(matvec.row({}) + {}, {});", exists.text(),
                                   row, writer.value(first).text(), value.text()));
    });
    for (const std::string& line : stores) writer.line(line);
    writer.line("touch(early);");
    writer.line("matvec.run(sums);");
    writer.line("if (!matvec.finishes()) return;");
    const Scalar value = writer.name({"finish(sums)", computed_as(result->type)});
    if (result->guard_site) writer.trip_if(*result->guard_site, is_lost(*result, value));
    writer.line(fmt::format("store(a.out + {}, {});",
                            writer.value(result->offset(place_in(*result))).text(), value.text()));
    return declared(writer, result->type, division);
  }

 private:
  // The loads that a thread has under way for each matrix.
  int64_t slots(const Division& division) const {
    const int64_t share = ceil_div(chunks_, division.splits);
    const int64_t most = (matvecs_.size() > 1 && share > 6 ? 4 : 8) + (share == 9 ? 1 : 0);
    return ceil_div(share, ceil_div(share, most));
  }

  // As many as L2 keeps until they are read.
  int64_t chunks_ahead(const Division& division) const {
    constexpr int64_t kMostBytes = 24 << 20;
    const int64_t bytes_of_each = 64 * columns_ * division.splits * std::ssize(matvecs_);
    return std::min(ceil_div(chunks_, division.splits) - slots(division),
                    division.prefetches ? kMostBytes / bytes_of_each : 0);
  }

  Coordinates place_in(const Array& x) const {
    return unflatten(Index::variable("row", rows_) * columns_ + Index::variable("column", columns_),
                     x.shape);
  }

  void write_start(KernelWriter& writer, const Division& division) const {
    const auto& [format, block, zero] = first_->encoding;
    const std::string scale = type_name(first_->scales ? first_->scales->type : DType::UInt16);
    std::vector<std::string> matrices;
    for (const auto& array : matvecs_) {
      const Matvec& matvec = *array.lock()->matvec;
      const std::string values = address(writer, matvec.weights);
      matrices.push_back(fmt::format("{{{}, {}}}", values,
                                     matvec.scales ? address(writer, matvec.scales) : "nullptr"));
    }
    writer.line(fmt::format("const WeightMatrix<{}> matrices[] = {{{}}};", scale,
                            fmt::join(matrices, ", ")));
    writer.line(fmt::format(
        "Matvec<{}, Encoding<Format::{}, {}, {}>, {}, {}, {}, {}, {}, {}, {}, {}> matvec(matrices, "
        "{});",
        type_name(first_->rows->type), format, block, zero, scale, matrices.size(), rows_, depth_,
        division.warps, division.splits, slots(division), chunks_ahead(division), columns_));
    writer.line("const int row = matvec.own_row(), column = matvec.own_column();");
  }

  // Such as a norm's gains, which would else come from memory only after its reduction.
  static void load_constants(KernelWriter& writer, const ArrayPtr& x, const Coordinates& at) {
    if (x->fixed) {
      writer.at(x, at);
    } else if (!x->stored && (x->formula || x->reshapes)) {
      for (const ArrayPtr& source : x->sources)
        load_constants(writer, source, x->formula ? at : x->locate(at));
    }
  }

  void write_finish(KernelWriter& writer, const ArrayPtr& result) const {
    writer.lambda("finish", "const float* totals", 1, [&] {
      if (result->matvec) return std::string("totals[0]");
      for (size_t i = 0; i < matvecs_.size(); ++i)
        writer.substitute(matvecs_[i].lock(), {fmt::format("totals[{}]", i), DType::Float32});
      return as(result->element(writer, place_in(*result)), result->type).text();
    });
  }

  Draft declared(const KernelWriter& writer, DType type, const Division& division) const {
    const int64_t pitch = 4 * chunks_ * first_->encoding.piece() + 8;
    Draft draft =
        declare(writer, type,
                {.blocks = ceil_div(columns_, 8 * division.warps / division.splits),
                 .threads = static_cast<int>(32 * division.warps),
                 .shared_bytes = rows_ * (2 * pitch + 32 * division.warps * std::ssize(matvecs_)),
                 .label = "matvec"},
                {"matvec.cuh"});
    for (const ArrayPtr& read : draft.reads)
      draft.bytes_read += read->size() * (bit_width(read->type) / 8);
    return draft;
  }

  std::weak_ptr<Array> result_;
  std::vector<std::weak_ptr<Array>> matvecs_;
  std::shared_ptr<const Matvec> first_;
  int64_t rows_, depth_, columns_;
  int64_t chunks_;  // of 64 bytes, in a column
};

}  // namespace

void write_by_matvec(const ArrayPtr& result, const Arrays& matvecs, const Target& target) {
  const Emitter emitter(result, matvecs);
  const std::vector<Division> divisions = emitter.divisions(target);
  for (const ArrayPtr& matvec : matvecs) matvec->stored = false;
  result->stored = true;
  result->own_kernel = [=] { return emitter.draft(divisions[0]); };
  std::vector<OwnCandidate> others;
  for (const Division& division : std::span(divisions).subspan(1)) {
    others.push_back({fmt::format("matvec, {} warps with K split in {}{}", division.warps,
                                  division.splits, division.prefetches ? ", prefetching" : ""),
                      [=] { return emitter.draft(division); }});
  }
  offer_candidates(result, {emitter.kind(), matvecs[0]->type, emitter.flops(), others}, target);
}

}  // namespace hone::compiler
