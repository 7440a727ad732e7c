// The policy that passes or fails results.

#include "hone/verify/verdict.hpp"

#include <fmt/ranges.h>
#include <cmath>

#include "hone/base/random.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

Accuracy compared(const Tensor& expected, const Tensor& actual, const AccuracyOptions& options = {},
                  const std::string& name = "y") {
  Batch batch{.filled = static_cast<size_t>(expected.shape()[0])};
  for (size_t i = 0; i < batch.filled; ++i) batch.rows.push_back({fmt::format("#{}", i), i});
  Comparison comparison({name}, options);
  comparison.add(batch, {{name, expected}}, {{name, actual}});
  return comparison.result();
}

// Each value becomes `change(value, its column, noise)`.
Tensor changed(const Tensor& tensor, const std::function<float(float, size_t, float)>& change) {
  Random random(7);
  std::vector<float> values = to_floats(tensor);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = change(values[i], i % tensor.shape().back(), static_cast<float>(random.normal()));
  return Tensor::floats(tensor.shape(), values);
}

Tensor noisy(const Tensor& tensor, float size) {
  return changed(tensor, [=](float x, size_t, float noise) { return x + size * noise; });
}

class Labelled : public CliTest {
 protected:
  AccuracyOptions labels(const std::vector<int64_t>& classes) const {
    write_file(path("labels.txt"), fmt::format("{}", fmt::join(classes, "\n")));
    return {.labels = path("labels.txt")};
  }

  static std::vector<int64_t> classes(int64_t first = 0) {
    std::vector<int64_t> all(60);
    for (size_t i = 0; i < all.size(); ++i) all[i] = first + static_cast<int64_t>(i % 6);
    return all;
  }

  static Tensor scores() {
    std::vector<float> values(60 * 8);
    for (size_t i = 0; i < 60; ++i) values[8 * i + i % 6] = 10;
    return Tensor::floats({60, 8}, values);
  }
};

}  // namespace

TEST(Verdict, AtAnotherShapeAnOutputThatItsTaskJudgesIsHeldToFourTimesTheTolerance) {
  const auto with_errors = [](double logits, double cache) {
    return Accuracy{.differences = {{.output = "logits", .max_error = logits},
                                    {.output = "cache", .max_error = cache}}};
  };
  Accuracy usual = with_errors(0.015, 0.01);
  const auto passes = [&](double logits, double cache) {
    return judge_beside(with_errors(logits, cache), usual, {}, Precision::Fp16).passed();
  };
  EXPECT_FALSE(passes(0.045, 0.01));
  usual.left_to_task = "logits";
  EXPECT_TRUE(passes(0.045, 0.01));
  EXPECT_FALSE(passes(0.09, 0.01));
  EXPECT_FALSE(passes(0.01, 0.03));
}

TEST(Verdict, ADecodersPresentKeysAreLeftToTheTaskOfItsLogits) {
  Accuracy accuracy{
      .differences = {{.output = "logits"}, {.output = "present.0.key", .max_error = 0.03}}};
  EXPECT_FALSE(judge(accuracy, {}, Precision::Fp16).passed());
  accuracy.left_to_task = "mask";
  EXPECT_FALSE(judge(accuracy, {}, Precision::Fp16).passed());
  accuracy.left_to_task = "logits";
  EXPECT_TRUE(judge(accuracy, {}, Precision::Fp16).passed());
  accuracy.differences[1].rms_error = 0.15;
  EXPECT_FALSE(judge(accuracy, {}, Precision::Fp16).passed());
}

TEST(Verdict, AGuessedTaskAddsToTheToleranceAndAStatedOneReplacesIt) {
  const Tensor position = changed(random_tensor({100, 2}, 1), [](float x, size_t column, float) {
    return x + (column == 0 ? 8.0F : -8.0F);
  });
  const Tensor wrong = changed(position, [](float x, size_t, float) { return 1.4F * x; });
  for (const Budget& budget : {Budget(), Budget{.max_drop = 1}})
    EXPECT_THAT(judge(compared(position, wrong), budget, Precision::Int8).reason,
                HasSubstr("rms error of 0.4"));
  const Accuracy classes = compared(position, wrong, {.task = Task::Classification});
  EXPECT_FALSE(judge(classes, {}, Precision::Int8).passed());
  EXPECT_TRUE(judge(classes, {.max_drop = 1}, Precision::Int8).passed());
}

TEST(Verdict, ScoresKeepTheirBestEntryAtEachPosition) {
  // As a language model's logits do, these lie far from 0, which makes any error look small.
  const Tensor logits =
      changed(random_tensor({4, 64, 200}, 1), [](float x, size_t, float) { return 3 * x - 100; });
  const Accuracy named = compared(logits, noisy(logits, 0.7F), {}, "logits");
  EXPECT_LT(named.differences[0].rms_error, 0.01);
  EXPECT_THAT(judge(named, {}, Precision::Int8).reason, HasSubstr("another best entry"));
  EXPECT_FALSE(judge(named, {}, Precision::Int8).passed());
  EXPECT_FALSE(judge(named, {.max_drop = 5}, Precision::Int8).passed());
  EXPECT_TRUE(judge(named, {.max_drop = 50}, Precision::Int8).passed());
  EXPECT_FALSE(
      judge(compared(logits, noisy(logits, 0.7F), {.heads = {"y"}}), {}, Precision::Int8).passed());
  EXPECT_TRUE(judge(compared(logits, noisy(logits, 0.7F), {.heads = {"hidden"}}, "hidden"), {},
                    Precision::Int8)
                  .passed());
}

