// Each expanded operator is held to ONNX Runtime's own kernel for it.

#include "hone/passes/expand/expand.hpp"

#include <fmt/format.h>

#include <list>

#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/base/convert.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/runtime/session.hpp"
#include "hone/verify/reference.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// In a graph, "ms." is the domain com.microsoft, and inputs whose names start with q become random
// quantized weights.
struct Case {
  const char* name;
  const char* graph;
  /// Where results are quantized, a tie may round the other way.
  int steps = 0;
  int opset = 14;
};

// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(const Case& given, std::ostream* out) { *out << given.name; }

const Case kCases[] = {
    {"SkipNorms", R"((float[2,5,8] x, float[1,5,8] s, float[8] wg, float[8] wb, float[8] wa)
      => (float[2,5,8] y, float[2,5,8] sum, float[2,5,8] z, float[2,5,8] plain) {
      a, "", "", sum = ms.SkipLayerNormalization<epsilon=0.1>(x, s, wg, wb, wa)
      y = ms.SkipLayerNormalization(a, x, wg)
      z, "", "", plain = ms.SkipSimplifiedLayerNormalization<epsilon=0.2>(y, sum, wb, wa) })"},
    {"NormsInTheStandardDomain",
     R"((float[2,5,8] x, float[8] wg, float[5,8] wh) => (float[2,5,8] y) {
      a = SimplifiedLayerNormalization<epsilon=0.1>(x, wg)  b = LayerNormalization(a, wg, wg)
      c = SimplifiedLayerNormalization<axis=1>(b, wh)  y = Softmax<axis=1>(c) })",
     0, 12},
    {"Embeddings",
     R"((int32[2,5] ids, int32[2,5] kinds, int32[2,5] mask, float[9,8] wt, float[7,8] wp,
      float[3,8] ws, float[8] wg, float[8] wb)
      => (float[2,5,8] y, int32[2] n, float[2,5,8] sum, float[2,5,8] z, int32[2] none)
      <int32[1,5] places = {4,3,6,1,0}> {
      y, n, sum = ms.EmbedLayerNormalization(ids, kinds, wt, wp, ws, wg, wb, mask)
      z, none = ms.EmbedLayerNormalization(ids, "", wt, wp, "", wg, wb, "", places) })"},
    {"QuantizedEmbeddings",
     R"((int32[2,5] ids, int32[2,5] kinds, int32[2,5] mask, uint8[9,8] qt, uint8[7,8] qp,
      uint8[3,8] qs, uint8[8] qg, uint8[8] qb) => (float[2,5,8] y, int32[2] n)
      <float a = {0.01}, float b = {0.02}, float c = {0.03}, uint8 u = {100}, uint8 v = {140}> {
      y, n = ms.QEmbedLayerNormalization(ids, kinds, qt, qp, qs, qg, qb, mask, a, b, c, b, a, u, v, u, u, v) })"},
    {"Gelus",
     R"((float[3,8] x, float[8] wb) => (float[3,8] a, float[3,8] b, float[3,8] c, float[3,8] d, float[3,8] e) {
      a = ms.Gelu(x)  b = ms.BiasGelu(x, wb)  c = ms.FastGelu(x)  d = ms.FastGelu(x, wb)
      e = ms.QuickGelu<alpha=1.3>(x) })"},
    {"FusedMatmuls",
     R"((float[2,4,3] x, float[2,5,4] z, float[4,2,5] v) => (float[2,3,5] y, float[2,5,5] u) {
      g = ms.Gelu(x)  y = ms.FusedMatMul<transA=1, transB=1, alpha=0.5>(g, z)
      u = ms.FusedMatMul<transBatchB=1>(z, v) })"},
    {"FusedConvolutionAndGemm",
     R"((float[1,4,6,6] x, float[4,2,3,3] w, float[4] wb, float[3,144] wg) => (float[1,3] y) {
      a = ms.FusedConv<activation="Clip", activation_params=[-0.5, 0.7], group=2, pads=[1,1,1,1]>(x, w, wb, x)
      b = ms.FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4], group=2, pads=[1,1,1,1]>(a, w)
      f = Flatten(b)  y = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(f, wg) })"},
    {"AttentionWithEachMask",
     R"((float[2,5,8] x, float[8,24] w, float[24] wb, int32[2,5] mask, int32[2,5,5] masks,
      float[1,2,5,5] bias) => (float[2,5,8] a, float[2,5,8] b, float[2,5,8] c, float[2,5,8] d, float[2,5,8] e)
      <int32[2] ends = {3, 5}, int32[4] spans = {4, 5, 1, 2}> {
      a = ms.Attention<num_heads=2>(x, w, wb, ends)  b = ms.Attention<num_heads=2>(x, w, wb, spans)
      c = ms.Attention<num_heads=2, mask_filter_value=-3.0>(x, w, wb, mask, "", bias)
      d = ms.Attention<num_heads=4, scale=0.9>(x, w, wb, masks)
      e = ms.Attention<num_heads=2, unidirectional=1>(x, w, wb, mask) })"},
    {"AttentionWithAPast",
     R"((float[2,3,8] x, float[8,24] w, float[24] wb, float[2,2,2,4,4] past, int32[2,7] mask,
      float[8,28] wv, float[28] wc) => (float[2,3,8] y, float[2,2,2,7,4] present, float[2,3,12] z) {
      y, present = ms.Attention<num_heads=2, unidirectional=1>(x, w, wb, mask, past)
      z = ms.Attention<num_heads=2, qkv_hidden_sizes=[8,8,12]>(y, wv, wc) })"},
    {"QuantizedAttention",
     R"((float[2,5,8] x, uint8[8,24] q, float[24] wb, int32[2,5] mask) => (float[2,5,8] y)
      <float s = {0.004}, uint8 z = {120}> { b, scale, zero = DynamicQuantizeLinear(x)
      y = ms.QAttention<num_heads=2>(b, q, wb, scale, s, mask, zero, z) })"},
    {"MultiHeadAttention",
     R"((float[2,3,8] x, float[2,5,8] k, float[2,5,12] v, float[28] wb, int32[2,5] mask,
      float[2,2,3,5] bias, float[2,2,6,4] pk, float[2,2,6,4] pv, float[24] wc)
      => (float[2,3,12] a, float[2,3,8] b, float[2,2,9,4] keys, float[2,2,9,4] values, float[2,3,8] c) {
      a = ms.MultiHeadAttention<num_heads=2>(x, k, v, wb, mask, bias)
      b, keys, values = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, wc, "", "", pk, pv)
      c = ms.MultiHeadAttention<num_heads=2>(b, pk, pv, wc) })"},
    {"GroupedFirstStep",
     R"((float[2,5,64] x, float[2,5,32] k, float[2,5,32] v, float[2,2,0,16] none, float[9,8] wc, float[9,8] ws)
      => (float[2,5,64] y, float[2,2,5,16] keys, float[2,2,5,16] values) <int32[2] last = {4, 4}, int32 total = {5}> {
      y, keys, values = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1, local_window_size=2>(
          x, k, v, none, none, last, total, wc, ws) })"},
    {"GroupedStepsOfUnequalLength",
     R"((float[2,1,256] x, float[2,2,6,32] pk, float[2,2,6,32] pv, float[9,8] wc, float[9,8] ws)
      => (float[2,1,128] y, float[2,2,7,32] keys, float[2,2,7,32] values) <int32[2] last = {6, 3}, int32 total = {7}> {
      y, keys, values = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1, rotary_interleaved=1,
          softcap=2.0>(x, "", "", pk, pv, last, total, wc, ws) })"},
    {"GroupedPromptInALongCache",
     R"((float[1,3,32] x, float[1,3,16] k, float[1,3,16] v, float[1,1,9,16] pk, float[1,1,9,16] pv)
      => (float[1,3,32] y, float[1,1,9,16] keys, float[1,1,9,16] values) <int32[1] last = {6}, int32 total = {7}> {
      y, keys, values = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1, scale=0.4>(x, k, v, pk, pv, last, total) })"},
    {"Rotary",
     R"((float[2,3,16] x, float[2,2,3,8] h, float[9,4] wc, float[9,4] ws, float[9,2] wd, float[9,2] wt)
      => (float[2,3,16] a, float[2,2,3,8] b, float[2,3,16] c) <int64[2,3] places = {1,5,2,8,0,3}, int64[1] start = {4}> {
      a = ms.RotaryEmbedding(x, places, wc, ws)  b = ms.RotaryEmbedding<interleaved=1>(h, start, wc, ws)
      c = ms.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(a, start, wd, wt) })"},
    {"StandardRotary",
     R"((float[2,3,16] x, float[2,2,3,8] h, float[9,4] wc, float[9,4] ws, float[2,3,2] c, float[2,3,2] s)
      => (float[2,3,16] a, float[2,2,3,8] b) <int64[2,3] places = {1,5,2,8,0,3}> {
      a = RotaryEmbedding<num_heads=2>(x, wc, ws, places)
      b = RotaryEmbedding<interleaved=1, rotary_embedding_dim=4>(h, c, s) })",
     0, 23},
    {"QLinearPointwise", R"((uint8[2,4,4,4] x, uint8[2,4,4,4] v, bool[2,4,4,4] c)
      => (uint8[2,4,4,4] a, uint8[2,4,4,4] b, uint8[2,4,4,4] d, uint8[2,4,4,4] e, uint8[2,4,4,4] f, uint8[2,8,4,4] g,
          uint8[2,4,1,1] h, uint8[2,4,2,2] i, uint8[2,4,4,4] j)
      <float s = {0.021}, float t = {0.037}, float p = {0.00390625}, uint8 z = {110}, uint8 u = {140}, uint8 o = {0}> {
      a = ms.QLinearAdd(x, s, z, v, t, u, t, z)  b = ms.QLinearMul(x, s, z, v, t, u, t, u)
      d = ms.QLinearSigmoid(x, s, z, p, o)  e = ms.QLinearLeakyRelu<alpha=0.2>(x, s, z, s, u)
      f = ms.QLinearSoftmax<axis=1, opset=13>(x, s, z, p, o)  g = ms.QLinearConcat<axis=1>(t, z, x, s, z, v, t, u)
      h = ms.QLinearGlobalAveragePool(x, s, z, s, u)
      i = ms.QLinearAveragePool<kernel_shape=[2,2], strides=[2,2]>(x, s, z, s, u)
      j = ms.QLinearWhere(c, x, s, z, v, t, u, t, z) })",
     1},
    {"QLinearContractions",
     R"((uint8[1,4,5,5] x, uint8[3,4,3,3] qc, uint8[2,6] m, uint8[3,6] qg, uint8[6,3] qm)
      => (uint8[1,3,5,5] a, uint8[2,3] b, float[2,3] c, uint8[2,3] d)
      <float s = {0.02}, float t = {0.1}, float[3] each = {0.004, 0.002, 0.003}, uint8 z = {110},
       uint8[3] zeros = {120, 120, 120}, int32[3] bias = {9000, -7000, 500}> {
      a = QLinearConv<pads=[1,1,1,1]>(x, s, z, qc, each, zeros, t, z, bias)
      b = ms.QGemm<transB=1>(m, s, z, qg, each, zeros, bias, t, z)
      c = ms.QGemm<alpha=0.5>(m, s, z, qm, s, z, bias)  d = QLinearMatMul(m, s, z, qm, each, zeros, t, z) })",
     1},
    {"ContribQdq", R"((float[2,3] x) => (float[2,3] y) <float s = {0.001}, uint16 z = {30000}> {
      a = ms.QuantizeLinear(x, s, z)  y = ms.DequantizeLinear(a, s, z) })"},
    {"DynamicQuantization",
     R"((float[2,3,8] x, uint8[8,3] q, float[3] wb, float[1,2,4,4] image, uint8[3,2,3,3] qc)
      => (float[2,3,3] a, float[2,3,3] b, int32[2,3,3] c, int32[1,3,4,4] d, uint8[2,3,8] v, float scale, uint8 zero)
      <float[3] s = {0.01, 0.02, 0.03}, uint8[3] z = {100, 120, 140}, uint8 u = {90}> {
      a = ms.DynamicQuantizeMatMul(x, q, s, z, wb)  v, scale, zero = DynamicQuantizeLinear(x)
      b = ms.MatMulIntegerToFloat(v, q, scale, s, zero, z, wb)  c = MatMulInteger(v, q, zero, z)
      p, unused, centre = DynamicQuantizeLinear(image)  d = ConvInteger<pads=[1,1,1,1]>(p, qc, centre, u) })"},
    {"IntegerSumsBeyondFp32",
     R"((uint8[2,2000] x, uint8[2000,3] q) => (int32[2,3] y) { y = MatMulInteger(x, q) })"},
    {"FourAndEightBitMatmuls",
     R"((float[2,3,40] x, uint8[5,3,8] q, float[15] ws, uint8[10] qz, float[15] wz, float[5] wb,
      uint8[5,3,16] q8, uint8[15] qy) => (float[2,3,5] a, float[2,3,5] b, float[2,3,5] c, float[2,3,5] d) {
      a = ms.MatMulNBits<K=40, N=5, bits=4, block_size=16, accuracy_level=4>(x, q, ws)
      b = ms.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, q, ws, qz, "", wb)
      c = ms.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, q, ws, wz)
      d = ms.MatMulNBits<K=40, N=5, bits=8, block_size=16>(x, q8, ws, qy) })"},
    {"FourBitEmbeddings",
     R"((int64[2,3] ids, uint8[6,16] q, float[6,2] ws, uint8[6,1] qz) => (float[2,3,32] a, float[2,3,32] b) {
      a = ms.GatherBlockQuantized<block_size=16>(q, ids, ws)  b = ms.GatherBlockQuantized<block_size=16>(q, ids, ws, qz) })"},
};

