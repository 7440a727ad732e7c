// What a model demands of its free dimensions, and how profiles, seeded inputs and checks keep to
// it.

#include "hone/runtime/dimensions.hpp"

#include <fmt/ranges.h>
#include "hone/data/arrays.hpp"
#include "hone/runtime/engine_file.hpp"
#include "hone/verify/workload.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// Three levels down and up again, so the sides must be multiples of 8.
Model pyramid() {
  return model_of(
      R"((float[batch,1,height,width] x) => (float[batch,1,height,width] y) <float[4] by = {1,1,8,8}> {
    p = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x) u = Resize(p, , by) y = Add(u, x) })");
}

// A table of 300 positions, and a mask over the past and the new tokens.
Model decoder() {
  return model_of(
      R"((float[batch,fresh,4] x, float[batch,past,4] cache, float[batch,total,1] mask, float[300,4] w)
    => (float[] y) <int64 zero = {0}, int64 one = {1}> {
    all = Concat<axis=1>(cache, x) s = Shape(all) n = Gather(s, one) r = Range(zero, n, one) p = Gather(w, r)
    a = Add(all, p) m = Mul(a, mask) d = Shape(x) k = Gather(d, one) first = Sub(n, k) q = Range(first, n, one)
    y = Gather<axis=1>(m, q) })");
}

std::string found(const Model& model) {
  std::vector<std::string> texts;
  for (const Dimension& d : find_dimensions(model.inputs(), shape_check(model)).free)
    texts.push_back(fmt::format("{} {}+{}k{}", d.name, d.least, d.step,
                                d.most < INT32_MAX ? fmt::format("<={}", d.most) : ""));
  return fmt::format("{}", fmt::join(texts, ", "));
}

class Shapes : public CliTest {};

}  // namespace

TEST(Dimensions, HaveStepsAndLeastSizes) {
  EXPECT_EQ(found(pyramid()), "batch 1+1k, height 8+8k, width 8+8k");
  EXPECT_EQ(
      found(model_of(
          "(float[n,1,t] x, float[1,1,400] w) => (float[] y) { y = Conv<strides=[5]>(x, w) }")),
      "n 1+1k, t 400+1k");
}

TEST(Dimensions, OneThatIsTheSumOfOthersIsNoneOfItsOwn) {
  EXPECT_EQ(found(decoder()), "batch 1+1k, fresh 1+1k<=300, past 0+1k<=299");
  const Dimensions dimensions = find_dimensions(decoder().inputs(), shape_check(decoder()));
  EXPECT_EQ(dimensions.shapes({2, 5, 7}).at("mask"), (Shape{2, 12, 1}));
}

TEST(Dimensions, AxesWithoutNamesAreTiedWhereTheModelTiesThem) {
  const Model model = model_of(
      "(float[?,?] a, float[?,?] b, float[?,?] c) => (float[] y) { s = Add(a, b) y = Sub(s, c) }");
  const Dimensions dimensions = find_dimensions(model.inputs(), shape_check(model));
  ASSERT_EQ(dimensions.free.size(), 2U);
  EXPECT_EQ(dimensions.shapes({3, 5}).at("c"), (Shape{3, 5}));
}

TEST(Dimensions, ANameCanSayThatOneIsASum) {
  std::vector<TensorSpec> inputs = decoder().inputs();
  inputs[2].dims.value()[1].name = "past + fresh";
  const Dimensions dimensions = find_dimensions(inputs, [](const ShapeMap&) { return true; });
  EXPECT_EQ(dimensions.shapes({2, 5, 7}).at("mask"), (Shape{2, 12, 1}));
}

TEST(Dimensions, APastMayBeEmptyAndTheTokensBehindItMayNot) {
  std::vector<TensorSpec> inputs = decoder().inputs();
  inputs[2].dims.value()[1].name = "past + fresh";
  const Dimensions dimensions = find_dimensions(inputs, [](const ShapeMap&) { return true; });
  std::map<std::string, int64_t> least;
  for (const Dimension& dimension : dimensions.free) least[dimension.name] = dimension.least;
  EXPECT_EQ(least.at("past"), 0);
  EXPECT_EQ(least.at("fresh"), 1);
}

