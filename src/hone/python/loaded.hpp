#pragma once

#include <mutex>

#include "hone/python/arrays.hpp"
#include "hone/runtime/engine_file.hpp"
#include "hone/runtime/session.hpp"

namespace hone::python {

using Views = std::map<std::string, View>;
/// With the memory that each lies in.
using GpuResults = std::map<std::string, std::pair<View, Buffer>>;

/// An engine for any number of threads, none of which needs the GIL.
class Loaded {
 public:
  Loaded(const Path& path, const BackendOptions& options);

  const Engine& engine() const { return *engine_; }
  const std::optional<Manifest>& manifest() const { return manifest_; }

  TensorMap run(const Views& inputs);
  /// Uses tensors where they lie, in the order of the cudaStream_t's work, and waits for the
  /// result. An output that `outputs` lacks gets new memory.
  GpuResults run_on_gpu(const Views& inputs, const Views& outputs, void* stream);
  /// The same for requests that are joined along their first axis. Each gets its own rows.
  std::vector<GpuResults> run_together(const std::vector<Views>& requests, void* stream);

 private:
  struct Worker {
    Session session;
    std::map<size_t, std::unique_ptr<Context>> contexts;  // by profile
  };

  std::unique_ptr<Worker> take_worker();
  void put_back(std::unique_ptr<Worker> worker);
  std::pair<View, Buffer> join(const TensorSpec& input, const std::vector<Views>& requests,
                               Stream& queue) const;
  void check_place(const std::string& name, const View& view, DType type) const;

  std::optional<Manifest> manifest_;
  std::shared_ptr<const Engine> engine_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_;
};

}  // namespace hone::python
