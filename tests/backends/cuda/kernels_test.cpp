// One table of graphs with awkward sizes, against ONNX Runtime: in the simulator, and on the GPU.

#include <regex>

#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/runtime/session.hpp"
#include "hone/verify/reference.hpp"
#include "support/graph_case.hpp"
#include "support/nvrtc.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// The steps are the kinds in FP16, which shows what fused. The graphs' inputs and outputs are FP16.
const GraphCase kCases[] = {
    {"PointwiseChain", "pointwise", R"((float[3,5,16] x, float[16] b, float[3,1,1] c) => (float y) {
      s = Add(x, b) t = Tanh(s) u = Mul(t, c) y = Sub(u, s) })"},
    {"OddSizes", "pointwise",
     "(float[7,3,5] x, float[3,1] b) => (float y) { t = Mul(x, b) y = Transpose<perm=[2,0,1]>(t) "
     "}"},
    {"ViewsThatCancel", "pointwise",
     R"((float[2,12,8] x) => (float y) <int64[4] s = {2,3,4,8}, int64[3] r = {2,12,8}> {
      a = Reshape(x, s) b = Transpose<perm=[0,2,1,3]>(a) c = Relu(b) d = Transpose<perm=[0,2,1,3]>(c) y = Reshape(d, r) })"},
    {"ShuffledChannels", "pointwise",
     R"((float[2,6,5,4] x) => (float y) <int64[5] s = {2,2,3,5,4}, int64[3] r = {2,15,8}> {
      a = Reshape(x, s) b = Transpose<perm=[0,2,1,3,4]>(a) y = Reshape(b, r) })"},
    {"RolledAndPadded", "pointwise", R"((float[2,7,16] x) => (float y)
      <int64[1] z = {0}, int64[1] m = {3}, int64[1] e = {99}, int64[1] a = {1}, int64[6] p = {0,1,8,0,2,0}> {
      l = Slice(x, z, m, a) r = Slice(x, m, e, a) c = Concat<axis=1>(r, l) y = Pad(c, p) })"},
    {"UnevenConcat", "pointwise",
     "(float[4,3] a, float[4,13] b, float[4,8] c) => (float y) { e = Exp(a) y = Concat<axis=1>(e, "
     "b, c) }"},
    {"SharedWork", "pointwise pointwise pointwise",
     "(float[64] x) => (float y, float z) { e = Exp(x) y = Sin(e) z = Cos(e) }"},
    {"OutputsThatAreInputsOrEqual", "pointwise pointwise pointwise",
     "(float[8] x) => (float y, float z, float v) { y = Identity(x) z = Relu(x) v = Identity(z) }"},
    {"LayerNorm", "reduction",
     R"((float[5,768] x, float[5,768] r, float[768] wg, float[768] wb) => (float y) {
      s = Add(x, r) y = LayerNormalization(s, wg, wb) })"},
    {"SpelledOutLayerNorm", "reduction",
     R"((float[3,7,100] x, float[100] wg) => (float y) <float two = {2}, float e = {1e-5}> {
      m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) q = Pow(d, two) v = ReduceMean<axes=[-1]>(q) u = Add(v, e) s = Sqrt(u)
      n = Div(d, s) y = Mul(n, wg) })"},
    {"RmsNormOfLongRows", "reduction", R"((float[2,5000] x) => (float y) <float e = {1e-6}> {
      q = Mul(x, x) v = ReduceMean<axes=[-1]>(q) u = Add(v, e) s = Sqrt(u) r = Reciprocal(s) y = Mul(x, r) })"},
    {"Softmax", "reduction", "(float[3,4,197] x) => (float y) { y = Softmax(x) }"},
    {"SoftmaxOfAnInnerAxis", "reduction reduction pointwise",
     "(float[2,16,24] x) => (float y) { y = Softmax<axis=1>(x) }"},
    {"LongSum", "reduction reduction",
     "(float[2,40000] x) => (float y) { y = ReduceMean<axes=[1]>(x) }"},
    {"ColumnMeans", "reduction reduction",
     "(float[2,3072,24] x) => (float y) { y = ReduceMean<axes=[1], keepdims=0>(x) }"},
    {"Embedding", "reduction",
     R"((int64[2,9] ids, float[50,64] wt, float[9,64] wp, float[64] wg) => (float y) {
      e = Gather(wt, ids) s = Add(e, wp) y = LayerNormalization(s, wg) })"},
    {"TopK", nullptr,
     "(float[3,301] x) => (float y) <int64[1] k = {20}> { y, places = TopK(x, k) }"},
    {"CumSum", "reduction pointwise",
     "(float[2,300,8] x) => (float y) <int64 a = {1}> { y = CumSum<reverse=1, exclusive=1>(x, a) "
     "}"},
    {"ScatterAdd", "pointwise scatter",
     R"((float[5,3] x, float[4,3] u) => (float y) <int64[4,1] i = {1,-1,1,0}> {
      y = ScatterND<reduction="add">(x, i, u) })"},
    {"GridSample", "pointwise",
     "(float[2,8,5,6] x, float[2,3,4,2] g) => (float y) { y = GridSample(x, g) }"},
    {"ResidualBlock", "pointwise convolution convolution convolution pointwise",
     R"((float[2,8,9,9] x, float[16,8,3,3] w1, float[16] wb, float[16,16,3,3] w2, float[16,8,1,1] w3) => (float y) {
      a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w1, wb) b = Relu(a) c = Conv<pads=[1,1,1,1]>(b, w2, wb)
      d = Conv<strides=[2,2]>(x, w3, wb) e = Add(c, d) y = Relu(e) })"},
    {"StemPoolAndHead", "convolution convolution reduction matrix product",
     R"((float[2,3,18,34] x, float[64,3,7,7] w1, float[64] wb, float[24,64,1,1] w2, float[10,24] w3, float[10] wc) => (float y) {
      a = Conv<pads=[3,3,3,3], strides=[2,2]>(x, w1, wb) b = Relu(a) c = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(b)
      d = Conv(c, w2) e = GlobalAveragePool(d) f = Flatten(e) y = Gemm<transB=1>(f, w3, wc) })"},
    {"NormalisingStem", "convolution pointwise",
     R"((float[1,9,10,3] x, float[3,1,1] wm, float[8,3,3,3] w) => (float y) {
      t = Transpose<perm=[0,3,1,2]>(x) s = Sub(t, wm) n = Mul(s, wm) y = Conv<pads=[1,1,1,1]>(n, w) })"},
    {"GreyStem", "convolution pointwise", R"((float[1,1,11,20] x, float[24,1,3,2] w) => (float y) {
      a = Conv<pads=[1,0,0,1], strides=[1,2]>(x, w) y = HardSwish(a) })"},
    {"FewChannels", "pointwise convolution pointwise pointwise",
     R"((float[1,3,9,9] x, float[12,3,3,3] w, float[12] wb) => (float y) {
      a = Conv(x, w, wb) b = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(a) y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(b) })"},
    {"DepthwiseWithSqueeze", "pointwise convolution reduction convolution pointwise",
     R"((float[2,16,7,6] x, float[16,1,5,5] w1, float[16] wb, float[16,16,1,1] w2) => (float y) {
      a = Conv<pads=[2,2,2,2], group=16>(x, w1, wb) s = Sigmoid(a) b = Mul(a, s) m = GlobalAveragePool(b)
      c = Conv(m, w2, wb) g = Sigmoid(c) y = Mul(b, g) })"},
    {"ResidualAfterActivation", "pointwise convolution convolution pointwise",
     R"((float[1,16,6,6] x, float[16,16,3,3] w1, float[16] wb) => (float y) {
      a = Conv<pads=[1,1,1,1]>(x, w1, wb) h = HardSwish(a) b = Conv<pads=[1,1,1,1]>(h, w1, wb) s = Sigmoid(b) c = Mul(s, b) y = Add(h, c) })"},
    {"GroupedDilatedUneven", nullptr,
     R"((float[1,16,9,8] x, float[12,8,3,2] w, float[12] wb) => (float y) <float l = {0}, float h = {0.5}> {
      a = Conv<pads=[2,0,1,1], dilations=[2,1], group=2>(x, w, wb) y = Clip(a, l, h) })"},
    {"OneDimension", nullptr, R"((float[2,10,21] x, float[16,10,3] w, float[16] wb) => (float y) {
      a = Conv<pads=[1,1], strides=[2]>(x, w, wb) y = LeakyRelu(a) })"},
    {"ThreeDimensions", nullptr,
     "(float[1,8,4,5,6] x, float[8,8,3,3,3] w, float[8] wb) => (float y) { y = "
     "Conv<pads=[1,1,1,1,1,1]>(x, w, wb) }"},
    {"Patches", "pointwise convolution",
     R"((float[2,3,13,12] x, float[16,3,4,4] w, float[16] wb) => (float y) <int64[3] s = {2,16,9}> {
      a = Conv<strides=[4,4]>(x, w, wb) b = Reshape(a, s) y = Transpose<perm=[0,2,1]>(b) })"},
    {"Transposed", nullptr, R"((float[1,16,4,5] x, float[16,4,3,3] w, float[8] wb) => (float y) {
      a = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1], group=2>(x, w, wb) y = Relu(a) })"},
    {"UpAndAcross", "matrix product pointwise",
     R"((float[1,16,3,4] x, float[1,8,6,8] skip, float[16,8,2,2] w, float[8] wb) => (float y)
      <float[4] s = {1,1,2,2}> {
      a = ConvTranspose<strides=[2,2]>(x, w, wb) r = Resize<mode="linear">(x, , s) y = Concat<axis=1>(skip, a, r) })"},
    {"Mlp", "matrix product matrix product",
     R"((float[2,9,32] x, float[32,64] w1, float[64] wb, float[64,32] w2, float[32] wc) => (float y)
      <float r = {1.4142135}, float one = {1}, float h = {0.5}> {
      a = MatMul(x, w1) b = Add(wb, a) c = Div(b, r) d = Erf(c) e = Add(d, one) f = Mul(b, e) g = Mul(f, h)
      i = MatMul(g, w2) j = Add(i, wc) y = Add(j, x) })"},
    {"TanhGelu", "matrix product", R"((float[5,24] x, float[24,40] w) => (float y)
      <float k = {0.044715}, float r = {0.7978846}, float one = {1}, float h = {0.5}, float three = {3}> {
      a = MatMul(x, w) b = Mul(h, a) c = Pow(a, three) d = Mul(c, k) e = Add(a, d) f = Mul(e, r) t = Tanh(f) g = Add(one, t) y = Mul(b, g) })"},
    {"ClassToken", nullptr,
     R"((float[2,9,16] x, float[2,1,16] c, float[16] wg, float[16,16] w1, float[16,16] w2) => (float y) <int64 last = {-1}> {
      a = MatMul(x, w1) b = Add(a, x) n = LayerNormalization(b, wg) d = MatMul(n, w2) e = Add(d, b) f = Mul(e, c) y = Gather<axis=1>(f, last) })"},
    {"BatchedAndTransposed", "matrix product",
     "(float[3,5,7] a, float[3,9,5] b) => (float y) { y = Einsum<equation=\"bkm,bnk->bmn\">(a, b) "
     "}"},
    {"PlainAttention", "matrix product attention",
     R"((float[1,70,48] x, float[48,48] wq, float[48,48] wk, float[48,48] wv, float[48] wb) => (float y)
      <int64[4] s = {1,70,2,24}, int64[3] r = {1,70,48}, float c = {0.45}> {
      q0 = MatMul(x, wq) q1 = Add(q0, wb) k1 = MatMul(x, wk) v0 = MatMul(x, wv) v1 = Add(wb, v0)
      q2 = Reshape(q1, s) k2 = Reshape(k1, s) v2 = Reshape(v1, s)
      q3 = Transpose<perm=[0,2,1,3]>(q2) k3 = Transpose<perm=[0,2,3,1]>(k2) v = Transpose<perm=[0,2,1,3]>(v2) q = Mul(q3, c) k = Mul(k3, c)
      a = MatMul(q, k) p = Softmax(a) o = MatMul(p, v) t = Transpose<perm=[0,2,1,3]>(o) y = Reshape(t, r) })"},
    {"MaskedAttention", "pointwise attention",
     R"((float[2,1,9,64] q, float[2,1,200,64] k, float[2,1,200,32] v, bool[2,1,1,200] keep) => (float y)
      <float c = {8}, float zero = {0}, float low = {-10000}> {
      m = Where(keep, zero, low) t = Transpose<perm=[0,1,3,2]>(k) a = MatMul(q, t) b = Div(a, c) d = Add(b, m) p = Softmax(d)
      n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v) })"},
    {"WindowedAttention", nullptr,
     R"((float[4,2,16,16] q, float[4,2,16,16] k, float[4,2,16,16] v, float[2,16,16] wbias, float[2,1,16,16] wmask)
      => (float y) <int64[5] s = {2,2,2,16,16}, int64[4] r = {4,2,16,16}> {
      a = MatMul(q, k) b = Add(a, wbias) c = Reshape(b, s) d = Add(c, wmask) e = Reshape(d, r) p = Softmax(e) y = MatMul(p, v) })"},
    {"AttentionWithAFullBias", "attention",
     R"((float[1,1,16,8] q, float[1,1,16,8] k, float[1,1,16,8] v, float[1,1,16,16] bias)
      => (float y) { t = Transpose<perm=[0,1,3,2]>(k) a = MatMul(q, t) b = Add(a, bias) p = Softmax(b) y = MatMul(p, v) })"},
    {"AttentionScaledFromItsShape", "attention",
     R"((float[n,1,16,8] q, float[n,1,16,8] k, float[n,1,16,8] v) => (float y) <int64 first = {0}> {
      s = Shape(q) g = Gather(s, first) f = Cast<to=1>(g) r = Sqrt(f) c = Reciprocal(r) t = Transpose<perm=[0,1,3,2]>(k)
      i = Mul(q, c) j = Mul(t, c) a = MatMul(i, j) p = Softmax(a) y = MatMul(p, v) })"},
    {"IntegerBounds", nullptr, R"((float[3,50] x) => (float y) <float k = {9}, int32 top = {12}> {
      s = Mul(x, k) i = Cast<to=6>(s) c = Clip(i, , top) m = ReduceMax<axes=[1]>(c) n = ReduceMin<axes=[1]>(c)
      d = Sub(m, n) y = Cast<to=1>(d) })"},
    {"CausalAttention", nullptr,
     R"((float[1,2,128,8] q, float[1,1,128,8] k, float[1,1,128,8] v) => (float y) {
      y = Attention<is_causal=1>(q, k, v) })",
     23},
    {"GroupNormAsPyTorchWritesIt", "pointwise convolution reduction reduction pointwise",
     R"((float[2,8,17,18] x, float[24,8,1,1] w, float[4] wg, float[4] wb, float[24,1,1] wc) => (float y)
     <int64[3] s = {0,4,-1}, float far = {3}> {
     a = Conv(x, w) b = Add(a, far) r = Reshape(b, s) n = InstanceNormalization(r, wg, wb) f = Shape(a) u = Reshape(n, f)
     y = Mul(u, wc) })"},
    {"GroupNorm", "pointwise convolution reduction reduction pointwise",
     R"((float[1,8,512] x, float[8,8,1] w, float[8] wg, float[8] wb) => (float y) {
     a = Conv(x, w) y = GroupNormalization<num_groups=2>(a, wg, wb) })",
     21},
    // So large that a thread takes several pixels, and of an odd number of those.
    {"NormOfManyJoinedPixels", nullptr,
     R"((float[1,8,95,97] x, float[8,8,1,1] w1, float[16,8,1,1] w2, float[64] wg, float[64] wb, float[8,64,1,1] w3) => (float y) {
     a = Conv(x, w1) b = Conv(a, w2) r = Relu(a) c = Conv(r, w2) j = Concat<axis=1>(b, a, c, b, a) v = Abs(wg)
     n = BatchNormalization(j, wg, wb, wb, v) y = Conv(n, w3) })"},
    {"DoubledThenConvolved", "pointwise convolution pointwise",
     R"((float[1,8,31,34] x, float[8,8,3,3] w, float[8] wb) => (float y) <float[4] s = {1,1,2,2}> {
     r = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)
     y = Conv<pads=[1,1,1,1]>(r, w, wb) })"},
    {"HeadsOfOddWidths", "pointwise pointwise pointwise attention pointwise",
     R"((float[2,2,9,12] q, float[2,2,12,20] k, float[2,2,20,5] v) => (float y) { a = MatMul(q, k) p = Softmax(a) y = MatMul(p, v) })"},
    {"OddHeadsBetweenProjections", "matrix product attention matrix product",
     R"((float[2,7,24] x, float[24,72] w1, float[72] wb, float[24,24] w2) => (float y) <int64[5] s = {2,7,3,2,12}, int64[3] r = {2,7,24},
          int64 first = {0}, int64 second = {1}, int64 third = {2}> {
       a = MatMul(x, w1) b = Add(a, wb) c = Reshape(b, s) d = Transpose<perm=[2,0,3,1,4]>(c)
       q = Gather(d, first) k = Gather(d, second) u = Gather(d, third) t = Transpose<perm=[0,1,3,2]>(k)
       e = MatMul(q, t) p = Softmax(e) o = MatMul(p, u) f = Transpose<perm=[0,2,1,3]>(o) g = Reshape(f, r) y = MatMul(g, w2) })"},
    {"BiasForHeadsAndMaskForSamples", "pointwise attention pointwise",
     R"((float[4,4,8,8] q, float[4,4,8,8] k, float[1,4,8,8] wbias, bool[4,1,1,8] keep) => (float y) <float low = {-10000}> {
       m = Where(keep, wbias, low) a = MatMul(q, k) b = Add(a, m) p = Softmax(b) y = MatMul(p, q) })"},
    {"QuickGelu", "matrix product",
     R"((float[5,24] x, float[24,40] w) => (float y) <float k = {1.702}> {
       a = MatMul(x, w) b = Mul(a, k) s = Sigmoid(b) y = Mul(a, s) })"},
    {"TwoBranchesOfOneImage", "pointwise convolution pointwise",
     R"((float[1,8,7,9] x, float[16,8,3,5] w1, float[16,8,1,1] w2, float[16] wb, float[16] wc) => (float y) {
       a = Conv<pads=[2,2,2,2], dilations=[2,1], strides=[2,1]>(x, w1, wb) b = Conv<strides=[2,1]>(x, w2, wc) c = Add(b, a) y = Elu(c) })"},
    {"ManyParts", "matrix product matrix product pointwise",
     R"((float[3,16] x, float[3,8] u, float[16,16] w1, float[8,8] w2) => (float y) {
       a = MatMul(x, w1) b = MatMul(u, w2) c = Concat<axis=1>(b, a, b) y = Relu(c) })"},
    {"TransposedByPhases", "pointwise convolution pointwise",
     R"((float[2,8,4,5] x, float[8,8,3,5] w, float[8] wb) => (float y) {
       a = ConvTranspose<strides=[2,3], pads=[1,4,0,1], output_padding=[1,2]>(x, w, wb) y = Relu(a) })"},
    {"TransposedAlongOneAxis", "pointwise convolution pointwise",
     "(float[1,16,9] x, float[16,8,16] w) => (float y) { y = ConvTranspose<strides=[8], "
     "pads=[4,4]>(x, w) }"},
    {"TransposedAndCutShort", nullptr,
     "(float[1,8,9] x, float[8,3,3] w) => (float y) { y = ConvTranspose<strides=[2], "
     "pads=[5,6]>(x, w) }"},
    {"LargeDepthwise", "pointwise convolution pointwise",
     R"((float[2,12,9,13] x, float[12,1,7,5] w, float[12] wb) => (float y) {
       a = Conv<pads=[3,0,2,4], strides=[1,2], dilations=[1,2], group=12>(x, w, wb) y = HardSwish(a) })"},
    {"ManyGroups", "pointwise convolution pointwise",
     "(float[2,56,5,6] x, float[56,8,3,3] w) => (float y) { y = Conv<pads=[1,1,1,1], group=7>(x, "
     "w) }"},
    {"ThreeColours", "pointwise convolution pointwise",
     R"((float[1,32,5,6] x, float[3,32,3,3] w, float[3] wb) => (float y) { a = Conv<pads=[1,1,1,1]>(x, w, wb) y = Tanh(a) })"},
    {"WorkOnShapesAlone", "pointwise",
     R"((float[n,6] x) => (float y) <int64 zero = {0}, int64 one = {1}, int64[1] a = {1}> {
      s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) f = Cast<to=1>(r) c = Cos(f) u = Unsqueeze(c, a) y = Add(x, u) })"},
};

