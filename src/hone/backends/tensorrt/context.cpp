#include <algorithm>
#include <bit>
#include <utility>

#include "hone/backends/tensorrt/engine.hpp"
#include "hone/backends/tensorrt/shape_inputs.hpp"

namespace hone::tensorrt {
namespace {

// The memory of one output. TensorRT asks for it during the run if its shape depends on the data.
class Output final : public nvinfer1::IOutputAllocator {
 public:
  explicit Output(const Device& device) : device_(device) {}

  void* reserve(size_t size) {
    if (!buffer_.memory || buffer_.size < size) buffer_ = device_.allocate(size);
    tensor.data = buffer_.data();
    return buffer_.data();
  }

#if HONE_TRT_8
  void* reallocateOutput(const char* /*name*/, void* /*current*/, uint64_t size,
                         uint64_t /*alignment*/) noexcept override {
#else
  void* reallocateOutputAsync(const char* /*name*/, void* /*current*/, uint64_t size,
                              uint64_t /*alignment*/, cudaStream_t /*stream*/) noexcept override {
#endif
    try {
      return reserve(size);
    } catch (const std::exception& error) {
      log_message(LogLevel::Error, error.what());
      return nullptr;
    }
  }
  void notifyShape(const char* /*name*/, const nvinfer1::Dims& dims) noexcept override {
    tensor.shape = to_shape(dims);
  }

  const Buffer& memory() const { return buffer_; }

  DeviceTensor tensor;
  bool data_dependent = false;

 private:
  const Device& device_;
  Buffer buffer_;
};

struct Profiler final : nvinfer1::IProfiler {
  void reportLayerTime(const char* name, float milliseconds) noexcept override {
    times.push_back({name, milliseconds});
  }

  std::vector<LayerTime> times;
};

cudaStream_t native(const Stream& stream) { return static_cast<cudaStream_t>(stream.handle()); }

class PlanContext final : public Context {
 public:
  PlanContext(const PlanEngine& engine, const ContextOptions& options)
      : Context(engine.shared_from_this(), options),
        owner_(engine),
        context_(engine.create_native_context(static_cast<int>(options.profile))) {
    for (const TensorSpec& spec : engine.info().outputs)
      results_.try_emplace(spec.name, engine.device());
  }

  DeviceTensor output(const std::string& name) const override { return results_.at(name).tensor; }

 private:
  static void require(bool accepted) {
    if (!accepted)
      throw bad_input("TensorRT refuses the inputs: " + take_errors(),
                      "check their shapes, and align buffers to 256 bytes");
  }

  // RTX holds more host memory after each change of shape, until its context is destroyed.
  void drop_worn_context() {
    constexpr size_t kMostChanges = 1024;
    ShapeMap shapes = input_shapes();
    if (shapes == shapes_ && values_.empty()) return;
    shapes_ = std::move(shapes);
    if (++changes_ % kMostChanges == 0) context_.reset();
  }

  TensorMap read_shape_inputs(Stream& stream) const {
    TensorMap values;
    for (const std::string& name : owner_.info().shape_inputs) {
      const DeviceTensor& input = inputs_.at(name);
      Tensor& copy = values[name] =
          Tensor(find_input(owner_.info().inputs, name).type, input.shape);
      stream.copy(copy.writable<char>().data(), input.data, copy.bytes().size());
      stream.synchronize();
    }
    return values;
  }

  void bind_inputs(Stream& stream) {
    stream.synchronize();  // queued work may still use the old graph and buffers
    replay_ = nullptr;
    launches_ = 0;
    is_bound_ = false;
    values_ = read_shape_inputs(stream);
    const auto profile = static_cast<int32_t>(options_.profile);
    if (HONE_TRT_RTX) drop_worn_context();  // first, as the GPU may have no room for two
    if (!context_) context_ = owner_.create_native_context(profile);
    if (context_->getOptimizationProfile() != profile)
      require(context_->setOptimizationProfileAsync(profile, native(stream)));
    for (const auto& [name, input] : inputs_) {
      require(context_->setInputShape(name.c_str(), to_native(input.shape)));
      const void* address = input.data;
      if (const auto values = values_.find(name); values != values_.end()) {
        check_value_range(owner_.native(), profile, name, values->second);
        if (owner_.native().getTensorLocation(name.c_str()) == nvinfer1::TensorLocation::kHOST)
          address = values->second.bytes().data();
      }
      // TensorRT wants an address even for an empty tensor.
      if (address == nullptr && element_count(input.shape) == 0) address = spare_.reserve(0);
      require(context_->setInputTensorAddress(name.c_str(), address));
    }
    require(context_->inferShapes(0, nullptr) == 0);
  }

