// tests/data/make.py wrote the files that these tests read.

#include <algorithm>
#include <array>
#include <set>

#include "hone/data/arrays.hpp"
#include "hone/data/formats/calibration_cache.hpp"
#include "hone/data/labels/labels.hpp"
#include "hone/data/seeded.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

Path fixture(const std::string& name) { return tests_folder() / "data" / name; }

float largest_gap(const Tensor& a, const Tensor& b) {
  EXPECT_EQ(a.shape(), b.shape());
  return static_cast<float>(max_error({{"x", a}}, {{"x", b}})) * max_magnitude(a);
}

class Files : public CliTest {
 protected:
  static std::vector<TensorSpec> rows_of_two() {
    return {{"x", DType::Float32, Dims{{.name = "N"}, {.size = 2}}}};
  }
  double label(const std::string& text, const Row& row) const {
    write_file(path("labels.txt"), text);
    return Labels(path("labels.txt")).of(row);
  }
};

}  // namespace

TEST(Arrays, AreReadInEveryLayoutThatNumpyWrites) {
  for (const char* file : {"stored.npz", "deflated.npz"}) {
    const StoredArrays arrays = open_arrays(fixture(file));
    EXPECT_EQ(arrays.size(), 5);
    for (const auto& [name, array] : arrays) {
      EXPECT_THAT(to_floats(array.read_rows(2, 1)), ElementsAre(8, 9, 10, 11)) << name;
      EXPECT_THAT(to_floats(array.read_rows(0, 1)), ElementsAre(0, 1, 2, 3)) << name;
    }
  }
}

TEST_F(Files, ArraysSurviveWritingAndDamageIsNoticed) {
  const TensorMap arrays{{"a/b:0 é", random_tensor({2, 300}, 1)},
                         {"none", Tensor::integers({0, 3}, {})},
                         {"one", Tensor::floats({}, {4})}};
  write_arrays(path("a.npz"), arrays);
  EXPECT_EQ(read_arrays(path("a.npz")), arrays);
  std::string bytes = contents(path("a.npz"));
  write_file(path("cut.npz"), bytes.substr(0, 1000));
  bytes[1000] ^= 1;
  write_file(path("flipped.npz"), bytes);
  for (const char* name : {"cut.npz", "flipped.npz"})
    EXPECT_THAT(error_of([&] { read_arrays(path(name)); }), HasSubstr("damaged"));
}

TEST(Images, MatchPillowAndTorchvision) {
  const TensorMap expected = read_arrays(fixture("images.npz"));
  const Preprocessor preprocessor({.mean = {0}, .deviation = {1.0F / 255}},
                                  {"x", DType::Float32, to_dims({3, 14, 14})});
  for (const auto& [name, wanted] : expected) {
    Placement placement;
    EXPECT_LE(largest_gap(cast(wanted, DType::Float32),
                          preprocessor.apply(read_image(fixture(name)), placement)),
              1.01)
        << name;
  }
  EXPECT_EQ(expected.size(), 8);
}

TEST(Images, DecideTheSidesThatAnInputLeavesFree) {
  const auto shape_for = [](const std::string& resize, int64_t height, size_t image_width = 100) {
    const Image grey{image_width, 20, std::vector<uint16_t>(60 * image_width, 51)};
    Placement placement;
    const Tensor tensor = Preprocessor({.preset = "unit", .resize = resize},
                                       {"x", DType::Float32, Dims{{1}, {3}, {height}, {}}})
                              .apply(grey, placement);
    EXPECT_THAT(to_floats(tensor), testing::Each(0.2F));
    return tensor.shape();
  };
  EXPECT_EQ(shape_for("aspect", 48), (Shape{1, 3, 48, 240}));
  EXPECT_EQ(shape_for("round:32", -1), (Shape{1, 3, 32, 96}));
  EXPECT_THAT(error_of([&] { shape_for("", 48); }), HasSubstr("aspect"));
  EXPECT_THAT(error_of([&] { shape_for("aspect", -1); }), HasSubstr("round:32"));
  EXPECT_THAT(error_of([&] { shape_for("round:0", -1); }), HasSubstr("cannot be rounded"));
  EXPECT_THAT(error_of([&] { shape_for("aspect", 48, 30000); }), HasSubstr("a side of over"));
}

TEST(Images, AreLetterboxedIntoBytesWithChannelsLast) {
  Placement placement;
  const Image red{4, 2, {255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0,
                         255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0}};
  const Tensor tensor = Preprocessor({.preset = "yolo"}, {"x", DType::UInt8, to_dims({1, 8, 8, 3})})
                            .apply(red, placement);
  EXPECT_THAT(tensor.values<float>().subspan(0, 3), ElementsAre(114, 114, 114));
  EXPECT_THAT(tensor.values<float>().subspan(48, 3), ElementsAre(255, 0, 0));
  EXPECT_EQ(placement.offset_y, 2);
  EXPECT_EQ(placement.scale_x, 2);
}

TEST_F(Files, ACutImageIsRefused) {
  for (const char* name : {"plain.jpg", "plain.png"}) {
    const std::string bytes = contents(fixture(name));
    write_file(path(name), bytes.substr(0, bytes.size() - 100));
    EXPECT_THAT(error_of([&] { read_image(path(name)); }), HasSubstr("cannot be decoded"));
  }
}

