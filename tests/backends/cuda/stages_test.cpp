// Sizes that depend on data, control flow, recurrent layers and noise, against ONNX Runtime: in the
// simulator, and on the GPU. Each model serves several runs, so that it meets sizes that it was not
// compiled for.

#include <gmock/gmock.h>

#include <numeric>

#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/base/convert.hpp"
#include "hone/runtime/session.hpp"
#include "support/graph_case.hpp"
#include "support/nvrtc.hpp"
#include "support/quantized.hpp"
#include "support/simulated_model.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// The input `level` takes these values in turn. Other inputs lie about 0.
constexpr float kLevels[] = {0.1F, 0.4F, 9, -9, 0.1F};

// The steps say whether it runs in stages, or even in part on the host.
const GraphCase kCases[] = {
    {"NonZero", "stages", R"((float[3,5,70] x, float level) => (int64[] y, float[] z) {
       m = Greater(x, level) y = NonZero(m) t = Transpose(y) g = GatherND(x, t) z = Exp(g) })"},
    {"NonZeroOfALongArray", "stages",
     "(float[3,11000] x, float level) => (int64[] y) { m = Greater(x, level) y = NonZero(m) }"},
    {"ScatterToWhatWasFound", "stages", R"((float[40] x, float level) => (float[] y) {
       m = Less(x, level) a = NonZero(m) t = Transpose(a) g = GatherND(x, t) n = Neg(g) y = ScatterND(x, t, n) })"},
    {"MatmulOfTheRowsKept", "stages",
     R"((float[37,16] x, float[37] s, float[16,8] w, float level) => (float[] y, float[] z) {
       z = Relu(x) m = Greater(s, level) k = Compress<axis=0>(z, m) y = MatMul(k, w) })"},
    {"RangeSizedByASum", "stages",
     R"((float[20] x, float[1,4,1] u, float[4,4,3] w, float level) => (float[] y)
          <int64 zero = {0}, int64 one = {1}, int64 three = {3}> {
       m = Greater(x, level) c = Cast<to=7>(m) s = ReduceSum<keepdims=0>(c) n = Add(s, three) r = Range(zero, n, one)
       f = Cast<to=1>(r) p = Sin(f) e = Mul(u, p) y = Conv<pads=[1,1]>(e, w) })"},
    {"ResizedByAFloat", "stages",
     R"((float[1,2,6] x, float level) => (float[] y) <float[2] ones = {1,1}, float[1] base = {1.5}> {
       a = Abs(level) s = Add(a, base) all = Concat<axis=0>(ones, s) y = Resize<mode="linear">(x, , all) })"},
    {"TopKOfTheCandidates", "stages",
     R"((float[300] x, float level) => (float[] y) <int64[1] most = {20}> {
       m = Greater(x, level) c = Compress(x, m) n = Shape(c) k = Min(n, most) y, places = TopK(c, k) })"},
    {"Unique", "stages",
     R"((float[90] x, float level) => (float[] y, int64[] first, int64[] inverse, int64[] counts) {
       s = Mul(x, level) r = Round(s) a = Abs(r) y, first, inverse, counts = Unique<sorted=0>(a) })"},
    {"SuppressionOfManyBoxes", "stages",
     R"((float[2,1100,4] b, float[2,2,1100] s, float level) => (int64[] y)
          <int64[1] most = {400}, float[1] overlap = {0.3}, int64[1] one = {1}> {
       least = Reshape(level, one) y = NonMaxSuppression(b, s, most, overlap, least) })"},
    {"SuppressionOfTooManyRowsToMask", "stages",
     R"((float[1,1100,4] b, float[1,17,1100] s, float level) => (int64[] y)
          <int64[1] most = {30}, float[1] overlap = {0.3}, int64[1] one = {1}> {
       least = Reshape(level, one) y = NonMaxSuppression(b, s, most, overlap, least) })"},
    {"SuppressionAlongAChain", "stages", R"((float level) => (int64[] y)
          <float zero = {0}, float end = {70}, float step = {1}, int64[3] down = {1,70,1}, int64[3] across = {1,1,70},
           float[4] corners = {0,0,9,9}, int64[1] most = {99}, float[1] overlap = {0.5}> {
       r = Range(zero, end, step) c = Reshape(r, down) b = Add(c, corners) a = Reshape(r, across) s = Mul(a, level)
       y = NonMaxSuppression(b, s, most, overlap) })"},
    {"BranchesOfTwoRanks", "stages",
     R"((float[4,8] x, float[8,8] w, float level) => (float[] y) <float one = {1}> {
       c = Less(level, one)
       y = If<then_branch = a () => (float[] p) { p = MatMul(x, w) },
              else_branch = b () => (float[] q) { q = ReduceSum<keepdims=0>(x) }>(c) })"},
    {"SmallBranches", "", R"((float[4,8] x, float level) => (float[] y) <float one = {1}> {
       c = Less(level, one)
       y = If<then_branch = a () => (float[4,8] p) { p = Relu(x) }, else_branch = b () => (float[4,8] q) { q = Neg(x) }>(c) })"},
    {"LoopUntilASumIsReached", "stages",
     R"((float[1,4] x, float level) => (float[] y, float[] z, float[] totals)
          <int64 most = {40}, bool go = {1}, float start = {0}, float step = {0.3}> {
       y, z, totals = Loop<body = b (int64 i, bool before, float[] rows, float total) => (bool again, float[] more, float next, float each) {
         e = Mul(x, total) more = Concat<axis=0>(rows, e) next = Add(total, step) each = Identity(next) again = Less(next, level)
       }>(most, go, x, start) })"},
    {"LoopOfAKnownLength", "",
     R"((float[2,8] x, float[8,8] w, float level) => (float[] y) <int64 most = {5}> {
       y = Loop<body = b (int64 i, bool before, float[2,8] h) => (bool again, float[2,8] next) {
         again = Identity(before) m = MatMul(h, w) f = Cast<to=1>(i) s = Mul(f, level) a = Add(m, s) next = Tanh(a)
       }>(most, , x) })"},
    {"ScanBackwardsAlongTheSecondAxis", "",
     R"((float[3] h, float[3,35] x, float level) => (float[] y, float[] z) {
       y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
                   body = b (float[3] sum, float[3] column) => (float[3] next, float[3] each) {
         next = Add(sum, column) each = Mul(next, level) }>(h, x) })"},
    {"LstmBothWays", "",
     R"((float[7,3,10] x, float[2,84,10] w, float[2,84,21] wr, float[2,168] wb, float[2,3,21] h, float[2,63] wp, float level)
          => (float[] y, float[] last, float[] memory) <int32[3] lengths = {7,2,5}> {
       s = Add(x, level) y, last, memory = LSTM<hidden_size=21, direction="bidirectional">(s, w, wr, wb, lengths, h, h, wp) })"},
    {"LstmInClusters", "",
     R"((float[7,2,10] x, float[2,280,10] w, float[2,280,70] wr, float[2,560] wb, float[2,2,70] h, float[2,210] wp, float level)
          => (float[] y, float[] last, float[] memory) <int32[2] lengths = {7,2}> {
       s = Add(x, level) y, last, memory = LSTM<hidden_size=70, direction="bidirectional">(s, w, wr, wb, lengths, h, h, wp) })"},
    {"GruInTheLargestCluster", "",
     R"((float[4,1,6] x, float[1,768,6] w, float[1,768,256] wr, float[1,1536] wb, float level) => (float[] y) {
       s = Add(x, level) y = GRU<hidden_size=256, linear_before_reset=1>(s, w, wr, wb) })"},
    {"LstmPastSharedMemory", "",
     R"((float[2,1,8] x, float[1,1120,8] w, float[1,1120,280] wr, float level) => (float[] y) {
       s = Add(x, level) y = LSTM<hidden_size=280, clip=2.0>(s, w, wr) })"},
    {"GruBackwards", "",
     R"((float[5,2,6] x, float[1,36,6] w, float[1,36,12] wr, float[1,72] wb, float level) => (float[] y, float[] last) {
       s = Add(x, level) y, last = GRU<hidden_size=12, direction="reverse">(s, w, wr, wb) })"},
    {"GruAsPyTorchHasIt", "",
     R"((float[5,2,6] x, float[2,36,6] w, float[2,36,12] wr, float[2,72] wb, float level) => (float[] y) {
       s = Add(x, level) y = GRU<hidden_size=12, direction="bidirectional", linear_before_reset=1>(s, w, wr, wb) })"},
    {"RnnWithTwoActivations", "",
     R"((float[4,2,3] x, float[2,5,3] w, float[2,5,5] wr, float level) => (float[] y) {
       s = Add(x, level) y = RNN<hidden_size=5, direction="bidirectional", activations=["Relu", "Tanh"]>(s, w, wr) })"},
    {"Spectrogram", "",
     R"((float[2,90,1] x, float[20] window, float level) => (float[] y) <int64 step = {7}> {
       s = Add(x, level) y = STFT(s, step, window) })"},
    {"RegionsWithSamplesBySize", "",
     R"((float[2,3,9,11] x, float[5,4] r, float level) => (float[] y)
          <int64[5] samples = {0,1,1,0,1}, float[4] corners = {1,1,10,8}, float reach = {3}> {
       s = Mul(r, level) t = Tanh(s) u = Mul(t, reach) b = Add(u, corners) y = RoiAlign<output_height=2, output_width=3>(x, b, samples) })"},
    {"NodesOnTheHost", "host",
     R"((float[2,3,3] x, float[1,2,6,6] u, float level) => (float[] y, int64[] places) {
       a = Add(x, level) d = Det(a) s = Sin(d) p, places = MaxPool<kernel_shape=[2,2]>(u) m = ReduceMax<keepdims=0>(p) y = Mul(s, m) })"},
    {"SequenceOfUnknownLengthOnTheHost", "host",
     R"((float[30] x, float level) => (float[] y) <float[1] one = {1}> {
       m = Greater(x, level) c = Compress(x, m) k = Concat<axis=0>(c, one) s = SplitToSequence(k)
       j = ConcatFromSequence<axis=0, new_axis=1>(s) y = Exp(j) })"},
    {"BranchOnTheHost", "host", R"((float[3,3] x, float level) => (float[] y) <float one = {1}> {
       c = Less(level, one) t = Tanh(x)
       y = If<then_branch = a () => (float[] p) { p = Det(t) }, else_branch = b () => (float[] q) { q = MatMul(t, x) }>(c) })"},
    {"FrozenNoise", "stages", R"((float[3,50] x, float level) => (float[] y) {
       n = RandomNormalLike<mean=1.0>(x) u = RandomUniform<shape=[50], low=2.0, high=3.0>() s = Mul(n, level) y = Add(s, u) })"},
};