Model contrib_model(std::string graph, int opset = 14) {
  for (size_t at = 0; (at = graph.find(" ms.", at)) != std::string::npos;)
    graph.replace(at, 4, " com.microsoft.");
  Model model = model_of(graph, opset);
  const TensorMap values = inputs_for(model, 7);
  std::vector<Value*> inputs = model.graph->inputs();
  for (Value* input : inputs) {
    if (input->name().starts_with('q')) input->constant = values.at(input->name());
  }
  std::erase_if(inputs, [](const Value* input) { return input->constant.has_value(); });
  model.graph->set_inputs(inputs);
  return model;
}

struct Trial {
  explicit Trial(const Case& given)
      : given(given),
        model(contrib_model(given.graph, given.opset)),
        inputs(inputs_for(expanded_for_gpu(model))),
        expected(evaluate(model, inputs)) {}

  void expect_right(const TensorMap& actual) const {
    for (const auto& [name, wanted] : expected) {
      const Tensor& got = actual.at(name);
      if (is_float(wanted.type()) || given.steps == 0) {
        EXPECT_LT(max_error({{name, wanted}}, actual), 2e-5) << given.name << " " << name;
        continue;
      }
      EXPECT_EQ(got.type(), wanted.type());
      EXPECT_THAT(to_floats(got),
                  testing::Pointwise(testing::FloatNear(given.steps), to_floats(wanted)))
          << given.name << " " << name;
    }
  }

