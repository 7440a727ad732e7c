// The cuda back end's kernels at the edges of their inputs, in the simulator and on a GPU.

#include <cmath>
#include <numbers>

#include <fmt/format.h>
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/runtime/session.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

class Edges : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = on_gpu() ? missing("cuda") : std::nullopt) GTEST_SKIP() << *reason;
  }

  static bool on_gpu() { return GetParam() == "gpu"; }

  // The outputs of each way in which the back end may run the model.
  static std::vector<TensorMap> results(Model model, const TensorMap& inputs) {
    model.metadata["hone.precision"] = "fp16";
    if (on_gpu()) {
      const auto backend = open_backend({.name = "cuda"});
      const BuildOptions options{.profiles = {exact_profile(shapes_of(inputs))}, .effort = 1};
      return {Session(backend->compile(model, options)).run(inputs),
              Session(backend->load(backend->build(model, options), options)).run(inputs)};
    }
    const compiler::Program program =
        compiler::compile(compiler::prepare_for_lowering(model, false).model, shapes_of(inputs));
    const Simulator simulator({&program});
    return {simulator.run(program, inputs),
            simulator.run(program, inputs, Simulator::Way::Candidates)};
  }

  static std::string failure_of(const std::string& graph, const TensorMap& inputs) {
    return error_of([&] { results(model_of(graph), inputs); });
  }
};

}  // namespace

TEST_P(Edges, GeluIsAsExactAsFp16) {
  std::vector<float> values;
  for (int i = -4096; i < 4096; ++i) values.push_back(static_cast<float>(i) / 512);
  values.insert(values.end(), {-60000, 60000});
  const Tensor x = cast(Tensor::floats({std::ssize(values)}, values), DType::Float16);
  values = to_floats(x);
  for (const TensorMap& outputs :
       results(model_of("(float16[n] x) => (float16[n] y) { y = Gelu(x) }", 20), {{"x", x}})) {
    const std::vector<float> actual = to_floats(outputs.at("y"));
    for (size_t i = 0; i < values.size(); ++i) {
      const double exact = values[i] * std::erfc(-values[i] / std::numbers::sqrt2) / 2;
      // Rounding alone is up to 2^-11 of the result, or half of FP16's least step.
      ASSERT_NEAR(actual[i], exact, 1.25 * std::max(std::abs(exact) * 0x1p-11, 0x1p-25))
          << values[i];
    }
  }
}

TEST_P(Edges, AttentionGivesZerosForARowThatIsWhollyHidden) {
  for (const std::string type : {"float", "float16"}) {
    const Model model = model_of(fmt::format("({0}[1,2,4,16] q, {0}[1,2,6,16] k, {0}[1,2,6,16] v, "
                                             "bool[4,6] mask) => ({0}[1,2,4,16] y) "
                                             "{{ y = Attention(q, k, v, mask) }}",
                                             type),
                                 23);
    TensorMap inputs = inputs_for(model);
    std::vector<uint8_t> mask(24, 1);
    std::fill_n(mask.begin() + 6, 6, 0);
    inputs["mask"] = Tensor::from(DType::Bool, {4, 6}, mask);
    std::vector<TensorMap> all = results(model.clone(), inputs);
    all.push_back(evaluate(model, inputs));
    for (const TensorMap& outputs : all) {
      EXPECT_THAT(to_floats(slice_cyclic(outputs.at("y"), 2, 1, 1)), testing::Each(0)) << type;
      EXPECT_LT(max_error(all.back(), outputs), 0.01) << type;
    }
  }
}

TEST_P(Edges, AMaskAndCausalityMayHideARowTogether) {
  const Model model = model_of(
      R"((float[1,3,16] q, float[1,3,16] k, float[1,3,16] v, float[3,3] mask) => (float[1,3,16] y) {
    y = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(q, k, v, mask) })",
      23);
  TensorMap inputs = inputs_for(model);
  inputs["mask"] = Tensor::floats({3, 3}, {-INFINITY, 0, 0, 0, 0, 0, 0, -INFINITY, 0});
  const TensorMap expected = evaluate(model, inputs);
  EXPECT_THAT(to_floats(slice_cyclic(expected.at("y"), 1, 0, 1)), testing::Each(0));
  for (const TensorMap& outputs : results(model.clone(), inputs))
    EXPECT_LT(max_error(expected, outputs), 1e-4);
}