class InStages : public testing::TestWithParam<GraphCase> {
 protected:
  void expect_right(const std::function<TensorMap(const TensorMap&)>& run) {
    for (const float level : kLevels) {
      inputs_["level"] = Tensor::floats({}, {level});
      const TensorMap expected = evaluate(model_, inputs_);
      const TensorMap actual = run(inputs_);
      ASSERT_EQ(shapes_of(actual), shapes_of(expected)) << "at " << level;
      EXPECT_LT(max_error(expected, actual), 2e-5) << "at " << level;
    }
  }

  Model model_ = model_of(GetParam().graph, GetParam().opset);
  TensorMap inputs_ = inputs_for(model_);
};

TensorMap with_level(const Model& model, float level) {
  TensorMap inputs = inputs_for(model);
  inputs["level"] = Tensor::floats({}, {level});
  return inputs;
}

Model case_named(std::string_view name) {
  return model_of(std::ranges::find(kCases, name, &GraphCase::name)->graph);
}

}  // namespace

TEST_P(InStages, AreRightInTheSimulator) {
  const Model prepared = compiler::prepare_for_lowering(model_, false).model;
  const char* way = compiler::runs_in_stages(prepared) ? "stages" : "";
  EXPECT_STREQ(compiler::find_unsupported(prepared).empty() ? way : "host", GetParam().steps);
  SimulatedModel simulated(model_, std::nullopt, {.compute_capability = 90});
  simulated.allow_host();
  expect_right([&](const TensorMap& inputs) { return simulated.run(inputs); });
  expect_to_compile(kernels_of(simulated.program()), 90);
}

