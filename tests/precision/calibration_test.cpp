// 8-bit conversion and budgets, through the real program.

#include <fmt/format.h>

#include "hone/data/arrays.hpp"
#include "hone/data/formats/calibration_cache.hpp"
#include "hone/precision/calibrate/probe.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

class EightBit : public CliTest {
 protected:
  void SetUp() override {
    save("m.onnx", small_classifier());
    write_arrays(path("data.npy"), {{"", random_tensor({64, 3, 8, 8}, 1)}});
  }

  static std::string int8(const std::string& more) {
    return "convert m.onnx -p int8 --backend ort " + more;
  }

  // Twelve products in a row. The seventh reads values whose signal is a ripple on a large offset.
  void save_chain_with_a_weak_link() const {
    std::string weights;
    std::string body;
    for (int i = 0; i < 12; ++i) {
      weights += fmt::format(", float[32,32] w{}", i);
      body += i == 6 ? "o = Add(t6, k) [weak] p = MatMul(o, w6) z = MatMul(k, w6) t7 = Sub(p, z) "
                     : fmt::format("p{0} = MatMul(t{0}, w{0}) t{1} = Tanh(p{0}) ", i, i + 1);
    }
    save("chain.onnx",
         model_of(fmt::format("(float[N,32] t0{}) => (float[N,32] t12) <int64[2] s = {{1,32}}> "
                              "{{ k = ConstantOfShape<value = float[1] {{10}}>(s) {} }}",
                              weights, body)));
    write_arrays(path("rows.npy"), {{"", random_tensor({200, 32}, 1)}});
  }
};

}  // namespace

TEST(Probe, InStagesFindsTheRangeOfEveryTensor) {
  // More tensors than one stage holds. Each step adds 1, and the last reads the first again.
  constexpr int kSteps = 300;
  std::string body;
  for (int i = 0; i < kSteps; ++i) body += fmt::format("t{} = Add(t{}, one) ", i + 1, i);
  const Model model = model_of(fmt::format(
      "(float[1] t0) => (float[1] y) <float one = {{1}}> {{ {} y = Mul(t{}, t1) }}", body, kSteps));
  Workload workload({.subject = "chain.onnx"}, model.clone());
  const Peaks peaks = measure_peaks(
      workload, model, samples_from({{{"t0", Tensor::floats({1}, {2})}}}, model.inputs()));
  for (int i = 0; i <= kSteps; ++i) EXPECT_EQ(peaks.by_tensor.at(fmt::format("t{}", i)), i + 2);
  EXPECT_EQ(peaks.by_tensor.at("y"), 3 * (kSteps + 2));
}

TEST(Probe, FindsTheRangesOfDequantizedWeightsBesideThoseOfAllSamples) {
  const Model model =
      model_of(R"((float[1] x) => (float[2] y) <int8[2] q = {3, -7}, float s = {2}> {
    w = DequantizeLinear(q, s)  y = Mul(x, w) })");
  Workload workload({.subject = "weights.onnx"}, model.clone());
  const auto sample = [](float x) { return TensorMap{{"x", Tensor::floats({1}, {x})}}; };
  const Peaks peaks =
      measure_peaks(workload, model, samples_from({sample(1), sample(5)}, model.inputs()));
  EXPECT_EQ(peaks.by_tensor.at("w"), 14);
  EXPECT_EQ(peaks.by_tensor.at("y"), 70);
}

TEST_F(EightBit, NeedsDataOrACacheExceptForTiming) {
  EXPECT_THAT(refusal(int8("-o q.onnx")), HasSubstr("--timing-only"));
  EXPECT_THAT(report(int8("-o q.onnx --timing-only"))["verification"]["reason"].get<std::string>(),
              HasSubstr("timing only"));
  EXPECT_EQ(report("benchmark m.onnx -p int8 --backend ort -i 3 -w 0")["subject"]["timing_only"],
            true);
}

TEST_F(EightBit, EveryMethodAndFp8Verify) {
  for (const std::string method : {"mse", "entropy", "percentile", "minmax"}) {
    const Json result = report(int8("-o q.onnx --data data.npy --method " + method));
    EXPECT_EQ(result["conversion"]["calibration_method"], method);
    EXPECT_LT(result["differences"][0]["rms_error"], 0.06) << method;
  }
  const Json fp8 = report(
      "convert m.onnx -p fp8 --backend ort -o q.onnx --data data.npy --task tensor --no-widen");
  EXPECT_GT(fp8["conversion"]["convolutions_in_precision"], 0);
  EXPECT_LT(fp8["differences"][0]["rms_error"], 0.1);
}

TEST_F(EightBit, TheSameInputsAndTheCacheGiveTheSameBytes) {
  report(int8("-o a.onnx --data data.npy --int8-cache a.cache --keep-fp16 second"));
  report(int8("-o b.onnx --data data.npy --int8-cache b.cache --keep-fp16 second"));
  report(int8("-o c.onnx --int8-cache a.cache"));
  EXPECT_EQ(contents(path("a.cache")), contents(path("b.cache")));
  EXPECT_EQ(contents(path("a.cache.hone.json")), contents(path("b.cache.hone.json")));
  EXPECT_TRUE(contents(path("a.onnx")) == contents(path("b.onnx")));
  EXPECT_TRUE(contents(path("a.onnx")) == contents(path("c.onnx")));
  EXPECT_EQ(report("inspect a.cache")["calibration"]["model"], "m.onnx");
}

