#pragma once

#include <map>
#include <memory>

#include "hone/base/tensor.hpp"
#include "hone/runtime/engine.hpp"

namespace hone {

/// Runs an engine on host tensors: it picks the profile and owns the stream and the buffers.
/// Use it from one thread at a time; any number of sessions may share an engine.
class Session {
 public:
  explicit Session(std::shared_ptr<const Engine> engine, bool cuda_graph = true,
                   bool guarded = true, bool frozen_noise = false);
  ~Session();
  Session(Session&&) = default;
  Session& operator=(Session&&) = delete;

  /// Inputs of another numeric type are converted. Throws as Context::finish() does.
  TensorMap run(const TensorMap& inputs);

  // The steps of run(), for timing them apart. Where the GPU's memory is the host's, the engine
  // reads and writes the pinned memory itself, and nothing is copied.
  /// Copies the inputs to pinned memory and binds their places on the device. Those that are
  /// `resident` lie there already.
  void stage(const TensorMap& inputs, const std::map<std::string, DeviceTensor>& resident = {});
  void upload();
  void enqueue() { context().enqueue(*stream_); }
  /// Queues the copies of the outputs to pinned memory.
  void download();

  const Engine& engine() const { return *engine_; }
  Stream& stream() { return *stream_; }
  /// The context of the profile that was staged last.
  Context& context() { return *contexts_.at(options_.profile); }

 private:
  struct Slot {
    Buffer host;
    Buffer device;
    size_t size = 0;
  };

  Buffer& pinned_output(const std::string& name, size_t size);
  void bind_pinned_outputs(const ShapeMap& input_shapes);

  std::shared_ptr<const Engine> engine_;
  ContextOptions options_;
  bool on_gpu_;
  bool is_unified_;
  /// The shapes of the inputs for which outputs are bound to pinned memory.
  std::optional<ShapeMap> bound_for_;
  std::unique_ptr<Stream> stream_;
  std::map<std::string, Slot> inputs_;
  std::map<std::string, Buffer> outputs_;
  std::map<size_t, std::unique_ptr<Context>> contexts_;
};

}  // namespace hone
