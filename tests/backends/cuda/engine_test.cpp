// What the cuda back end promises about tuning, new shapes and approximations.

#include <thread>
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/backends/cuda/tuning_cache.hpp"
#include "hone/data/arrays.hpp"
#include "hone/runtime/cuda_package.hpp"
#include "hone/runtime/engine_file.hpp"
#include "hone/runtime/session.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

Model encoder() {
  return model_of(
      R"((float[batch,tokens,32] x, float[32,32] w1, float[32,32] w2, float[32] wg) => (float[batch,tokens,32] y) {
    q = MatMul(x, w1) k = Transpose<perm=[0,2,1]>(x) s = MatMul(q, k) p = Softmax(s) a = MatMul(p, x)
    m = MatMul(a, w2) g = Gelu(m) r = Add(g, x) y = LayerNormalization(r, wg) })",
      20);
}

// Near -3 the tanh form is off by a tenth of the value.
Model gelu_in_its_tail() {
  return model_of(R"((float[1,tokens] x, float[24,8] w) => (float[1,8] y)
    <float shrink = {0.01}, float shift = {-3}> {
    m = MatMul(x, w) a = Mul(m, shrink) b = Add(a, shift) y = Gelu(b) })",
                  20);
}

class CudaEngine : public CliTest {
 protected:
  void SetUp() override {
    if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
    save("m.onnx", encoder());
  }

  static void expect_right(Session& session, const Shape& shape) {
    const TensorMap inputs{{"x", random_tensor(shape, shape[1], 0.5F)}};
    EXPECT_LT(max_error(evaluate(encoder(), inputs), session.run(inputs)), 1e-4)
        << to_string(shape);
  }

  Tally compiled_{Counter::KernelsCompiled};
  Tally autotuned_{Counter::LayersAutotuned};
};

constexpr const char* kBuild =
    "build m.onnx -o m.engine --backend cuda -p fp16 --effort 1 --dim tokens=24 ";

}  // namespace

TEST_F(CudaEngine, RunsEveryShapeInRangeWithNoCompilingTuningOrCapturing) {
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{
      .profiles = resolve_profiles(encoder().inputs(), {.dims = {"batch=1:2:3", "tokens=1:16:40"}}),
      .effort = 1};
  const Blob bytes = backend->build(encoder(), options);
  compiled_.take();
  autotuned_.take();
  Session session(backend->load(bytes, options));
  EXPECT_EQ(compiled_.take(), 0);
  Tally lowered(Counter::ProgramsCompiledInRuns);
  Tally captured(Counter::StreamsCaptured);
  for (int round = 0; round < 2; ++round) {
    for (int64_t tokens = 1; tokens <= 40; tokens += 3)
      expect_right(session, {1 + tokens / 2 % 3, tokens, 32});
  }
  EXPECT_EQ(compiled_.take(), 0);
  expect_right(session, {2, 16, 32});
  EXPECT_EQ(autotuned_.take() + lowered.take() + captured.take(), 0);
}

TEST_F(CudaEngine, FollowsAddressesThatChangeWhileAnotherThreadWaitsForTheGpu) {
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{
      .profiles = resolve_profiles(encoder().inputs(), {.dims = {"batch=1:2:3", "tokens=16"}}),
      .effort = 1};
  const auto engine = backend->load(backend->build(encoder(), options), options);
  const Device& device = engine->device();
  // Freeing memory waits for the whole GPU.
  const std::jthread waiter([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) device.allocate(4 << 20);
  });
  Tally captured(Counter::StreamsCaptured);
  const auto context = engine->create_context({});
  const auto stream = device.create_stream();
  const Buffer memory = device.allocate(1 << 20);
  for (int64_t run = 0; run < 12; ++run) {
    const Tensor x = random_tensor({1 + run / 4, 16, 32}, run, 0.5F);
    char* const input = static_cast<char*>(memory.data()) + run * ((1 << 15) + 16);
    stream->copy(input, x.values<char>().data(), x.bytes().size());
    context->set_input("x", {x.shape(), input});
    context->set_output("y", input + (1 << 14), x.bytes().size());
    context->enqueue(*stream);
    Tensor y(x.type(), x.shape());
    stream->copy(y.writable<char>().data(), input + (1 << 14), y.bytes().size());
    stream->synchronize();
    EXPECT_LT(max_error(evaluate(encoder(), {{"x", x}}), {{"y", y}}), 1e-4) << run;
  }
  EXPECT_EQ(captured.take(), 0);
}

