#pragma once

#include "hone/backends/cuda/exec/graph.hpp"
#include "hone/backends/cuda/exec/resources.hpp"
#include "hone/base/os/platform.hpp"

namespace hone::cuda {

/// A tensor whose shape does not matter.
struct Elements {
  DType type;
  int64_t count;

  size_t bytes() const { return byte_size(type, {count}); }
};

struct GpuTurn {
  std::unique_lock<std::mutex> among_threads;
  std::unique_ptr<FileLock> among_processes;
};
/// Held while measuring. The builds of one process, and of all that are given one file in
/// HONE_TUNING_LOCK, so take turns on the GPU, and still compile side by side.
std::unique_ptr<GpuTurn> take_turn_on_gpu();

/// What tuning does on the GPU: make inputs, compare results and time. For one thread.
class Bench {
 public:
  explicit Bench(EngineResources& resources)
      : resources_(resources),
        stream_(resources.device->create_stream()),
        timer_(stream_->create_timer()) {}

  Stream& stream() { return *stream_; }
  cudaStream_t native() const { return cuda::native(*stream_); }

  /// Floats between -1 and 1, and quantized values between -32 and 32; other types are 0 or 1.
  Buffer noise(const Elements& buffer);
  /// Rows of ones that end in more or fewer zeros, as the mask of a padded batch has.
  Buffer padded_rows(const Elements& buffer, int32_t length);
  /// Fills the memory with NaN.
  void poison(const Buffer& memory) { fill(memory, 0xff); }
  void fill(const Buffer& memory, uint8_t byte);
  /// How far `actual` is from `expected`, as a share of the latter's size. NaN if one is missing.
  double error(const Elements& buffer, void* actual, void* expected);
  /// Whether they hold the same bytes.
  bool equal(const Buffer& actual, const Buffer& expected);

  /// The time of one run, and the median of `count` of them, in milliseconds.
  double time(const std::function<void()>& work);
  double median(const std::function<void()>& work, int count);
  /// The time of one run among `repeats` in a row, in a graph.
  double time_repeated(const BoundStep& step, int repeats);

 private:
  void run(const Kernel& kernel, std::vector<void*> buffers);

  EngineResources& resources_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Timer> timer_;
  std::map<std::string, std::shared_ptr<const Function>> functions_;
  Buffer totals_;
  int32_t seed_ = 0;
};

}  // namespace hone::cuda
