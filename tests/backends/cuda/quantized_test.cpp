// Q/DQ graphs on the cuda back end, against their emulation: in the simulator, and on the GPU.

#include <fmt/format.h>

#include <regex>
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/runtime/session.hpp"
#include "support/graph_case.hpp"
#include "support/nvrtc.hpp"
#include "support/quantized.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// The steps are those in INT8, each as the type that it multiplies, if any, and the types that it
// writes. Products whose names start with "wide" are not quantised.
const GraphCase kCases[] = {
    {"Bottleneck", ">i8 i8>i8 i8>i8 i8>i8 i8>i8 >f16",
     R"((float[3,64,9,7] x, float[32,64,1,1] w1, float[32] wb, float[32,32,3,3] w2, float[144,32,1,1] w3, float[144] wc,
         float[144,64,1,1] w4) => (float[] y) {
      a = Conv(x, w1, wb) b = Relu(a) c = Conv<pads=[1,1,1,1], strides=[2,2]>(b, w2, wb) d = Relu(c) e = Conv(d, w3, wc)
      f = Conv<strides=[2,2]>(x, w4, wc) g = Add(e, f) h = Relu(g) y = GlobalAveragePool(h) })"},
    {"StemWithItsPool", "f16>i8 i8>f16 >f16",
     R"((float[2,3,18,22] x, float[32,3,7,7] w1, float[32] wb, float[24,32,3,3] w2) => (float[] y) {
      [wide] a = Conv<pads=[3,3,3,3], strides=[2,2]>(x, w1, wb) b = Relu(a)
      c = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(b) y = Conv(c, w2) })"},
    {"StemForANarrowAndAWideLayer", "f16>f16+i8 f16>f16 i8>f16 >f16",
     R"((float[1,2,13,150] x, float[32,2,3,5] w1, float[32] wb, float[16,32,1,1] w2, float[32,1,1] we) => (float[] y) {
      [wide] a = Conv<pads=[0,1,2,2], strides=[1,2]>(x, w1, wb) b = Tanh(a)
      c = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(b) [wide2] d = Conv(c, w2) e = Mul(c, we) f = Conv(e, w2) y = Add(d, f) })"},
    {"UnevenWindow", ">i8 i8>f16 >f16",
     R"((float[2,48,9,12] x, float[40,48,2,3] w, float[40] wb) => (float[] y) {
      a = Conv<pads=[1,0,0,3], strides=[1,2], dilations=[3,1]>(x, w, wb) y = LeakyRelu(a) })"},
    {"OneDimensionAndOddChannels", nullptr,
     R"((float[2,10,75] x, float[16,10,5] w1, float[16] wb, float[8,16,1] w2) => (float[] y) {
      a = Conv<pads=[2,2], strides=[2]>(x, w1, wb) s = Sigmoid(a) b = Mul(a, s) y = Conv(b, w2) })"},
    {"WideBetweenNarrow", ">i8 i8>f16 f16>i8 i8>f16 >f16",
     R"((float[1,16,6,6] x, float[16,16,3,3] w1, float[16] wb) => (float[] y) {
      a = Conv<pads=[1,1,1,1]>(x, w1, wb) b = Relu(a) [wide] c = Conv<pads=[1,1,1,1]>(b, w1, wb) d = HardSwish(c)
      y = Conv(d, w1, wb) })"},
    {"Depthwise", ">i8 i8>i8 i8>f16 >f16",
     R"((float[2,16,7,6] x, float[16,1,3,3] w1, float[16] wb, float[16,16,1,1] w2) => (float[] y)
      <float l = {0}, float h = {0.5}> {
      a = Conv<pads=[1,1,1,1], group=16>(x, w1, wb) b = Clip(a, l, h) y = Conv(b, w2, wb) })"},
    {"OddChannelsWithGroupsAndExcitation", ">i8 i8>i8 i8>f16 >i8 i8>i8 i8>f16 >i8 i8>f16 >f16",
     R"((float[2,16,6,5] x, float[24,16,1,1] w1, float[24] wb, float[24,12,3,3] w2, float[6,24,1,1] w3,
         float[24,6,1,1] w4, float[24,1,1] we, float[24,24,1,1] w5) => (float[] y) {
      a = Conv(x, w1, wb) b = Relu(a) c = Conv<pads=[1,1,1,1], group=2>(b, w2, wb) d = Relu(c)
      p = GlobalAveragePool(d) e = Conv(p, w3) f = Relu(e) g = Conv(f, w4, wb) h = Sigmoid(g) i = Mul(d, h)
      j = Mul(i, we) k = Conv(j, w5) l = Add(k, b) m = Relu(l) y = Flatten(m) })"},
    {"GroupedAndOddInFloats", nullptr,
     R"((float[1,32,5,5] x, float[32,16,3,3] w1, float[5,32,1,1] w2) => (float[] y) {
      a = Conv<group=2>(x, w1) b = Relu(a) y = Conv(b, w2) })"},
    {"EncoderLayer", ">f16+i8 i8>f16 f16>i8 i8>f16 >f16+i8 i8>i8 i8>f16",
     R"((float[2,21,64] x, float[64] wg, float[64,64] wq, float[64,64] wk, float[64,64] wv, float[64,64] wo, float[64] wb,
         float[64,48] w1, float[48] wc, float[48] we, float[48,64] w2) => (float[] y)
      <int64[4] s = {2,21,2,32}, int64[3] r = {2,21,64}> {
      n = LayerNormalization(x, wg, wb) q0 = MatMul(n, wq) q1 = Add(q0, wb) k1 = MatMul(n, wk) v1 = MatMul(n, wv)
      q2 = Reshape(q1, s) k2 = Reshape(k1, s) v2 = Reshape(v1, s)
      q = Transpose<perm=[0,2,1,3]>(q2) k = Transpose<perm=[0,2,3,1]>(k2) v = Transpose<perm=[0,2,1,3]>(v2)
      a = MatMul(q, k) p = Softmax(a) o = MatMul(p, v) t = Transpose<perm=[0,2,1,3]>(o) u = Reshape(t, r) e = Mul(u, wg)
      b = MatMul(e, wo) c = Add(b, n) m = LayerNormalization(c, wg, wb)
      d = MatMul(m, w1) f = Add(d, wc) g = Gelu(f) h = Mul(g, we) i = MatMul(h, w2) y = Add(i, m) })"},
    {"OddHeadsBetweenProjections", ">i8 i8>f16 f16>i8 i8>f16",
     R"((float[2,21,48] x, float[48,48] wq, float[48,48] wk, float[48,48] wv, float[48,48] wo, float[48] wb) => (float[] y)
      <int64[4] s = {2,21,4,12}, int64[3] r = {2,21,48}> {
      q0 = MatMul(x, wq) q1 = Add(q0, wb) k1 = MatMul(x, wk) v0 = MatMul(x, wv) v1 = Add(v0, wb)
      q2 = Reshape(q1, s) k2 = Reshape(k1, s) v2 = Reshape(v1, s)
      q = Transpose<perm=[0,2,1,3]>(q2) k = Transpose<perm=[0,2,3,1]>(k2) v = Transpose<perm=[0,2,1,3]>(v2)
      a = MatMul(q, k) p = Softmax(a) o = MatMul(p, v) t = Transpose<perm=[0,2,1,3]>(o) u = Reshape(t, r)
      b = MatMul(u, wo) y = Add(b, wb) })"},
    {"GeluWithItsHalfInAFactor", ">i8 i8>i8 i8>f16",
     R"((float[7,16] x, float[16,32] w1, float[32] we, float[32,16] w2) => (float[] y) <float r = {1.4142135}, float one = {1}> {
      a = MatMul(x, w1) b = Div(a, r) c = Erf(b) d = Add(c, one) e = Mul(a, d) f = Mul(e, we) y = MatMul(f, w2) })"},
    {"ParallelBranches", ">i8 i8>i8 i8>f16 >f16",
     R"((float[1,16,6,7] x, float[16,16,3,3] w1, float[16,16,1,1] w2, float[16] wb) => (float[] y) {
      a = Conv(x, w2, wb) b = Conv<pads=[1,1,1,1]>(x, w1) c = Add(a, b) d = Relu(c) y = Conv(d, w2) })"},
    {"DoubledPixels", ">i8 i8>i8 i8>i8 >i8 i8>f16 >f16",
     R"((float[1,16,32,32] x, float[16,16,1,1] w1, float[16,16,3,3] w2, float[16] wb) => (float[] y) <float[4] s = {1,1,2,2}> {
      a = Conv(x, w1) u = Resize(a, "", s) b = Conv<pads=[1,1,1,1]>(u, w2, wb) c = Relu(b) y = Conv(c, w1) })"},
    {"Transposed", ">i8 i8>f16 >i8 i8>f16 >f16",
     R"((float[1,16,5,4] x, float[16,16,4,3] w1, float[16] wb, float[16,6,2,2] w2) => (float[] y) {
      a = ConvTranspose<strides=[2,2], pads=[1,1,1,0]>(x, w1, wb) b = Relu(a) y = ConvTranspose<strides=[2,2]>(b, w2) })"},
    {"PooledAndEnlarged", ">i8 i8>i8 >i8 i8>i8 >i8 i8>f16 >f16",
     R"((float[1,16,9,8] x, float[16,16,1,1] w) => (float[] y)
      <float[4] s = {1,1,3,2}, float[16,1,1] f = {1,2,3,4,5,6,7,8,1,2,3,4,5,6,7,8}> {
      a = Conv(x, w) b = Tanh(a) p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(b) e = Mul(p, f)
      c = Conv(e, w) u = Resize(c, "", s) y = Conv(u, w) })"},
    {"PoolBeforeANegativeFactor", ">i8 i8>f16 >i8 i8>f16 >f16",
     R"((float[1,16,9,8] x, float[16,16,1,1] w) => (float[] y) <float[16,1,1] f = {1,-2,3,4,5,6,7,8,1,2,3,4,5,6,7,8}> {
      a = Conv(x, w) p = MaxPool<kernel_shape=[2,2]>(a) e = Mul(p, f) y = Conv(e, w) })"},
    {"PooledShortcut", ">i8 i8>i8 i8>f16 >i8 i8>f16 >f16",
     R"((float[1,16,8,8] x, float[16,16,1,1] w1, float[16,16,3,3] w2) => (float[] y) {
      a = Conv(x, w1) b = Relu(a) p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(b) s = Conv(p, w1)
      c = Conv<pads=[1,1,1,1], strides=[2,2]>(b, w2) d = Add(c, s) y = Relu(d) })"},
    {"NormedBesideAShortcut", ">i8 i8>f16 >f64 >f64 >i8+i8 i8>f16 i8>f16 >f16",
     R"((float[2,16,5,6] x, float[16,16,1,1] w1, float[16,16,3,3] w2, float[16] wg) => (float[] y) {
      a = Conv(x, w1) n = InstanceNormalization(a, wg, wg) r = Relu(n) b = Conv<pads=[1,1,1,1]>(r, w2)
      s = Conv(a, w1) d = Add(b, s) y = Relu(d) })"},
    {"CopyThatItsOtherReaderWaitsFor", nullptr,
     R"((float[2,16,5,6] x, float[16,16,1,1] w) => (float[] y) {
      a = Conv(x, w) b = Conv(a, w) g = Sigmoid(b) m = Mul(a, g) y = Conv(m, w) })"},
    {"ChannelsJustShortOfASector", ">i8 i8>i8 i8>i8 i8>f16 >f16",
     R"((float[1,16,4,5] x, float[112,16,1,1] w1, float[112,16,3,3] w2, float[112] wb, float[16,112,1,1] w3) => (float[] y) {
      a = Conv(x, w1, wb) b = Relu(a) c = Conv<pads=[1,1,1,1], group=7>(b, w2, wb) d = Sigmoid(c) y = Conv(d, w3) })"},
    {"ThreeColours", ">i8 i8>f16 >f16",
     R"((float[1,32,6,7] x, float[3,32,3,3] w, float[3] wb) => (float[] y) { y = Conv<pads=[1,1,1,1]>(x, w, wb) })"},
    {"Waveform", ">i8 i8>f16 >f16",
     R"((float[2,1,90] x, float[48,1,10] w, float[48] wb) => (float[] y) { y = Conv<strides=[5], pads=[3,1]>(x, w, wb) })"},
    {"Patches", ">i8 i8>f16 >f16",
     R"((float[2,3,18,27] x, float[16,3,9,9] w, float[16] wb) => (float[] y) { y = Conv<strides=[9,9]>(x, w, wb) })"},
    {"BoxesInAndOut", ">i8 i8>i8 i8>f16",
     R"((float[2,9,4] x, float[4,32] w1, float[32] wb, float[32,4] w2) => (float[] y) {
      a = MatMul(x, w1) b = Add(a, wb) c = Relu(b) y = MatMul(c, w2) })"},
    {"ClassToken", nullptr,
     R"((float[2,9,16] x, float[16] wg, float[16,16] w1, float[16,16] w2) => (float[] y) <int64 first = {0}> {
      a = MatMul(x, w1) b = Add(a, x) n = LayerNormalization(b, wg) d = MatMul(n, w2) e = Add(d, b) y = Gather<axis=1>(e, first) })"},
};