TEST(Dimensions, TheTotalOfOnnxRuntimesAttentionIsASumUnlessTheCallerShowsOtherwise) {
  const Model model = model_of(R"(
      (float[sequence_length] x, float[past_sequence_length] past, float[total_sequence_length] mask)
      => (float[] y) { y = Concat<axis=0>(x, past, mask) })");
  const auto free_with = [&](const ShapeMap& example) {
    return find_dimensions(model.inputs(), shape_check(model), example).free.size();
  };
  EXPECT_EQ(free_with({}), 2U);
  EXPECT_EQ(free_with({{"x", {1}}, {"past", {8}}, {"mask", {9}}}), 2U);
  EXPECT_EQ(free_with({{"x", {1}}, {"past", {64}}, {"mask", {9}}}), 3U);
}

TEST_F(Shapes, ADerivedAxisNeedsNoSize) {
  save("m.onnx", decoder());
  const Json result =
      report("build m.onnx -o m.engine --backend ort --dim fresh=1:1:20 --dim past=0:50:200");
  EXPECT_EQ(result["verification"]["status"], "verified");
  EXPECT_EQ(read_engine(path("m.engine")).manifest.value().options.profiles.at(0).at("mask"),
            (ShapeRange{{1, 1, 1}, {1, 51, 1}, {1, 220, 1}}));
  const Json mix = report("benchmark m.engine --iterations 2 --warmup 0 --mixed-shapes 30");
  EXPECT_GT(mix["mix"]["distinct_shapes"], 20);
  EXPECT_EQ(mix["mixed_shapes"][3]["runs"], mix["mix"]["distinct_shapes"]);
}

TEST_F(Shapes, ARangeInRoundNumbersKeepsToTheSteps) {
  save("m.onnx", pyramid());
  const Json result =
      report("build m.onnx -o m.engine --backend ort --dim height=10:50:100 --dim width=16");
  EXPECT_EQ(result["verification"]["status"], "verified");
  EXPECT_EQ(read_engine(path("m.engine")).manifest.value().options.profiles.at(0).at("x"),
            (ShapeRange{{1, 1, 16, 16}, {1, 1, 48, 16}, {1, 1, 96, 16}}));
  EXPECT_EQ(
      report("benchmark m.engine --iterations 2 --warmup 0 --mixed-shapes 200")["mix"]
                                                                               ["distinct_shapes"],
      11);
}

TEST_F(Shapes, UnboundedAxesAreOpenedOnlyForABackEndThatServesEveryShape) {
  save("m.onnx", decoder());
  Workload workload({.subject = path("m.onnx"), .shapes = {.dims = {"fresh=1:2:9"}}}, {},
                    Workload::Guess::Usual);
  workload.open_unbounded_axes();
  const Profile& open = workload.profiles_for({.serves_every_shape = true}).at(0);
  EXPECT_EQ(open.at("x"), (ShapeRange{{1, 1, 4}, {1, 2, 4}, {256, 9, 4}}));
  EXPECT_EQ(open.at("cache"), (ShapeRange{{1, 0, 4}, {1, 128, 4}, {256, 299, 4}}));
  EXPECT_EQ(open.at("mask"), (ShapeRange{{1, 1, 1}, {1, 130, 1}, {256, 308, 1}}));
  EXPECT_EQ(workload.profiles_for({}).at(0).at("cache"),
            (ShapeRange{{1, 128, 4}, {1, 128, 4}, {1, 128, 4}}));
}

TEST_F(Shapes, BenchmarkReplaysThoseOfTheDataAndOptimizeRanksByThem) {
  save("m.onnx", model_of("(float[batch,length] x) => (float[batch,length] y) { y = Tanh(x) }"));
  std::filesystem::create_directory(path("data"));
  for (const int64_t length : {5, 9, 30})
    write_arrays(path(fmt::format("data/{}.npy", length)),
                 {{"", random_tensor({1, length}, length)}});
  const Json expected = {{"distinct_shapes", 3}, {"smallest", "1x5"}, {"largest", "1x30"}};
  const Json optimized =
      report("optimize m.onnx -o out --backend ort -p fp32 --data data --iterations 2 --warmup 0");
  EXPECT_GT(optimized["candidates"][0]["mix_ms"].get<double>(), 0);
  for (const Json& result : {optimized, report("benchmark m.onnx --backend ort --data data "
                                               "--iterations 2 --warmup 0 --mixed-shapes 7")}) {
    for (const auto& [key, value] : expected.items()) EXPECT_EQ(result["mix"][key], value);
  }
}

}  // namespace hone::test
