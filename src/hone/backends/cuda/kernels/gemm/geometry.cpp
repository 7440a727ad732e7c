#include "hone/backends/cuda/kernels/gemm/geometry.hpp"

#include <fmt/format.h>

#include <numeric>

#include "hone/backends/cuda/codegen/hopper.hpp"

namespace hone::compiler {
namespace {

int64_t size_of(DType type) { return bit_width(type) / 8; }

}  // namespace

Geometry::Geometry(const Array& array) {
  const Contraction& contraction = *array.contraction;
  const Call& call = contraction.call;
  const ArrayPtr& x = contraction.operands[0];
  const ArrayPtr& w = contraction.tiled_weights();
  const bool matrices = call.kind == Call::Kind::Matmul;
  work.columns = w->shape[matrices ? 2 : 0].pinned();
  rows = array.size() / work.columns;
  work.varies = !rows.constant();
  pitch = work.bytes = w->shape[1].pinned() * size_of(x->type);
  // cuBLASLt fuses only GELU's tanh form, and would need a second kernel for the exact one.
  work.has_libraries = is_uniform(array) && call.activation != Activation::Gelu &&
                       call.activation != Activation::Other;
  work.split = contraction.low_weights != nullptr;
  work.gated = contraction.up.has_value();
  work.result_size = size_of(array.type);
  work.residual_size = contraction.residual ? size_of(contraction.residual->type) : 0;
  work.heavy_activation = call.activation > Activation::LeakyRelu;
  image = output = {1, rows};
  if (matrices) {
    pitch = max_of(pitch, as_strided(x).value().strides[1] * size_of(x->type));
    return;
  }
  if (contraction.bands) {
    pitch = x->shape[1] * size_of(x->type);
    work.band_columns = contraction.bands->outputs;
    band_bytes = contraction.bands->inputs * size_of(x->type);
  }
  const Window& window = contraction.window;
  const size_t axes = window.size.size();
  for (size_t i = 0, to = 2 - axes; i < axes; ++i, ++to) {
    taps[to] = window.size[i], steps[to] = window.strides[i], gaps[to] = window.dilations[i];
    before[to] = window.pads[i], after[to] = window.pads[i + axes];
    windows |= taps[to] > 1 || steps[to] > 1 || !surely(before[to] + after[to] <= 0);
  }
  work.taps = element_count(taps);
  work.regular = suits_tma(window);
  for (size_t i = 0; i + 1 < contraction.parts.size(); ++i)
    work.part_bytes =
        std::gcd(work.part_bytes, contraction.parts[i]->shape[1].pinned() * size_of(x->type));
  if (!windows) return;
  image = {axes == 2 ? x->shape[2] : 1, x->shape.back()};
  output = {axes == 2 ? array.shape[2] : 1, array.shape.back()};
}

Sizes Geometry::numbers() const {
  Sizes all{rows, work.columns, work.bytes, pitch};
  for (const Sizes& pair : {image, output, Sizes(taps), Sizes(steps), Sizes(gaps), before})
    all.insert(all.end(), pair.begin(), pair.end());
  all.insert(all.end(), {work.band_columns, band_bytes});
  return all;
}

void write_lambdas(KernelWriter& writer, const Array& array, int64_t columns) {
  const Contraction& contraction = *array.contraction;
  writer.lambda("describe", "int column", [&] {
    const auto of = [&](const ArrayPtr& x) {
      return x ? writer.at(x, {Index::variable("column", columns) % x->size()}).text() : "0";
    };
    const UpProjection up = contraction.up.value_or(UpProjection());
    return fmt::format("Channel{{{}, {}, {}, {}, {}}}", of(contraction.scale), of(contraction.bias),
                       of(contraction.output_scale), up.scale ? of(up.scale) : "1", of(up.bias));
  });
  // One number for all is loaded once, outside.
  const auto once = [&](const ArrayPtr& x, const char* otherwise) {
    return x && x->size() == 1 ? writer.at(x, {0}) : Scalar(otherwise, DType::Float32);
  };
  const Terms terms{.scale = {"c.scale", DType::Float32},
                    .bias = {"c.bias", DType::Float32},
                    .residual = {"residual", DType::Float32},
                    .residual_scale = once(contraction.residual_scale, "1")};
  const Scalar output_scale = once(contraction.output_scale, "c.gain");
  writer.lambda("finish", "float sum, Channel c, float residual", [&] {
    const Scalar result = finish(writer, contraction, terms, {"sum", DType::Float32});
    return (contraction.output_scale ? result * output_scale : result).text();
  });
}

std::string results_of(KernelWriter& writer, const Contraction& contraction, const Geometry& g) {
  const char* const no_residual = contraction.up ? "static_cast<const Gated*>(nullptr)"
                                                 : "static_cast<const NoResidual*>(nullptr)";
  return fmt::format("{}, a.out, {}",
                     contraction.residual ? address(writer, contraction.residual) : no_residual,
                     braced(g.numbers()));
}

void add_weight_maps(KernelWriter& writer, const Contraction& contraction, const Geometry& g,
                     int64_t span, int64_t columns, int64_t run, Kernel& kernel) {
  const int64_t bytes = g.work.taps * g.work.bytes;
  for (const ArrayPtr& plane :
       {contraction.tiled_weights(),
        contraction.up ? contraction.up->weights : contraction.low_weights}) {
    if (!plane) continue;
    TensorMap& map = kernel.maps.emplace_back(map_of(writer, plane, span, columns));
    map.sizes = {bytes, g.work.columns};
    map.strides = {bytes};
    if (run == 0) continue;
    // A thread's two columns, the four threads, the tiles of 8 that they fill, and groups of those.
    map.sizes = {bytes, 2, 4, run / 2, g.work.columns / (4 * run)};
    map.strides = {bytes, run * bytes, 2 * bytes, 4 * run * bytes};
    map.rows = {2, 4, run / 2, columns / (4 * run)};
  }
}

std::string add_image_maps(KernelWriter& writer, const Contraction& contraction, const Geometry& g,
                           const TensorMap& box, Kernel& kernel) {
  const size_t first = kernel.maps.size();
  Sizes starts{0};
  for (const ArrayPtr& part :
       contraction.parts.empty() ? Arrays{contraction.operands[0]} : contraction.parts) {
    const bool whole = contraction.parts.empty();
    const Size bytes =
        whole && !contraction.bands ? g.work.bytes : part->shape[1] * size_of(part->type);
    const Size pitch =
        whole ? g.pitch : pixel_pitch(as_strided(part).value(), part).value() * size_of(part->type);
    const TensorMap place = map_of(writer, part, box.span, box.rows[0]);
    TensorMap& map = kernel.maps.emplace_back(box);
    map.read = place.read;
    map.offset = place.offset;
    map.sizes = {bytes, g.rows};
    map.strides = {pitch};
    if (g.windows) {
      map.sizes = {bytes, g.image[1], g.image[0], part->shape[0]};
      map.strides = {pitch, pitch * g.image[1], pitch * element_count(g.image)};
    }
    starts.push_back(starts.back() + bytes);
  }
  starts.pop_back();
  return fmt::format("Image<{}>{{a.maps + {}, {}}}", starts.size(), first, braced(starts));
}

}  // namespace hone::compiler
