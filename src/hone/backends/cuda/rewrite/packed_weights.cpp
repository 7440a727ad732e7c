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

// The constants of a DequantizeLinear, whose axis `k_axis` a matmul sums over.
class NarrowWeights {
 public:
  static std::optional<NarrowWeights> of(const Value* weights) {
    size_t k_axis = 0;
    const Node* node = weights->producer();
    for (; node != nullptr && node->is_any({"Cast", "Transpose"});
         node = node->input(0)->producer()) {
      if (!is_float(node->output()->type) || bit_width(node->output()->type) < 16)
        return std::nullopt;
      if (node->is("Transpose") && node->get("perm", Shape{1, 0})[0] == 1) k_axis ^= 1;
    }
    if (node == nullptr || !node->is("DequantizeLinear") ||
        !std::ranges::all_of(node->inputs(),
                             [](const Value* x) { return x == nullptr || x->constant; }) ||
        node->constant(0)->rank() != 2 || bit_width(node->constant(0)->type()) != 8)
      return std::nullopt;
    NarrowWeights found(*node, k_axis);
    return found.is_regular(*node) ? std::optional(found) : std::nullopt;
  }

  int64_t depth() const { return values_.shape()[k_axis_]; }
  const WeightEncoding& encoding() const { return encoding_; }

  // As [N, words]. A word of 4-bit weights has the even ones in its low half.
  Tensor words() const {
    const int64_t in_word = encoding_.piece() / 4;
    Tensor packed(DType::UInt32, {columns(), depth() / in_word});
    const std::span<uint32_t> words = packed.writable<uint32_t>();
    const std::span<const uint8_t> bytes = values_.values<uint8_t>();
    const int64_t along_k = k_axis_ == 0 ? columns() : 1;
    const int64_t along_n = k_axis_ == 0 ? 1 : depth();
    constexpr int64_t kTogether = 64;  // columns, so that either layout is read in whole lines
    parallel_for(ceil_div(columns(), kTogether), [&](size_t task) {
      const int64_t first = static_cast<int64_t>(task) * kTogether;
      for (int64_t k = 0; k < depth(); k += in_word) {
        for (int64_t n = first; n < std::min(first + kTogether, columns()); ++n) {
          uint32_t word = 0;
          for (int64_t i = 0; i < in_word; ++i) {
            const uint32_t value =
                static_cast<uint8_t>(bytes[(k + i) * along_k + n * along_n] + raise_);
            word |= value << (in_word == 8 ? i / 2 * 4 + i % 2 * 16 : 8 * i);
          }
          words[(n * depth() + k) / in_word] = word;
        }
      }
    });
    return packed;
  }

  // As [N, blocks].
  Tensor blocks() const {
    const int64_t count = ceil_div(depth(), encoding_.block);
    const Tensor halves = cast(scales_, DType::Float16);
    const std::span<const uint16_t> scales = halves.values<uint16_t>();
    const bool has_zeros = !std::ranges::equal(zeros_, std::vector(zeros_.size(), zeros_[0]));
    std::vector<int64_t> all;
    for (int64_t n = 0; n < columns(); ++n) {
      for (int64_t block = 0; block < count; ++block) {
        const size_t i = (k_axis_ == 0 ? block * columns() + n : n * count + block) % scales.size();
        constexpr int64_t kHalf1024 = 0x6400;
        all.push_back(scales[i] + (has_zeros ? (kHalf1024 + zeros_[i] + raise_) << 16 : 0));
      }
    }
    return cast(Tensor::integers({columns(), count}, all),
                has_zeros ? DType::UInt32 : DType::UInt16);
  }

 private:
  NarrowWeights(const Node& node, size_t k_axis)
      : values_(*node.constant(0)), scales_(*node.constant(1)), k_axis_(k_axis) {
    if (node.constant(2) != nullptr) zeros_ = to_integers(cast(*node.constant(2), DType::Int32));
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

  int64_t columns() const { return values_.shape()[1 - k_axis_]; }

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
  std::vector<int64_t> zeros_{0};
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
    node.attributes = {{"format", format}, {"block", block}, {"zero", zero}};
    node.set_input(1, at.constant(node.name() + "/packed", weights->words()));
    node.set_input(2, at.constant(node.name() + "/blocks", weights->blocks()));
    return true;
  });
}

}  // namespace hone::compiler
