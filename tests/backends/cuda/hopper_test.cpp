// The kernels that only Hopper runs, against ONNX Runtime: in the simulator, and on the GPU.

#include <fmt/format.h>

#include <cmath>

#include "hone/backends/cuda/ir/print.hpp"
#include "hone/base/counters.hpp"
#include "support/hopper.hpp"
#include "support/nvrtc.hpp"
#include "support/quantized.hpp"
#include "support/simulator.hpp"

namespace hone::test {
namespace {

struct Case {
  const char* name;
  /// How the label of one of the candidates starts.
  const char* kernel;
  /// The steps that run every time, or 0.
  size_t steps;
  std::string graph;
  Precision precision = Precision::Fp16;
  /// Whether it takes a GPU of many SMs, over which a candidate splits K.
  bool splits = false;
  /// In place of its precision's.
  std::optional<double> tolerance;
};

// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(const Case& given, std::ostream* out) { *out << given.name; }

// `masking` makes the logits l of the scores s, and may use the positions i of the queries and j of
// the keys. Two heads share their keys and values.
std::string attention(int queries, int keys, int depth, int width, const char* masking) {
  return fmt::format(
      R"((float[1,2,{0},{2}] q, float[1,1,{1},{2}] k, float[1,1,{1},{3}] v, float[1,1,1,{1}] x) => (float[] y)
      <int64 zero = {{0}}, int64 one = {{1}}, int64 m = {{{0}}}, int64 n = {{{1}}}, int64[1] across = {{1}},
       int64[4] heads = {{1,2,1,1}}, float none = {{0}}, float low = {{-10000}}, float soft = {{-3}}, float c = {{0.3}},
       float far = {{100}}, float lowest = {{-3.4e38}}, int64 reach = {{40}}> {{
      r = Range(zero, m, one) i = Unsqueeze(r, across) j = Range(zero, n, one)
      ks = Expand(k, heads) vs = Expand(v, heads) t = Transpose<perm=[0,1,3,2]>(ks)
      a = MatMul(q, t) s = Mul(a, c) {4} p = Softmax(l) y = MatMul(p, vs) }})",
      queries, keys, depth, width, masking);
}

// Hides about the last three quarters of the keys, by an input.
constexpr const char* kPadding = "f = Cast<to=1>(j) g = Add(f, x) real = Less(g, far) ";

constexpr const char* kBottleneck =
    R"((float[2,16,13,15] x, float[192,16,1,1] w1, float[64,192,1,1] w2, float[192,64,1,1] w3, float[192] wb,
        float[16,192,1,1] w4) => (float[] y) {
    a = Conv(x, w1) r = Relu(a) b = Conv(r, w2) c = Conv(b, w3, wb) d = Add(c, r) e = Relu(d) y = Conv(e, w4) })";