std::string steps_of(const compiler::Program& program) {
  const auto brief = [](DType type) {
    return std::regex_replace(to_string(type), std::regex("loat|nt"), "");
  };
  std::string text;
  for (const compiler::Step& step : program.steps) {
    text += fmt::format("{}{}>{}", text.empty() ? "" : " ", step.flops > 0 ? brief(step.type) : "",
                        brief(program.buffers[step.writes].type));
    if (step.also_writes) text += "+" + brief(program.buffers[*step.also_writes].type);
  }
  return text;
}

// The emulator rounds to FP16 after each node and a fused kernel does not, so some quantized values
// differ.
double tolerance(Precision precision) { return precision == Precision::Int8 ? 0.02 : 0.07; }

class QuantizedGraphs : public testing::TestWithParam<GraphCase> {};

class QuantizedOnTheGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
    backend_ = open_backend({.name = "cuda"});
  }

  // Tuning checks each kernel against the plain one, and counts those that differ.
  std::shared_ptr<Engine> expect_right(const Model& model, int effort, double limit) {
    const TensorMap inputs = inputs_for(model);
    const BuildOptions options{.profiles = {exact_profile(shapes_of(inputs))}, .effort = effort};
    Tally rejected(Counter::KernelsRejected);
    auto engine = backend_->load(backend_->build(model, options), options);
    Session session(engine);
    const TensorMap expected = evaluate(model, inputs);
    for (int run = 0; run < 3; ++run) EXPECT_LT(max_error(expected, session.run(inputs)), limit);
    EXPECT_EQ(rejected.take(), 0);
    return engine;
  }

  std::shared_ptr<Backend> backend_;
};

