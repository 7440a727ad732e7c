#include "hone/backends/cuda/codegen/hopper.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/ir/views.hpp"

namespace hone::compiler {

// No template can do this, as each register must be named.
void write_instruction(KernelWriter& writer, const std::string& name, DType type, int64_t columns,
                       Operands operands) {
  static const std::map<DType, const char*> suffixes = {{DType::Float16, "k16.f32.f16.f16"},
                                                        {DType::BFloat16, "k16.f32.bf16.bf16"},
                                                        {DType::Float32, "k8.f32.tf32.tf32"},
                                                        {DType::Int8, "k32.s32.s8.s8"},
                                                        {DType::Float8E4M3, "k32.f32.e4m3.e4m3"}};
  const bool whole = type == DType::Int8;
  const int64_t count = columns / 2;
  std::vector<std::string> places;
  std::vector<std::string> sums;
  for (int64_t i = 0; i < count; ++i) {
    places.push_back(fmt::format("%{}", i));
    sums.push_back(fmt::format(R"("+{}"(d[{}][{}]))", whole ? 'r' : 'f', i / 4, i % 4));
  }
  const bool shared = operands == Operands::Shared;
  const std::string first =
      shared ? fmt::format("%{}", count + 2)
             : fmt::format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5);
  // The signs of the operands, and which of those in shared memory are transposed.
  const char* options = !is_half(type) ? ", 1, 1"
                        : shared ? ", 1, 1, 0, 0"
                                 : (operands == Operands::Registers ? ", 1, 1, 0" : ", 1, 1, 1");
  writer.line(fmt::format("const auto {} = [](auto& d, const auto& x, u64 w, int add) {{", name));
  writer.line(fmt::format(
      R"(  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, p{}; }}")",
      count, columns, suffixes.at(type), fmt::join(places, ", "), first, count + 1,
      whole ? "" : options));
  writer.line(fmt::format(R"(      : {} : "r"(add), "l"(w), {});)", fmt::join(sums, ", "),
                          shared ? R"("l"(x))" : R"("r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]))"));
  writer.line("};");
}

TensorMap map_of(KernelWriter& writer, const ArrayPtr& x, int64_t span, int64_t rows) {
  const Strided strided = as_strided(x).value();
  writer.pointer(strided.base);
  const auto read = std::ranges::find(writer.reads(), strided.base) - writer.reads().begin();
  return {.read = static_cast<size_t>(read),
          .offset = strided.offset * bit_width(x->type) / 8,
          .span = span,
          .rows = {rows}};
}

}  // namespace hone::compiler
