#include <algorithm>
#include <cstring>
#include <new>

#include "hone/base/progress.hpp"
#include "hone/runtime/device.hpp"

namespace hone {
namespace {

class CpuTimer final : public Timer {
 public:
  void start() override { clock_ = {}; }
  void stop() override { elapsed_ = 1000 * clock_.seconds(); }
  double milliseconds() override { return elapsed_; }

 private:
  Stopwatch clock_;
  double elapsed_ = 0;
};

class CpuEvent final : public Event {
 public:
  bool reached() const override { return true; }
  void synchronize() const override {}
};

class CpuStream final : public Stream {
 public:
  void* handle() const override { return nullptr; }
  void copy(void* target, const void* source, size_t size) override {
    if (size > 0) std::memcpy(target, source, size);
  }
  void synchronize() override {}
  std::shared_ptr<const Event> mark() override { return std::make_shared<CpuEvent>(); }
  void wait(const Event& event) override { event.synchronize(); }
  std::unique_ptr<Timer> create_timer() override { return std::make_unique<CpuTimer>(); }
  Replay capture(const std::function<bool()>& /*enqueue*/) override { return {}; }
};

class CpuDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  void activate() const override {}
  Buffer allocate(size_t size) const override {
    constexpr std::align_val_t kAlignment{64};
    return {{::operator new(std::max<size_t>(size, 1), kAlignment),
             [](void* p) { ::operator delete(p, kAlignment); }},
            size};
  }
  Buffer allocate_pinned(size_t size) const override { return allocate(size); }
  std::unique_ptr<Stream> create_stream() const override { return std::make_unique<CpuStream>(); }
  std::unique_ptr<Stream> borrow_stream(void* /*handle*/) const override { return create_stream(); }
  std::optional<uint64_t> used_memory() const override { return std::nullopt; }

 private:
  DeviceInfo info_{.name = "CPU"};
};

}  // namespace

std::shared_ptr<Device> open_cpu() { return std::make_shared<CpuDevice>(); }

void Stream::copy_rows(std::span<const RowCopy> copies) {
  for (const RowCopy& rows : copies) {
    const std::string zeros(rows.source == nullptr ? rows.size : 0, '\0');
    for (size_t i = 0; i < rows.rows; ++i)
      copy(rows.target + i * rows.target_pitch,
           rows.source != nullptr ? rows.source + i * rows.source_pitch : zeros.data(), rows.size);
  }
}

}  // namespace hone