class CasesOnTheGpu : public QuantizedOnTheGpu, public testing::WithParamInterface<GraphCase> {};

constexpr const char* kBatched =
    R"((float[n,16,30,30] x, float[16,16,3,3] w, float[16] wb) => (float[] y) {
  a = Conv<pads=[1,1,1,1]>(x, w, wb) b = Relu(a) y = Conv(b, w, wb) })";
constexpr const char* kProjection =
    "(float[5,32] x, float[32,16] w) => (float[] y) { [project] y = MatMul(x, w) }";

}  // namespace

TEST_P(QuantizedGraphs, AreRightInTheSimulator) {
  for (const auto& [precision, halves] :
       {std::pair(Precision::Int8, true), {Precision::Fp8, true}, {Precision::Int8, false}}) {
    const Model model = quantized(GetParam().graph, precision, halves);
    const TensorMap inputs = inputs_for(model);
    const TensorMap expected = evaluate(model, inputs);
    // With one SM, the larger tiles are offered too.
    const compiler::Program program = lowered(model, !halves, {.sm_count = 1});
    const Simulator simulator({&program});
    const double limit = halves ? tolerance(precision) : 1e-4;
    EXPECT_LT(max_error(expected, simulator.run(program, inputs)), limit) << to_string(precision);
    for (size_t candidate = 0; candidate < (halves ? 4 : 1); ++candidate) {
      EXPECT_LT(max_error(expected,
                          simulator.run(program, inputs, Simulator::Way::Candidates, candidate)),
                limit)
          << to_string(precision) << " with rival " << candidate;
    }
  }
}

