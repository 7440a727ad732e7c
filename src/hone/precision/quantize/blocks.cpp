#include "hone/precision/quantize/blocks.hpp"

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/base/minifloat.hpp"
#include "hone/base/parallel.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"

namespace hone {
namespace {

// Smaller matrices save no time.
constexpr size_t kFewestWeights = 4096;

float round_to_int4(float x) { return std::clamp(round_to_int8(x), -8.0F, 7.0F); }

// A positive number that FP16 holds.
float as_scale(float x) { return std::max(from_fp16(to_fp16(x)), 0x1p-24F); }

// Some rows of a matrix, each with the weight that its errors count with.
struct Block {
  std::span<const float> row(size_t k) const { return values.subspan(k * columns, columns); }

  std::span<const float> values;
  std::span<const float> energies;
  size_t columns;
};

// INT4 has so few values that it pays to clip a column's peak, or to leave room above it. Each of
// several ranges gives the weights their values, and those the scale that fits them best.
void search_scales(const Block& block, const std::vector<float>& peaks, std::span<float> scales) {
  std::vector<float> best(block.columns);
  std::vector<float> steps(block.columns);
  for (int quarters = 22; quarters <= 40; ++quarters) {
    std::vector<float> cross(block.columns);
    std::vector<float> square(block.columns);
    for (size_t n = 0; n < block.columns; ++n)
      steps[n] = static_cast<float>(quarters) / 4 / std::max(peaks[n], 1e-30F);
    for (size_t k = 0; k < block.energies.size(); ++k) {
      const std::span<const float> row = block.row(k);
      const float energy = block.energies[k];
      for (size_t n = 0; n < block.columns; ++n) {
        const float value = round_to_int4(row[n] * steps[n]);
        cross[n] += energy * value * row[n];
        square[n] += energy * value * value;
      }
    }
    for (size_t n = 0; n < block.columns; ++n) {
      const float explained = square[n] > 0 ? cross[n] * cross[n] / square[n] : 0;
      if (explained > best[n]) best[n] = explained, scales[n] = as_scale(cross[n] / square[n]);
    }
  }
}

void choose_scales(const Block& block, DType type, std::span<float> scales) {
  std::vector<float> peaks(block.columns);
  for (size_t k = 0; k < block.energies.size(); ++k) {
    const std::span<const float> row = block.row(k);
    for (size_t n = 0; n < block.columns; ++n) peaks[n] = std::max(peaks[n], std::abs(row[n]));
  }
  const float largest = type == DType::Int4 ? 7 : (type == DType::Int8 ? 127 : kFp8Max);
  for (size_t n = 0; n < block.columns; ++n) scales[n] = as_scale(peaks[n] / largest);
  if (type == DType::Int4) search_scales(block, peaks, scales);
}

// Writes a byte for each weight, and returns the energies of the error and of the weights.
std::pair<double, double> encode(const Block& block, DType type, std::span<const float> scales,
                                 uint8_t* bytes) {
  double error = 0;
  double signal = 0;
  for (size_t k = 0; k < block.energies.size(); ++k) {
    const std::span<const float> row = block.row(k);
    for (size_t n = 0; n < block.columns; ++n, ++bytes) {
      const float exact = row[n] / scales[n];
      float value = type == DType::Int4 ? round_to_int4(exact) : round_to_int8(exact);
      *bytes =
          type == DType::Float8E4M3 ? to_fp8(exact) : static_cast<uint8_t>(static_cast<int>(value));
      if (type == DType::Float8E4M3) value = from_fp8(*bytes);
      const float gap = value * scales[n] - row[n];
      error += block.energies[k] * gap * gap;
      signal += block.energies[k] * row[n] * row[n];
    }
  }
  return {error, signal};
}

// A channel that was quiet in the samples may be loud later, so none counts for nothing.
std::vector<float> energies_of(const Node& matmul, const BlockOptions& options) {
  const auto depth = static_cast<size_t>(matmul.constant(1)->shape()[0]);
  const auto found = options.energies.find(matmul.input(0)->name());
  if (found == options.energies.end() || found->second.size() != depth)
    return std::vector(depth, 1.0F);
  std::vector<float> energies = found->second;
  std::vector<float> sorted = energies;
  std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
  const float usual = std::max(sorted[depth / 2], 1e-20F);
  for (float& energy : energies) energy = std::min(energy / usual, 1e8F) + 0.1F;
  return energies;
}

}  // namespace

std::vector<Node*> find_block_sites(const Model& model) {
  std::vector<Node*> sites = model.graph->all_nodes();
  std::erase_if(sites, [](const Node* node) {
    const Tensor* weights = node->is("MatMul") ? node->constant(1) : nullptr;
    return weights == nullptr || weights->type() != DType::Float32 || weights->rank() != 2 ||
           weights->size() < kFewestWeights ||
           !std::ranges::all_of(
               weights->values<float>(), [](float x) { return std::abs(x) < kFp16Max; });
  });
  return sites;
}

BlockWeights quantize_blocks(const Node& matmul, const BlockOptions& options) {
  const Tensor& weights = *matmul.constant(1);
  const std::vector<float> energies = energies_of(matmul, options);
  const auto columns = static_cast<size_t>(weights.shape()[1]);
  const auto size = static_cast<size_t>(options.block);
  const size_t blocks = (energies.size() + size - 1) / size;
  BlockWeights result{Tensor(options.type, weights.shape()),
                      Tensor(DType::Float32, {static_cast<int64_t>(blocks), weights.shape()[1]})};
  const std::span<float> scales = result.scales.writable<float>();
  std::vector<uint8_t> bytes(weights.size() + 1);
  std::vector<std::pair<double, double>> sums(blocks);
  parallel_for(blocks, [&](size_t i) {
    const size_t rows = std::min(size, energies.size() - i * size);
    const Block block{weights.values<float>().subspan(i * size * columns, rows * columns),
                      std::span(energies).subspan(i * size, rows), columns};
    const std::span<float> own = scales.subspan(i * columns, columns);
    choose_scales(block, options.type, own);
    sums[i] = encode(block, options.type, own, bytes.data() + i * size * columns);
  });
  const std::span<uint8_t> stored = result.quantized.writable<uint8_t>();
  for (size_t i = 0; i < stored.size(); ++i)
    stored[i] =
        options.type == DType::Int4 ? (bytes[2 * i] & 15) | bytes[2 * i + 1] << 4 : bytes[i];
  double signal = 1e-30;
  for (const auto& [error, own] : sums) result.noise += error, signal += own;
  result.noise /= signal;
  return result;
}

Reasons quantize_weights_in_blocks(Model& model, const BlockOptions& options, const Reasons& keep) {
  Reasons left;
  const auto quantize = [&](Node& node) {
    const BlockWeights weights = quantize_blocks(node, options);
    const Cursor at = Cursor::before(node);
    const std::string name = node.input(1)->name();
    node.set_input(1,
                   at.emit(name + "/dequantize", "DequantizeLinear",
                           {at.constant(name + "/" + to_string(options.type), weights.quantized),
                            at.constant(name + "/scale", weights.scales)},
                           {{"axis", int64_t{0}}, {"block_size", options.block}}, DType::Float32));
  };
  run_pass(model, {"quantize_weights_in_blocks", [&](Model&) {
                     for (Node* node : find_block_sites(model)) {
                       if (const auto kept = keep.find(node->name()); kept != keep.end()) {
                         left.insert(*kept);
                       } else {
                         quantize(*node);
                       }
                     }
                     return true;
                   }});
  return left;
}

}  // namespace hone
