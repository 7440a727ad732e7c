#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "hone/backends/cuda/kernels/families.hpp"

namespace hone::compiler {
namespace {

// The first template arguments of multiply_gathered.
struct Tile {
  int64_t down, across, strips, bands;

  int64_t rows() const { return 16 * down * strips; }
  int64_t columns() const { return 16 * across * bands; }
  int64_t threads() const { return 32 * down * across; }
};

// The first serves programs that are not tuned.
constexpr Tile kTiles[] = {{2, 2, 2, 2}, {2, 4, 4, 2}, {4, 2, 2, 2},
                           {4, 1, 2, 2}, {4, 1, 2, 1}, {2, 2, 1, 1}};

// One of the two matrices, with its rows across K: those of the results for the left one, their
// columns for the right.
class Matrix {
 public:
  // Finds the widest pieces whose elements lie side by side, are aligned, and are all padding or
  // none.
  Matrix(const Contraction& contraction, bool left)
      : contraction_(contraction),
        gemm_(contraction.gemm.value()),
        locate_(left ? gemm_.left : gemm_.right),
        rows_(left ? gemm_.rows : gemm_.columns) {
    for (lanes_ = 128 / bit_width(contraction.call.type); lanes_ > 1; lanes_ /= 2) {
      for (const bool along_k : {true, false}) {
        along_k_ = along_k;
        if ((along_k ? gemm_.depth : rows_).alignment() % lanes_ != 0) continue;
        KernelWriter writer({lanes_});
        const Piece piece = locate(writer);
        if (((piece.first.varies() | piece.wanted.varies) & kByLane) == 0 &&
            piece.first.alignment() % lanes_ == 0)
          return;
      }
    }
    // Neighbouring threads then take neighbouring elements.
    KernelWriter writer({});
    along_k_ = std::ranges::none_of(locate(writer).first.terms(), [](const Index::Term& term) {
      return term.atom->key == "row" && surely(term.factor == 1);
    });
  }

  // Declares the lambda that finds a piece, and returns the type that holds a tile.
  std::string write(KernelWriter& writer, const std::string& name, int64_t rows,
                    int64_t threads) const {
    writer.lambda(name, "int batch, int row, int k", lanes_, [&] {
      const Piece piece = locate(writer);
      return fmt::format("{} ? {} + {} : nullptr", piece.wanted.text(), writer.pointer(piece.base),
                         writer.value(piece.first).text());
    });
    return fmt::format("Gathered<u{}, {}, {}, {}, {}>", bit_width(contraction_.call.type), rows,
                       lanes_, along_k_, threads);
  }

 private:
  struct Piece {
    ArrayPtr base;
    Index first;
    Scalar wanted;
  };

  Piece locate(KernelWriter& writer) const {
    const auto along = [&](const char* name, const Size& size, bool has_lanes) {
      return has_lanes ? Index::variable(name, size / lanes_) * lanes_ + writer.lane()
                       : Index::variable(name, size);
    };
    const Access access =
        locate_(writer, contraction_, Index::variable("batch", gemm_.batches),
                along("row", rows_, !along_k_), along("k", gemm_.depth, along_k_));
    const Strided strided = as_strided(access.array).value();
    Index position = strided.offset;
    for (size_t axis = 0; axis < access.at.size(); ++axis)
      position = position + access.at[axis] * strided.strides[axis];
    return {strided.base, position.joined() - writer.lane(), access.wanted};
  }