TEST_P(QuantizedGraphs, StayIn8BitsBetweenLayers) {
  if (GetParam().steps == nullptr) GTEST_SKIP() << "the case names no steps";
  EXPECT_EQ(steps_of(lowered(quantized(GetParam().graph, Precision::Int8))), GetParam().steps);
}

TEST_P(QuantizedGraphs, CompileWithNvrtc) {
  compiler::Target hopper = kHopper;
  hopper.effort = 0;
  for (const auto& [precision, target] :
       {std::pair(Precision::Fp8, hopper), {Precision::Int8, {.effort = 0}}}) {
    const compiler::Program program =
        lowered(quantized(GetParam().graph, precision), !target.has_tma_and_wgmma(), target);
    expect_to_compile(kernels_of(program), target.compute_capability);
  }
}

TEST_P(CasesOnTheGpu, AreRight) {
  expect_right(quantized(GetParam().graph, Precision::Int8), 1, tolerance(Precision::Int8));
  expect_right(quantized(GetParam().graph, Precision::Int8, false), 0, 1e-4);
  if (backend_->info().device.value().compute_capability >= 89)
    expect_right(quantized(GetParam().graph, Precision::Fp8), 0, tolerance(Precision::Fp8));
}

INSTANTIATE_TEST_SUITE_P(Cuda, QuantizedGraphs, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });
INSTANTIATE_TEST_SUITE_P(Cuda, CasesOnTheGpu, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

TEST_F(QuantizedOnTheGpu, BlocksTakeSeveralTiles) {
  expect_right(
      quantized(R"((float[5,144,61,67] x, float[144,144,3,3] w, float[144] wb) => (float[] y) {
    a = Conv<pads=[1,1,1,1]>(x, w, wb) b = Add(a, x) c = Relu(b) y = GlobalAveragePool(c) })",
                Precision::Int8),
      2, tolerance(Precision::Int8));
}

