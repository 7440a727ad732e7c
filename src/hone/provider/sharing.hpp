#pragma once

// A session may give the nodes that Hone leaves to ONNX Runtime's CUDA provider. ONNX Runtime takes
// a GPU's streams and allocators from the first provider that offers them. CUDA's kernels need
// streams of their own class, so Hone offers none then. They do get Hone's memory, and free it
// while they are still queued.

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

namespace hone::provider {

/// Of one session. Safe to use from several threads.
class Sharing {
 public:
  Sharing();
  ~Sharing();
  Sharing(const Sharing&) = delete;
  Sharing& operator=(const Sharing&) = delete;

  /// A provider cannot see a session's others, so any session of a process that has loaded CUDA's
  /// counts as shared once it leaves a node.
  void leave_nodes();
  bool is_shared() const { return shared_; }
  /// ONNX Runtime asks the factory for streams, and names no session. It does so on the thread that
  /// has just partitioned that session.
  static bool is_making_shared_session();

  void start_run();
  void end_run() { --runs_; }
  void note_allocation(const void* address, void* stream);
  /// Forgets the allocation. The stream whose queued work may still use it, if there is one.
  std::optional<void*> take_stream(const void* address);

 private:
  std::atomic<bool> shared_ = false;
  std::atomic<int> runs_ = 0;
  std::mutex mutex_;
  std::map<const void*, void*> streams_;
};

}  // namespace hone::provider
