#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hone/base/dtype.hpp"

namespace hone {

struct DeviceInfo {
  int index = -1;  ///< -1 is the CPU.
  std::string name;
  int compute_capability = 0;  ///< 90 stands for 9.0.
  uint64_t total_memory = 0;
  std::string cuda_version;  ///< The newest that the driver supports.
  std::string pci_address;
  /// Whether its memory is the host's, as on Jetson.
  bool unified_memory = false;

  bool is_gpu() const { return index >= 0; }
};

/// Memory that is freed with its last copy.
struct Buffer {
  std::shared_ptr<void> memory;
  size_t size = 0;

  void* data() const { return memory.get(); }
};

/// Times a stretch of a stream's work on the device's own clock.
class Timer {
 public:
  virtual ~Timer() = default;
  virtual void start() = 0;
  virtual void stop() = 0;
  /// Waits for the stretch to end.
  virtual double milliseconds() = 0;
};

/// A place in a stream's work. Safe to use from several threads, and after the stream is gone.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool reached() const = 0;
  virtual void synchronize() const = 0;
};

/// The values that a tensor may hold.
struct Bounds {
  /// Of the finite ones.
  float low = std::numeric_limits<float>::lowest();
  float high = std::numeric_limits<float>::max();
  bool nan = true;
  bool infinity = true;
};

/// Rows of `size` bytes that lie a pitch apart. With no source, they become zeros.
struct RowCopy {
  char* target = nullptr;
  size_t target_pitch = 0;
  const char* source = nullptr;
  size_t source_pitch = 0;
  size_t size = 0, rows = 0;
};

/// A queue of work. Calls may return before the work is done. Use it from one thread at a time.
class Stream {
 public:
  virtual ~Stream() = default;
  /// The cudaStream_t; null on the CPU.
  virtual void* handle() const = 0;
  /// Either side may be on the host or the device. Only pinned host memory copies asynchronously.
  virtual void copy(void* target, const void* source, size_t size) = 0;
  /// Within the device. No two of them may write the same bytes.
  virtual void copy_rows(std::span<const RowCopy> copies);
  virtual void synchronize() = 0;
  /// Sets `*flag`, which is in pinned memory, if an element on the device is out of bounds.
  virtual void scan(const void* data, DType type, size_t count, const Bounds& bounds,
                    uint32_t* flag);
  /// The end of what is queued now.
  virtual std::shared_ptr<const Event> mark() = 0;
  /// Holds later work back until the event is reached. The host does not wait.
  virtual void wait(const Event& event) = 0;
  /// The timer must not outlive the stream.
  virtual std::unique_ptr<Timer> create_timer() = 0;

  using Replay = std::function<void(Stream&)>;
  /// Records what `enqueue` puts on this stream, without running it, as a CUDA graph. Returns an
  /// empty function if that work cannot be recorded.
  virtual Replay capture(const std::function<bool()>& enqueue) = 0;
};

/// A GPU or the CPU. Safe to use from several threads.
class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;
  /// Makes this the calling thread's current device.
  virtual void activate() const = 0;
  virtual Buffer allocate(size_t size) const = 0;
  /// Host memory that the device can copy without waiting.
  virtual Buffer allocate_pinned(size_t size) const = 0;
  virtual std::unique_ptr<Stream> create_stream() const = 0;
  /// Uses a cudaStream_t that the caller owns.
  virtual std::unique_ptr<Stream> borrow_stream(void* handle) const = 0;
  /// By all processes together; unknown on the CPU.
  virtual std::optional<uint64_t> used_memory() const = 0;
};

std::shared_ptr<Device> open_cpu();
/// These two throw ErrorCode::Unavailable with the reason if CUDA cannot be used.
std::vector<DeviceInfo> list_gpus();
std::shared_ptr<Device> open_gpu(int index);

}  // namespace hone
