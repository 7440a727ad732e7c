// The recording of a graph can be spoilt from outside. Neither a build nor a run may fail for it.

#include "hone/backends/cuda/exec/launch.hpp"
#include "hone/backends/cuda/exec/resources.hpp"
#include "hone/runtime/session.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// Spoils its first recording by waiting in the middle of it.
class UnluckyStream final : public Stream {
 public:
  explicit UnluckyStream(Stream& real) : real_(real) {}

  void* handle() const override { return real_.handle(); }
  void copy(void* target, const void* source, size_t size) override {
    real_.copy(target, source, size);
  }
  void synchronize() override { real_.synchronize(); }
  std::shared_ptr<const Event> mark() override { return real_.mark(); }
  void wait(const Event& event) override { real_.wait(event); }
  std::unique_ptr<Timer> create_timer() override { return real_.create_timer(); }

  Replay capture(const std::function<bool()>& enqueue) override {
    Replay replay = real_.capture([&] {
      if (recorded.empty()) cudaStreamSynchronize(cuda::native(real_));
      return enqueue();
    });
    recorded.push_back(replay != nullptr);
    return replay;
  }

  /// Whether each recording gave a graph.
  std::vector<bool> recorded;

 private:
  Stream& real_;
};

TEST(Recording, IsRepeatedIfItIsSpoiltAndReplaysAtOtherAddresses) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  cuda::EngineResources resources(open_gpu(0), {});
  resources.device->activate();
  bool spoils = true;
  const cuda::Routine routine{.run = [&](const cuda::Call& call, const cuda::Launch& launch) {
    if (std::exchange(spoils, false)) cudaStreamSynchronize(launch.stream);
    check(cudaMemsetAsync(static_cast<char*>(launch.address(call.output)) + 2, 7, 1, launch.stream),
          "filling");
  }};
  const cuda::Call call{.output = {.offset = 1, .type = DType::Int8}};
  Tally captured(Counter::StreamsCaptured);
  const cuda::Recording recording(resources.kernels, routine, call, /*strict=*/false);
  EXPECT_EQ(captured.take(), 3);

  const auto stream = resources.device->create_stream();
  const Buffer memory = resources.device->allocate(5);
  std::string bytes = "abcde";
  stream->copy(memory.data(), bytes.data(), 5);
  compiler::Point point;
  std::vector<cuda::KernelLaunch> launches;
  recording.bind(call, {point, std::vector{memory.data()}}, launches);
  launches.at(0).run(cuda::native(*stream));
  stream->copy(bytes.data(), memory.data(), 5);
  stream->synchronize();
  EXPECT_EQ(bytes, "abc\7e");
}

class Runs : public testing::TestWithParam<std::string> {};

TEST_P(Runs, StayRightThoughARecordingIsSpoilt) {
  if (const auto reason = missing(GetParam())) GTEST_SKIP() << *reason;
  const Model model = small_classifier();
  const auto backend = open_backend({.name = GetParam()});
  const BuildOptions options{.profiles = {exact_profile(shapes_of(inputs_for(model)))}};
  Session session(backend->load(backend->build(model, options), options));
  UnluckyStream stream(session.stream());
  for (uint64_t seed = 1; seed <= 6; ++seed) {
    const TensorMap inputs = inputs_for(model, seed);
    session.stage(inputs);
    session.upload();
    session.context().enqueue(stream);
    const DeviceTensor output = session.context().output("logits");
    Tensor logits(DType::Float32, output.shape);
    stream.copy(logits.writable<char>().data(), output.data, logits.bytes().size());
    stream.synchronize();
    EXPECT_LT(max_error(evaluate(model, inputs), {{"logits", logits}}), 5e-3) << "run " << seed;
  }
  // TensorRT gets its graph later, and the cuda back end never records.
  EXPECT_EQ(stream.recorded,
            (GetParam() == "cuda" ? std::vector<bool>() : std::vector{false, true}));
}

INSTANTIATE_TEST_SUITE_P(Recording, Runs, testing::Values("cuda", "tensorrt"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace hone::test
