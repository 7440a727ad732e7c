// Weights in blocks of 4 or 8 bits, each block with its own scale. They stay in those bits, behind
// a standard DequantizeLinear.

#include <utility>

#include "hone/base/convert.hpp"
#include "hone/passes/expand/builder.hpp"

namespace hone::expand {
namespace {

// A matrix whose rows are cut into blocks. Its unsigned values and zero points are packed into
// bytes from the low bits up, and each row of either starts a byte.
struct BlockMatrix {
  int64_t rows, blocks, block_size, bits;
  const Tensor* values;
  const Tensor* scales;
  /// Null for the middle of the range. They may also be floats.
  const Tensor* zero_points;

  int64_t zero_bytes() const { return (blocks * bits + 7) / 8; }

  bool is_consistent() const {
    if ((bits != 4 && bits != 8) || values == nullptr || scales == nullptr ||
        values->type() != DType::UInt8 || std::cmp_not_equal(scales->size(), rows * blocks) ||
        std::cmp_not_equal(8 * values->size(), scales->size() * block_size * bits))
      return false;
    if (zero_points == nullptr) return true;
    return is_float(zero_points->type())
               ? zero_points->size() == scales->size()
               : std::cmp_equal(zero_points->bytes().size(), rows * zero_bytes());
  }
};

// Flipping each value's top bit takes the middle of the range off it.
Tensor signed_values(const BlockMatrix& m) {
  Tensor result(m.bits == 4 ? DType::Int4 : DType::Int8, {m.rows, m.blocks * m.block_size});
  const std::span<uint8_t> bytes = result.writable<uint8_t>();
  const std::span<const uint8_t> stored = m.values->values<uint8_t>();
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = stored[i] ^ (m.bits == 4 ? 0x88 : 0x80);
  return result;
}

// What is then left of each block's zero point, times its scale.
Tensor offsets_of(const BlockMatrix& m) {
  std::vector<float> offsets = to_floats(*m.scales);
  const std::vector<float> stored = to_floats(*m.zero_points);
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    const int64_t bit = 8 * m.zero_bytes() * (i / m.blocks) + i % m.blocks * m.bits;
    const float zero = is_float(m.zero_points->type())
                           ? stored[i]
                           : static_cast<float>(static_cast<int>(stored[bit / 8]) >> bit % 8 &
                                                ((1 << m.bits) - 1));
    offsets[i] *= zero - static_cast<float>(1 << (m.bits - 1));
  }
  return cast(Tensor::floats({m.rows, m.blocks, 1}, offsets), m.scales->type());
}

// Zero points are subtracted apart, as TensorRT takes none in a DequantizeLinear.
Value* dequantize_blocks(const Builder& b, const BlockMatrix& m, int64_t columns) {
  Value* x = b("DequantizeLinear",
               {b.constant(signed_values(m)), b.constant(m.scales->reshaped({m.rows, m.blocks}))},
               {{"axis", int64_t{1}}, {"block_size", m.block_size}}, m.scales->type());
  if (m.zero_points != nullptr) {
    x = b("Sub", {b.reshape(x, {m.rows, m.blocks, m.block_size}), b.constant(offsets_of(m))});
    x = b.reshape(x, {m.rows, m.blocks * m.block_size});
  }
  return columns < m.blocks * m.block_size ? b.slice(x, 1, b.list({0}), b.list({columns})) : x;
}

Values matmul(const Builder& b) {
  const int64_t terms = b.integer("K");
  const int64_t block_size = b.integer("block_size");
  if (block_size <= 0 || b[4] != nullptr || (b[3] != nullptr && !b[3]->constant)) return {};
  const Node& node = b.node();
  const BlockMatrix m{b.integer("N"),   (terms + block_size - 1) / block_size,
                      block_size,       b.integer("bits", 4),
                      node.constant(1), node.constant(2),
                      node.constant(3)};
  if (!m.is_consistent()) return {};
  return {b.add(b("MatMul", {b[0], b.transpose(dequantize_blocks(b, m, terms), {1, 0})}), b[5])};
}

Values gather(const Builder& b) {
  const int64_t block_size = b.integer("block_size", 128);
  if (rank_of(b[0]) != 2 || b.integer("gather_axis") != 0 || b.integer("quantize_axis", 1) % 2 == 0)
    return {};
  if (b[0]->type == DType::Int4) {
    Value* table = b("DequantizeLinear", {b[0], b[2], b[3]},
                     {{"axis", int64_t{1}}, {"block_size", block_size}}, b[2]->type);
    return {b("Gather", {table, b[1]})};
  }
  const Node& node = b.node();
  const BlockMatrix m{fixed_size(b[0], 0).value_or(0),
                      fixed_size(b[2], 1).value_or(0),
                      block_size,
                      b.integer("bits", 4),
                      node.constant(0),
                      node.constant(2),
                      node.constant(3)};
  if (!m.is_consistent() || (b[3] != nullptr && !b[3]->constant)) return {};
  return {b("Gather", {dequantize_blocks(b, m, m.blocks * block_size), b[1]})};
}

}  // namespace

Rules block_rules() {
  return {
      {kMicrosoft,
       "MatMulNBits",
       matmul,
       3,
       6,
       {"K", "N", "accuracy_level", "bits", "block_size"},
       21},
      {kMicrosoft,
       "GatherBlockQuantized",
       gather,
       3,
       4,
       {"bits", "block_size", "gather_axis", "quantize_axis"},
       21},
  };
}

}  // namespace hone::expand
