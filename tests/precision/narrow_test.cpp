#include "hone/precision/half/narrow.hpp"
#include "hone/passes/emulate.hpp"
#include "support/support.hpp"

namespace hone::test {

TEST(Narrow, CastsOnlyAtTheBorders) {
  Model model = small_classifier();
  EXPECT_TRUE(narrow(model, {}).empty());
  EXPECT_EQ(ops_of(model), "Cast Conv Relu Conv Relu Flatten Gemm Cast");
  EXPECT_EQ(model.inputs(), small_classifier().inputs());
  EXPECT_EQ(model.outputs(), small_classifier().outputs());
  EXPECT_EQ(node_named(model, "second").output()->name(), "c");
}

TEST(Narrow, NeedsNoCastsWithNarrowInputsAndOutputs) {
  Model model = small_classifier();
  narrow(model, {.narrow_io = true});
  EXPECT_EQ(ops_of(model), "Conv Relu Conv Relu Flatten Gemm");
  EXPECT_EQ(model.outputs()[0].name, "logits");
  EXPECT_EQ(model.outputs()[0].type, DType::Float16);
  EXPECT_EQ(checker_complaint(model), std::nullopt);
}

TEST(Narrow, KeepsMaskedAttentionWhollyNarrowAndFinite) {
  const Model before =
      model_of(R"((float[2,4,8] x, bool[2,1,4] keep, float[8,8] w) => (float[2,4,8] y)
      <float zero = {0}, float lowest = {-3.4028234e38}> {
    q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(q)  s = MatMul(x, k)  bias = Where(keep, zero, lowest)
    [add] m = Add(s, bias)  [softmax] p = Softmax(m)  y = MatMul(p, q) })",
               22);
  TensorMap inputs = inputs_for(before);
  inputs["x"] = random_tensor({2, 4, 8}, 1, 0.5);
  inputs["keep"] = cast(Tensor::integers({2, 1, 4}, {1, 1, 0, 0, 0, 0, 0, 0}), DType::Bool);
  for (const auto& [type, name] : {std::pair{DType::Float16, "fp16"}, {DType::BFloat16, "bf16"}}) {
    Model after = before.clone();
    narrow(after, {.type = type});
    EXPECT_EQ(precision_name(node_named(after, "add")), name);
    EXPECT_EQ(precision_name(node_named(after, "softmax")), name);
    EXPECT_LT(max_error(evaluate(before, inputs), evaluate(after, inputs)), 0.02);
  }
}

TEST(Narrow, KeepsAllThatDecidesDurationsWide) {
  for (const auto& [reader, precision] :
       {std::pair("CumSum(k, axis)", "fp32"), {"Neg(k)", "fp16"}}) {
    Model model = model_of(
        std::string(
            "(float[2,8] x, float[8,8] w) => (float[2,8] y) <int64 axis = {1}, float two = {2}> { "
            "[first] a = MatMul(x, w) t = Tanh(a) b = MatMul(t, w) d = Ceil(b) k = Mul(d, two) y "
            "= ") +
        reader + " }");
    narrow(model, {});
    EXPECT_EQ(precision_name(node_named(model, "first")), precision);
  }
}

TEST(Narrow, DoesNotTakeALargeFactorForAMask) {
  Model model = model_of(R"((float[2,8] x, float[8,8] w) => (float[2,8] y) <float k = {100000}> {
    a = MatMul(x, w)  [scale] b = Mul(a, k)  y = Softmax(b) })");
  EXPECT_THAT(narrow(model, {}).at("scale"), HasSubstr("too large"));
  EXPECT_THAT(to_floats(*node_named(model, "scale").constant(1)), ElementsAre(100000));
}

TEST(Narrow, LetsOnlyRealDataClearAProductAfterASquare) {
  const Model before = model_of(
      "(float[2,8] x, float[8,8] w) => (float[2,8] y) { a = MatMul(x, w) b = Mul(a, a) [late] y = "
      "MatMul(b, w) }");
  const auto is_kept = [&](const Peaks& peaks) {
    Model model = before.clone();
    return narrow(model, {.peaks = peaks}).contains("late");
  };
  EXPECT_TRUE(is_kept({{{"b", 10}}, false}));
  EXPECT_FALSE(is_kept({{{"b", 10}}, true}));
  EXPECT_TRUE(is_kept({{{"b", 1e5}}, true}));
}

TEST(Narrow, LeavesMoreRoomAboveSeededPeaksThanAboveRealOnes) {
  const auto is_kept = [](const Peaks& peaks) {
    Model model = model_of(
        "(float[2,8] x, float[8,8] w) => (float[2,8] y) { a = MatMul(x, w) [sum] y = Add(a, x) }");
    return narrow(model, {.peaks = peaks}).contains("sum");
  };
  EXPECT_FALSE(is_kept({{{"y", 8000}}, false}));
  EXPECT_TRUE(is_kept({{{"y", 9000}}, false}));
  EXPECT_FALSE(is_kept({{{"y", 32000}}, true}));
  EXPECT_TRUE(is_kept({{{"y", 33000}}, true}));
}

TEST(Narrow, LeavesWhatFeedsFloat64Wide) {
  Model model = model_of(R"((float[2,4] x, float[4,4] w) => (float[2,4] y) {
    a = Mul(x, x)  b = Cast<to=11>(a)  c = Sqrt(b)  d = Cast<to=1>(c)  y = MatMul(d, w) })");
  narrow(model, {});
  for (const Node* node : model.graph->nodes()) {
    if (node->is("Mul")) {
      EXPECT_EQ(node->output()->type, DType::Float32);
    } else if (node->is("Sqrt")) {
      EXPECT_EQ(node->output()->type, DType::Float64);
    } else if (node->is("MatMul")) {
      EXPECT_EQ(node->output()->type, DType::Float16);
    }
  }
}

TEST(Emulation, OverflowsAndRoundsAsAGpuDoes) {
  const Model model = model_of(R"((float16[2] x) => (float16[2] root, float16[2] back) {
    a = Mul(x, x)  root = Sqrt(a)  big = Constant<value = float16 {26624}>()  b = Add(x, big)  back = Sub(b, big) })");
  const TensorMap results =
      evaluate(model, {{"x", cast(Tensor::floats({2}, {300, 0.5}), DType::Float16)}});
  EXPECT_THAT(to_floats(results.at("root")), ElementsAre(INFINITY, 0.5));
  EXPECT_THAT(to_floats(results.at("back")), ElementsAre(300, 0));  // 26624 is the bits of 2048
}

}  // namespace hone::test