TEST_F(Files, AFolderIsStreamedInOrderAndTheLastBatchIsFilled) {
  write_arrays(path("set/a.npy"), {{"", Tensor::floats({2, 2}, {0, 0, 1, 1})}});
  write_arrays(path("set/b.npz"), {{"x", Tensor::integers({2}, {2, 2})}});
  write_file(path("set/c.bin"), Tensor::floats({2, 2}, {3, 3, 4, 4}).bytes());
  write_file(path("set/.DS_Store"), "junk");
  std::vector<float> values;
  std::vector<std::string> names;
  open_samples(path("set"), rows_of_two()).for_each_batch("", {3, 3}, [&](const Batch& batch) {
    for (const float value : to_floats(batch.inputs.at("x"))) values.push_back(value);
    for (const Row& row : batch.rows) names.push_back(row.name);
  });
  EXPECT_THAT(values, ElementsAre(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 3, 3));
  EXPECT_THAT(names, ElementsAre("a.npy[0]", "a.npy[1]", "b.npz", "c.bin[0]", "c.bin[1]"));
}

TEST(Conform, RefusesToChangeIntegers) {
  EXPECT_THAT(to_integers(conform(Tensor::floats({1}, {7}), {"ids", DType::Int64})),
              ElementsAre(7));
  EXPECT_THAT(error_of([] { conform(Tensor::floats({1}, {0.5}), {"ids", DType::Int64}); }),
              HasSubstr("'ids'"));
  EXPECT_THAT(
      error_of([] { conform(Tensor::integers({1}, {int64_t{1} << 40}), {"ids", DType::Int32}); }),
      HasSubstr("cannot hold"));
}

TEST_F(Files, LabelsAreReadAsPeopleSaveThem) {
  for (const char* text :
       {"file,label\na.jpg,3\nb c.jpg,7\n", "\uFEFFFile;Label\r\n\r\na.jpg;3\r\n\"b c.jpg\";7\r\n",
        "a.jpg 3\nb c.jpg 7", "My labels\nlabel\tnote\tfile\n3\tx\ta.jpg\n7\t\tb c.jpg\n", "3\n7\n",
        "val\\a.jpg,3\nval\\b c.jpg,7\n"}) {
    EXPECT_EQ(label(text, {"b c.jpg", 1}), 7) << text;
  }
  EXPECT_THAT(error_of([&] { label("a.jpg,3\n", {"b.jpg", 0}); }),
              HasSubstr("no label for the sample 'b.jpg'"));
  EXPECT_THAT(error_of([&] { label("a.jpg,3\nb.jpg,cat\n", {"a.jpg", 0}); }),
              HasSubstr("b.jpg,cat"));
}

TEST_F(Files, BoxLabelsLandInTheInputsPixels) {
  write_file(path("yolo/a.txt"), "1 0.5 0.5 0.5 0.5\n");
  write_file(path("coco.json"),
             R"({"images": [{"id": 9, "file_name": "a.jpg"}], "categories": [{"id": 3}, {"id": 17}],
                                    "annotations": [{"image_id": 9, "category_id": 17, "bbox": [25, 10, 50, 20]}]})");
  const Row row{"a.jpg",
                0,
                {.scale_x = 2,
                 .scale_y = 2,
                 .offset_y = 60,
                 .original_width = 100,
                 .original_height = 40,
                 .of_image = true}};
  for (const char* name : {"yolo", "coco.json"}) {
    const Box box = BoxLabels(path(name)).of(row, 2).at(0);
    EXPECT_THAT((std::array{box.left, box.top, box.right, box.bottom}),
                ElementsAre(50, 80, 150, 120));
    EXPECT_EQ(box.label, 1);
  }
  EXPECT_EQ(BoxLabels(path("coco.json")).of(row, 91).at(0).label, 17);
}

TEST(Seeded, IdsStayInTheirTableAndMasksArePadding) {
  const Model model = model_of(
      R"((int64[8,40] ids, int64[8,40] attention_mask, float[20,4] w) => (float[320,4] y) <int64[1] flat = {-1}> {
    i = Reshape(ids, flat) y = Gather(w, i) })");
  const TensorMap inputs = inputs_for(model);
  const std::vector<int64_t> ids = to_integers(inputs.at("ids"));
  EXPECT_EQ(std::ranges::min(ids), 0);
  EXPECT_EQ(std::ranges::max(ids), 19);
  const std::vector<int64_t> mask = to_integers(inputs.at("attention_mask"));
  EXPECT_THAT(std::set(mask.begin(), mask.end()), ElementsAre(0, 1));
  EXPECT_TRUE(std::is_sorted(mask.begin(), mask.begin() + 40, std::greater()));
  EXPECT_EQ(inputs, inputs_for(model));
}

TEST(Seeded, ClassesAreWholeNumbersEvenAsFloatsAndAWindowHasALength) {
  const TensorMap inputs = inputs_for(model_of(
      R"((float[16] classes, float depth, float[2] values, int32 size) => (float[16,?] y, float[?] w) {
    y = OneHot(classes, depth, values)  w = HannWindow(size) })"));
  EXPECT_THAT(to_floats(inputs.at("classes")), testing::Each(testing::AnyOf(0, 1)));
  EXPECT_GE(to_integers(inputs.at("size"))[0], 8);
}

TEST(CalibrationCache, SplitsAtTheLastColon) {
  const std::string text = "TRT-100300-MinMaxCalibration\nhead/out:0: 3f800000\n";
  const CalibrationCache cache = parse_calibration_cache(text, "c");
  EXPECT_EQ(cache.scales.at("head/out:0"), 1);
  EXPECT_EQ(to_text(cache), text);
  EXPECT_THAT(error_of([&] { parse_calibration_cache(text.substr(0, text.size() - 3), "c"); }),
              HasSubstr("no valid scale"));
}

}  // namespace hone::test