TEST_P(InStages, AreRightOnTheGpu) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{.profiles = {exact_profile(shapes_of(inputs_))}, .effort = 1};
  for (const auto& engine : {backend->load(backend->build(model_, options), options),
                             backend->compile(model_, options)}) {
    EXPECT_FALSE(engine->info().retuned);
    Session session(engine, /*cuda_graph=*/true, /*guarded=*/true, /*frozen_noise=*/true);
    expect_right([&](const TensorMap& inputs) { return session.run(inputs); });
  }
}

TEST(HostParts, AreRefusedOnTheGpuWhereTheyAreForbidden) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  EXPECT_THAT(
      error_of([] {
        open_backend({.name = "cuda"})->compile(case_named("NodesOnTheHost"), {.gpu_only = true});
      }),
      testing::HasSubstr("Det"));
}

INSTANTIATE_TEST_SUITE_P(Cuda, InStages, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());

TEST(Staging, OneProgramServesManyCountsAndLengths) {
  const Model model = model_of(
      R"((float[n] x, float level) => (float[] y) { m = Greater(x, level) c = Compress(x, m) y = Exp(c) })");
  SimulatedModel simulated(model, Profile{{"x", {{20}, {100}, {250}}}, {"level", {}}});
  std::set<size_t> counts;
  for (const int64_t length : {100, 20, 57, 250}) {
    std::vector<float> values(length);
    std::iota(values.begin(), values.end(), -9.5F);
    const TensorMap inputs{{"x", Tensor::floats({length}, values)},
                           {"level", Tensor::floats({}, {0})}};
    counts.insert(simulated.run(inputs).at("y").size());
  }
  EXPECT_THAT(counts, testing::ElementsAre(10, 47, 90, 240));
  EXPECT_EQ(simulated.whole_programs(), 1);
}