  const Case& given;
  Model model;
  TensorMap inputs, expected;
};

class Expansion : public testing::TestWithParam<Case> {};

}  // namespace

TEST_P(Expansion, IsStandardAndGivesWhatOnnxRuntimeGives) {
  const Trial trial(GetParam());
  const Model plain = expanded_for_gpu(trial.model);
  EXPECT_THAT(plain.opsets, ElementsAre(testing::Key(""))) << ops_of(plain);
  EXPECT_EQ(checker_complaint(plain), std::nullopt);
  EXPECT_EQ(names_of(plain.outputs()), names_of(trial.model.outputs()));
  trial.expect_right(evaluate(plain, trial.inputs));
}

TEST_P(Expansion, IsRightOnTheGpu) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  const Trial trial(GetParam());
  const BuildOptions options{.profiles = {exact_profile(shapes_of(trial.inputs))}, .effort = 0};
  trial.expect_right(
      Session(open_backend({.name = "cuda"})->compile(trial.model, options)).run(trial.inputs));
}

INSTANTIATE_TEST_SUITE_P(Operators, Expansion, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

TEST(Expansions, AreRightInTheSimulator) {
  std::list<std::pair<Trial, compiler::Program>> runs;
  std::vector<const compiler::Program*> programs;
  for (const Case& given : kCases) {
    Trial trial(given);
    const Model prepared = compiler::prepare_for_lowering(trial.model, false).model;
    compiler::Program program = compiler::compile(prepared, shapes_of(trial.inputs), {.effort = 0});
    programs.push_back(&runs.emplace_back(std::move(trial), std::move(program)).second);
  }
  const Simulator simulator(programs);
  for (const auto& [trial, program] : runs)
    trial.expect_right(simulator.run(program, trial.inputs));
}

TEST(Expansions, LeaveAFormThatTheyDoNotKnow) {
  for (const char* node : {"y = ms.SkipLayerNormalization<novelty=1>(x, x, w)",
                           "a, y = ms.SkipLayerNormalization(x, x, w)", "y = ms.Gelu(x, w)",
                           "y = ms.Attention<num_heads=2, do_rotary=1>(x, wp)"}) {
    Model model = contrib_model(fmt::format(
        "(float[1,2,8] x, float[8] w, float[8,24] wp) => (float[1,2,?] y) {{ {} }}", node));
    const std::string before = ops_of(model);
    EXPECT_FALSE(expand_contrib_operators(model));
    EXPECT_EQ(ops_of(model), before);
  }
}

TEST(Expansions, GiveTheCudaCompilerItsFusedKernels) {
  const Model model =
      contrib_model(R"((float[2,16,32] x, int32[2] ends, float[32,96] w, float[96] wb,
      float[32,32] wo, float[32] wg) => (float[2,16,32] y) {
      a = ms.Attention<num_heads=2>(x, w, wb, ends)  o = MatMul(a, wo)  g = ms.BiasGelu(o, wg)
      y = ms.SkipLayerNormalization(g, x, wg, wg) })");
  const Recipe recipe{.precision = Precision::Fp16, .half_io = true};
  const Model half = apply_recipe(prepare(model, recipe, constant_evaluator()), recipe).model;
  const compiler::Program program =
      compiler::compile(compiler::prepare_for_lowering(half, false).model,
                        shapes_of(inputs_for(half)), {.effort = 0});
  std::string steps;
  for (const compiler::Step& step : program.steps) steps += step.kind + " ";
  EXPECT_EQ(steps, "matrix product pointwise attention matrix product reduction ");
}

