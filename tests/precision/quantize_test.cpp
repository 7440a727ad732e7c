// The placement rules are those of "Explicit Quantization" in TensorRT's documentation.

#include "hone/graph/edit.hpp"
#include "hone/passes/emulate.hpp"
#include "hone/precision/recipe.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

Model residual_network() {
  return model_of(
      R"((float[1,8,8,8] x, float[8,8,1,1] w0, float[8,8,1,1] w1, float[8,8,1,1] w2, float[8,8,1,1] w3,
                      float[8,8,1,1] w4, float[8,8,1,1] w5, float[8,4] w6) => (float[1,4] y) {
    [stem] a = Conv(x, w0)  b = Relu(a)  [pool] c = MaxPool<kernel_shape=[2,2]>(b)
    [c1] d = Conv(c, w1)  e = Relu(d)  [c2] f = Conv(e, w2)  [identity_sum] g = Add(f, c)  h = Relu(g)
    [c3] i = Conv(h, w3)  j = Relu(i)  [c4] k = Conv(j, w4)  [projection] l = Conv(h, w5)  [projected_sum] m = Add(l, k)  n = Relu(m)
    [average] o = GlobalAveragePool(n)  p = Flatten(o)  [head] y = Gemm(p, w6) })",
      19);
}

Converted quantized(const Model& model, Recipe recipe = {.precision = Precision::Int8}) {
  for (const Value* value : model.graph->values()) recipe.scales.emplace(value->name(), 0.04F);
  Converted result = apply_recipe(model, recipe);
  EXPECT_EQ(checker_complaint(result.model), std::nullopt);
  return result;
}

const Node* dequantizer(const Model& model, const std::string& node, size_t input) {
  return produced_by(node_named(model, node).input(input), "DequantizeLinear");
}

}  // namespace

TEST(Emulation, KeepsTheActivationBeforeAQuantizer) {
  for (const std::string type : {"int8", "float8e4m3fn", "float8e5m2"}) {
    for (const std::string activation : {"Relu(x)", "Clip(x, low)"}) {
      const Model model =
          model_of("(float[2] x) => (float[2] y) <float s = {1}, float low = {0}, " + type +
                       " z = {0}> { a = " + activation +
                       " q = QuantizeLinear(a, s, z)  y = DequantizeLinear(q, s, z) }",
                   19);
      EXPECT_THAT(to_floats(evaluate(model, {{"x", Tensor::floats({2}, {-2, 8})}}).at("y")),
                  ElementsAre(0, 8))
          << type << " " << activation;
    }
  }
}

TEST(Placement, QuantisesBothInputsOfWeightedLayersAndNoOutput) {
  const Model model = quantized(residual_network()).model;
  for (const char* name : {"stem", "c1", "c2", "c3", "c4", "head"}) {
    EXPECT_NE(dequantizer(model, name, 0), nullptr) << name;
    EXPECT_NE(dequantizer(model, name, 1), nullptr) << name;
    for (const Use& use : node_named(model, name).output()->uses())
      EXPECT_NE(use.node->op, "QuantizeLinear") << name;
  }
}

TEST(Placement, QuantisesTheResidualInputAloneWithTheScaleOfItsOtherReader) {
  const Model model = quantized(residual_network()).model;
  EXPECT_EQ(dequantizer(model, "identity_sum", 0), nullptr);
  ASSERT_NE(dequantizer(model, "identity_sum", 1), nullptr);
  EXPECT_EQ(dequantizer(model, "identity_sum", 1)->input(0), dequantizer(model, "c1", 0)->input(0));
  EXPECT_NE(dequantizer(model, "projected_sum", 0), nullptr);
  EXPECT_EQ(dequantizer(model, "projected_sum", 1), nullptr);
}

TEST(Placement, QuantisesBeforeAveragePoolingButLetsMaxPoolingCommute) {
  const Model model = quantized(residual_network()).model;
  EXPECT_NE(dequantizer(model, "average", 0), nullptr);
  EXPECT_EQ(dequantizer(model, "pool", 0), nullptr);
}

TEST(Placement, IsSymmetricPerTensorForActivationsAndPerChannelForWeights) {
  for (const Precision precision : {Precision::Int8, Precision::Fp8}) {
    const Model model = quantized(residual_network(), {.precision = precision}).model;
    EXPECT_EQ(dequantizer(model, "c1", 0)->constant(1)->rank(), 0);
    EXPECT_EQ(dequantizer(model, "c1", 1)->get<int64_t>("axis", 1), 0);
    EXPECT_THAT(dequantizer(model, "head", 1)->constant(1)->shape(), ElementsAre(4));
    EXPECT_EQ(dequantizer(model, "head", 1)->get<int64_t>("axis", 0), 1);
    EXPECT_EQ(max_magnitude(*dequantizer(model, "head", 1)->constant(2)), 0);
    EXPECT_EQ(precision_name(node_named(model, "c1")), to_string(precision));
  }
}

