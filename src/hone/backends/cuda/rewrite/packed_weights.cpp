#include <algorithm>
#include <cmath>
#include <utility>

#include "hone/backends/cuda/ir/matvec.hpp"
#include "hone/backends/cuda/rewrite/steps.hpp"
#include "hone/base/convert.hpp"
#include "hone/base/parallel.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"

namespace hone::compiler {
namespace {

std::vector<int64_t> zero_points_of(const Node& dequantize) {
  const Tensor* given = dequantize.constant(2);
  return given != nullptr ? to_integers(cast(*given, DType::Int32)) : std::vector<int64_t>{0};
}

// None unless each offset is a block's scale times an integer of the weights' type.
std::vector<int64_t> zero_points_in(const Tensor& offsets, const Node& dequantize) {
  Shape shape = dequantize.constant(1)->shape();
  shape.push_back(1);
  if (offsets.shape() != shape || shape.size() != 3 || dequantize.input(2) != nullptr ||
      dequantize.constant(0)->type() != DType::Int8)
    return {};
  const std::vector<float> scales = to_floats(*dequantize.constant(1));
  std::vector<int64_t> zeros;
  for (const float offset : to_floats(offsets)) {
    const float ratio = offset == 0 ? 0 : offset / scales[zeros.size()];
    // Both may have been rounded to FP16.
    if (!(std::abs(ratio - std::round(ratio)) <= 0x1p-9F * std::abs(ratio)) || ratio < -128.4F ||
        ratio > 127.4F)
      return {};
    zeros.push_back(std::lround(ratio));
  }
  return zeros;
}

// The constants of a DequantizeLinear, whose axis `k_axis` a matmul sums over.
class NarrowWeights {
 public:
  static std::optional<NarrowWeights> of(const Value* weights) {
    size_t k_axis = 0;
    const Tensor* offsets = nullptr;
    const Node* node = weights->producer();
    for (; node != nullptr && node->is_any({"Cast", "Transpose"});
         node = node->input(0)->producer()) {
      if (!is_float(node->output()->type) || bit_width(node->output()->type) < 16)
        return std::nullopt;
      if (node->is("Transpose") && node->get("perm", Shape{1, 0})[0] == 1) k_axis ^= 1;
    }
    // MatMulNBits is expanded with its zero points subtracted apart, block by block.
    if (const Node* sub = node != nullptr && node->is("Reshape") && k_axis == 1
                              ? produced_by(node->input(0), "Sub")
                              : nullptr) {
      const Node* in_blocks = produced_by(sub->input(0), "Reshape");
      offsets = sub->constant(1);
      if (offsets == nullptr || in_blocks == nullptr ||
          in_blocks->input(0)->dims != node->output()->dims)
        return std::nullopt;
      node = in_blocks->input(0)->producer();
    }
    if (node == nullptr || !node->is("DequantizeLinear") ||
        !std::ranges::all_of(node->inputs(),
                             [](const Value* x) { return x == nullptr || x->constant; }) ||
        node->constant(0)->rank() != 2 || bit_width(node->constant(0)->type()) != 8)
      return std::nullopt;
    const auto zeros = offsets != nullptr ? zero_points_in(*offsets, *node) : zero_points_of(*node);
    if (zeros.empty()) return std::nullopt;
    NarrowWeights found(*node, k_axis, zeros);
    return found.is_regular(*node) ? std::optional(found) : std::nullopt;
  }

  int64_t depth() const { return values_.shape()[k_axis_]; }
  const WeightEncoding& encoding() const { return encoding_; }

  int64_t columns() const { return values_.shape()[1 - k_axis_]; }

  // As Encoding in matvec.cuh reads them: [N / 8, chunks * 8 columns * 16 words].
  Tensor words() const {
    const int64_t in_word = encoding_.piece() / 4;
    const int64_t chunks = ceil_div(depth(), 16 * in_word);
    Tensor packed(DType::UInt32, {ceil_div(columns(), 8), chunks * 8 * 16});
    const std::span<uint32_t> words = packed.writable<uint32_t>();
    std::ranges::fill(words, 0);
    const std::span<const uint8_t> bytes = values_.values<uint8_t>();
    const int64_t along_k = k_axis_ == 0 ? columns() : 1;
    const int64_t along_n = k_axis_ == 0 ? 1 : depth();
    constexpr int64_t kTogether = 64;  // columns, so that either layout is read in whole lines
    parallel_for(ceil_div(columns(), kTogether), [&](size_t task) {
      const int64_t first = static_cast<int64_t>(task) * kTogether;
      for (int64_t w = 0; w < depth() / in_word; ++w) {
        for (int64_t n = first; n < std::min(first + kTogether, columns()); ++n) {
          uint32_t& word = words[((n / 8 * chunks + w / 16) * 8 + n % 8) * 16 + w % 16];
          for (int64_t i = 0; i < in_word; ++i) {
            const uint32_t value =
                static_cast<uint8_t>(bytes[(w * in_word + i) * along_k + n * along_n] + raise_);
            word |= value << (in_word == 8 ? i % 2 * 16 + i / 2 % 2 * 8 + i / 4 * 4 : 8 * i);
          }
        }
      }
    });
    return packed;
  }