const Case kCases[] = {
    {"LongAttention", "flash attention", 2, attention(70, 257, 64, 64, "l = Identity(s)")},
    {"CausalAttention", "flash attention", 2,
     attention(260, 260, 24, 40, "seen = LessOrEqual(j, i) l = Where(seen, s, low)")},
    {"PaddedAttention", "flash attention", 0,
     attention(64, 384, 16, 8,
               (kPadding + std::string("b = Where(real, none, low) l = Add(s, b)")).c_str())},
    // The last queries see no key, and so all keys alike.
    {"WindowOverPadding", "flash attention", 0,
     attention(200, 321, 8, 8,
               (kPadding + std::string("d = Sub(i, j) e = Abs(d) out = Greater(e, reach) "
                                       "u = Where(real, s, low) l = Where(out, low, u)"))
                   .c_str())},
    {"WindowOverPaddingAsABias", "flash attention", 0,
     attention(200, 400, 8, 8,
               (kPadding +
                std::string("d = Sub(i, j) e = Abs(d) near = Less(e, reach) seen = And(near, real) "
                            "b = Where(seen, none, lowest) l = Add(s, b)"))
                   .c_str())},
    // Only the first queries have a mask that does more than hide.
    {"CausalWithASoftCorner", "flash attention", 2,
     attention(200, 270, 8, 8,
               "seen = LessOrEqual(j, i) early = Less(i, reach) u = Where(early, soft, low) "
               "b = Where(seen, none, u) l = Add(s, b)")},
    {"AMaskThatOnlyWeakens", "flash attention", 2,
     attention(64, 300, 8, 8,
               "seen = LessOrEqual(j, i) b = Where(seen, none, soft) l = Add(b, s)")},
    {"CappedCausalAttention", "flash attention", 2,
     attention(64, 290, 8, 80, "h = Tanh(s) seen = LessOrEqual(j, i) l = Where(seen, h, low)")},
    {"WideHeads", "flash attention", 2, attention(20, 70, 512, 264, "l = Mul(s, c)")},
    {"ShortAttention", "short attention", 2, attention(70, 41, 32, 32, "l = Add(s, x)")},
    {"ShortAttentionWithABias", "short attention", 2,
     attention(70, 48, 32, 32,
               "d = Sub(i, j) f = Cast<to=1>(d) b = Mul(f, c) u = Add(s, b) l = Add(u, x)")},
    // The first query sees no key, and so all keys alike.
    {"ShortAttentionWithAHiddenRow", "short attention", 2,
     attention(20, 21, 64, 64, "seen = Less(j, i) b = Where(seen, none, lowest) l = Add(s, b)")},
    {"OneQuery", "one query", 1, attention(1, 700, 64, 40, "l = Add(s, x)")},
    {"ThreeQueriesOfWideHeads", "one query", 2,
     attention(3, 150, 72, 128, "seen = LessOrEqual(j, i) l = Where(seen, s, low)")},
    {"Groups", "direct", 3,
     R"((float[2,120,9,10] x, float[120,24,3,3] w, float[120] wb) => (float[] y) {
      a = Conv<pads=[1,1,1,1], group=5>(x, w, wb) b = Add(a, x) y = Relu(b) })"},
    {"SmallGroupsInInt8", "pipeline", 3,
     R"((float[1,80,9,10] x, float[160,4,3,3] w, float[160] wb) => (float[] y) {
      y = Conv<pads=[1,1,1,1], strides=[2,2], group=20>(x, w, wb) })",
     Precision::Int8},
    {"GroupsInFp32", "pipeline", 3,
     R"((float[1,36,70] x, float[72,12,5] w) => (float[] y) { y = Conv<pads=[2,2], group=3>(x, w) })",
     Precision::Fp32},
    {"DepthwiseInInt8", "depthwise", 0,
     R"((float[2,16,9,11] x, float[16,1,3,3] w1, float[16] wb, float[16,16,1,1] w2) => (float[] y) {
      a = Conv<pads=[1,1,1,1], strides=[2,2], group=16>(x, w1, wb) b = Relu(a) y = Conv(b, w2) })",
     Precision::Int8},
    {"WideDepthwiseInInt8", "depthwise", 0,
     R"((float[1,16,8,21] x, float[16,1,5,7] w) => (float[] y) { y = Conv<pads=[2,3,1,4], group=16>(x, w) })",
     Precision::Int8},
    {"DepthwiseOfEachWidthInInt8", "depthwise", 0,
     R"((float[1,16,3,43] x, float[16,1,1,5] w1, float[16,1,2,2] w2, float[16,1,1,4] w3, float[16,1,1,6] w4) => (float[] y) {
      a = Conv<pads=[0,2,0,2], group=16>(x, w1) b = Conv<group=16>(a, w2) c = Conv<strides=[1,2], group=16>(b, w1)
      d = Conv<group=16>(c, w3) y = Conv<group=16>(d, w4) })",
     Precision::Int8},
    {"DenseBlockInInt8", "direct", 5,
     R"((float[1,32,9,9] x, float[32,32,1,1] w1, float[32,64,3,3] w2, float[16,96,3,3] w3) => (float[] y) {
        a = Conv(x, w1) c = Concat<axis=1>(x, a) b = Conv<pads=[1,1,1,1]>(c, w2)
        d = Concat<axis=1>(x, a, b) y = Conv<pads=[1,1,1,1]>(d, w3) })",
     Precision::Int8},
    {"DepthwiseInFp8", "depthwise", 0,
     R"((float[1,24,40] x, float[24,1,9] w) => (float[] y) { y = Conv<pads=[8,3], dilations=[2], group=24>(x, w) })",
     Precision::Fp8},
    {"LongSum", "pipeline", 1,
     R"((float[70,3072] x, float[3072,40] w, float[40] wb, float[70,40] r) => (float[] y) {
      a = MatMul(x, w) b = Add(a, wb) y = Add(b, r) })",
     Precision::Fp16, true},
    {"LongSumOfWindowsInInt8", "pipeline", 3,
     R"((float[1,512,5,5] x, float[32,512,3,3] w) => (float[] y) { y = Conv<pads=[1,1,1,1]>(x, w) })",
     Precision::Int8, true},
    {"NarrowConvolution", "direct", 3,
     R"((float[2,24,11,19] x, float[24,24,3,3] w, float[24] wb) => (float[] y) {
        a = Conv<pads=[1,1,1,1]>(x, w, wb) b = Add(a, x) y = Relu(b) })"},
    {"DilatedConvolutionInInt8", "direct", 3,
     R"((float[1,80,13,20] x, float[16,80,2,3] w, float[16] wb) => (float[] y) {
        y = Conv<pads=[1,0,2,3], dilations=[3,2]>(x, w, wb) })",
     Precision::Int8},
    {"LongFilterAlongOneAxis", "direct", 3,
     "(float[2,16,150] x, float[8,16,9] w) => (float[] y) { y = Conv<pads=[8,8], dilations=[2]>(x, "
     "w) }"},
    {"DenseBlock", "direct", 5,
     R"((float[1,32,9,9] x, float[32,32,1,1] w1, float[32,64,3,3] w2, float[3,96,3,3] w3) => (float[] y) {
        r = Relu(x) a = Conv(r, w1) c = Concat<axis=1>(r, a) b = Conv<pads=[1,1,1,1]>(c, w2)
        d = Concat<axis=1>(c, b) y = Conv<pads=[1,1,1,1]>(d, w3) })"},
    {"SplitAndJoined", "pipeline", 5,
     R"((float[2,16,5,7] x, float[64,16,1,1] w1, float[32,32,3,3] w2, float[16,96,1,1] w3) => (float[] y) {
        a = Conv(x, w1) l, r = Split<axis=1, num_outputs=2>(a) b = Conv<pads=[1,1,1,1]>(r, w2)
        c = Concat<axis=1>(b, l, r) y = Conv(c, w3) })"},
    {"StridedInFp8", "pipeline", 3,
     R"((float[2,48,9,12] x, float[40,48,2,3] w, float[40] wb) => (float[] y) {
        y = Conv<pads=[1,0,0,3], strides=[1,2], dilations=[3,1]>(x, w, wb) })",
     Precision::Fp8},
    {"MatmulInFp32", "pipeline", 1,
     R"((float[150,100] x, float[100,100] w, float[100] wb) => (float[] y) {
        a = MatMul(x, w) b = Add(a, wb) y = Add(b, x) })",
     Precision::Fp32},
    {"ConvolutionInFp32", "pipeline", 3,
     R"((float[2,16,9,9] x, float[12,16,3,3] w, float[12] wb) => (float[] y) {
        a = Conv<pads=[1,1,1,1], strides=[2,1]>(x, w, wb) y = Relu(a) })",
     Precision::Fp32},
    {"StemOfSeveralBands", "strided stem", 2,
     R"((float[2,3,61,139] x, float[24,3,5,7] w, float[24] wb) => (float[] y) {
        a = Conv<pads=[2,3,1,0], strides=[2,2]>(x, w, wb) b = Tanh(a)
        y = MaxPool<kernel_shape=[3,3], pads=[0,1,0,0], strides=[2,2], ceil_mode=1>(b) })"},
    {"StemThatStepsOnlyAcross", "strided stem", 2,
     R"((float[1,4,19,30] x, float[64,4,7,3] w) => (float[] y) {
        a = Conv<pads=[3,1,3,1], strides=[1,2]>(x, w) y = MaxPool<kernel_shape=[3,3], pads=[2,2,2,2], strides=[2,2]>(a) })"},
    {"BottleneckWithItsShortcut", "pipeline", 4,
     R"((float[2,32,5,7] x, float[32,32,3,3] w1, float[64,32,1,1] w2, float[64,32,1,1] w3, float[64] wb) => (float[] y) {
        r = Relu(x) a = Conv<pads=[1,1,1,1]>(r, w1) b = Conv(a, w2, wb) s = Conv(r, w3, wb) c = Add(s, b) y = Relu(c) })"},
    // These have whole groups of runs, and so no staging, though some tiles reach past the last.
    {"BottleneckInInt8", "pipeline", 0, kBottleneck, Precision::Int8},
    // A value between two of its layers may round the other way.
    {"BottleneckInFp8", "pipeline", 0, kBottleneck, Precision::Fp8, false, 7e-2},
    {"ResidualWindowsInInt8", "direct", 0,
     R"((float[2,16,9,19] x, float[64,16,1,1] w1, float[64,64,3,3] w2, float[64] wb, float[16,64,1,1] w3) => (float[] y) {
        a = Conv(x, w1) r = Relu(a) b = Conv<pads=[1,1,1,1]>(r, w2, wb) c = Add(b, r) d = Relu(c) y = Conv(d, w3) })",
     Precision::Int8},
    {"WideGroupsInInt8", "direct", 4,
     R"((float[1,192,11,19] x, float[192,64,3,3] w1, float[192] wb, float[16,192,1,1] w2) => (float[] y) {
        a = Conv<pads=[1,1,1,1], group=3>(x, w1, wb) y = Conv(a, w2) })",
     Precision::Int8},
    {"WideSwiGluInInt8", "pipeline", 3,
     R"((float[300,32] x, float[32,192] w1, float[32,192] w2, float[192] we, float[192,16] w3) => (float[] y) {
        g = MatMul(x, w1) s = Sigmoid(g) a = Mul(g, s) u = MatMul(x, w2) h = Mul(a, u) e = Mul(h, we) y = MatMul(e, w3) })",
     Precision::Int8},
    {"RowsOfOneAndAHalfLoads", "pipeline", 2,
     "(float[70,192] x, float[192,48] w) => (float[] y) { y = MatMul(x, w) }", Precision::Int8},
    {"SwiGlu", "pipeline", 1,
     R"((float[2,150,72] x, float[72,80] w1, float[72,80] w2, float[80] wb) => (float[] y) {
        u = MatMul(x, w2) v = Add(u, wb) g = MatMul(x, w1) s = Sigmoid(g) a = Mul(g, s) y = Mul(v, a) })"},
    {"SwiGluInInt8", "pipeline", 3,
     R"((float[300,64] x, float[64,112] w1, float[64,112] w2, float[112] we, float[112,16] w3) => (float[] y) {
        g = MatMul(x, w1) s = Sigmoid(g) a = Mul(g, s) u = MatMul(x, w2) h = Mul(a, u) e = Mul(h, we) y = MatMul(e, w3) })",
     Precision::Int8},
    {"GeGluOfOneMatmul", "pipeline", 1,
     R"((float[3,21,32] x, float[32,96] w, float[96] wb) => (float[] y) {
        a = MatMul(x, w) b = Add(a, wb) u, g = Split<axis=-1, num_outputs=2>(b) h = Gelu(g) y = Mul(u, h) })"},
    {"ReGluOfOneMatmulInFp8", "pipeline", 2,
     R"((float[130,48] x, float[48,64] w, float[64] wb) => (float[] y) {
        a = MatMul(x, w) b = Add(a, wb) g, u = Split<axis=-1, num_outputs=2>(b) h = Relu(g) y = Mul(h, u) })",
     Precision::Fp8},
    {"StemWithItsPool", "stem", 2,
     R"((float[1,3,18,22] x, float[32,3,7,7] w, float[32] wb) => (float[] y) {
        a = Conv<pads=[3,3,3,3], strides=[2,2]>(x, w, wb) b = Relu(a)
        y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(b) })"},
};