TEST_P(Edges, IndicesThatAreComputedAreCheckedToo) {
  const char* graph =
      "(int64[2] ids, float[8,4] w) => (float[2,4] y) <int64 two = {2}> { shifted = Add(ids, two) "
      "y = Gather(w, shifted) }";
  EXPECT_THAT(failure_of(graph, {{"ids", Tensor::integers({2}, {0, 6})}}),
              HasSubstr("'shifted' holds an index outside its table of 8"));
  EXPECT_NO_THROW(results(model_of(graph), {{"ids", Tensor::integers({2}, {-10, 5})}}));
  EXPECT_THAT(
      failure_of("(int64[1,2] places, float[3,4] x) => (float[1] y) { y = GatherND(x, places) }",
                 {{"places", Tensor::integers({1, 2}, {2, 4})}, {"x", random_tensor({3, 4}, 1)}}),
      HasSubstr("'places' holds an index outside"));
}

TEST_P(Edges, ASequenceLongerThanItsTableOfPositionsIsAnError) {
  const char* graph =
      R"((float[n,4] x, float[8,4] w) => (float[n,4] y) <int64 zero = {0}, int64 one = {1}> {
    s = Shape(x) n = Gather(s, zero) positions = Range(zero, n, one) p = Gather(w, positions) y = Add(x, p) })";
  EXPECT_THAT(failure_of(graph, {{"x", random_tensor({9, 4}, 1)}}),
              HasSubstr("'positions' holds an index outside"));
  EXPECT_NO_THROW(results(model_of(graph), {{"x", random_tensor({8, 4}, 1)}}));
}

TEST_P(Edges, ABranchThatIsNotTakenTripsNothing) {
  const char* graph = R"((bool take, int64[2] ids, float[8,2] w, float[2,2] x) => (float[2,2] y) {
    y = If(take) <then_branch = t () => (float[2,2] a) { a = Gather(w, ids) }, else_branch = e () => (float[2,2] b) { b = Neg(x) }> })";
  TensorMap inputs{{"take", Tensor::from<uint8_t>(DType::Bool, {}, {0})},
                   {"ids", Tensor::integers({2}, {0, 99})},
                   {"x", random_tensor({2, 2}, 1)}};
  EXPECT_NO_THROW(results(model_of(graph), inputs));
  inputs["take"] = Tensor::from<uint8_t>(DType::Bool, {}, {1});
  EXPECT_THAT(failure_of(graph, inputs), HasSubstr("'ids' holds an index outside"));
}

TEST_P(Edges, JustTheFiniteValuesThatRoundToInfinityTripTheInputsGuard) {
  const char* graph = "(float[4] x) => (bool[4] y) { h = Cast<to=10>(x) y = IsNaN(h) }";
  const auto with = [](float value) {
    return TensorMap{{"x", Tensor::floats({4}, {INFINITY, value, NAN, 1})}};
  };
  for (const float fits : {0.0F, -65519.0F, 65519.0F, -INFINITY})
    EXPECT_NO_THROW(results(model_of(graph), with(fits))) << fits;
  for (const float beyond : {65520.0F, -65520.0F, 3.4e38F})
    EXPECT_THAT(failure_of(graph, with(beyond)), HasSubstr("beyond 65504")) << beyond;
}

TEST_P(Edges, AStemSeesAPixelThatOverflowsItsCast) {
  const char* graph = R"((float[1,3,16,16] image, float16[16,3,3,3] w) => (float16[1,16,16,16] y) {
    h = Cast<to=10>(image) c = Conv<pads=[1,1,1,1]>(h, w) y = Tanh(c) })";
  std::vector<float> pixels = to_floats(random_tensor({1, 3, 16, 16}, 1));
  EXPECT_NO_THROW(results(model_of(graph), {{"image", Tensor::floats({1, 3, 16, 16}, pixels)}}));
  pixels.back() = 7e4;
  EXPECT_THAT(failure_of(graph, {{"image", Tensor::floats({1, 3, 16, 16}, pixels)}}),
              HasSubstr("the input 'image' holds a value beyond"));
}

INSTANTIATE_TEST_SUITE_P(Cuda, Edges, testing::Values("simulator", "gpu"),
                         [](const auto& info) { return info.param; });

}  // namespace hone::test