TEST_F(CudaEngine, RefusesAnOutputOverAnInputThatItStillReads) {
  const Model model = model_of(R"((float[8,8] x, float[8,8] z, float[8,8] w) => (float[8,8] y) {
    a = MatMul(x, w) b = MatMul(a, w) y = Mul(b, z) })");
  const TensorMap inputs = inputs_for(model);
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{.profiles = {exact_profile(shapes_of(inputs))}, .effort = 0};
  const auto engine = backend->load(backend->build(model, options), options);
  const auto context = engine->create_context({});
  const auto stream = engine->device().create_stream();
  std::map<std::string, Buffer> memory;
  for (const auto& [name, tensor] : inputs) {
    stream->copy((memory[name] = engine->device().allocate(256)).data(),
                 tensor.values<char>().data(), 256);
    context->set_input(name, {tensor.shape(), memory[name].data()});
  }
  context->enqueue(*stream);
  context->set_input("z", context->output("y"));
  EXPECT_THAT(error_of([&] { context->enqueue(*stream); }),
              HasSubstr("'y' overlaps the input 'z'"));
  context->set_input("z", {{8, 8}, memory["z"].data()});
  context->set_output("y", memory["z"].data(), 256);
  EXPECT_THAT(error_of([&] { context->enqueue(*stream); }),
              HasSubstr("'y' overlaps the input 'z'"));

  context->set_output("y", memory["x"].data(), 256);
  context->enqueue(*stream);
  Tensor y(DType::Float32, {8, 8});
  stream->copy(y.writable<char>().data(), memory["x"].data(), 256);
  stream->synchronize();
  EXPECT_LT(max_error(evaluate(model, inputs), {{"y", y}}), 1e-5);
}

TEST_F(CudaEngine, LeavesOpenTheAxesThatTheUserDoesNotBound) {
  const std::string command = "build m.onnx -o m.engine --backend cuda --effort 0 ";
  const auto range = [&](const std::string& flags) {
    EXPECT_EQ(report(command + flags)["verification"]["status"], "verified");
    return read_engine(path("m.engine")).manifest.value().options.profiles.at(0).at("x");
  };
  EXPECT_EQ(range("--dim tokens=8:16:24"), (ShapeRange{{1, 8, 32}, {1, 16, 32}, {256, 24, 32}}));
  EXPECT_EQ(range(""), (ShapeRange{{1, 1, 32}, {1, 128, 32}, {256, 4096, 32}}));
  EXPECT_EQ(report("run m.engine --shape 5x700x32")["outputs"][0]["shape"].get<Shape>(),
            (Shape{5, 700, 32}));
}

TEST_F(CudaEngine, TunesAgainOnAnotherMachineAndSaysSo) {
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{.profiles = {exact_profile({{"x", {2, 8, 32}}})}, .effort = 1};
  const Blob foreign = compiler::write_package(
      {encoder(), "an older GPU", Blob(compiler::TuningCache("an older GPU").used_entries())});
  Session session(backend->load(foreign, options));
  EXPECT_GT(autotuned_.take(), 0);
  expect_right(session, {2, 8, 32});
  EXPECT_TRUE(session.engine().info().retuned);
}

TEST_F(CudaEngine, ItsPlansShareDequantizedWeightsAndStayWithinTheirMemory) {
  // Beside the weights, each length has a mask of its own.
  const Model model =
      model_of(R"((float[tokens,2048] x, uint8[2048,2048] codes) => (float[tokens,tokens] y)
      <float scale = {0.01}, uint8 zero = {7}> {
    w = DequantizeLinear(codes, scale, zero) h = MatMul(x, w) t = Transpose(x) s = MatMul(h, t)
    size = Shape(s) ones = ConstantOfShape<value=float[1] {1}>(size) lower = Trilu<upper=0>(ones) y = MatMul(lower, s) })");
  model.graph->inputs()[1]->constant = inputs_for(model).at("codes");
  model.graph->set_inputs({model.graph->inputs()[0]});
  const auto engine = open_backend({.name = "cuda"})->compile(model, {.effort = 0});
  Session session(engine);
  const auto used_after = [&](int64_t tokens) {
    session.run({{"x", random_tensor({tokens, 2048}, 1)}});
    return hone_counter(Counter::GpuBytesAllocated) - hone_counter(Counter::GpuBytesFreed);
  };
  const uint64_t first = used_after(2048);
  for (int64_t tokens = 1; tokens < 60; ++tokens) used_after(tokens);
  EXPECT_LT(used_after(60), first + (128 << 20));
  for (int64_t tokens = 1980; tokens < 2040; ++tokens) used_after(tokens);
  EXPECT_LT(used_after(2040), first + (512 << 20));
}