TEST(Placement, PutsNoCastBetweenDequantisationAndItsReader) {
  for (const bool half_scales : {true, false}) {
    const Model model =
        quantized(residual_network(),
                  {.precision = Precision::Int8, .half_rest = true, .half_scales = half_scales})
            .model;
    for (const Node* node : model.graph->nodes()) {
      if (!node->is("DequantizeLinear")) continue;
      EXPECT_NE(node->output()->only_reader()->op, "Cast");
      EXPECT_EQ(node->output()->type, half_scales ? DType::Float16 : DType::Float32);
    }
  }
}

TEST(Placement, LeavesTheResidualOfAWideConvolutionAlone) {
  const Converted result =
      quantized(residual_network(), {.precision = Precision::Int8, .keep_fp16 = {{"c2", "asked"}}});
  EXPECT_EQ(dequantizer(result.model, "identity_sum", 1), nullptr);
  EXPECT_EQ(result.unquantized, (Reasons{{"c2", "asked"}}));
}

TEST(Placement, LeavesAResidualAloneThatOnlyANormReadsBesides) {
  const auto is_quantized_with = [](const std::string& more) {
    const Model model =
        model_of(R"((float[1,8,4,4] x, float[8] wg, float[8,8,1,1] w0) => (float[] y) {
      s = Conv(x, w0)  n = InstanceNormalization(s, wg, wg)  c = Conv(n, w0)  [sum] t = Add(c, s)  )" +
                     more + " }",
                 19);
    return dequantizer(quantized(model).model, "sum", 1) != nullptr;
  };
  EXPECT_FALSE(is_quantized_with("y = Conv(t, w0)"));
  EXPECT_TRUE(is_quantized_with("u = Conv(s, w0)  y = Mul(t, u)"));
}

TEST(Placement, SharesScalesAcrossAConcatUnlessTheyDifferMuch) {
  const Model model = model_of(
      "(float[2] a, float[2] b, float[2] c) => (float[6] y) { y = Concat<axis=0>(a, b, c) }");
  std::map<std::string, float> scales{{"a", 1}, {"b", 0.8F}, {"c", 0.01F}, {"y", 0.9F}};
  share_scales(model, scales);
  EXPECT_EQ(scales, (std::map<std::string, float>{{"a", 1}, {"b", 1}, {"c", 0.01F}, {"y", 1}}));
}

TEST(Equalize, FoldsIntoAWholeResidualPathWithNoNewNodes) {
  const Model before = residual_network();
  ChannelFactors factors;
  for (const Region& region : find_regions(before)) {
    if (region.foldable) factors[region.tensors[0]->name()] = {0.1F, 2, 3, 0.5F, 1, 8, 0.3F, 4};
  }
  ASSERT_TRUE(factors.contains("c"));
  Model after = before.clone();
  equalize(after, factors, [](const Node&) { return true; });
  EXPECT_EQ(ops_of(after), ops_of(before));
  EXPECT_EQ(node_named(after, "identity_sum").output()->name(), "g/equalized");
  EXPECT_LT(max_error(evaluate(before, inputs_for(before)), evaluate(after, inputs_for(before))),
            1e-5);
}

TEST(Equalize, AddsAMulWhereANormAlsoFeedsAResidual) {
  const Model before = model_of(R"((float[3,4] x, float[4] wg, float[4,4] w) => (float[3,4] y) {
    n = LayerNormalization(x, wg)  a = MatMul(n, w)  y = Add(a, n) })");
  Model after = before.clone();
  equalize(after, {{"n", {0.1F, 2, 3, 0.5F}}}, [](const Node&) { return true; });
  EXPECT_EQ(ops_of(after), "LayerNormalization Mul MatMul Add");
  EXPECT_LT(max_error(evaluate(before, inputs_for(before)), evaluate(after, inputs_for(before))),
            1e-5);
}

TEST(BiasCorrection, GivesBackWhatRoundingTakesFromTheMean) {
  const Model model = model_of("(float[1,4] x, float[4,3] w) => (float[1,3] y) { y = Gemm(x, w) }");
  const TensorMap inputs{{"x", Tensor::floats({1, 4}, {0.4F, 0.4F, 1.3F, 2})}};
  Recipe recipe{.precision = Precision::Int8, .scales = {{"x", 1}}};
  EXPECT_GT(max_error(evaluate(model, inputs), evaluate(apply_recipe(model, recipe).model, inputs)),
            0.05);
  recipe.means["x"] = {{0.4F, 0.4F, 1.3F, 2}, {0, 0, 1, 2}};
  EXPECT_LT(max_error(evaluate(model, inputs), evaluate(apply_recipe(model, recipe).model, inputs)),
            1e-5);
}

}  // namespace hone::test