class HopperKernels : public testing::TestWithParam<Case> {
 protected:
  static Model converted() {
    const Case& given = GetParam();
    return given.precision == Precision::Fp32 ? model_of(given.graph, 20)
                                              : quantized(given.graph.c_str(), given.precision);
  }

  static double tolerance() {
    return GetParam().tolerance.value_or(tolerance_in(GetParam().precision));
  }

  // With three SMs, each CTA walks through several tiles.
  compiler::Program program(int effort) const {
    return lowered(model_, false,
                   {90, GetParam().splits ? kHopper.sm_count : 3, kHopper.shared_bytes, effort});
  }

  Model model_ = converted();
  TensorMap inputs_ = inputs_for(model_);
};

}  // namespace

TEST_P(HopperKernels, AreRightInTheSimulator) {
  const compiler::Program own = program(2);
  const TensorMap expected = evaluate(model_, inputs_);
  const Simulator simulator({&own});
  std::vector<std::string> labels;
  size_t most = 0;
  for (const compiler::Step& step : own.steps) {
    const std::vector<compiler::Kernel> candidates = candidates_of(own, step);
    for (const compiler::Kernel& kernel : candidates) labels.push_back(kernel.label);
    most = std::max(most, candidates.size());
  }
  EXPECT_THAT(labels, testing::Contains(testing::StartsWith(GetParam().kernel)));
  if (GetParam().splits) {
    EXPECT_THAT(labels, testing::Contains(testing::HasSubstr("K split in")));
  }
  EXPECT_LT(max_error(expected, simulator.run(own, inputs_)), tolerance());
  for (size_t i = 0; i < most; ++i) {
    EXPECT_LT(max_error(expected, simulator.run(own, inputs_, Simulator::Way::Candidates, i)),
              tolerance())
        << "candidate " << i;
  }
  if (GetParam().steps > 0) {
    EXPECT_EQ(own.steps.size(), GetParam().steps) << print(own);
  }
}

