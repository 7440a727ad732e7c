#include <cmath>

#include "hone/base/hash.hpp"
#include "hone/base/minifloat.hpp"
#include "hone/base/os/platform.hpp"
#include "hone/base/os/process.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/text.hpp"
#include "support/support.hpp"

namespace hone::test {

TEST(Process, KnowsALoadedLibraryThatHasNoSoname) {
  const TemporaryFolder folder;
  std::filesystem::copy_file(library_folder() / "libfake_nvml.so", folder.path() / "libother.so");
  EXPECT_FALSE(has_loaded_library("other"));
  const SharedLibrary library(folder.path() / "libother.so");
  EXPECT_TRUE(has_loaded_library("other"));
}

TEST(Minifloat, EveryFp16ValueSurvivesAndMidpointsGoToEven) {
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float low = from_fp16(bits);
    const float middle = (low + from_fp16(bits + 1)) / 2;
    ASSERT_EQ(to_fp16(low), bits);
    ASSERT_EQ(to_fp16(middle), bits + bits % 2);
    ASSERT_EQ(to_fp16(std::nextafter(middle, 1e9F)), bits + 1);
  }
  EXPECT_EQ(from_fp16(1), 0x1p-24F);
  EXPECT_EQ(to_fp16(-1.0F), 0xbc00);
  EXPECT_EQ(from_fp16(to_fp16(65519.0F)), 65504.0F);
  EXPECT_TRUE(std::isinf(from_fp16(to_fp16(65520.0F))));
  EXPECT_TRUE(std::isnan(from_fp16(to_fp16(NAN))));
}

TEST(Minifloat, RoundsAsOnnxRuntimeDoes) {
  const Model model = model_of(R"((float[4096] x) => (float[4096] e4m3, float[4096] brain) {
    a = Cast<to=17>(x)  e4m3 = Cast<to=1>(a)  b = Cast<to=16>(x)  brain = Cast<to=1>(b) })",
                               19);
  for (const float scale : {0.004F, 1.0F, 300.0F}) {
    const Tensor x = random_tensor({4096}, 1, scale);
    const TensorMap expected = evaluate(model, {{"x", x}});
    EXPECT_EQ(to_floats(cast(x, DType::Float8E4M3)), to_floats(expected.at("e4m3")));
    EXPECT_EQ(to_floats(cast(x, DType::BFloat16)), to_floats(expected.at("brain")));
  }
}

TEST(Cast, KeepsLargeIntegersAndSaturatesFloats) {
  const int64_t large = (int64_t{1} << 60) + 1;
  EXPECT_THAT(to_integers(cast(Tensor::integers({1}, {large}), DType::UInt64)), ElementsAre(large));
  EXPECT_THAT(to_integers(cast(Tensor::floats({3}, {-5, 300, 7.9F}), DType::UInt8)),
              ElementsAre(0, 255, 7));
}

TEST(Shape, ManyInputsOfOneShapeAreCountedInMessages) {
  ShapeMap shapes{{"ids", {1, 2}}, {"mask", {1, 2}}};
  for (const char* name : {"p0", "p1", "p2", "p3", "p4"}) shapes[name] = {1, 8};
  EXPECT_EQ(shapes_text(shapes), "1x2, 1x2, 1x8 (5 inputs)");
}

TEST(Shape, IsReadAsPeopleTypeIt) {
  for (const char* text : {"1x3x224", "1,3,224", "[1, 3, 224]", "(1, 3, 224)", " 1X3X224 "}) {
    EXPECT_THAT(parse_shape(text), ElementsAre(1, 3, 224)) << text;
  }
  for (const char* text : {"", "1x", "1xx3", "-1x3", "1x3.5", "Nx3"}) {
    EXPECT_THAT(error_of([&] { parse_shape(text); }), HasSubstr("not a shape")) << text;
  }
  EXPECT_THAT(error_of([] { parse_shape("99999999999x99999999999"); }),
              HasSubstr("not a possible shape"));
}

TEST(Text, MatchesPatternsAndReadsSizes) {
  EXPECT_TRUE(glob_match("/layer?/*/Conv", "/layer1/a/b/Conv"));
  EXPECT_FALSE(glob_match("Conv", "Conv_1"));
  EXPECT_EQ(parse_bytes("2048"), uint64_t{2} << 30);
  EXPECT_EQ(parse_bytes("1.5GiB"), uint64_t{3} << 29);
  EXPECT_THAT(error_of([] { parse_bytes("2 bananas"); }), HasSubstr("not a size"));
}

TEST(Hasher, TellsFieldBordersApart) {
  EXPECT_NE(Hasher().add("ab").add("c").hex(), Hasher().add("a").add("bc").hex());
}

TEST(AtomicFile, LeavesTheOldFileAndNoLitterUnlessCommitted) {
  const TemporaryFolder folder;
  const Path path = folder.path() / "out";
  write_file(path, "old");
  AtomicFile(path).write("new");
  EXPECT_EQ(contents(path), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(AtomicFile, ReportsAFullDisk) {
  EXPECT_THAT(error_of([] { write_file("/dev/full", "bytes"); }), HasSubstr("No space"));
}

TEST(ParallelFor, VisitsEveryIndexAndRethrows) {
  std::vector<int> visits(100);
  parallel_for(visits.size(), [&](size_t i) { ++visits[i]; }, 4);
  EXPECT_THAT(visits, testing::Each(1));
  EXPECT_EQ(error_of([] { parallel_for(8, [](size_t) { throw failure("broken"); }, 4); }),
            "broken");
}

}  // namespace hone::test