TEST_F(EightBit, TakesTheScalesOfATensorRtCacheButVerifiesOnlyOnData) {
  write_file(
      path("old.cache"),
      to_text(CalibrationCache{
          .scales = {{"image", 0.001F}, {"b", 0.002F}, {"e", 0.003F}, {"(Unnamed Layer* 4)", 1}}}));
  const Json result = report(int8("-o q.onnx --int8-cache old.cache --target cpu"));
  EXPECT_EQ(result["verification"]["status"], "unverified");
  EXPECT_THAT(
      to_floats(*node_named(load_model(path("q.onnx")), "b/quantize").constant(1)),
      ElementsAre(testing::FloatNear(0.002F * 127 / 255, 1e-8F)));  // the same range as uint8
  refusal(int8("-o q.onnx --int8-cache old.cache --data data.npy"), 3);
}

TEST_F(EightBit, RefusesAnotherModelsCacheByName) {
  report(int8("-o q.onnx --data data.npy --int8-cache m.cache"));
  save_chain_with_a_weak_link();
  const std::string other = "convert chain.onnx -p int8 -o q.onnx --int8-cache m.cache";
  EXPECT_THAT(refusal(other),
              AllOf(HasSubstr("another model, 'm.onnx'"), HasSubstr("'chain.onnx'")));
  std::filesystem::remove(path("m.cache.hone.json"));
  EXPECT_THAT(refusal(other),
              AllOf(HasSubstr("'m.cache' belongs to another model"), HasSubstr("'o'")));
}

TEST_F(EightBit, NamesTheInputAndSampleOfBadData) {
  std::vector<float> values = to_floats(random_tensor({4, 3, 8, 8}, 1));
  values[2 * 192 + 5] = -INFINITY;
  write_arrays(path("inf.npy"), {{"", Tensor::floats({4, 3, 8, 8}, values)}});
  write_arrays(path("set/odd.npy"), {{"", random_tensor({4, 8, 8, 3}, 1)}});
  std::filesystem::create_directory(path("empty"));
  EXPECT_THAT(refusal(int8("-o q.onnx --data inf.npy")),
              HasSubstr("'image' holds infinity in the sample 'inf.npy[2]'"));
  EXPECT_THAT(refusal(int8("-o q.onnx --data set")),
              AllOf(HasSubstr("'image'"), HasSubstr("odd.npy"), HasSubstr("4x8x8x3")));
  EXPECT_THAT(refusal(int8("-o q.onnx --data empty")),
              AllOf(HasSubstr("is empty"), HasSubstr("'image'")));
  EXPECT_FALSE(exists(path("q.onnx")));
}

TEST_F(EightBit, FindsTheOneProductThatMustStayWide) {
  save_chain_with_a_weak_link();
  const std::string command =
      "convert chain.onnx -p int8 --backend ort --target cpu --data rows.npy -o q.onnx "
      "--min-cosine 0.99";
  const Json result = report(command);
  ASSERT_EQ(result["kept_wide"].size(), 1) << result["kept_wide"];
  EXPECT_EQ(result["kept_wide"][0]["node"], "weak");
  EXPECT_THAT(refusal(command + " --no-widen", 3), HasSubstr("--keep-fp16 'weak'"));
}

TEST_F(EightBit, WidensMoreForATighterBudget) {
  save_chain_with_a_weak_link();
  const auto narrow = [&](const std::string& cosine) {
    return report(
        "convert chain.onnx -p int8 --backend ort --data rows.npy -o q.onnx --min-cosine " +
        cosine)["conversion"]["matrix_products_in_precision"];
  };
  EXPECT_THAT(narrow("0.9998").get<int>(),
              AllOf(testing::Gt(0), testing::Lt(narrow("0.997").get<int>())));
}

TEST_F(EightBit, JudgesOnOtherSamplesAndStatesTheUncertainty) {
  const Json split = report(int8("-o q.onnx --data data.npy --max-drop 15"));
  EXPECT_EQ(split["conversion"]["calibration_samples"], 48);
  EXPECT_EQ(split["verification"]["samples"], 16);
  EXPECT_EQ(split["verification"]["held_out"], true);
  EXPECT_THAT(split["verification"]["uncertainty"].get<std::string>(),
              HasSubstr("16 samples cannot prove"));
  write_arrays(path("more.npy"), {{"", random_tensor({30, 3, 8, 8}, 2)}});
  const Json apart = report(int8("-o q.onnx --calibration-data data.npy --data more.npy"));
  EXPECT_EQ(apart["conversion"]["calibration_samples"], 64);
  EXPECT_EQ(apart["verification"]["samples"], 30);
}

TEST_F(EightBit, CalibratesOnTheGpuToTheSameScales) {
  if (const auto reason = missing("tensorrt")) GTEST_SKIP() << *reason;
  const Json result = report(
      "convert m.onnx -p int8 --backend tensorrt -o q.onnx --data data.npy --int8-cache gpu.cache");
  EXPECT_EQ(result["conversion"]["calibration_backend"], "tensorrt");
  report(int8("-o q.onnx --data data.npy --int8-cache cpu.cache"));
  const auto scale = [&](const char* file) {
    return parse_calibration_cache(contents(path(file)), file).scales.at("e");
  };
  EXPECT_NEAR(scale("gpu.cache") / scale("cpu.cache"), 1, 0.03);
}

}  // namespace hone::test