TEST_P(HopperKernels, CompileWithNvrtc) {
  std::vector<compiler::Kernel> kernels = kernels_of(program(1));
  std::erase_if(kernels, [](const compiler::Kernel& kernel) {
    return !kernel.label.starts_with(GetParam().kernel);
  });
  expect_to_compile(kernels, 90);
}

// Autotuning checks every candidate against the plain kernel. An untuned engine takes the first.
TEST_P(HopperKernels, AreRightOnTheGpu) {
  if (const auto reason = missing_hopper()) GTEST_SKIP() << *reason;
  const auto backend = open_backend({.name = "cuda"});
  const TensorMap expected = evaluate(model_, inputs_);
  Tally rejected(Counter::KernelsRejected);
  for (const int effort : {0, 2}) {
    const BuildOptions options{.profiles = {exact_profile(shapes_of(inputs_))}, .effort = effort};
    Session session(backend->load(backend->build(model_, options), options));
    EXPECT_LT(max_error(expected, session.run(inputs_)), tolerance()) << "effort " << effort;
  }
  EXPECT_EQ(rejected.take(), 0);
}

INSTANTIATE_TEST_SUITE_P(Cuda, HopperKernels, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());

TEST(TileOrder, EachLayerStartsWhereTheOneBeforeEnded) {
  const Model model = quantized(
      R"((float[300,64] x, float[64,64] w1, float[64,64] w2, float[64,64] w3) => (float[] y) {
      a = MatMul(x, w1) b = MatMul(a, w2) y = MatMul(b, w3) })",
      Precision::Fp16);
  std::vector<bool> backwards;
  for (const compiler::Step& step : lowered(model, false, kHopper).steps)
    backwards.push_back(step.problem.value().backwards);
  EXPECT_THAT(backwards, testing::ElementsAre(true, false, true));
}

