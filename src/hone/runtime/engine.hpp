#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hone/passes/guards.hpp"
#include "hone/runtime/device.hpp"
#include "hone/runtime/profile.hpp"

namespace hone {

struct EngineInfo {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// Empty if any shape that the inputs declare will do.
  std::vector<Profile> profiles;
  /// The device memory that each context needs for activations.
  std::optional<uint64_t> context_memory;
  /// Where the engine uses a formula that only comes close to the model's.
  std::vector<std::string> approximations;
  /// What Context::finish() holds each run to.
  Guards guards;
  /// Whether it chose kernels anew as it loaded, which no check has seen.
  bool retuned = false;
  /// Of a TensorRT plan: the inputs whose values decide a shape.
  std::vector<std::string> shape_inputs;
};

struct Layer {
  std::string name;
  std::string type;
  std::string precision;  ///< Empty if the engine does not tell.
};

struct LayerTime {
  std::string name;
  double milliseconds = 0;
  /// The least time for its bytes and for its arithmetic, if the back end can tell.
  std::optional<double> memory_floor = std::nullopt;
  std::optional<double> arithmetic_floor = std::nullopt;
};

/// A view of memory on the engine's device.
struct DeviceTensor {
  Shape shape;
  const void* data = nullptr;

  bool operator==(const DeviceTensor&) const = default;
};

struct ContextOptions {
  size_t profile = 0;
  /// Launch each run as a CUDA graph. TensorRT does so only while shapes and addresses stay the
  /// same.
  bool cuda_graph = true;
  /// Off, a run gives whatever comes out, for a caller who compares that with a reference.
  bool guarded = true;
  /// Random operators give the numbers that they do in the reference, where the back end can have
  /// them so.
  bool frozen_noise = false;
};

class Context;

/// A loaded engine. Safe to use from several threads, each with contexts of its own.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  virtual ~Engine() = default;

  const EngineInfo& info() const { return info_; }
  const Device& device() const { return *device_; }
  virtual std::vector<Layer> layers() const = 0;
  /// Null for a TensorRT plan.
  virtual const Model* graph() const { return nullptr; }
  /// The context keeps the engine alive.
  virtual std::unique_ptr<Context> create_context(const ContextOptions& options) const = 0;

  /// Adds what the back end does not store: the names of dimensions, guards, and profiles if it has
  /// none.
  void declare(const EngineInfo& declared);

 protected:
  explicit Engine(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  EngineInfo info_;

 private:
  std::shared_ptr<Device> device_;
};

/// The state of one inference at a time. Use it from one thread at a time.
/// The caller owns the memory that it binds and keeps it valid until the work is done.
class Context {
 public:
  virtual ~Context() = default;

  void set_input(const std::string& name, DeviceTensor tensor);
  /// The shapes of the outputs for the inputs that are set, unless only a run can tell them.
  std::optional<ShapeMap> output_shapes(Stream& stream);
  /// Optional: an output with no memory of the caller's goes to memory of the context.
  void set_output(const std::string& name, void* data, size_t capacity);
  /// Checks the shapes and queues one inference. Waits only where shapes depend on the data, and
  /// on back ends with no asynchronous form. Throws if an output overlaps another, or an input
  /// that the engine may still read when it writes that output.
  void enqueue(Stream& stream);
  /// Waits for that inference, and throws an Error that names the tensor if it has tripped a guard:
  /// an input beyond FP16's range, an index past its table, or a result that FP16 has made NaN or
  /// infinite. The inputs and outputs must be as the inference left them.
  void finish(Stream& stream);
  /// The part of that which runs on the device, for a caller who queues more work before finish().
  void queue_guards(Stream& stream);
  /// Whether finish() has anything to check.
  virtual bool is_guarded() const { return !engine_->info().guards.empty(); }
  /// Valid from when the stream has finished until the next enqueue().
  virtual DeviceTensor output(const std::string& name) const = 0;
  /// The mean time of each layer over `runs` inferences.
  std::vector<LayerTime> profile(Stream& stream, int runs);

 protected:
  struct CallerMemory {
    void* data = nullptr;
    size_t capacity = 0;

    bool operator==(const CallerMemory&) const = default;
  };

  Context(std::shared_ptr<const Engine> engine, const ContextOptions& options);

  /// Called before launch() whenever a shape or an address has changed.
  virtual void rebind(Stream& stream) = 0;
  virtual void launch(Stream& stream) = 0;
  virtual std::optional<ShapeMap> plan_outputs(Stream& /*stream*/) { return std::nullopt; }
  /// Whether the kernels that are bound check this guard as they run, so that it needs no scan.
  virtual bool kernels_check(const Guard& /*guard*/) const { return false; }
  /// The guards that those kernels have tripped since the last call.
  virtual Guards take_tripped() { return {}; }
  /// Whether the engine is done with the input before it writes the output, at the shapes that are
  /// set.
  virtual bool may_overwrite(const std::string& /*input*/, const std::string& /*output*/) const {
    return false;
  }
  /// Throws if this memory of an output overlaps an input that it may not overwrite.
  void check_overlap(const std::string& output, const void* data, size_t size) const;
  ShapeMap input_shapes() const;
  virtual std::vector<LayerTime> time_layers(Stream& stream, int runs) = 0;
  /// The caller's memory for an output, or null. Throws if it is too small.
  void* caller_memory(const std::string& name, size_t size) const;

  std::shared_ptr<const Engine> engine_;
  ContextOptions options_;
  std::map<std::string, DeviceTensor> inputs_;

 private:
  void check_inputs() const;
  void check_caller_memory(Stream& stream);
  /// For a caller who never calls finish().
  void report_earlier_runs();
  void blame_fp16(Stream& stream, const Guards& tripped) const;
  std::span<uint32_t> flags() const {
    return {static_cast<uint32_t*>(flags_.data()), flags_.size / sizeof(uint32_t)};
  }

  std::vector<std::span<const char>> input_memory_;  // in the order of the engine's inputs
  std::map<std::string, CallerMemory> outputs_;
  bool changed_ = true;
  bool guards_queued_ = false;
  Buffer flags_;  // one for each of the engine's guards
};

/// Sums the times of equal names, keeps their first order and divides by `runs`.
std::vector<LayerTime> average_layer_times(const std::vector<LayerTime>& times, int runs);

}  // namespace hone