TEST_F(CudaEngine, ReusesItsTuningCache) {
  const BuildOptions options{.profiles = {exact_profile({{"x", {2, 8, 32}}})}, .effort = 1};
  for (const bool first : {true, false}) {
    open_backend({.name = "cuda", .kernel_cache = path("kept.bin")})->build(encoder(), options);
    EXPECT_EQ(autotuned_.take() > 0, first);
    EXPECT_EQ(compiled_.take() > 0, first);
  }
}

TEST_F(CudaEngine, ApproximatesOnlyUnderACheckOnManySamplesAndReportsIt) {
  write_arrays(path("many.npy"), {{"", random_tensor({32, 24, 32}, 1)}});
  write_arrays(path("few.npy"), {{"", random_tensor({31, 24, 32}, 1)}});
  EXPECT_THAT(
      report(kBuild + std::string("--data many.npy"))["verification"]["approximations"].dump(),
      HasSubstr("GELU"));
  for (const char* flags :
       {"", "--data few.npy", "--data many.npy --exact", "--data many.npy --no-verify"})
    EXPECT_FALSE(report(kBuild + std::string(flags))["verification"].contains("approximations"))
        << flags;
}

TEST_F(CudaEngine, DropsAnApproximationThatMissesTheBudget) {
  save("m.onnx", gelu_in_its_tail());
  write_arrays(path("x.npy"), {{"", random_tensor({32, 24}, 1)}});
  const std::string command = kBuild + std::string("--data x.npy --no-widen --max-error 0.05 ");
  EXPECT_EQ(report(command + "--exact")["verification"]["held_out"], true);
  const Outcome outcome = hone(command + "--json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  // The samples have turned one engine down, so they are not held out from the second.
  EXPECT_EQ(outcome.json()["verification"]["held_out"], false) << outcome.err;
  EXPECT_EQ(outcome.json()["verification"]["status"], "verified");
  EXPECT_FALSE(outcome.json()["verification"].contains("approximations"));
}

TEST_F(CudaEngine, ProfilesEachStepBesideItsFloor) {
  report(kBuild);
  const Json layers = report("benchmark m.engine --profile --iterations 5")["layers"];
  ASSERT_FALSE(layers.empty());
  for (const Json& layer : layers) {
    EXPECT_GT(layer["floor_ms"].get<double>(), 0);
    EXPECT_THAT(layer["bound_by"].get<std::string>(), testing::AnyOf("memory", "arithmetic"));
  }
}

TEST_F(CudaEngine, RunsANodeThatItLacksOnTheCpuUnlessThatIsForbidden) {
  save("m.onnx", model_of("(float[3,3] x) => (float y) { r = Relu(x) [det] y = Det(r) }"));
  const std::string build = "build m.onnx -o m.engine --backend cuda";
  EXPECT_THAT(refusal(build + " --gpu-only"), HasSubstr("'det'"));
  const Outcome outcome = hone(build + " --json");
  EXPECT_THAT(outcome.err, HasSubstr("the Det 'det' runs on the CPU for"));
  EXPECT_EQ(outcome.json()["verification"]["status"], "verified");
}

TEST_F(CliTest, TheTanhFormOfGeluCanMissTheDefaultBudget) {
  save("m.onnx", gelu_in_its_tail());
  report("convert m.onnx -p fp16 --dim tokens=24 -o half.onnx");
  const Model half = load_model(path("half.onnx"));
  const TensorMap inputs = inputs_for(half, 1, 24);
  for (const bool approximate : {false, true}) {
    const compiler::Program program = compiler::compile(
        compiler::prepare_for_lowering(half, approximate).model, shapes_of(inputs));
    EXPECT_EQ(max_error(evaluate(gelu_in_its_tail(), inputs),
                        Simulator({&program}).run(program, inputs)) > 0.02,
              approximate);
  }
}

TEST_F(CliTest, InspectNamesWhatCudaLacksWithNoGpu) {
  if (!exists(library_folder() / "hone/cuda.so")) GTEST_SKIP() << "built without the cuda module";
  save("m.onnx", model_of("(float[6,6] x) => (float y) { r = Relu(x) [find] y = Det(r) }"));
  const Json nodes = hone("inspect m.onnx --backend cuda --json").json()["unsupported"];
  ASSERT_EQ(nodes.size(), 1U);
  EXPECT_EQ(nodes[0]["node"], "find");
}

}  // namespace hone::test