TEST(TileMap, LetsAKernelSkipWhatIsHiddenAndIsSharedByLayers) {
  const Model model = quantized(R"((float[1,1,384,8] x) => (float[] y)
      <int64 zero = {0}, int64 one = {1}, int64 n = {384}, int64[1] across = {1}, float low = {-10000}> {
      j = Range(zero, n, one) i = Unsqueeze(j, across) seen = LessOrEqual(j, i)
      t = Transpose<perm=[0,1,3,2]>(x) a = MatMul(x, t) l = Where(seen, a, low) p = Softmax(l) h = MatMul(p, x)
      b = MatMul(h, t) m = Where(seen, b, low) r = Softmax(m) y = MatMul(r, x) })",
                                Precision::Fp16);
  const compiler::Program program = lowered(model, true, kHopper);
  EXPECT_EQ(std::ranges::count(program.buffers, DType::UInt8, &compiler::Buffer::type), 1);

  // A kernel that loaded the last values for the first queries would multiply their NaN by 0.
  TensorMap inputs = inputs_for(model);
  std::vector<float> values = to_floats(inputs.at("x"));
  values.back() = std::numeric_limits<float>::quiet_NaN();
  inputs["x"] = cast(Tensor::floats(inputs.at("x").shape(), values), DType::Float16);
  const compiler::Program unguarded = [&] {
    Model plain = model.clone();
    plain.metadata.clear();
    return lowered(plain, true, kHopper);
  }();
  const std::vector<float> results =
      to_floats(Simulator({&unguarded}).run(unguarded, inputs, Simulator::Way::Candidates).at("y"));
  EXPECT_EQ(std::ranges::count_if(results, [](float x) { return std::isnan(x); }), 128 * 8);
}

}  // namespace hone::test
