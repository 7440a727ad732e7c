#include <fmt/format.h>

#include "hone/backends/tensorrt/reorder.hpp"
#include "hone/passes/legalize.hpp"
#include "hone/passes/pass.hpp"
#include "hone/verify/reference.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// The operators that are left, once the results are seen to be the same.
std::string simplified(const std::string& graph, int opset = 17) {
  const Model before = model_of(graph, opset);
  Model after = before.clone();
  simplify(after, constant_evaluator());
  EXPECT_EQ(checker_complaint(after), std::nullopt);
  EXPECT_LT(max_error(evaluate(before, inputs_for(before)), evaluate(after, inputs_for(before))),
            1e-5);
  return ops_of(after);
}

constexpr const char* kNormWeights = "float[4] wg, float[4] wb, float[4] wm";

}  // namespace

TEST(Simplify, DropsDeadNodesAndNoOps) {
  EXPECT_EQ(simplified("(float[2] x) => (float[2] y) { dead = Exp(x) a = Dropout(x) b = Relu(a) c "
                       "= Cast<to=1>(b) y = Identity(c) }"),
            "Relu");
}

TEST(Simplify, RemovesSequencesOfAKnownLength) {
  EXPECT_EQ(
      simplified(R"((float[N,5] x) => (float[N,1] y, int64 n) <int64 two = {2}, int64 last = {-1}> {
      s = SplitToSequence<axis=1>(x, two)  y = SequenceAt(s, last)  n = SequenceLength(s) })"),
      "Split Identity");
  EXPECT_EQ(simplified(R"((float[2,N] x) => (float[N,2] y) <int64 first = {0}> {
      s = SplitToSequence<keepdims=0>(x)  a = SequenceAt(s, first)  b = Neg(a)
      none = SequenceEmpty()  one = SequenceInsert(none, b)  c = SequenceAt(one, first)
      t = SequenceInsert(s, c, first)  u = SequenceErase(t)  y = ConcatFromSequence<axis=-1, new_axis=1>(u) })"),
            "Split Squeeze Neg Unsqueeze Unsqueeze Concat");
  EXPECT_EQ(simplified(R"((float[N,2] x) => (float[1,2] y) <int64 last = {-1}> {
      s = SplitToSequence(x)  y = SequenceAt(s, last) })"),
            "SplitToSequence SequenceAt");
}

TEST(Simplify, InlinesABranchWhoseOwnBranchesShareAConstant) {
  EXPECT_EQ(simplified(R"((float[2] x, bool c) => (float[2] y) <bool yes = {1}> {
      y = If(yes) <else_branch = no () => (float[2] n) { n = Neg(x) },
        then_branch = outer () => (float[2] o) <float k = {3}> {
          o = If(c) <then_branch = t () => (float[2] a) { a = Add(x, k) },
                     else_branch = e () => (float[2] b) { b = Mul(x, k) }> }> })"),
            "Mul Add If");
}

TEST(Legalize, DequantizesWeightsThatHaveAZeroPoint) {
  const Model before = model_of(R"((int64[4] ids, uint8[2] x) => (float[4,2] y, float[2] kept)
      <uint8[3,2] table = {0, 7, 100, 101, 200, 255}, float s = {0.5}, uint8 z = {100}> {
      rows = Gather(table, ids)  y = DequantizeLinear(rows, s, z)  kept = DequantizeLinear(x, s, z) })");
  Model after = before.clone();
  ASSERT_TRUE(run_pass(after, {"dequantize_offset_weights", dequantize_offset_weights}));
  EXPECT_EQ(ops_of(after), "Gather DequantizeLinear");
  EXPECT_EQ(evaluate(after, inputs_for(before)), evaluate(before, inputs_for(before)));
}

TEST(Simplify, DropsOnlyCastPairsThatLoseNothing) {
  EXPECT_EQ(
      simplified(
          "(float16[2] x) => (float16[2] y) { a = Cast<to=1>(x) b = Cast<to=10>(a) y = Neg(b) }"),
      "Neg");
  EXPECT_EQ(simplified("(float[2] x) => (float[2] y) { a = Cast<to=10>(x) y = Cast<to=1>(a) }"),
            "Cast Cast");
  EXPECT_EQ(simplified("(float[2] x) => (float[2] y) { a = Cast<to=7>(x) y = Cast<to=1>(a) }"),
            "Cast Cast");
}

TEST(Simplify, FoldsTheFixedPartsOfAShape) {
  const auto reshape_by = [](int axis) {
    return simplified(fmt::format(
        R"((float[N,6] x) => (float[?,?] y) <int64[1] i = {{{}}}, int64[1] rest = {{-1}}> {{
      s = Shape(x) n = Gather(s, i) t = Concat<axis=0>(rest, n) y = Reshape(x, t) }})",
        axis));
  };
  EXPECT_EQ(reshape_by(1), "Reshape");
  EXPECT_EQ(reshape_by(0), "Shape Gather Concat Reshape");
}

TEST(Simplify, DoesNotBlowConstantsUp) {
  EXPECT_EQ(simplified("(float[1] x) => (float[1024,1024] y) <int64[2] s = {1024,1024}> { a = "
                       "ConstantOfShape(s) y = Add(a, x) }"),
            "ConstantOfShape Add");
}

