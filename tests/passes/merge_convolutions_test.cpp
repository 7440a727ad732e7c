#include "hone/passes/merge_convolutions.hpp"

#include <fmt/format.h>

#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/pass.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/verify/reference.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// The operators that are left, once the results are seen to be the same. Nodes called "kept" are
// not wanted.
std::string merged(const std::string& graph, Counterparts* counterparts = nullptr) {
  Model before = model_of(graph, 20);
  infer_shapes(before);
  Model after = before.clone();
  const Counterparts found =
      merge_convolutions(after, [](const Node& node) { return node.name() != "kept"; });
  if (counterparts != nullptr) *counterparts = found;
  run_pass(after, {"merge_shortcuts", merge_shortcuts});
  EXPECT_EQ(checker_complaint(after), std::nullopt);
  EXPECT_LT(max_error(evaluate(before, inputs_for(before)), evaluate(after, inputs_for(before))),
            1e-5)
      << graph;
  return ops_of(after);
}

std::string with_branches(const char* nodes) {
  return merged(
      fmt::format("(float[2,4,7,6] x, float[4,4,3,3] w3, float[4,4,1,1] w1, float[4] wb) => "
                  "(float[2,4,h,w] y) {{ {} }}",
                  nodes));
}

std::string upsampled(const char* nodes, Counterparts* counterparts = nullptr) {
  return merged(
      fmt::format(
          R"((float[1,8,33,35] x, float[16,8,3,3] w, float[16] wb, float[8,1,1] wf) => (float[1,16,h,w] y)
      <float[4] twice = {{1,1,2,2}}, float[4] thrice = {{1,1,3,3}}, int64[4] size = {{1,8,66,70}}> {{ {} }})",
          nodes),
      counterparts);
}

std::string with_shortcut(const char* other) {
  return merged(fmt::format(
      R"((float[2,4,3,3] x, float[{}] z, float[8,4,1,1] w1, float[8,3,1,1] w2, float[8] wb) => (float[2,8,3,3] y) {{
      a = Conv(x, w1) b = Conv(z, w2, wb) y = Add(a, b) }})",
      other));
}

}  // namespace

TEST(MergeConvolutions, AddsAMiddleTapToItsFilter) {
  EXPECT_EQ(with_branches("a = Conv(x, w1, wb) b = Conv<pads=[1,1,1,1]>(x, w3) y = Add(a, b)"),
            "Conv");
  EXPECT_EQ(with_branches("a = Conv<pads=[2,1,2,1], dilations=[2,1], strides=[2,2]>(x, w3, wb) "
                          "b = Conv<strides=[2,2]>(x, w1, wb) y = Add(a, b)"),
            "Conv");
}

TEST(MergeConvolutions, LeavesBranchesThatAreOffCentreReadElsewhereOrNotWanted) {
  EXPECT_EQ(with_branches("a = Conv(x, w1) b = Conv<pads=[2,1,0,1]>(x, w3) y = Add(a, b)"),
            "Conv Conv Add");
  EXPECT_EQ(
      with_branches("a = Conv(x, w1) b = Conv<pads=[1,1,1,1]>(x, w3) c = Add(a, b) y = Mul(c, a)"),
      "Conv Conv Add Mul");
  EXPECT_EQ(with_branches("[kept] a = Conv(x, w1) b = Conv<pads=[1,1,1,1]>(x, w3) y = Add(a, b)"),
            "Conv Conv Add");
}

TEST(MergeConvolutions, ConvolvesAnImageBeforeItsPixelsAreDoubled) {
  Counterparts counterparts;
  EXPECT_EQ(upsampled("u = Resize(x, , twice) y = Conv<pads=[1,1,1,1]>(u, w, wb)", &counterparts),
            "Conv DepthToSpace Slice");
  EXPECT_EQ(counterparts.at("x"), "u");
  EXPECT_EQ(
      upsampled(
          R"(u = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , , size)
                         e = Mul(u, wf) c = Conv<pads=[1,1,1,1]>(e, w) y = LeakyRelu(c))"),
      "Mul Conv LeakyRelu DepthToSpace Slice");
}

TEST(MergeConvolutions, LeavesOtherResizes) {
  for (
      const char* resize :
      {"Resize(x, , thrice)", R"(Resize<mode="linear">(x, , twice))",
       R"(Resize<nearest_mode="floor">(x, , twice))",
       R"(Resize<coordinate_transformation_mode="asymmetric", nearest_mode="round_prefer_ceil">(x, , twice))"}) {
    EXPECT_EQ(upsampled(fmt::format("u = {} y = Conv<pads=[1,1,1,1]>(u, w)", resize).c_str()),
              "Resize Conv");
  }
}

// Calibration sees the graph as it was, and so measures only the Resize's result.
TEST(MergeConvolutions, QuantisesTheSmallImageWithTheRangeOfTheLargeOne) {
  Recipe recipe{.precision = Precision::Int8, .scales = {{"u", 0.25F}}};
  const Model prepared =
      prepare(model_of(R"((float[1,8,32,32] x, float[8,8,3,3] w) => (float[1,8,64,64] y)
      <float[4] twice = {1,1,2,2}> { u = Resize(x, , twice) y = Conv<pads=[1,1,1,1]>(u, w) })",
                       20),
              recipe, constant_evaluator());
  Json stored = to_json(recipe);
  stored.erase("merges_convolutions");
  const Model apart = apply_recipe(prepared, recipe_from_json(stored)).model;
  EXPECT_EQ(ops_of(apart), "Resize QuantizeLinear DequantizeLinear DequantizeLinear Conv");

  recipe.merges_convolutions = true;
  const Model joined = apply_recipe(prepared, recipe_from_json(to_json(recipe))).model;
  EXPECT_EQ(ops_of(joined),
            "QuantizeLinear DequantizeLinear DequantizeLinear Conv DepthToSpace Slice");
  EXPECT_LT(
      max_error(evaluate(apart, inputs_for(prepared)), evaluate(joined, inputs_for(prepared))),
      0.02);
}

TEST(MergeShortcuts, JoinsImagesOfOneSize) {
  EXPECT_EQ(with_shortcut("2,3,3,3"), "Concat Conv");
  EXPECT_EQ(with_shortcut("2,3,1,1"), "Conv Conv Add");
}

}  // namespace hone::test
