#include "hone/base/progress.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "hone/base/log.hpp"
#include "hone/base/os/platform.hpp"

namespace hone {

std::string timestamp() {
  return fmt::format("{:%FT%TZ}",
                     std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
}

Progress::Progress(std::string label, size_t total) : label_(std::move(label)), total_(total) {}

Progress::~Progress() {
  set_status_line("");
  log_message(LogLevel::Debug, label_ + ": " + std::to_string(clock_.seconds()) + " s");
}

void Progress::advance(size_t steps) {
  constexpr size_t kWidth = 24;
  done_ = std::min(done_ + steps, total_);
  const double now = clock_.seconds();
  if (now < next_draw_ || done_ == 0) return;
  next_draw_ = now + 0.1;
  const double left = now * static_cast<double>(total_ - done_) / static_cast<double>(done_);
  // A log has no status line, and should still show that the work goes on.
  if (!stderr_is_terminal() && now >= next_entry_) {
    next_entry_ = now + kEntrySeconds;
    log_info("{}: {} of {}, about {:.0f} s left", label_, done_, total_, left);
  }
  set_status_line(fmt::format("{} [{:<{}}] {}/{}, {:.0f} s left", label_,
                              std::string(kWidth * done_ / total_, '#'), kWidth, done_, total_,
                              left));
}

}  // namespace hone