  std::optional<ShapeMap> plan_outputs(Stream& stream) override {
    if (!owner_.info().shape_inputs.empty()) return std::nullopt;
    const QuietErrors quiet;
    bind_inputs(stream);
    ShapeMap shapes;
    for (const TensorSpec& spec : owner_.info().outputs) {
      shapes[spec.name] = to_shape(context_->getTensorShape(spec.name.c_str()));
      if (std::ranges::count(shapes[spec.name], -1) > 0) return std::nullopt;
    }
    return shapes;
  }

  void rebind(Stream& stream) override {
    const QuietErrors quiet;
    bind_inputs(stream);
    for (const TensorSpec& spec : owner_.info().outputs) {
      Output& output = results_.at(spec.name);
      output.tensor.shape = to_shape(context_->getTensorShape(spec.name.c_str()));
      output.data_dependent = std::ranges::count(output.tensor.shape, -1) > 0;
      if (output.data_dependent) {
        require(context_->setOutputAllocator(spec.name.c_str(), &output));
        continue;
      }
      const size_t size = byte_size(spec.type, output.tensor.shape);
      void* memory = caller_memory(spec.name, size);
      // The caller may have fed the last run's output back.
      if (memory == nullptr) check_overlap(spec.name, output.memory().data(), output.memory().size);
      if (memory == nullptr) memory = output.reserve(size);
      output.tensor.data = memory;
      require(context_->setTensorAddress(spec.name.c_str(), memory));
    }
    is_bound_ = true;
  }

  // RTX's isStreamCapturable() is no guide: it denies engines that record and replay correctly.
  bool capturable() const {
    return std::ranges::none_of(results_,
                                [](const auto& entry) { return entry.second.data_dependent; });
  }

  // The first run after a change sets TensorRT up for the shapes; the second can be recorded.
  // As another thread can spoil a recording, later runs try again, ever rarer.
  void launch(Stream& stream) override {
    if (!is_bound_ || read_shape_inputs(stream) != values_) rebind(stream);
    if (options_.cuda_graph && !replay_ && std::has_single_bit(launches_++)) {
      const QuietErrors quiet;
      if (capturable()) replay_ = stream.capture([&] { return start(stream); });
      if (!replay_)
        log_debug(
            "this engine cannot be replayed as a CUDA graph, so its kernels are launched one by "
            "one");
    }
    if (replay_) {
      replay_(stream);
      return;
    }
    run_directly(stream);
    for (const TensorSpec& spec : owner_.info().outputs) {
      Output& output = results_.at(spec.name);
      if (!output.data_dependent) continue;
      const size_t size = byte_size(spec.type, output.tensor.shape);
      const void* source = output.reserve(0);
      if (void* target = caller_memory(spec.name, size)) {
        stream.copy(target, source, size);
        output.tensor.data = target;
      }
    }
  }

  bool start(Stream& stream) {
    const auto turn = owner_.take_turn();
    return context_->enqueueV3(native(stream));
  }

  void run_directly(Stream& stream) {
    const QuietErrors quiet;
    if (!start(stream)) throw failure("TensorRT cannot run the engine: " + take_errors());
  }

  // A profiler cannot be taken off a context again, so it gets one of its own.
  std::vector<LayerTime> time_layers(Stream& stream, int runs) override {
    Profiler profiler;
    PlanContext profiled(owner_, {.profile = options_.profile, .cuda_graph = false});
    for (const auto& [name, input] : inputs_) profiled.set_input(name, input);
    profiled.enqueue(stream);
    stream.synchronize();
    profiled.context_->setProfiler(&profiler);
    for (int i = 0; i < runs; ++i) profiled.run_directly(stream);
    stream.synchronize();
    return profiler.times;
  }

  const PlanEngine& owner_;
  std::map<std::string, Output> results_;
  Output spare_{owner_.device()};
  std::shared_ptr<nvinfer1::IExecutionContext> context_;
  Stream::Replay replay_;
  size_t launches_ = 0;
  bool is_bound_ = false;
  TensorMap values_;  // of the shape inputs, which TensorRT reads from here
  ShapeMap shapes_;
  size_t changes_ = 0;
};

}  // namespace

std::unique_ptr<Context> PlanEngine::create_context(const ContextOptions& options) const {
  return std::make_unique<PlanContext>(*this, options);
}

}  // namespace hone::tensorrt
