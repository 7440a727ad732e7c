#include "hone/backends/cuda/exec/size_table.hpp"

#include <fmt/format.h>

namespace hone::cuda {
namespace {

constexpr size_t kSlots = compiler::SizeSlots::kMost;

// The values travel as its arguments, so the host may be any number of runs ahead.
Kernel writer_of(const compiler::Sizes& sizes) {
  static const std::string source = fmt::format(
      "struct Arguments {{ int* out; u64 ahead[2]; int n[{0}]; }};\n"
      "KERNEL({0}) {{ a.out[threadIdx.x] = a.n[threadIdx.x]; }}",
      kSlots);
  Kernel kernel{.source = source,
                .buffers = {0},
                .numbers = sizes,
                .blocks = 1,
                .threads = kSlots,
                .label = "sizes",
                .name = "hone_sizes"};
  kernel.numbers.resize(kSlots);
  return kernel;
}

}  // namespace

SizeTable::SizeTable(EngineResources& resources)
    : memory_(resources.device->allocate(kSlots * sizeof(int32_t))),
      slots_{memory_.data()},
      writer_(resources.kernels.load(writer_of({}))) {}

void SizeTable::write(Point& point, cudaStream_t stream) const {
  const std::vector<void*> buffers{memory_.data()};
  writer_->bind(writer_of(slots_.sizes), {point, buffers}).run(stream);
}

}  // namespace hone::cuda