TEST(Expansions, OfDynamicQuantizationKeepWhatFeedsItWide) {
  const Model model = contrib_model(
      R"((float[4,8] x, float[8,8] w, uint8[8,8] q) => (float[4,8] y) <float s = {0.01}> {
      [before] a = MatMul(x, w)  b = Tanh(a)  c = ms.DynamicQuantizeMatMul(b, q, s)  [after] y = MatMul(c, w) })");
  const Recipe recipe{.precision = Precision::Fp16};
  const Model half = apply_recipe(prepare(model, recipe, constant_evaluator()), recipe).model;
  EXPECT_EQ(node_named(half, "before").output()->type, DType::Float32);
  EXPECT_EQ(node_named(half, "after").output()->type, DType::Float16);
}

TEST(UnknownOperators, DoNotKeepTheNodesAfterThemWide) {
  const Model model = model_of(R"((float[2,8] x, float[8,8] w) => (float[2,8] y) {
      a = custom.Mystery(x)  b = Relu(a)  [after] c = MatMul(b, w)  y = custom.Mystery(c) })");
  const Recipe recipe{.precision = Precision::Fp16};
  const Model half = apply_recipe(prepare(model, recipe, constant_evaluator()), recipe).model;
  EXPECT_EQ(node_named(half, "after").output()->type, DType::Float16);
  EXPECT_EQ(ops_of(half), "Mystery Relu Cast MatMul Cast Mystery");
}

TEST(UnknownOperators, InTheStandardDomainSurviveARiseOfTheOpset) {
  Model model = model_of(R"((float[1,2,4] x) => (float[2,4] y) {
      a = Squeeze<axes=[0]>(x)  [nms] y = EfficientNMS_TRT<max_output_boxes=5>(a) })",
                         11);
  raise_opset(model, 17);
  EXPECT_THAT(model.opsets, ElementsAre(testing::Pair("", 17)));
  EXPECT_TRUE(node_named(model, "nms").is("EfficientNMS_TRT"));
  EXPECT_EQ(node_named(model, "nms").get<int64_t>("max_output_boxes", 0), 5);
}

}  // namespace hone::test