TEST_F(QuantizedOnTheGpu, ShortAttentionWalksThroughManyHeads) {
  for (const char* shapes :
       {"float[70,9,75,32] q, float[70,9,32,41] k, float[70,9,41,32] v, bool[70,1,1,41] keep",
        "float[9,33,330,64] q, float[9,33,64,72] k, float[9,33,72,64] v, bool[9,1,330,72] keep"}) {
    const std::string graph =
        fmt::format(R"(({}) => (float[] y) <float zero = {{0}}, float low = {{-10000}}> {{
      m = Where(keep, zero, low) a = MatMul(q, k) b = Add(a, m) p = Softmax(b) y = MatMul(p, v) }})",
                    shapes);
    const Model model = quantized(graph.c_str(), Precision::Fp16);
    expect_right(model, 1, 0.02);
    const compiler::Program program = lowered(model, false, kHopper);
    EXPECT_TRUE(std::ranges::any_of(kernels_of(program), [](const compiler::Kernel& kernel) {
      return kernel.label.starts_with("short attention, 4 warpgroups");
    }));
  }
}

TEST_F(QuantizedOnTheGpu, EveryBatchInRangeRuns) {
  const Model model = quantized(kBatched, Precision::Int8);
  const BuildOptions options{.profiles = resolve_profiles(model.inputs(), {.dims = {"n=1:2:40"}}),
                             .effort = 1};
  Session session(backend_->load(backend_->build(model, options), options));
  for (const int64_t batch : {3, 37}) {
    const TensorMap inputs = inputs_for(model, 1, batch);
    EXPECT_LT(max_error(evaluate(model, inputs), session.run(inputs)), tolerance(Precision::Int8));
  }
}

// The TMA cannot follow so wide a step.
TEST_F(QuantizedOnTheGpu, ThePortableKernelRunsOnAnyGpu) {
  const auto engine =
      expect_right(quantized("(float[2,32,40,40] x, float[48,32,2,2] w) => (float[] y) { y = "
                             "Conv<strides=[9,9]>(x, w) }",
                             Precision::Int8),
                   0, tolerance(Precision::Int8));
  EXPECT_THAT(engine->layers().at(1).type, HasSubstr("tiles"));
  EXPECT_EQ(engine->layers().at(1).precision, "int8");
}