  const Contraction& contraction_;
  const GemmView& gemm_;
  const GemmView::Locate& locate_;
  Size rows_;
  int64_t lanes_ = 1;
  bool along_k_ = true;
};

Draft draft_gathered(const ArrayPtr& array, const Tile& tile, bool tf32) {
  const Contraction& contraction = *array->contraction;
  const GemmView& gemm = contraction.gemm.value();
  KernelWriter writer({});
  const std::string left =
      Matrix(contraction, true).write(writer, "left", tile.rows(), tile.threads());
  const std::string right =
      Matrix(contraction, false).write(writer, "right", tile.columns(), tile.threads());
  const int64_t lanes = std::gcd<int64_t>(128 / bit_width(array->type), gemm.columns.alignment());
  writer.lambda("put", "int batch, int row, int piece, const auto& sums", lanes, [&] {
    const auto place = [&](const Index& lane) {
      return gemm.place(Index::variable("batch", gemm.batches), Index::variable("row", gemm.rows),
                        Index::variable("piece", gemm.columns / lanes) * lanes + lane);
    };
    const Scalar result =
        finish(writer, contraction, place(writer.lane()), {"sums[l]", DType::Float32, kByLane});
    const std::string offset = writer.value(array->offset(place(0))).text();
    return fmt::format("STORE_LANES(a.out + {}, {})", offset, result.text());
  });
  writer.line(fmt::format(
      "multiply_gathered<{}, {}, {}, {}, {}, {}, {}, {}, {}>({}, {}, {}, left, right, put);",
      tile.down, tile.across, tile.strips, tile.bands, type_name(contraction.call.type),
      contraction.call.type == DType::Float32 && !tf32, left, right, lanes, marked(gemm.rows),
      marked(gemm.columns), marked(gemm.depth)));
  // Two stages, whose memory then holds 16 rows of sums for each warp.
  const int64_t bytes =
      std::max(160 * (tile.rows() + tile.columns()), 2 * tile.threads() * (16 * tile.bands + 8));
  return declare(writer, array->type,
                 {.blocks = gemm.batches * ceil_div(gemm.rows, tile.rows()) *
                            ceil_div(gemm.columns, tile.columns()),
                  .threads = static_cast<int>(tile.threads()),
                  .shared_bytes = bytes},
                 {"gather.cuh"});
}

// The tiles for batches, rows and columns, those first that take an SM least long: it multiplies
// the whole of each tile, and loads its two edges.
std::vector<Tile> ranked_tiles(const Shape& rung, const Target& target) {
  std::vector<Tile> tiles(std::begin(kTiles), std::end(kTiles));
  std::ranges::stable_sort(tiles, {}, [&](const Tile& tile) {
    const int64_t blocks =
        rung[0] * ceil_div(rung[1], tile.rows()) * ceil_div(rung[2], tile.columns());
    return ceil_div(blocks, target.sm_count) *
           (tile.rows() * tile.columns() + 64 * (tile.rows() + tile.columns()));
  });
  tiles.resize(target.effort == 3 ? tiles.size() : target.effort);
  return tiles;
}

}  // namespace

std::optional<Problem> gather_problem(const Request& request) {
  const Contraction& contraction = request.contraction();
  const DType type = request.array->type;
  if (!contraction.gemm || !is_uniform(*request.array) ||
      (type != DType::Float32 && !is_half(type)))
    return std::nullopt;
  const GemmView& gemm = *contraction.gemm;
  for (const Size& size : {gemm.batches, gemm.rows, gemm.columns, gemm.depth}) {
    if (size >= 1 << 30) return std::nullopt;
  }

  const Window& window = contraction.window;
  const Sizes extents{gemm.batches, gemm.rows, gemm.columns, gemm.depth};
  const auto ladder = [=](Shape values) {
    // The rows get the fine ladder if they alone vary; else all go up by factors of 4.
    if (is_constant({extents[0], extents[2], extents[3]})) {
      const int64_t row = values[0] * values[2];
      values[1] = rung_of_rows(values[1], most_rows(2 * row * values[3], 4 * (row + values[3])));
      return values;
    }
    for (size_t i = 0; i < values.size(); ++i) {
      int64_t rung = i == 0 ? 1 : 16;
      while (rung < std::min<int64_t>(values[i], i == 0 ? 64 : 1024)) rung *= 4;
      if (!extents[i].constant()) values[i] = rung;
    }
    return values;
  };
  // The libraries are hard to beat where they have a kernel of their own for the layer.
  const bool reserve = request.has_call && (contraction.groups == 1 || request.target.effort < 2 ||
                                            request.is_untuned());
  const auto candidates = [=](const Shape& rung) {
    std::vector<Candidate> all;
    for (const Tile& tile :
         request.is_untuned() ? std::vector{kTiles[0]} : ranked_tiles(rung, request.target)) {
      all.push_back(request.candidate(
          fmt::format("gathered {}x{}", tile.rows(), tile.columns()),
          [array = request.array, tile, tf32 = request.target.tf32] {
            return draft_gathered(array, tile, tf32);
          },
          reserve));
    }
    return all;
  };
  return Problem{fmt::format("gather {} {} {} {}", static_cast<int>(contraction.call.kind),
                             window.size, window.strides, window.dilations),
                 extents, ladder, candidates};
}

}  // namespace hone::compiler