TEST(Verdict, NearTiesMayGoEitherWayByDefault) {
  const Tensor logits = random_tensor({8, 256, 200}, 1);
  const Accuracy close = compared(logits, noisy(logits, 0.01F), {}, "logits");
  EXPECT_GT(close.answers.at(0).changed, 20);
  EXPECT_TRUE(judge(close, {}, Precision::Int8).passed());
  EXPECT_FALSE(judge(close, {.max_drop = 1}, Precision::Int8).passed());
}

TEST(Verdict, HeadsAreToldFromTheGraph) {
  const Model model = model_of(R"((float[2,3,8] x, float[8,8] w, float[8] wb)
      => (float[2,3,8] linear, float[2,3,8] soft, float[2,3,8] across, float[2,3,8] normed) {
    m = MatMul(x, w) linear = Add(m, wb) soft = Softmax(x) across = Softmax<axis=1>(x)
    normed = LayerNormalization(m, wb) })");
  AccuracyOptions options;
  read_graph(model, options);
  EXPECT_THAT(options.heads, ElementsAre("linear", "soft"));
}

TEST(Verdict, ClassIdsObeyTheBudget) {
  std::vector<int64_t> ids(1000, 3);
  const Tensor expected = Tensor::integers({1000}, ids);
  std::fill_n(ids.begin(), 80, 4);
  const Accuracy accuracy = compared(expected, Tensor::integers({1000}, ids));
  for (const Budget& budget : {Budget(), Budget{.max_drop = 7}, Budget{.max_error = 0.1}})
    EXPECT_FALSE(judge(accuracy, budget, Precision::Int8).passed());
  EXPECT_TRUE(judge(accuracy, {.max_drop = 8}, Precision::Int8).passed());
}

TEST(Verdict, ASmallColumnIsJudgedByItsOwnSize) {
  for (const Shape& shape : {Shape{50, 2}, Shape{5, 10, 2}, Shape{50, 100}}) {
    const Tensor both = changed(random_tensor(shape, 1), [](float x, size_t column, float) {
      return column == 0 ? 250000 + 1000 * x : 0.5F + 0.1F * x;
    });
    const AccuracyOptions values{.task = Task::Tensor};
    const Verdict verdict = judge(compared(both, noisy(both, 0.3F), values), {}, Precision::Int8);
    EXPECT_FALSE(verdict.passed()) << to_string(shape);
    EXPECT_THAT(verdict.reason, HasSubstr("column"));
    EXPECT_TRUE(judge(compared(both, noisy(both, 0.001F), values), {}, Precision::Fp16).passed());
  }
}

TEST(Verdict, AValueThatIsSmallByChanceIsNoColumn) {
  const AccuracyOptions values{.task = Task::Tensor};
  const Tensor logits = Tensor::floats({1, 3}, {2, 0.001F, -1});
  EXPECT_TRUE(judge(compared(logits, noisy(logits, 0.002F), values), {}, Precision::Fp16).passed());
  const Tensor chances = changed(random_tensor({50, 2}, 1), [](float, size_t column, float) {
    return column == 0 ? 0.9F : 1e-9F;
  });
  EXPECT_TRUE(judge(compared(chances, cast(chances, DType::Float16), values), {}, Precision::Fp16)
                  .passed());
}

TEST(Verdict, NanFailsUnderEveryBudget) {
  const Accuracy accuracy =
      compared(Tensor::floats({1, 2}, {1, 0}), Tensor::floats({1, 2}, {1, NAN}),
               {.task = Task::Classification});
  for (const Budget& budget : {Budget(), Budget{.max_drop = 100}, Budget{.min_cosine = -1}})
    EXPECT_THAT(judge(accuracy, budget, Precision::Int8).reason, HasSubstr("1 NaN"));
  EXPECT_FALSE(judge_numbers(accuracy).passed());
}

TEST_F(Labelled, LabelsThatFitVouchForTheTask) {
  const Tensor halved = changed(scores(), [](float x, size_t, float) { return x / 2; });
  const Accuracy accuracy = compared(scores(), halved, labels(classes()));
  EXPECT_EQ(accuracy.metric->reference, 100);
  EXPECT_TRUE(judge(accuracy, {.max_drop = 1}, Precision::Int8).passed());
  EXPECT_FALSE(judge(accuracy, {}, Precision::Int8).passed());
}

TEST_F(Labelled, LabelsThatDoNotFitAreRefused) {
  EXPECT_THAT(error_of([&] { compared(scores(), scores(), labels(classes(1))); }),
              HasSubstr("count classes from 1"));
  std::vector<int64_t> sorted = classes();
  std::ranges::sort(sorted);
  EXPECT_THAT(error_of([&] { compared(scores(), scores(), labels(sorted)); }),
              HasSubstr("no better than chance"));
}

TEST_F(Labelled, AnOutputOfClassIdsIsScored) {
  std::vector<int64_t> answers = classes();
  std::fill_n(answers.begin(), 3, 7);
  const Accuracy accuracy = compared(Tensor::integers({60}, classes()),
                                     Tensor::integers({60}, answers), labels(classes()));
  EXPECT_NEAR(accuracy.metric->drop(), 5, 1e-9);
  EXPECT_FALSE(judge(accuracy, {}, Precision::Int8).passed());
}

}  // namespace hone::test