// A few long sums, which the 8-bit kernels cannot divide among the SMs.
TEST_F(QuantizedOnTheGpu, ALayerThatIsSlowIn8BitsIsTriedInFloats) {
  Tally tried(Counter::LayersTriedInFloats);
  Tally moved(Counter::LayersMovedToFloats);
  const auto engine = expect_right(
      quantized("(float[64,122880] x, float[122880,32] w) => (float[] y) { y = MatMul(x, w) }",
                Precision::Int8),
      1, tolerance(Precision::Int8));
  EXPECT_EQ(tried.take(), 1);
  EXPECT_EQ(engine->layers().back().precision, moved.take() > 0 ? "fp16" : "int8");
}

TEST(QuantizedLowering, QuantizesHalvesWithoutDividingEvenThroughACast) {
  const auto source = [](const char* type) {
    const std::string graph = fmt::format(
        "({}[64] x) => (int8[64] y) <float s = {{0.3}}, int8 z = {{0}}> "
        "{{ a = Cast<to=1>(x) y = QuantizeLinear(a, s, z) }}",
        type);
    return lowered(model_of(graph, 20)).steps.back().kernel.source;
  };
  EXPECT_THAT(source("float16"), testing::Not(testing::HasSubstr("divide(")));
  EXPECT_THAT(source("float"), testing::HasSubstr("divide("));
}

TEST(QuantizedLowering, ALayerThatIsToBeWideMultipliesFloats) {
  const Model model = quantized(kProjection, Precision::Int8);
  const compiler::Program narrow = lowered(model);
  EXPECT_EQ(steps_of(narrow), ">i8 i8>f16");
  const compiler::Program wide = lowered(model, false, {.in_floats = narrow.steps.back().origins});
  EXPECT_EQ(steps_of(wide), ">f16 f16>f16");
  EXPECT_THAT(compiler::contractions_in_floats(model, wide), ElementsAre("project"));
  EXPECT_THAT(compiler::contractions_in_floats(model, narrow), testing::IsEmpty());
  const TensorMap inputs = inputs_for(model);
  EXPECT_LT(max_error(evaluate(model, inputs), Simulator({&wide}).run(wide, inputs)), 0.01);
}

TEST(QuantizedLowering, Fp8OnAnOlderGpuIsAnErrorWithTheFix) {
  const Model model = quantized(kProjection, Precision::Fp8);
  EXPECT_THAT(error_of([&] { compiler::check_types(model, {.compute_capability = 87}, "Orin"); }),
              AllOf(HasSubstr("8.9"), HasSubstr("Orin has 8.7"), HasSubstr("int8")));
  EXPECT_NO_THROW(compiler::check_types(model, {.compute_capability = 89}, "L4"));
  EXPECT_NO_THROW(compiler::check_types(quantized(kProjection, Precision::Int8), {}, "A100"));
}

// As quantisation-aware training exports it: float weights, a Q for each reader, a transposition.
TEST(QuantizedLowering, TrainedQuantizationMultipliesIn8Bits) {
  const Model model = model_of(R"((float[3,5,32] x, float[16,32] w1, float[32,16] w2) => (float[] y)
    <float s = {0.03}, float t = {0.03}, float u = {0.004}, int8 z = {0}> {
    q1 = QuantizeLinear(x, s, z) d1 = DequantizeLinear(q1, s, z) q2 = QuantizeLinear(x, t, z) d2 = DequantizeLinear(q2, t, z)
    c1 = QuantizeLinear(w1, u, z) e1 = DequantizeLinear(c1, u, z) f1 = Transpose(e1)
    c2 = QuantizeLinear(w2, u, z) e2 = DequantizeLinear(c2, u, z)
    a = MatMul(d1, f1) b = MatMul(d2, e2) y = Add(a, b) })");
  const compiler::Program program = lowered(model);
  EXPECT_EQ(steps_of(program), ">i8 i8>f32 i8>f32");
  for (const compiler::Buffer& buffer : program.buffers)
    EXPECT_TRUE(buffer.role != compiler::Buffer::Role::Weight || buffer.type == DType::Int8);
  const TensorMap inputs = inputs_for(model);
  EXPECT_LT(max_error(evaluate(model, inputs),
                      Simulator({&program}).run(program, inputs, Simulator::Way::Candidates)),
            1e-5);
}

