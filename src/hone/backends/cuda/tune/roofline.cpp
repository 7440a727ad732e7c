#include "hone/backends/cuda/tune/roofline.hpp"

#include "hone/backends/cuda/libraries/cublas.hpp"

namespace hone::cuda {
namespace {

constexpr int64_t kSide = 4096;

double multiplication_rate(EngineResources& resources, Bench& bench, DType type) {
  const Shape shape{1, kSide, kSide};
  std::vector<Buffer> memory;
  std::vector<void*> addresses;
  const auto matrix = [&](bool transposed) {
    addresses.push_back(memory.emplace_back(bench.noise({type, kSide * kSide})).data());
    return Operand{addresses.size() - 1,
                   0,
                   shape,
                   {kSide * kSide, transposed ? 1 : kSide, transposed ? kSide : 1},
                   type};
  };
  const Call call{Call::Kind::Matmul, type, {matrix(false), matrix(true)}, matrix(false)};
  const Routine routine = cublas_candidates(call, {.tf32 = resources.search.tf32}).at(0)();
  const auto multiply = [&] { routine.run(call, {bench.native(), addresses}); };
  return 2.0 * kSide * kSide * kSide / bench.median(multiply, 3);
}

// Of a block that is several times the size of the cache.
double copy_rate(EngineResources& resources, Bench& bench) {
  int cache = 0;
  check(cudaDeviceGetAttribute(&cache, cudaDevAttrL2CacheSize, resources.device->info().index),
        "describing the GPU");
  const size_t size = std::max<size_t>(size_t{4} * cache, 32 << 20);
  const Buffer both = resources.device->allocate(2 * size);
  const auto copy = [&] {
    bench.stream().copy(static_cast<char*>(both.data()) + size, both.data(), size);
  };
  double least = bench.time(copy);
  for (int i = 0; i < 4; ++i) {
    copy();  // hides the launch of the next
    least = std::min(least, bench.time(copy));
  }
  return 2 * static_cast<double>(size) / least;
}

}  // namespace

Roofline::Roofline(EngineResources& resources) {
  Bench bench(resources);
  bytes = copy_rate(resources, bench);
  half_flops = multiplication_rate(resources, bench, DType::Float16);
  single_flops = multiplication_rate(resources, bench, DType::Float32);
}

double Roofline::time_to_multiply(int64_t flops, DType type) const {
  const int bits = bit_width(type);
  return static_cast<double>(flops) / (bits > 16 ? single_flops : half_flops * 16 / bits);
}

}  // namespace hone::cuda
