#include <fmt/ranges.h>

#include <algorithm>

#include <bit>
#include "hone/backends/cuda/codegen/hopper.hpp"
#include "hone/backends/cuda/kernels/families.hpp"

namespace hone::compiler {
namespace {

std::string window_type(const Window& window) {
  return fmt::format("Window<{}, {}, {}, {}>", fmt::join(window.size, ", "),
                     fmt::join(window.strides, ", "), window.pads[0].pinned(),
                     window.pads[1].pinned());
}

std::string extent(const Sizes& shape) {
  return fmt::format("{{int({}), int({})}}", marked(shape.end()[-2]), marked(shape.back()));
}

Coordinates place_in(const Sizes& shape, const Index& channel) {
  return {Index::variable("sample", shape[0]), channel, Index::variable("y", shape[2]),
          Index::variable("x", shape[3])};
}

// What both kernels share: their lambdas, and their first arguments.
class Writer {
 public:
  Writer(ArrayPtr array, ArrayPtr twin)
      : array_(std::move(array)), twin_(std::move(twin)), contraction_(*array_->contraction) {
    write_inputs();
    write_outputs();
  }

  std::string sizes() {
    const Strided weights = as_strided(contraction_.operands[1]).value();
    return fmt::format("{} + {}, {}, {}, {}", writer.pointer(weights.base), weights.offset.pinned(),
                       extent(contraction_.operands[0]->shape),
                       extent(contraction_.stem.value().filter.output), extent(array_->shape));
  }

  Draft finished(const Kernel& kernel, const char* header) const {
    return declare(writer, array_->type, kernel,
                   {header, 3, twin_ ? twin_->type : DType::Undefined});
  }

  KernelWriter writer{{}};

 private:
  void write_inputs() {
    const ArrayPtr& image = contraction_.operands[0];
    writer.lambda("pixel", "int sample, int y, int x", [&] {
      std::vector<std::string> channels(4, "0");
      for (int64_t c = 0; c < image->shape[1]; ++c)
        channels[c] = writer.at(image, place_in(image->shape, c)).text();
      return fmt::format(
          "Pack<u32, 2>{{narrow_pair({0}(), {1}, {2}), narrow_pair({0}(), {3}, {4})}}",
          type_name(image->type), channels[0], channels[1], channels[2], channels[3]);
    });
    writer.lambda("bias", "int channel", [&] {
      return contraction_.bias ? writer.at(contraction_.bias, {channel_}).text() : "0.F";
    });
    writer.lambda("activate", "float x", [&] {
      return contraction_.activate ? contraction_.activate({Scalar("x", DType::Float32)}).text()
                                   : "x";
    });
  }

  void write_outputs() {
    const Coordinates at = place_in(array_->shape, channel_);
    writer.lambda("gain", "int channel",
                  [&] { return output_scale(writer, contraction_, channel_).text(); });
    if (twin_) {
      writer.lambda("encode", "int sample, int y, int x, int channel, float result", [&] {
        writer.substitute(array_, Scalar("result", DType::Float32));
        return for_packing(twin_->element(writer, at), twin_->type).text();
      });
    }
    writer.lambda("put", "int sample, int y, int x, int channel, const auto& results", [&] {
      const std::string place = writer.name(writer.value(array_->offset(at))).text();
      if (twin_) {
        writer.line(
            fmt::format("store_pack<sizeof results / 2>(a.twin + {}, [&](int l) {{ return "
                        "encode(sample, y, x, channel + l, results[l]); }});",
                        place));
      }
      return fmt::format(
          "store_results(a.out + {}, results, [&](int l) {{ return gain(channel + l); }})", place);
    });
  }