TEST(Staging, OneProgramServesAllLengthsBesideAnEmptyPlaceholder) {
  const Model model =
      model_of(R"((float[n,4] past, float[n,4] x, bool cached, float[4,4] w) => (float[] y) {
    y = If<then_branch = a () => (float[] p) { p = Add(past, x) }, else_branch = b () => (float[] q) { q = MatMul(x, w) }>(cached) })");
  SimulatedModel simulated(model, Profile{{"past", {{0, 4}, {9, 4}, {30, 4}}},
                                          {"x", {{2, 4}, {9, 4}, {30, 4}}},
                                          {"cached", {}}});
  for (const bool cached : {false, true}) {
    for (const int64_t length : {9, 5, 21}) {
      const TensorMap inputs{{"past", random_tensor({cached ? length : 0, 4}, 1)},
                             {"x", random_tensor({length, 4}, 2)},
                             {"cached", cast(Tensor::integers({}, {cached}), DType::Bool)}};
      EXPECT_LT(max_error(evaluate(model, inputs), simulated.run(inputs)), 1e-6);
    }
  }
  EXPECT_EQ(simulated.whole_programs(), 2);
}

TEST(Staging, ABuildCoversNoResultsAndOtherCountsBesideItsExample) {
  const Model model = case_named("MatmulOfTheRowsKept");
  SimulatedModel simulated(model);
  simulated.run(with_level(model, 0.4F));
  const auto programs = simulated.staging().cover({simulated.trace()}, {});
  EXPECT_GE(programs.at(0).samples.size(), 4);
  for (const float level : kLevels) {
    simulated.run(with_level(model, level));
    EXPECT_TRUE(std::ranges::any_of(programs, [&](const compiler::SampledProgram& made) {
      return simulated.staging().match(made.program, simulated.trace()).has_value();
    })) << level;
  }
}

