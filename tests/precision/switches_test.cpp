// Trials by switches in one engine give what a conversion for each gives.

#include "hone/base/convert.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/precision/search/ranking.hpp"
#include "hone/verify/reference.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// The second matmul reads a ripple on a large offset, and the third shares the first one's input.
constexpr const char* kModel = R"((float[8,32] x, float[32,32] w0, float[32,32] w1, float[32,32] w2)
  => (float[8,32] y) <int64[2] s = {1, 32}> {
  k = ConstantOfShape<value = float[1] {30}>(s)
  [first] a = MatMul(x, w0)  [bend] t = Tanh(a)  [raise] o = Add(t, k)
  [second] p = MatMul(o, w1)  z = MatMul(k, w1)  [lower] b = Sub(p, z)
  [third] c = MatMul(x, w2)  [join] y = Add(b, c) })";

class Switches : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = missing(GetParam())) GTEST_SKIP() << *reason;
  }

  // `kept` is the list of the recipe that keeps a node wide.
  static void expect_errors_of_conversions(const Recipe& narrow, Reasons Recipe::* kept,
                                           const std::vector<Part>& parts, double margin) {
    const Model prepared = prepare(model_of(kModel), narrow, constant_evaluator());
    const auto alone = [&](size_t part) {
      Recipe recipe = narrow;
      for (size_t i = 0; i < parts.size(); ++i) {
        for (const std::string& name : i == part ? Part() : parts[i]) (recipe.*kept)[name];
      }
      return apply_recipe(prepared, recipe).model;
    };
    const Model switched =
        with_switches(alone(parts.size()), apply_recipe(prepared, narrow).model, parts).value();
    const RunFunction run = runner(open_backend({.name = GetParam()})->compile(switched, {}));
    const TensorMap inputs{{"x", random_tensor({8, 32}, 1)}};
    const TensorMap expected = evaluate(prepared, inputs);
    for (size_t part = 0; part <= parts.size(); ++part) {
      std::vector<int64_t> on(parts.size());
      if (part < parts.size()) on[part] = 1;
      TensorMap all = inputs;
      all[kSwitches] = cast(Tensor::integers({std::ssize(parts)}, on), DType::Bool);
      const double wanted = max_error(expected, evaluate(alone(part), inputs));
      EXPECT_NEAR(max_error(expected, run(all)), wanted, margin * wanted + 3e-5) << part;
    }
  }
};

}  // namespace

TEST_P(Switches, QuantizeOneMatmulAtATime) {
  expect_errors_of_conversions(
      {.precision = Precision::Int8, .scales = {{"x", 0.03F}, {"o", 0.25F}}}, &Recipe::keep_fp16,
      {{"first"}, {"second"}, {"third"}}, 0.05);
}

TEST_P(Switches, NarrowOneStretchAtATime) {
  // A GPU's fused kernels round less often than the emulation.
  expect_errors_of_conversions({.precision = Precision::Fp16}, &Recipe::keep_fp32,
                               {{"first", "bend", "raise"}, {"second", "lower"}, {"third", "join"}},
                               0.5);
}

using RankingBySwitches = CliTest;

TEST_F(RankingBySwitches, FindsTheStretchThatDoesTheHarm) {
  save("m.onnx", model_of(kModel));
  Workload workload({.subject = path("m.onnx")});
  const Recipe narrow{.precision = Precision::Fp16};
  const Model prepared = prepare(workload.model(), narrow, constant_evaluator());
  Trials trials(workload, prepared, {.precision = Precision::Fp16});
  const std::vector<Harm> harms =
      harms_by_switches(trials, workload.emulator(), {}, narrow,
                        {{"first", "bend"}, {"raise", "second"}, {"third"}})
          .value();
  EXPECT_GT(harms.at(1).error, 10 * std::max(harms[0].error, harms.at(2).error));
  EXPECT_GT(std::min(harms[0].error, harms[2].error), 1e-5);
}

TEST(SwitchedModel, IsNoneForAModelWithBranches) {
  const Model model = model_of(R"((float[2] x, bool c) => (float[2] y) {
    y = If(c) <then_branch = a () => (float[2] p) { p = Neg(x) },
               else_branch = b () => (float[2] q) { q = Abs(x) }> })");
  EXPECT_FALSE(with_switches(model, model, {}));
}

INSTANTIATE_TEST_SUITE_P(On, Switches, testing::Values("ort", "cuda"),
                         [](const auto& row) { return row.param; });

}  // namespace hone::test