  // As [N / 8, blocks * 8 columns].
  Tensor blocks() const {
    const int64_t count = ceil_div(depth(), encoding_.block);
    const Tensor halves = cast(scales_, DType::Float16);
    const std::span<const uint16_t> scales = halves.values<uint16_t>();
    const bool has_zeros = !std::ranges::equal(zeros_, std::vector(zeros_.size(), zeros_[0]));
    const Shape shape{ceil_div(columns(), 8), count * 8};
    std::vector<int64_t> all(element_count(shape));
    for (int64_t n = 0; n < columns(); ++n) {
      for (int64_t block = 0; block < count; ++block) {
        const size_t i = (k_axis_ == 0 ? block * columns() + n : n * count + block) % scales.size();
        all[(n / 8 * count + block) * 8 + n % 8] =
            scales[i] + (has_zeros ? (zeros_[i] + raise_) << 16 : 0);
      }
    }
    return cast(Tensor::integers(shape, all), has_zeros ? DType::UInt32 : DType::UInt16);
  }

 private:
  NarrowWeights(const Node& node, size_t k_axis, std::vector<int64_t> zeros)
      : values_(*node.constant(0)),
        scales_(*node.constant(1)),
        k_axis_(k_axis),
        zeros_(std::move(zeros)) {
    const bool is_signed = values_.type() == DType::Int8;
    const auto fits_4_bits = [&](uint8_t x) {
      return static_cast<uint8_t>(x + (is_signed ? 8 : 0)) < 16;
    };
    const auto block = node.get<int64_t>("block_size", 0);
    encoding_ = {values_.type() == DType::Float8E4M3 ? "Fp8" : "Int8", block > 0 ? block : depth()};
    raise_ = is_signed ? 128 : 0;
    if (encoding_.format == "Int8" && encoding_.block % 32 == 0 &&
        std::ranges::all_of(values_.values<uint8_t>(), fits_4_bits) &&
        std::ranges::all_of(zeros_,
                            [&](int64_t x) { return fits_4_bits(static_cast<uint8_t>(x)); })) {
      encoding_.format = "Int4";
      raise_ = is_signed ? 8 : 0;
    }
    encoding_.zero = zeros_[0] + raise_;
  }

  // Its blocks run along K, and FP16 holds its scales.
  bool is_regular(const Node& node) const {
    const bool along_k = std::cmp_equal((node.get<int64_t>("axis", 1) + 2) % 2, k_axis_);
    const bool in_blocks = node.get<int64_t>("block_size", 0) > 0;
    const auto fits = [](float x) {
      return x == 0 || (std::abs(x) >= 0x1p-14F && std::abs(x) < 0x1p15F);
    };
    const DType type = values_.type();
    return (scales_.size() == 1 || along_k == in_blocks) &&
           encoding_.block % encoding_.piece() == 0 &&
           (type == DType::Int8 || type == DType::UInt8 || type == DType::Float8E4M3) &&
           (scales_.type() == DType::Float16 || std::ranges::all_of(to_floats(scales_), fits));
  }

  Tensor values_, scales_;
  size_t k_axis_;
  std::vector<int64_t> zeros_;
  WeightEncoding encoding_;
  int64_t raise_ = 0;  // what makes the values unsigned
};

}  // namespace

bool pack_weights(Model& model, int64_t rows) {
  return rewrite(model, [&](Node& node) {
    if (!node.is("MatMul") || node.input(0)->type != DType::Float16 ||
        produced_by(node.input(0), "DequantizeLinear") != nullptr)
      return false;
    const auto weights = NarrowWeights::of(node.input(1));
    if (!weights || !suits_matvec(rows, weights->depth(), weights->encoding().piece()))
      return false;
    const Cursor at = Cursor::before(node);
    const auto& [format, block, zero] = weights->encoding();
    node.op = kPackedMatMul;
    node.attributes = {
        {"format", format}, {"block", block}, {"zero", zero}, {"columns", weights->columns()}};
    node.set_input(1, at.constant(node.name() + "/packed", weights->words()));
    node.set_input(2, at.constant(node.name() + "/blocks", weights->blocks()));
    return true;
  });
}

}  // namespace hone::compiler