TEST(Staging, ABuildCoversTheBranchThatItsExampleDoesNotTake) {
  const Model model = case_named("BranchesOfTwoRanks");
  SimulatedModel simulated(model);
  for (const auto& [example, other] : {std::pair(0.F, 9.F), {9.F, 0.F}}) {
    simulated.run(with_level(model, example));
    const auto programs = simulated.staging().cover({simulated.trace()}, {});
    simulated.run(with_level(model, other));
    ASSERT_THAT(programs, testing::SizeIs(2));
    EXPECT_FALSE(simulated.staging().match(programs[0].program, simulated.trace()));
    EXPECT_TRUE(simulated.staging().match(programs[1].program, simulated.trace()));
  }
}

TEST(Staging, TheRankOfAScalarFromTheHostIsNoBranch) {
  const Model model = model_of("(float[3,3] x) => (float y) { r = Relu(x) [det] y = Det(r) }");
  SimulatedModel simulated(model);
  simulated.allow_host();
  simulated.run(inputs_for(model));
  EXPECT_THAT(simulated.staging().cover({simulated.trace()}, {.on_host = {"det"}}),
              testing::SizeIs(1));
}

// A run that outgrows its program starts again, and so takes twice as long.
TEST(Staging, OneProgramServesADetectorFromOneCandidateToThousands) {
  const Model model = model_of(R"((float[1,3000,4] b, float[3000] s, float level) => (int64[] y)
      <int64[3] row = {1,1,-1}, int64[1] all = {9999}, float[1] overlap = {0.9}, int64[1] zero = {0}, int64[1] cap = {300}> {
    m = Greater(s, level) c = Compress<axis=1>(b, m) k = Compress(s, m) r = Reshape(k, row)
    n = NonMaxSuppression(c, r, all, overlap) y = Slice(n, zero, cap, zero) })");
  std::vector<float> scores(3000);
  std::iota(scores.begin(), scores.end(), 1.F);
  SimulatedModel simulated(model);
  for (const float count : {400.F, 1.F, 40.F, 1100.F}) {
    const TensorMap inputs{{"b", random_tensor({1, 3000, 4}, 1)},
                           {"s", Tensor::floats({3000}, scores)},
                           {"level", Tensor::floats({}, {3000 - count})}};
    const Tensor found = simulated.run(inputs).at("y");
    EXPECT_EQ(found.shape()[0], std::min(count, 300.F));
    EXPECT_EQ(to_floats(found)[2], count - 1);
  }
  EXPECT_EQ(simulated.whole_programs(), 1);
}

TEST(Staging, AMaskThatSelectsNothingIsCountedOnce) {
  const Model model = model_of(R"((float[40] x, float level) => (int64[] y, int64[] z) {
    m = Greater(x, level) y = NonZero(m) z = NonZero(m) })");
  SimulatedModel simulated(model);
  simulated.run(with_level(model, 9));
  EXPECT_THAT(simulated.program().measurements, testing::SizeIs(1));
}

TEST(Staging, AProgramHoldsOnlyTheBranchThatIsTaken) {
  const Model model = case_named("BranchesOfTwoRanks");
  SimulatedModel simulated(model);
  for (const auto& [level, products] : {std::pair(0.F, 1), {9.F, 0}}) {
    simulated.run(with_level(model, level));
    EXPECT_EQ(
        std::ranges::count(simulated.program().steps, "matrix product", &compiler::Step::kind),
        products);
  }
}

