// Which files become samples, and how.

#include "hone/data/samples.hpp"

#include <fmt/format.h>
#include "hone/data/arrays.hpp"
#include "hone/data/preprocess/source.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

class SampleFiles : public CliTest {
 protected:
  void add_image(const std::string& name, const char* fixture = "plain.jpg") const {
    write_file(path(name), contents(tests_folder() / "data" / fixture));
  }

  static Model classifier(int classes, const char* first = "Identity(x)") {
    return model_of(fmt::format(
        R"((float[batch,3,8,8] x, float[3,{0}] w) => (float[batch,{0}] y) <float mean = {{120}}> {{
      a = {1} p = GlobalAveragePool(a) f = Flatten(p) y = MatMul(f, w) }})",
        classes, first));
  }

  Preprocess from_config(const char* json) const {
    write_file(path("preprocessor_config.json"), json);
    return spelled_out(preprocess_of(classifier(1000), path("onnx/m.onnx")));
  }

  const std::vector<TensorSpec> image_{{"x", DType::Float32, to_dims({1, 3, 8, 8})}};
};

}  // namespace

TEST_F(SampleFiles, NoPictureInAFolderIsSkipped) {
  for (const char* name : {"a.JPG", "b.jfif", "c.jpe", "download", "e.tif"})
    add_image(std::string("set/") + name);
  write_file(path("set/labels.csv"), "a,1");
  EXPECT_EQ(open_samples(path("set"), image_, {.preset = "unit"}).size(), 5);
  write_file(path("set/f.pgm"), "P5 1 1 255 x");
  write_file(path("set/sub/animation"), "GIF89a");
  EXPECT_THAT(error_of([&] { open_samples(path("set"), image_, {.preset = "unit"}); }),
              HasSubstr("'f.pgm', 'sub/animation'"));
  EXPECT_THAT(error_of([&] { read_run(path("set/f.pgm"), image_); }),
              HasSubstr("only JPEG and PNG"));
}

TEST_F(SampleFiles, SixteenBitLevelsSurvive) {
  const auto read = [&](DType type, const char* preset) {
    return to_floats(read_run(tests_folder() / "data/deep.png",
                              {{"x", type, to_dims({1, 1, 1, 4})}}, {.preset = preset})
                         .at("x"));
  };
  EXPECT_THAT(read(DType::Float32, "raw"),
              testing::Pointwise(testing::FloatEq(), {0, 1, 4095, 65535}));
  EXPECT_THAT(read(DType::UInt16, "unit"), ElementsAre(0, 1, 4095, 65535));
  EXPECT_THAT(read(DType::Float32, "unit"), ElementsAre(0, 1 / 65535.0F, 4095 / 65535.0F, 1));
  EXPECT_THAT(error_of([&] { read(DType::UInt8, "unit"); }), HasSubstr("16-bit levels"));
}

TEST_F(SampleFiles, AThinImageIsCroppedAtTheCostOfTheCrop) {
  const Image rule{1 << 22, 1, std::vector<uint16_t>(3 << 22, 255)};
  Placement placement;
  const Tensor crop =
      Preprocessor({.preset = "inception"}, {"x", DType::Float32, to_dims({1, 3, 224, 224})})
          .apply(rule, placement);
  EXPECT_THAT(to_floats(crop), testing::Each(1));
}

TEST_F(SampleFiles, NoPresetIsAssumed) {
  add_image("set/a.jpg");
  for (const Model& model : {classifier(10), classifier(1000, "Sub(x, mean)")}) {
    save("m.onnx", model);
    for (const char* command : {"run --inputs set/a.jpg", "build -o m.engine -p int8 --data set",
                                "convert -o f.onnx --fold-preprocess"})
      EXPECT_THAT(refusal(command + std::string(" --backend ort m.onnx")),
                  HasSubstr("give --preprocess"));
  }
  report("build m.onnx --backend ort --preprocess clip -o m.engine");
  EXPECT_EQ(report("run m.engine --inputs set/a.jpg")["preprocessing"]["preset"], "clip");
}