// The table leaves out the shapes of the outputs.
Model case_model(const GraphCase& given, Precision precision) {
  const Model model = model_of(
      std::regex_replace(given.graph, std::regex(R"(float ([yzv])(?=[,)]))"), "float[] $1"),
      given.opset);
  const Recipe recipe{.precision = precision, .half_io = precision == Precision::Fp16};
  return apply_recipe(prepare(model, recipe, constant_evaluator()), recipe).model;
}

double tolerance(Precision precision) {
  return precision == Precision::Fp32 ? 2e-5 : (precision == Precision::Fp16 ? 4e-3 : 3e-2);
}

class Kernels : public testing::TestWithParam<GraphCase> {
 protected:
  struct Lowered {
    Model model;
    TensorMap inputs;
    compiler::Program program;
  };

  static Lowered lowered(Precision precision, bool generic = false) {
    Lowered result{case_model(GetParam(), precision)};
    result.inputs = inputs_for(result.model);
    result.program = compiler::compile(
        compiler::prepare_for_lowering(result.model, false).model, shapes_of(result.inputs),
        {.effort = precision == Precision::Fp16 ? 1 : 0, .generic = generic});
    return result;
  }
};

}  // namespace

TEST_P(Kernels, AreRightInTheSimulator) {
  const Lowered single = lowered(Precision::Fp32);
  const Lowered half = lowered(Precision::Fp16);
  const Lowered generic = lowered(Precision::Fp16, true);
  const Simulator simulator({&single.program, &half.program, &generic.program});
  for (const auto way : {Simulator::Way::OwnKernels, Simulator::Way::Candidates}) {
    EXPECT_LT(max_error(evaluate(single.model, single.inputs),
                        simulator.run(single.program, single.inputs, way)),
              tolerance(Precision::Fp32));
  }

  const TensorMap expected = evaluate(half.model, half.inputs);
  EXPECT_LT(max_error(expected, simulator.run(half.program, half.inputs)),
            tolerance(Precision::Fp16));
  EXPECT_LT(
      max_error(expected, simulator.run(generic.program, half.inputs, Simulator::Way::Libraries)),
      tolerance(Precision::Fp16));
  std::string steps;
  std::vector<compiler::Kernel> most;
  for (const compiler::Step& step : half.program.steps) {
    steps += (steps.empty() ? "" : " ") + step.kind;
    if (auto candidates = candidates_of(half.program, step); candidates.size() > most.size())
      most = candidates;
  }
  for (size_t i = 0; i < most.size(); ++i) {
    EXPECT_LT(max_error(expected,
                        simulator.run(half.program, half.inputs, Simulator::Way::Candidates, i)),
              tolerance(Precision::Fp16))
        << most[i].label;
  }
  if (GetParam().steps != nullptr) {
    EXPECT_EQ(steps, GetParam().steps);
  }
}

TEST_P(Kernels, CompileWithNvrtc) {
  expect_to_compile(kernels_of(lowered(Precision::Fp16, false).program), 90);
  expect_to_compile(kernels_of(lowered(Precision::Bf16, true).program), 80);
}

TEST_P(Kernels, AreRightOnTheGpu) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  const auto backend = open_backend({.name = "cuda"});
  for (const Precision precision : {Precision::Fp32, Precision::Fp16, Precision::Bf16}) {
    const Model model = case_model(GetParam(), precision);
    const TensorMap inputs = inputs_for(model);
    const TensorMap expected = evaluate(model, inputs);
    const BuildOptions options{.profiles = {exact_profile(shapes_of(inputs))},
                               .effort = precision == Precision::Fp16 ? 1 : 0};
    for (const auto& engine : {backend->load(backend->build(model, options), options),
                               backend->compile(model, options)}) {
      Session session(engine);
      // The later runs replay a graph.
      for (int run = 0; run < 3; ++run)
        EXPECT_LT(max_error(expected, session.run(inputs)), tolerance(precision))
            << to_string(precision);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, Kernels, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

}  // namespace hone::test