  ArrayPtr array_, twin_;
  const Contraction& contraction_;
  Index channel_ = Index::variable("channel", array_->shape[1]);
};

Draft draft_tiled(const ArrayPtr& array, const ArrayPtr& twin, const Shape& tile,
                  int64_t most_blocks) {
  const Stem& stem = array->contraction->stem.value();
  const Window pool = stem.pool.value_or(Window{{1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}});
  const int64_t channels = array->shape[1].pinned();
  const int64_t groups = ceil_div(channels, 32);
  const int64_t warps = 4 / groups * groups;
  const Size tiles =
      array->shape[0] * ceil_div(array->shape[2], tile[0]) * ceil_div(array->shape[3], tile[1]);
  const Size blocks = min_of(tiles, most_blocks);

  Writer writer(array, twin);
  writer.writer.line(
      fmt::format("convolve_stem<{}, {}, {}, {}, {}>({}, {}, {}, pixel, bias, activate, put);",
                  window_type(stem.filter), window_type(pool), fmt::join(tile, ", "), channels,
                  warps, writer.sizes(), marked(tiles), marked(blocks)));
  // As stem.cuh lays it out: the sums before pooling, and the patch of the image that they need.
  const auto needed = [](const Window& window, const Shape& results) {
    return Shape{(results[0] - 1) * window.strides[0] + window.size[0],
                 (results[1] - 1) * window.strides[1] + window.size[1]};
  };
  const Shape sums = needed(pool, tile);
  const int64_t bytes = 32 * ceil_div(element_count(sums), 16) * (channels + 8) +
                        8 * element_count(needed(stem.filter, sums));
  return writer.finished(
      {.blocks = blocks, .threads = static_cast<int>(32 * warps), .shared_bytes = bytes},
      "stem.cuh");
}

Draft draft_strided(const ArrayPtr& array, const ArrayPtr& twin, int64_t rows, int64_t columns,
                    const Target& target) {
  const Stem& stem = array->contraction->stem.value();
  const Window& filter = stem.filter;
  const Size bands =
      array->shape[0] * ceil_div(array->shape[2], rows) * ceil_div(array->shape[3], columns);
  const int64_t sums = 8 * (columns / 4 + 1);

  Writer writer(array, twin);
  write_instruction(writer.writer, "multiply", array->contraction->call.type, sums,
                    Operands::Registers);
  writer.writer.line(fmt::format(
      "convolve_strided_stem<{}, {}, {}, {}, {}>({}, {}, multiply, pixel, bias, activate, put);",
      window_type(filter), window_type(stem.pool.value()), rows, columns, array->shape[1].pinned(),
      writer.sizes(), marked(bands)));
  // As stem_sm90.cuh lays it out: the ring, a line that its last windows reach into, and two rows
  // of sums.
  const int64_t bytes = 17 * 128 * 8 + 2 * sums * 144;
  return writer.finished({.blocks = min_of(bands, int64_t{3} * target.sm_count),
                          .threads = 128,
                          .shared_bytes = bytes},
                         "stem_sm90.cuh");
}

// The rung is the number of results in one channel, and the width of one sample's.
std::vector<Candidate> candidates(const Request& request, const Shape& rung) {
  const Stem& stem = request.contraction().stem.value();
  const auto& pool = stem.pool;
  const bool halves = pool && element_count(pool->strides) > 1;
  // 7 results of a pool of 3 need 15 sums, and 15 x 15 nearly fill their strips of 16.
  const std::vector<Shape> tiles =
      halves ? std::vector<Shape>{{7, 7}, {4, 7}} : std::vector<Shape>{{8, 16}, {16, 16}};
  std::vector<Candidate> all;
  for (const Shape& tile : tiles) {
    for (const int64_t per_sm : {12, 3}) {
      all.push_back(request.candidate(
          fmt::format("stem {}, {} CTAs for each SM", to_string(tile), per_sm), [=] {
            return draft_tiled(request.array, request.twin, tile, per_sm * request.target.sm_count);
          }));
      if (request.is_untuned()) return all;
    }
  }
  if (!request.target.has_tma_and_wgmma() || stem.filter.strides[1] != 2 ||
      request.array->shape[1] > 64 || !pool || pool->size != Shape{3, 3} ||
      pool->strides != Shape{2, 2})
    return all;
  // The width is cut into equal bands of up to 30 columns.
  const Shape widths = request.array->shape[3].constant()
                           ? Shape{ceil_div(rung[1], ceil_div(rung[1], 30))}
                           : Shape{15, 27};
  for (const int64_t columns : widths) {
    // Each band starts with a line that the one above has too, so tall ones win once they fill the
    // GPU.
    const bool many = rung[0] >= 28 * columns * request.target.sm_count;
    for (const int64_t rows : many ? Shape{4, 7, 14, 28} : Shape{1, 2, 4, 7}) {
      all.push_back(request.candidate(fmt::format("strided stem {}x{}", rows, columns), [=] {
        return draft_strided(request.array, request.twin, rows, columns, request.target);
      }));
    }
  }
  return all;
}

}  // namespace

std::optional<Problem> stem_problem(const Request& request) {
  const auto& stem = request.contraction().stem;
  if (!stem) return std::nullopt;
  const Sizes& shape = request.array->shape;
  const ArrayPtr& image = request.contraction().operands[0];
  const auto ladder = [varies = !shape[3].constant()](const Shape& values) {
    const auto results = static_cast<uint64_t>(std::clamp<int64_t>(values[0], 1 << 10, 1 << 19));
    return Shape{static_cast<int64_t>(std::bit_ceil(results)), varies ? 0 : values[1]};
  };
  return Problem{fmt::format("stem {} to {} {} {}", image->shape[1].text(), shape[1].text(),
                             window_type(stem->filter), stem->pool ? window_type(*stem->pool) : ""),
                 {shape[0] * shape[2] * shape[3], shape[3]},
                 ladder,
                 [request](const Shape& rung) { return candidates(request, rung); }};
}

}  // namespace hone::compiler
