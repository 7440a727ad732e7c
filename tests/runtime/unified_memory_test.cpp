// A session on a GPU whose memory is the host's.

#include <cstdlib>

#include "hone/runtime/session.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// It has no memory of its own.
class IntegratedGpu final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  void activate() const override {}
  Buffer allocate(size_t /*size*/) const override { throw failure("memory to copy to"); }
  Buffer allocate_pinned(size_t size) const override { return open_cpu()->allocate(size); }
  std::unique_ptr<Stream> create_stream() const override { return open_cpu()->create_stream(); }
  std::unique_ptr<Stream> borrow_stream(void* /*handle*/) const override { return create_stream(); }
  std::optional<uint64_t> used_memory() const override { return std::nullopt; }

 private:
  DeviceInfo info_{.index = 0, .unified_memory = true};
};

// It writes only to the caller's memory.
class Negation final : public Context {
 public:
  explicit Negation(const std::shared_ptr<const Engine>& engine) : Context(engine, {}) {}

  DeviceTensor output(const std::string& /*name*/) const override { return result_; }

 private:
  void rebind(Stream& /*stream*/) override {}
  std::vector<LayerTime> time_layers(Stream& /*stream*/, int /*runs*/) override { return {}; }
  std::optional<ShapeMap> plan_outputs(Stream& /*stream*/) override {
    return ShapeMap{{"y", inputs_.at("x").shape}};
  }

  void launch(Stream& /*stream*/) override {
    const auto& [shape, data] = inputs_.at("x");
    auto* y = static_cast<float*>(caller_memory("y", byte_size(DType::Float32, shape)));
    ensure(y != nullptr, "the output would have to be copied");
    std::transform(static_cast<const float*>(data), static_cast<const float*>(data) + shape[0], y,
                   std::negate());
    result_ = {shape, y};
  }

  DeviceTensor result_;
};

class NegatingEngine final : public Engine {
 public:
  NegatingEngine() : Engine(std::make_shared<IntegratedGpu>()) {
    info_ = {{{"x", DType::Float32, Dims(1)}}, {{"y", DType::Float32, Dims(1)}}};
  }

  std::vector<Layer> layers() const override { return {}; }
  std::unique_ptr<Context> create_context(const ContextOptions& /*options*/) const override {
    return std::make_unique<Negation>(shared_from_this());
  }
};

class UnifiedMemory : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = missing(GetParam())) GTEST_SKIP() << *reason;
    setenv("HONE_UNIFIED_MEMORY", "1", 1);
  }
  void TearDown() override { unsetenv("HONE_UNIFIED_MEMORY"); }
};

}  // namespace

TEST(IntegratedGpu, RunsOnPinnedMemoryThroughChangesOfShape) {
  Session session(std::make_shared<NegatingEngine>());
  for (const int64_t count : {2, 2, 700, 1, 2}) {
    const Tensor x = Tensor::floats({count}, std::vector(count, static_cast<float>(count)));
    EXPECT_EQ(session.run({{"x", x}}).at("y"),
              Tensor::floats({count}, std::vector(count, -static_cast<float>(count))));
  }
}

TEST_P(UnifiedMemory, GivesTheSameResults) {
  const Model model = small_classifier();
  const auto backend = open_backend({.name = GetParam()});
  const BuildOptions options{.profiles =
                                 resolve_profiles(model.inputs(), {.dims = {"batch=1:2:4"}})};
  Session session(backend->load(backend->build(model, options), options));
  ASSERT_TRUE(session.engine().device().info().unified_memory);
  uint64_t seed = 0;
  for (const int64_t batch : {2, 2, 2, 4, 1, 2}) {
    const TensorMap inputs = inputs_for(model, ++seed, batch);
    EXPECT_LT(max_error(evaluate(model, inputs), session.run(inputs)), 5e-3) << batch;
  }
}

INSTANTIATE_TEST_SUITE_P(On, UnifiedMemory, testing::Values("cuda", "tensorrt"),
                         [](const auto& row) { return row.param; });

}  // namespace hone::test