TEST_F(SampleFiles, TheReportSaysWhereThePresetComesFrom) {
  add_image("set/a.jpg");
  const auto used = [&](const Model& model) {
    save("m.onnx", model);
    return report("build m.onnx --backend ort --data set -o m.engine")["preprocessing"];
  };
  Model model = classifier(1000);
  EXPECT_EQ(used(model)["preset"], "imagenet");
  EXPECT_THAT(used(model)["source"], HasSubstr("ImageNet classifier"));
  model.metadata = {{"author", "Ultralytics"}, {"task", "detect"}};
  EXPECT_EQ(used(model)["preset"], "yolo");
  EXPECT_EQ(used(model)["source"], "the model's metadata");
}

TEST_F(SampleFiles, APreprocessorConfigurationIsFollowed) {
  const Preprocess vit = from_config(
      R"({"do_normalize": true, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5], "size": 224})");
  EXPECT_THAT(vit.deviation, testing::Each(testing::FloatEq(0.5F)));
  EXPECT_EQ(vit.resize, "stretch");
  EXPECT_EQ(vit.source, "preprocessor_config.json");
  const Preprocess mobile =
      from_config(R"({"do_rescale": false, "do_center_crop": true, "do_flip_channel_order": true,
                                            "size": {"shortest_edge": 288}, "crop_size": {"height": 256, "width": 256}})");
  EXPECT_THAT(mobile.deviation, testing::Each(testing::FloatEq(1.0F / 255)));
  EXPECT_EQ(mobile.resize, "crop");
  EXPECT_DOUBLE_EQ(mobile.crop_share.value(), 256.0 / 288);
  EXPECT_TRUE(mobile.bgr);
  EXPECT_THAT(error_of([&] { from_config(R"({"image_mean": "grey"})"); }),
              HasSubstr("give `preprocess`"));
}

TEST_F(SampleFiles, AreCutAlongTheAxisThatNamesTheBatch) {
  const std::vector<TensorSpec> inputs{
      {"steps", DType::Float32, Dims{{.name = "time"}, {.name = "batch"}}},
      {"state", DType::Float32, Dims{{1}, {.name = "batch"}, {2}}}};
  const TensorMap all{{"steps", Tensor::floats({2, 3}, {1, 2, 3, 4, 5, 6})},
                      {"state", Tensor::floats({1, 3, 2}, {7, 8, 9, 10, 11, 12})}};
  write_arrays(path("x.npz"), all);
  const Samples samples = open_samples(path("x.npz"), inputs);
  ASSERT_EQ(samples.size(), 3);
  EXPECT_EQ(samples.read(1).inputs.at("steps"), Tensor::floats({2, 1}, {2, 5}));
  EXPECT_EQ(samples.read(1).inputs.at("state"), Tensor::floats({1, 1, 2}, {9, 10}));
  size_t batches = 0;
  samples.for_each_batch("", {1, 3}, [&](const Batch& batch) {
    EXPECT_EQ(batch.inputs, all);
    ++batches;
  });
  EXPECT_EQ(batches, 1);
}

TEST_F(SampleFiles, ARecurrentStateFollowsTheBatchOfABuild) {
  save(
      "m.onnx",
      model_of(R"((float[batch,4] x, float[1,batch,4] state, float[4,4] w) => (float[1,batch,4] y) {
    m = MatMul(x, w) y = Add(m, state) })"));
  write_arrays(path("x.npz"),
               {{"x", random_tensor({10, 4}, 1)}, {"state", random_tensor({1, 10, 4}, 2)}});
  const Json result =
      report("build m.onnx --backend ort -p fp16 --data x.npz --batch 4 -o m.engine");
  EXPECT_EQ(result["verification"]["samples"], 10);
  EXPECT_THAT(result["verification"]["shapes"], ElementsAre("1x4x4 4x4"));
}

TEST(KeptSamples, AreReadOnceAsFarAsTheirRoomGoes) {
  struct Counted final : Dataset {
    size_t size() const override { return reads.size(); }
    Batch read(size_t index) const override {
      ++reads.at(index);
      return {{{"x", Tensor::floats({1}, {static_cast<float>(index)})}}};
    }
    mutable std::vector<int> reads = std::vector<int>(3);
  };
  const auto source = std::make_shared<Counted>();
  const Samples samples = Samples(source, {}).kept(2 * sizeof(float));
  for (size_t i = 0; i < 6; ++i)
    EXPECT_THAT(to_floats(samples.read(i % 3).inputs.at("x")), ElementsAre(i % 3));
  EXPECT_THAT(source->reads, ElementsAre(1, 1, 2));
}

}  // namespace hone::test
