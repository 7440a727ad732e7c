#include "hone/backends/cuda/tune/bench.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "hone/backends/cuda/ir/scalar.hpp"

namespace hone::cuda {
namespace {

// Both kernels stride over the elements; n holds the two halves of their count, then a seed.
constexpr const char* kEachElement = R"(
#define EACH_ELEMENT \
  for (u64 i = blockIdx.x * 256 + threadIdx.x; i < (u64(a.n[1]) << 32 | u32(a.n[0])); i += gridDim.x * 256)
)";

constexpr const char* kNoise = R"(
struct Arguments { T* out; u64 ahead[2]; int n[3]; };
KERNEL(256) {
  EACH_ELEMENT {
    u64 bits = (i + (u64(a.n[2]) << 40)) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9ULL;
    const float unit = float(bits >> 40) / float(1 << 23);
    store(a.out + i, kReach > 0 ? kReach * (unit - 1) : floorf(unit));
  }
})";

// The rows are from whole to half full of ones. The seed is their length.
constexpr const char* kPadding = R"(
struct Arguments { T* out; u64 ahead[2]; int n[3]; };
KERNEL(256) {
  EACH_ELEMENT store(a.out + i, i % a.n[2] < a.n[2] - i / a.n[2] % 4 * a.n[2] / 6 ? 1.F : 0.F);
})";

// The squares of the differences and of the expected values, and the largest of each. INT8 results
// may round either way, which is much where they are small.
constexpr const char* kCompare = R"(
struct Arguments { const T* actual; const T* expected; float* out; u64 ahead[2]; int n[3]; };
KERNEL(256) {
  float sums[2] = {}, peaks[2] = {};
  EACH_ELEMENT {
    const float wanted = load(a.expected + i), gap = float(load(a.actual + i)) - wanted;
    const float miss = kIsInt8 && fabsf(gap) <= 1 ? 0 : gap;
    if (!isfinite(wanted)) continue;
    sums[0] += miss * miss, sums[1] += wanted * wanted;
    peaks[0] = fmaxf(peaks[0], fabsf(miss)), peaks[1] = fmaxf(peaks[1], fabsf(wanted));
  }
  share<256, 1>(sums, [](float x, float y) { return x + y; });
  share<256, 1>(peaks, [](float x, float y) { return fmaxf(x, y); });
  for (int k = 0; k < 2 && threadIdx.x == 0; ++k) {
    atomicAdd(a.out + k, sums[k]);
    atomicMax(reinterpret_cast<int*>(a.out + 2 + k), __float_as_int(peaks[k]));
  }
})";

Kernel kernel_over(const Elements& buffer, const char* text, int32_t seed) {
  const int64_t count = buffer.count;
  return {.source = fmt::format(
              "using T = {};\nconstexpr bool kIsInt8 = {};\nconstexpr float kReach = {};{}{}",
              compiler::type_name(buffer.type), buffer.type == DType::Int8,
              compiler::is_8bit_operand(buffer.type) ? 32 : (is_float(buffer.type) ? 1 : 0),
              kEachElement, text),
          .numbers = {static_cast<int32_t>(count), static_cast<int32_t>(count >> 32), seed},
          .blocks = std::min<int64_t>(count / 256 + 1, 2048),
          .threads = 256,
          .label = "tuning",
          .name = "hone_tuning_helper"};
}

}  // namespace

std::unique_ptr<GpuTurn> take_turn_on_gpu() {
  static std::mutex mutex;
  auto turn = std::make_unique<GpuTurn>(std::unique_lock(mutex));
  if (const auto path = environment("HONE_TUNING_LOCK"))
    turn->among_processes = std::make_unique<FileLock>(*path);
  return turn;
}

void Bench::run(const Kernel& kernel, std::vector<void*> buffers) {
  auto& function = functions_[kernel.source];
  if (!function) function = resources_.kernels.load(kernel);
  Kernel bound = kernel;
  for (size_t i = 0; i < buffers.size(); ++i) bound.buffers.push_back(i);
  Point point;
  function->bind(bound, {point, buffers}).run(native());
}

Buffer Bench::noise(const Elements& buffer) {
  Buffer memory = resources_.device->allocate(buffer.bytes());
  run(kernel_over(buffer, kNoise, ++seed_), {memory.data()});
  return memory;
}

Buffer Bench::padded_rows(const Elements& buffer, int32_t length) {
  Buffer memory = resources_.device->allocate(buffer.bytes());
  run(kernel_over(buffer, kPadding, length), {memory.data()});
  return memory;
}

void Bench::fill(const Buffer& memory, uint8_t byte) {
  check(cudaMemsetAsync(memory.data(), byte, memory.size, native()), "filling memory");
}

double Bench::error(const Elements& buffer, void* actual, void* expected) {
  std::array<float, 4> found{};
  if (!totals_.memory) totals_ = resources_.device->allocate(sizeof found);
  stream_->copy(totals_.data(), found.data(), sizeof found);
  run(kernel_over(buffer, kCompare, 0), {actual, expected, totals_.data()});
  stream_->copy(found.data(), totals_.data(), sizeof found);
  stream_->synchronize();
  const auto [squared_miss, squares, worst_miss, peak] = found;
  if (squared_miss == 0) return 0;
  // The mean would hide a few wrong elements among millions.
  return std::max(std::sqrt(squared_miss / squares), worst_miss / peak / 4);
}

bool Bench::equal(const Buffer& actual, const Buffer& expected) {
  const Elements bytes{DType::UInt8, static_cast<int64_t>(expected.size)};
  return error(bytes, actual.data(), expected.data()) == 0;
}

double Bench::time(const std::function<void()>& work) {
  timer_->start();
  work();
  timer_->stop();
  return timer_->milliseconds();
}

// Each run is queued behind another, so that the time to launch it is hidden.
double Bench::median(const std::function<void()>& work, int count) {
  std::vector<std::unique_ptr<Timer>> timers;
  for (int i = 0; i < count; ++i) timers.push_back(stream_->create_timer());
  work();
  for (const auto& timer : timers) {
    timer->start();
    work();
    timer->stop();
  }
  std::vector<double> times;
  for (const auto& timer : timers) times.push_back(timer->milliseconds());
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double Bench::time_repeated(const BoundStep& step, int repeats) {
  StepGraph graph(std::vector(repeats, step));
  return median([&] { graph.launch(native()); }, 3) / repeats;
}

}  // namespace hone::cuda
