#include "hone/provider/sharing.hpp"

#include "hone/base/os/process.hpp"

namespace hone::provider {
namespace {

thread_local const Sharing* being_made = nullptr;

}  // namespace

Sharing::Sharing() { being_made = nullptr; }

Sharing::~Sharing() {
  if (being_made == this) being_made = nullptr;
}

void Sharing::leave_nodes() {
  if (!has_loaded_library("onnxruntime_providers_cuda")) return;
  shared_ = true;
  being_made = this;
}

bool Sharing::is_making_shared_session() { return being_made != nullptr; }

void Sharing::start_run() {
  being_made = nullptr;
  ++runs_;
}

void Sharing::note_allocation(const void* address, void* stream) {
  if (!shared_) return;
  const std::scoped_lock lock(mutex_);
  streams_[address] = stream;
}

std::optional<void*> Sharing::take_stream(const void* address) {
  if (!shared_) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  const auto entry = streams_.extract(address);
  // An output may outlive the session, and so its stream.
  return entry && runs_ > 0 ? std::optional(entry.mapped()) : std::nullopt;
}

}  // namespace hone::provider