TEST(Simplify, FoldsBatchNormIntoEveryKindOfProduct) {
  const auto folded = [](const std::string& inputs, const std::string& product,
                         const std::string& result) {
    return simplified(
        fmt::format("({}, {}) => (float[{}] y) <float[4] v = {{1,2,3,4}}> {{ a = {} y = "
                    "BatchNormalization(a, wg, wb, wm, v) }}",
                    inputs, kNormWeights, result, product));
  };
  EXPECT_EQ(folded("float[1,4,5,5] x, float[4,2,3,3] w", "Conv<group=2>(x, w)", "1,4,3,3"), "Conv");
  EXPECT_EQ(folded("float[1,6,5,5] x, float[6,2,2,2] w", "ConvTranspose<group=2>(x, w)", "1,4,6,6"),
            "ConvTranspose");
  EXPECT_EQ(
      folded("float[2,4] x, float[4,4] w", "Gemm<transB=1, alpha=0.5, beta=2.0>(x, w, wb)", "2,4"),
      "Gemm");
}

TEST(Simplify, LeavesAffineNodesThatItCannotFold) {
  EXPECT_EQ(simplified("(float[1,4,4,4] x, float[4,4,1,1] w, float[4] w_width) => (float[1,4,4,4] "
                       "y) { a = Conv(x, w) y = Mul(a, w_width) }"),
            "Conv Mul");
  EXPECT_EQ(simplified("(float[1,4,4,4] x, float[4,4,1,1] w, float[4,1,1] wc) => (float[1,4,4,4] "
                       "y, float[1,4,4,4] a) { a = Conv(x, w) y = Mul(a, wc) }"),
            "Conv Mul");
}

TEST(Simplify, LeavesASharedWeightToItsOtherReader) {
  EXPECT_EQ(
      simplified(R"((float[1,4,4,4] x, float[4,4,1,1] w, float[4,1,1] wc) => (float[1,4,4,4] y) {
    a = Conv(x, w) b = Mul(a, wc) y = Conv(b, w) })"),
      "Conv Conv");
}

TEST(Simplify, InlinesABranchThatIsDecided) {
  EXPECT_EQ(
      simplified(R"((float[2] x) => (float[2] y) <int64 two = {2}> { n = Size(x) c = Equal(n, two)
    y = If(c) <then_branch = t () => (float[2] r) <float k = {3}> { r = Mul(x, k) }, else_branch = e () => (float[2] q) { q = Abs(x) }> })"),
      "Mul");
}

TEST(Legalize, CastsBytesBeforeMovingThem) {
  EXPECT_EQ(simplified("(uint8[1,4,3] x) => (float[1,12] y) { a = Transpose<perm=[0,2,1]>(x) b = "
                       "Flatten(a) y = Cast<to=1>(b) }"),
            "Cast Transpose Flatten");
}

TEST(Legalize, CentresUnsignedQuantization) {
  Model model = model_of(R"((float[8] x) => (float[8] y) <float s = {0.01}, uint8 z = {128}> {
    [q] a = QuantizeLinear(x, s, z) y = DequantizeLinear(a, s, z) })");
  const TensorMap expected = evaluate(model, inputs_for(model));
  ASSERT_TRUE(legalize(model));
  EXPECT_EQ(node_named(model, "q").input(2)->type, DType::Int8);
  EXPECT_EQ(evaluate(model, inputs_for(model)), expected);
}

TEST(Legalize, SpellsOutWeightQuantizationWithTheSameValues) {
  Model model = model_of(
      R"((float[2,2] x) => (float[2,2] y) <int8[2,2] q = {1,-127,64,3}, float[2] s = {0.1,0.003}, int8[2] z = {0,0}> {
    d = DequantizeLinear<axis=0>(q, s, z) y = Add(x, d) })");
  const TensorMap expected = evaluate(model, inputs_for(model));
  ASSERT_TRUE(spell_out_weight_quantization(model));
  EXPECT_EQ(ops_of(model), "QuantizeLinear DequantizeLinear Add");
  EXPECT_EQ(evaluate(model, inputs_for(model)), expected);
}

TEST(HoistShortcuts, PutsTheConvolutionThatCanStartSoonerFirst) {
  Model model = model_of(R"((float[1,2,4,4] x, float[2,2,1,1] w) => (float[1,2,4,4] y) {
    a = Relu(x) b = Conv(a, w) [shortcut] c = Conv(x, w) y = Add(b, c) })");
  const TensorMap expected = evaluate(model, inputs_for(model));
  ASSERT_TRUE(hoist_shortcuts(model));
  EXPECT_EQ(model.graph->nodes().front()->name(), "shortcut");
  EXPECT_EQ(evaluate(model, inputs_for(model)), expected);
  EXPECT_FALSE(hoist_shortcuts(model));
}

TEST(HoistShortcuts, LeavesAConvolutionWhoseWeightsComeLate) {
  Model model = model_of(R"((float[1,2,4,4] x, float[2,2,1,1] w) => (float[1,2,4,4] y) {
    a = Relu(x) b = Conv(a, w) v = Abs(w) c = Conv(x, v) y = Add(b, c) })");
  EXPECT_FALSE(hoist_shortcuts(model));
}

}  // namespace hone::test
