#include "hone/backends/cuda/ir/program.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/kernels/text.hpp"
#include "hone/base/bytes.hpp"

namespace hone::compiler {
namespace {

// In tiles over the last two axes, so that a transposition stays in the cache.
template <typename T>
void gather(const T* source, T*& target, std::span<const int64_t> sizes, const int64_t* strides) {
  if (sizes.size() > 2) {
    for (int64_t i = 0; i < sizes[0]; ++i)
      gather(source + i * strides[0], target, sizes.subspan(1), strides + 1);
    return;
  }
  constexpr int64_t kTile = 32;
  const int64_t rows = sizes[0];
  const int64_t columns = sizes[1];
  for (int64_t first = 0; first < columns; first += kTile) {
    const int64_t end = std::min(first + kTile, columns);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = first; column < end; ++column)
        target[row * columns + column] = source[row * strides[0] + column * strides[1]];
    }
  }
  target += rows * columns;
}

template <typename T>
void gather(Weight weight, Tensor& result) {
  while (weight.sizes.size() < 2) {
    weight.sizes.push_back(1);
    weight.strides.push_back(0);
  }
  T* target = result.writable<T>().data();
  gather(weight.tensor.values<T>().data() + weight.offset, target, weight.sizes,
         weight.strides.data());
}

// [batch, channels, space...] with channels last is [1, batch * space, channels].
Operand as_rows(const Operand& x) {
  const int64_t channels = x.shape[1];
  const int64_t size = element_count(x.shape);
  return {x.buffer, x.offset, {1, size / channels, channels}, {size, channels, 1}, x.type};
}

}  // namespace

Tensor Weight::contents() const {
  if (sizes.empty()) return tensor;
  Tensor result(tensor.type(), sizes);
  switch (bit_width(tensor.type())) {
    case 8:
      gather<uint8_t>(*this, result);
      break;
    case 16:
      gather<uint16_t>(*this, result);
      break;
    case 32:
      gather<uint32_t>(*this, result);
      break;
    default:
      gather<uint64_t>(*this, result);
  }
  return result;
}

bool Kernel::takes(Point& point) const {
  return std::ranges::all_of(limits, [&](const Size& limit) { return limit.at(point) >= 0; });
}

std::optional<int32_t> SizeSlots::slot_of(const Size& size) {
  const auto found = std::ranges::find_if(sizes, [&](const Size& other) {
    return other.polynomial() == size.polynomial() && other.scale() == size.scale() &&
           other.offset() == size.offset();
  });
  const auto slot = static_cast<size_t>(found - sizes.begin());
  if (slot == kMost) return std::nullopt;
  if (slot == sizes.size()) sizes.push_back(size);
  return static_cast<int32_t>(slot);
}

std::string Kernel::arguments(std::span<void* const> addresses, Point& point,
                              std::span<const char> ahead, SizeSlots* table) const {
  std::string values;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const bool is_slot = table != nullptr && i < looked_up.size() && looked_up[i];
    const auto value =
        is_slot ? table->slot_of(numbers[i]) : static_cast<int32_t>(numbers[i].at(point));
    if (!value) return arguments(addresses, point, ahead);
    values += bytes_of(*value);
  }
  std::string bytes;
  for (const size_t buffer : buffers) bytes += bytes_of(addresses[buffer]);
  bytes.append(bytes_of(ahead.data())).append(bytes_of(ahead.size()));
  if (!looked_up.empty()) bytes += bytes_of(table != nullptr ? table->address : nullptr);
  bytes += values;
  bytes.resize(round_up(bytes.size(), sizeof(void*)));
  return bytes;
}

const std::map<std::string, std::string>& kernel_headers() {
  static const auto all = [] {
    std::map<std::string, std::string> texts;
    for (const auto& [name, text] : kKernelTexts) texts[name] = text;
    return texts;
  }();
  return all;
}

const std::string& gpu_primitives() { return kernel_headers().at("gpu.cuh"); }
const std::string& prelude() { return kernel_headers().at("common.cuh"); }

CustomTensors CustomWork::tensors(const std::vector<Operand>& operands, Point& point,
                                  std::span<void* const> addresses) {
  CustomTensors all;
  for (const Operand& x : operands) {
    all.push_back({x.type, shape_at(x.shape, point)});
    if (addresses.empty()) continue;
    all.back().data =
        static_cast<char*>(addresses[x.buffer]) + x.offset.at(point) * bit_width(x.type) / 8;
  }
  return all;
}

Shape Problem::rung_at(Point& point) const {
  return is_constant(extents) ? hints(extents) : ladder(shape_at(extents, point));
}

std::vector<size_t> Step::written() const {
  std::vector<size_t> all{writes};
  if (also_writes) all.push_back(*also_writes);
  for (size_t i = 1; custom && i < custom->outputs.size(); ++i)
    all.push_back(custom->outputs[i].buffer);
  return all;
}

Call Call::bare() const { return {kind, type, inputs, output, strides, dilations, pads, scale}; }

std::optional<Call> Call::as_matmul() const {
  if (kind == Kind::Matmul) return *this;
  const auto all = [](const Shape& values, int64_t wanted) {
    return std::ranges::count(values, wanted) == std::ssize(values);
  };
  if (kind != Kind::Convolution || !all(strides, 1) || !all(pads, 0)) return std::nullopt;
  const Operand& w = inputs[1];
  const int64_t channels = inputs[0].shape[1];
  if (w.shape[1] != channels || element_count(w.shape) != w.shape[0] * channels)
    return std::nullopt;
  Call matmul = *this;
  matmul.kind = Kind::Matmul;
  matmul.strides = matmul.dilations = matmul.pads = {};
  matmul.inputs = {as_rows(inputs[0]),
                   {w.buffer,
                    w.offset,
                    {1, channels, w.shape[0]},
                    {channels * w.shape[0], 1, channels},
                    w.type}};
  matmul.output = as_rows(output);
  for (auto* x : {&matmul.channel_scale, &matmul.bias, &matmul.residual, &matmul.residual_scale,
                  &matmul.output_scale}) {
    if (*x) *x = as_rows(**x);
  }
  return matmul;
}

std::vector<Operand*> Call::operands() {
  std::vector<Operand*> all;
  for (Operand& input : inputs) all.push_back(&input);
  for (auto* x : {&channel_scale, &bias, &residual, &residual_scale, &output_scale}) {
    if (*x) all.push_back(&**x);
  }
  all.push_back(&output);
  return all;
}

std::string Call::signature() const {
  std::string text = fmt::format(
      "{} {} {} {} {} {} bias={} residual={}{} activation={} {} {}", static_cast<int>(kind),
      to_string(type), strides, dilations, pads, scale, bias.has_value(), residual.has_value(),
      residual_last ? " last" : "", static_cast<int>(activation), low, high);
  for (const Operand& x : inputs)
    text += fmt::format(" {}{}+{}", x.shape, x.strides, x.offset % 128);
  if (!is_uniform()) {
    for (const auto* x : {&channel_scale, &residual, &residual_scale, &output_scale})
      text += *x ? fmt::format(" {}{}", to_string((*x)->type), (*x)->shape) : " -";
    text += " to " + to_string(output.type);
  }
  return text + fmt::format(" {}{}", output.shape, output.strides);
}

}  // namespace hone::compiler