TEST(Staging, ConstantsBesideAMeasuredSizeStayConstant) {
  const Model model =
      model_of(R"((float[6,8] x, int64[1] rows) => (float[] y) <int64[2] rest = {-1,4}> {
    shape = Concat<axis=0>(rows, rest) y = Reshape(x, shape) })");
  SimulatedModel simulated(model);
  TensorMap inputs = inputs_for(model);
  inputs["rows"] = Tensor::integers({1}, {3});
  EXPECT_EQ(simulated.run(inputs).at("y").shape(), (Shape{3, 4, 4}));
  EXPECT_THAT(simulated.program().measurements.at(0).values, testing::SizeIs(1));
  inputs["rows"] = Tensor::integers({1}, {5});
  EXPECT_THAT(error_of([&] { simulated.run(inputs); }),
              testing::HasSubstr("check the input shapes"));
}

TEST(Spectrum, ABinThatIsZeroHasAPhaseOfZero) {
  SimulatedModel simulated(
      model_of(R"((float[1,4,1] x) => (float[] y) <int64 zero = {0}, int64 one = {1}> {
    s = DFT<onesided=1>(x) re = Gather<axis=2>(s, zero) im = Gather<axis=2>(s, one) r = Div(im, re) y = Atan(r) })"));
  EXPECT_THAT(to_floats(simulated.run({{"x", Tensor::floats({1, 4, 1}, {2, 2, 1, 1})}}).at("y")),
              testing::ElementsAre(0, testing::FloatNear(-0.785398F, 1e-6F), 0));
}

TEST(Spectrum, PhasesOnTheBranchCutFallAsInOnnxRuntime) {
  const Model model = model_of(R"((float[1,200,1] x) => (float[] y)
    <int64 zero = {0}, int64 one = {1}, int64 length = {20}, float offset = {9}, int64[1] first = {0}, int64[1] second = {1}, int64[1] bins = {2}> {
    below = Sub(x, offset) s = STFT(below, length, , length) re = Gather<axis=3>(s, zero) im = Gather<axis=3>(s, one)
    r = Div(im, re) a = Atan(r) sign = Sign(a) y = Slice(sign, first, second, bins) })");
  const TensorMap inputs = inputs_for(model);
  const Tensor expected = evaluate(model, inputs).at("y");
  EXPECT_THAT(to_floats(expected), testing::Each(testing::Ne(0)));
  EXPECT_EQ(SimulatedModel(model).run(inputs).at("y"), expected);
}

TEST(Noise, DiffersFromRunToRunAndHasItsDistribution) {
  SimulatedModel simulated(model_of(R"(() => (float[] y, float[] z) {
    y = RandomNormal<shape=[100,200], mean=1.0, scale=2.0>() z = RandomUniform<shape=[20000], low=2.0, high=5.0, seed=7.0>() })"));
  const TensorMap first = simulated.run({}, 1, 11);
  const auto moments = [&](const char* name) {
    const std::vector<float> x = to_floats(first.at(name));
    const double mean = std::accumulate(x.begin(), x.end(), 0.0) / 20000;
    return std::pair(mean,
                     std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / 20000 - mean * mean);
  };
  EXPECT_THAT(moments("y"),
              testing::Pair(testing::DoubleNear(1, 0.05), testing::DoubleNear(4, 0.15)));
  EXPECT_THAT(moments("z"),
              testing::Pair(testing::DoubleNear(3.5, 0.03), testing::DoubleNear(0.75, 0.03)));
  const TensorMap next = simulated.run({}, 2, 11);
  const TensorMap elsewhere = simulated.run({}, 1, 12);
  EXPECT_NE(next.at("y"), first.at("y"));
  EXPECT_NE(next.at("z"), first.at("z"));
  EXPECT_NE(elsewhere.at("y"), first.at("y"));
  EXPECT_EQ(elsewhere.at("z"), first.at("z"));
}

}  // namespace hone::test