TEST(QuantizedLowering, WhatTensorCoresCannotTakeIsComputedAsTheGraphSays) {
  for (const char* nodes : {
           // An offset, and scales along the sum.
           "q = QuantizeLinear(x, s, o) d = DequantizeLinear(q, s, o) e = DequantizeLinear(c, u, "
           "z)",
           "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) e = "
           "DequantizeLinear<axis=0>(c, wu)",
       }) {
    const Model model = model_of(fmt::format(
        R"((float[5,16] x, float[16,16] w, float[16] wu) => (float[] y)
        <float s = {{0.03}}, float u = {{0.004}}, int8 z = {{0}}, int8 o = {{-20}}> {{
        c = QuantizeLinear(w, u, z) {} y = MatMul(d, e) }})",
        nodes));
    const compiler::Program program = lowered(model);
    EXPECT_EQ(steps_of(program), ">f32 f32>f32") << nodes;
    const TensorMap inputs = inputs_for(model);
    EXPECT_LT(max_error(evaluate(model, inputs), Simulator({&program}).run(program, inputs)), 1e-5);
  }
}

TEST(QuantizedLowering, LayersThatDifferOnlyInTheirScalesShareTheirKernels) {
  const compiler::Program program =
      lowered(quantized(R"((float[8,16] x, float[16,16] w1, float[16,16] w2) => (float[] y) {
    a = MatMul(x, w1) b = Tanh(a) c = MatMul(b, w2) d = Tanh(c) y = MatMul(d, w1) })",
                        Precision::Int8),
              false, kHopper);
  ASSERT_EQ(steps_of(program), ">i8 i8>i8 i8>i8 i8>f16");
  EXPECT_EQ(program.steps[1].kernel.source, program.steps[2].kernel.source);
  EXPECT_EQ(candidates_of(program, program.steps[1]).at(0).source,
            candidates_of(program, program.steps[2]).at(0).source);
}

TEST(QuantizedLowering, UntunedShapesShareTwoKernelsForEachProduct) {
  const Model model =
      compiler::prepare_for_lowering(quantized(kBatched, Precision::Int8), false).model;
  compiler::Target target = kHopper;
  target.generic = true;
  std::set<std::string> sources;
  for (const int64_t batch : {1, 3, 37, 512}) {
    const compiler::Program program =
        compiler::compile(model, {{"x", {batch, 16, 30, 30}}}, target);
    sources.insert(candidates_of(program, program.steps.at(1)).at(0).source);
  }
  EXPECT_LE(sources.size(), 2U);
}

// The tile's sums must fit the registers that its number of threads leaves.
TEST(QuantizedLowering, EveryTileCompiles) {
  compiler::Target target = kHopper;
  target.effort = 3;
  const compiler::Program program = compiler::compile(
      compiler::prepare_for_lowering(quantized(kBatched, Precision::Int8), false).model,
      {{"x", {512, 16, 30, 30}}}, target);
  const std::vector<compiler::Kernel> candidates = candidates_of(program, program.steps.at(1));
  std::set<std::string> sources;
  for (const compiler::Kernel& candidate : candidates) sources.insert(candidate.source);
  EXPECT_GT(sources.size(), 12U);
  expect_to_compile(candidates, 90);
}

TEST(QuantizedLowering, AStepKnowsItsLeastWork) {
  const compiler::Step product = lowered(quantized(kProjection, Precision::Int8)).steps.back();
  EXPECT_EQ(product.flops.pinned(), 2 * 5 * 32 * 16);
  EXPECT_EQ(product.bytes.pinned(), 5 * 32 + 32 * 16 + 4 * 16 + 2 * 5 * 16);
  const Model strided = model_of(
      "(float[1,8,4,4] x, float[8,8,1,1] w) => (float[] y) { y = Conv<strides=[2,2]>(x, w) }");
  EXPECT_EQ(lowered(strided).steps.at(1).bytes.pinned(), 4 * (8 * 2 * 2 + 8 * 8 + 8 * 2 * 2));
  const Model lookup =
      model_of("(int64[2] ids, float[1000,8] w) => (float[] y) { y = Gather(w, ids) }");
  EXPECT_EQ(lowered(lookup).steps.at(0).bytes.pinned(), 2 * 8 + 2 * (2 * 8 * 4));
}

}  // namespace hone::test
