#include <fmt/ranges.h>

#include <algorithm>

#include "hone/compiler/generate.hpp"
#include "hone/compiler/product.hpp"
#include "hone/compiler/views.hpp"

namespace hone::compiler {
namespace {

std::string window_type(const Window& window) {
  return fmt::format("Window<{}, {}, {}, {}>", fmt::join(window.size, ", "),
                     fmt::join(window.strides, ", "), window.pads[0], window.pads[1]);
}

std::string extent(const Shape& shape) {
  return fmt::format("{{{}, {}}}", marked(shape.end()[-2]), marked(shape.back()));
}

void write_lambdas(Code& code, const Array& array) {
  const Product& product = *array.product;
  const ArrayPtr& image = product.operands[0];
  code.lambda("pixel", "int sample, int y, int x", [&] {
    std::vector<std::string> channels(4, "0");
    for (int64_t c = 0; c < image->shape[1]; ++c) {
      channels[c] = code.at(image, {Index::variable("sample", image->shape[0]), c,
                                    Index::variable("y", image->shape[2]),
                                    Index::variable("x", image->shape[3])})
                        .text();
    }
    return fmt::format("Pack<u32, 2>{{narrow_pair({0}(), {1}, {2}), narrow_pair({0}(), {3}, {4})}}",
                       type_name(image->type), channels[0], channels[1], channels[2], channels[3]);
  });
  code.lambda("bias", "int channel", [&] {
    return product.bias ? code.at(product.bias, {Index::variable("channel", array.shape[1])}).text()
                        : "0.F";
  });
  code.lambda("activate", "float x", [&] {
    return product.activate ? product.activate({Scalar("x", DType::Float32)}).text() : "x";
  });
  code.lambda("gain", "int channel", [&] {
    return gain(code, product, Index::variable("channel", array.shape[1])).text();
  });
}

Draft draft_tiled(const ArrayPtr& array, int64_t rows, int64_t columns, int64_t most_blocks) {
  const Product& product = *array->product;
  const Stem& stem = product.stem.value();
  const Window pool = stem.pool.value_or(Window{{1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}});
  const int64_t channels = array->shape[1];
  const int64_t groups = ceil_div(channels, 32);
  const int64_t warps = 4 / groups * groups;
  const int64_t tiles =
      array->shape[0] * ceil_div(array->shape[2], rows) * ceil_div(array->shape[3], columns);
  const int64_t blocks = std::min(tiles, most_blocks);

  Code code({});
  write_lambdas(code, *array);
  const Strided weights = as_strided(product.operands[1]).value();
  code.line(
      fmt::format("convolve_stem<{}, {}, {}, {}, {}, {}>({} + {}, a.out, {}, {}, {}, {}, {}, "
                  "pixel, bias, activate, gain);",
                  window_type(stem.filter), window_type(pool), rows, columns, channels, warps,
                  code.pointer(weights.base), weights.offset, extent(product.operands[0]->shape),
                  extent(stem.filter.output), extent(array->shape), marked(tiles), marked(blocks)));
  // As stem.cuh lays it out: the sums before pooling, and the patch of the image that they need.
  const auto needed = [](const Window& window, const Shape& results) {
    return Shape{(results[0] - 1) * window.strides[0] + window.size[0],
                 (results[1] - 1) * window.strides[1] + window.size[1]};
  };
  const Shape sums = needed(pool, {rows, columns});
  const int64_t bytes = 32 * ceil_div(element_count(sums), 16) * (channels + 8) +
                        8 * element_count(needed(stem.filter, sums));
  return declare(code, array->type,
                 {.blocks = blocks,
                  .threads = static_cast<int>(32 * warps),
                  .shared_bytes = static_cast<size_t>(bytes),
                  .label = fmt::format("stem {}x{} in {} blocks", rows, columns, blocks)},
                 {"stem.cuh", 3});
}

}  // namespace

std::vector<Draft> draft_stem(const ArrayPtr& array, bool all) {
  const auto& pool = array->product->stem->pool;
  const bool halves = pool && element_count(pool->strides) > 1;
  // 7 results of a pool of 3 need 15 sums, and 15 x 15 nearly fill their strips of 16.
  const std::vector<Shape> tiles =
      halves ? std::vector<Shape>{{7, 7}, {4, 7}} : std::vector<Shape>{{8, 16}, {16, 16}};
  std::vector<Draft> drafts;
  for (const Shape& tile : tiles) {
    for (const int64_t most_blocks : {1584, 396}) {
      Draft next = draft_tiled(array, tile[0], tile[1], most_blocks);
      if (drafts.empty() || drafts.back().kernel.label != next.kernel.label)
        drafts.push_back(std::move(next));
      if (!all) return drafts;
    }
  }
  return drafts;
}

}  // namespace hone::compiler
