// Stands in for the gpu and cuda modules: two GPUs whose memory is the host's and whose engines are
// ONNX Runtime's. With it, the provider's allocators, copies and streams run in CI.

#include <cstdio>

#include "hone/runtime/module.hpp"

namespace hone::test {
namespace {

// Tests read from this file what was asked of the GPUs.
void note(const std::string& line) {
  const auto path = environment("MOCK_GPU_LOG");
  if (std::FILE* file = path ? std::fopen(path->c_str(), "a") : nullptr) {
    std::fputs((line + "\n").c_str(), file);
    std::fclose(file);
  }
}

class MockStream final : public Stream {
 public:
  explicit MockStream(std::optional<void*> borrowed) : handle_(borrowed.value_or(this)) {}

  void* handle() const override { return handle_; }
  void copy(void* target, const void* source, size_t size) override {
    note("copy on " + std::to_string(reinterpret_cast<uintptr_t>(handle_)));
    host_->copy(target, source, size);
  }
  void synchronize() override {}
  std::shared_ptr<const Event> mark() override { return host_->mark(); }
  void wait(const Event& /*event*/) override {}
  std::unique_ptr<Timer> create_timer() override { return host_->create_timer(); }
  Replay capture(const std::function<bool()>& /*enqueue*/) override { return {}; }

 private:
  void* handle_;
  std::unique_ptr<Stream> host_ = open_cpu()->create_stream();
};

class MockGpu final : public Device {
 public:
  explicit MockGpu(int index) : info_{index, "Mock GPU " + std::to_string(index), 90} {}

  const DeviceInfo& info() const override { return info_; }
  void activate() const override {}
  Buffer allocate(size_t size) const override {
    note("allocate on " + std::to_string(info_.index));
    const Buffer host = open_cpu()->allocate(size);
    return {{host.data(), [host](void*) { note("free"); }}, size};
  }
  Buffer allocate_pinned(size_t size) const override { return allocate(size); }
  std::unique_ptr<Stream> create_stream() const override {
    return std::make_unique<MockStream>(std::nullopt);
  }
  std::unique_ptr<Stream> borrow_stream(void* handle) const override {
    return std::make_unique<MockStream>(handle);
  }
  std::optional<uint64_t> used_memory() const override { return std::nullopt; }

 private:
  DeviceInfo info_;
};

class MockBackend final : public Backend {
 public:
  explicit MockBackend(int device)
      : info_{.name = "cuda", .version = "mock", .device = MockGpu(device).info()} {}

  const BackendInfo& info() const override { return info_; }
  std::vector<UnsupportedNode> unsupported_nodes(const Model& model) const override {
    std::vector<UnsupportedNode> found = real_->unsupported_nodes(model);
    for (const Node* node : model.graph->nodes()) {
      if (node->is("Det")) found.push_back({node->name(), node->op, "the mock lacks it"});
    }
    return found;
  }
  Blob build(const Model& model, const BuildOptions& options) const override {
    return real_->build(model, options);
  }
  std::shared_ptr<Engine> load(const Blob& bytes, const BuildOptions& options) const override {
    return real_->load(bytes, options);
  }

 private:
  std::shared_ptr<Backend> real_ = open_backend({.name = "ort"});
  BackendInfo info_;
};

}  // namespace
}  // namespace hone::test

const hone::Module* hone_module() {
  using namespace hone;
  static constexpr Module kModule{
      .open_backend = [](const BackendOptions& options) -> std::shared_ptr<Backend> {
        return std::make_shared<test::MockBackend>(options.device);
      },
      .list_gpus = [] { return std::vector{test::MockGpu(0).info(), test::MockGpu(1).info()}; },
      .open_gpu = [](int index) -> std::shared_ptr<Device> {
        return std::make_shared<test::MockGpu>(index);
      }};
  return &kModule;
}
