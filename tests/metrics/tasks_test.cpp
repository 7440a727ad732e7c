// For each task: a change that does not matter passes, and one that does fails.

#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "hone/base/convert.hpp"
#include "hone/metrics/accuracy.hpp"
#include "hone/metrics/tasks/hint.hpp"
#include "hone/verify/verdict.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

constexpr int64_t kSamples = 4;

using Formula = std::function<double(int64_t)>;

// The formula gets each element's place within its sample.
Tensor samples_of(Shape shape, const Formula& formula) {
  const int64_t count = element_count(shape);
  shape.insert(shape.begin(), kSamples);
  std::vector<float> values;
  for (int64_t i = 0; i < kSamples * count; ++i)
    values.push_back(static_cast<float>(formula(i % count)));
  return Tensor::floats(shape, values);
}

Accuracy compare(const TaskHint& hint, const TensorMap& expected, const TensorMap& actual,
                 const TensorMap& inputs = {}) {
  std::vector<std::string> outputs;
  for (const auto& [name, tensor] : expected) outputs.push_back(name);
  Comparison comparison(outputs, {.with_interval = false, .hint = hint});
  comparison.add({inputs, std::vector<Row>(kSamples), kSamples}, expected, actual);
  return comparison.result();
}

Accuracy compare(Task task, bool plain, const Shape& shape, const Formula& expected,
                 const Formula& actual) {
  return compare({task, "y", plain}, {{"y", samples_of(shape, expected)}},
                 {{"y", samples_of(shape, actual)}});
}

std::string failure_of(const Accuracy& accuracy, Precision precision = Precision::Fp16) {
  const Verdict verdict = judge(accuracy, {}, precision);
  return verdict.passed() ? "" : verdict.reason;
}

double figure(const Accuracy& accuracy, const std::string& name) {
  const auto& extras = accuracy.metric.value().extras;
  return std::map<std::string, double>(extras.begin(), extras.end()).at(name);
}

// 20 frames of 12 symbols, which spell 1 to 10 with a blank after each.
double ctc_scores(int64_t i, double best) {
  const int64_t frame = i / 12;
  return i % 12 == (frame % 2 == 0 ? frame / 2 + 1 : 0) ? best : (1 - best) / 11;
}

// A square of 20 by 20 on a canvas of 32 by 32.
double square(int64_t i, int64_t left) {
  return i / 32 < 20 && i % 32 >= left && i % 32 < left + 20 ? 0.98 : 0.01;
}

// A tone that steps up every 4096 samples.
double melody(int64_t i, double phase = 0, double pitch = 1) {
  const int64_t note = i / 4096;
  const double rise = std::sin(std::numbers::pi * static_cast<double>(i % 4096) / 4096);
  return i < 0 ? 0
               : rise * rise *
                     std::sin(pitch * (0.1 + 0.05 * static_cast<double>(note)) *
                                  static_cast<double>(i) +
                              phase);
}

}  // namespace

TEST(Tasks, AreRecognisedFromTheGraph) {
  const auto found = [](const std::string& graph) {
    const TaskHint hint = find_task(model_of(graph), Task::Auto);
    return fmt::format("{}{}{}", to_string(hint.task), hint.plain ? "!" : "", hint.mask);
  };
  const auto language = [&](int scores) {
    return found(fmt::format(
        R"((int64[B,T] input_ids, int64[B,T] attention_mask, float[64,8] wt, float[8,{0}] w)
        => (float[B,T,{0}] y) {{ e = Gather(wt, input_ids)  y = MatMul(e, w) }})",
        scores));
  };
  EXPECT_EQ(language(64), "tokens!attention_mask");
  EXPECT_EQ(language(17), "auto");  // a tag for each token
  EXPECT_EQ(found(R"((int64[B,T] input_ids, float[12,16] wt, float[12] ws) => (float[B,T,12] y)
      <uint8[1] bytes = {0}> { e = Gather(wt, input_ids)
      y = com.microsoft.MatMulNBits<K=16, N=12, bits=4, block_size=16>(e, bytes, ws) })"),
            "tokens!");
  EXPECT_EQ(found("(float[B,T,8] x, float[8,30] w) => (float[B,T,30] y) { a = MatMul(x, w)  y = "
                  "Softmax(a) }"),
            "text!");
  EXPECT_EQ(found("(float[B,T,8] x, float[8,30] w) => (float[B,T,30] y) { y = MatMul(x, w) }"),
            "auto");
  EXPECT_EQ(found("(float[B,T,8] x, float[8] w) => (float[B,T,8] hidden) { hidden = "
                  "LayerNormalization(x, w) }"),
            "embedding!");
  EXPECT_EQ(found("(float[B,3,H,W] x, float[1,3,1,1] w) => (float[B,1,H,W] y) { a = Conv(x, w)  y "
                  "= Sigmoid(a) }"),
            "mask!");
  for (const auto& [name, task] :
       {std::pair{"depth", "depth"}, {"image", "picture"}, {"masks", "mask"}, {"y", "auto"}})
    EXPECT_EQ(
        found(fmt::format(
            "(float[B,3,H,W] x, float[3,3,1,1] w) => (float[B,3,H,W] {0}) {{ {0} = Conv(x, w) }}",
            name)),
        task);
  EXPECT_EQ(found(R"((float[B,8,T] x, float[8,4,4] wu, float[1,4,3] w) => (float[B,1,?] y) {
      a = ConvTranspose<strides=[2]>(x, wu)  b = Conv(a, w)  y = Tanh(b) })"),
            "audio!");
}

TEST(Tasks, HiddenStatesBesideAClassifiersAnswerAreNotItsTask) {
  const Model model = model_of(
      R"((float[B,T,8] x, float[8] wg, float[8,3] w) => (float[B,3] logits, float[B,T,8] hidden) {
      hidden = LayerNormalization(x, wg)  p = ReduceMean<axes=[1], keepdims=0>(hidden)  logits = MatMul(p, w) })");
  EXPECT_EQ(find_task(model, Task::Auto).output, "");
  EXPECT_EQ(find_task(model, Task::Embedding).output, "hidden");
}

TEST(Tasks, TheLastSymbolIsNoBlankForBeingFrequentInOneSample) {
  // The first sample is all spaces, which PP-OCR has as its last symbol.
  std::vector<float> scores =
      to_floats(samples_of({20, 12}, [](int64_t i) { return ctc_scores(i, 0.9); }));
  for (size_t i = 11; i < 240; i += 12) scores[i] = 1;
  const TensorMap outputs{{"y", Tensor::floats({kSamples, 20, 12}, scores)}};
  EXPECT_EQ(compare({Task::Text, "y", true}, outputs, outputs).left_to_task, "y");
}

TEST(Tasks, TextGoesByTheCharactersThatAreRead) {
  const auto sure = [](int64_t i) { return ctc_scores(i, 0.9); };
  const Accuracy less_sure =
      compare(Task::Text, true, {20, 12}, sure, [](int64_t i) { return ctc_scores(i, 0.85); });
  EXPECT_EQ(failure_of(less_sure), "");
  EXPECT_THAT(failure_of(less_sure, Precision::Fp32), HasSubstr("max error"));
  EXPECT_FALSE(judge(less_sure, {.max_error = 0.02}, Precision::Fp16).passed());

  // The second character comes out as a blank.
  const Accuracy misread = compare(Task::Text, true, {20, 12}, sure,
                                   [&](int64_t i) { return sure(i / 12 == 2 ? i + 12 : i); });
  EXPECT_NEAR(figure(misread, "character_error_rate"), 10, 1e-9);
  EXPECT_THAT(failure_of(misread, Precision::Int8), HasSubstr("character accuracy drops by 10.00"));
}

TEST(Tasks, ClassesThatLastAreNoTextAndKeepTheTolerance) {
  const auto lasting = [](double best) {
    return [=](int64_t i) { return i % 12 == i / 120 ? best : (1 - best) / 11; };
  };
  const Accuracy accuracy = compare(Task::Text, true, {20, 12}, lasting(0.9), lasting(0.85));
  EXPECT_FALSE(accuracy.metric);
  EXPECT_THAT(failure_of(accuracy), HasSubstr("max error"));
}

TEST(Tasks, TokensGoByTheirDivergenceAtTheRealPositions) {
  // Two positions of four tokens after one past token. The second is padding.
  const TaskHint hint{Task::Tokens, "y", true, "", "mask"};
  const TensorMap inputs{{"mask", samples_of({3}, [](int64_t i) { return i < 2 ? 1 : 0; })}};
  const auto changed = [&](int64_t place, double by) {
    const auto logit = [](int64_t i) { return 20 + std::log(i % 4 == 0 ? 0.7 : 0.1); };
    return compare(
        hint, {{"y", samples_of({2, 4}, logit)}},
        {{"y", samples_of({2, 4}, [&](int64_t i) { return logit(i) + (i == place ? by : 0); })}},
        inputs);
  };
  EXPECT_EQ(failure_of(changed(5, 3)), "");
  const Accuracy spoilt = changed(1, std::log(2.0));
  EXPECT_NEAR(figure(spoilt, "mean_kl"), std::log(1.1) - 0.1 * std::log(2.0), 1e-5);
  EXPECT_EQ(figure(spoilt, "top1_agreement"), 100);
  EXPECT_THAT(failure_of(spoilt, Precision::Int8), HasSubstr("token likelihood"));
}

TEST(Tasks, AMaskGoesByItsOverlap) {
  const auto mask = [](int64_t i) { return square(i, 4); };
  EXPECT_EQ(failure_of(compare(Task::Mask, true, {1, 32, 32}, mask,
                               [&](int64_t i) { return i == 40 ? 0.8 : mask(i); })),
            "");
  const Accuracy moved =
      compare(Task::Mask, true, {1, 32, 32}, mask, [](int64_t i) { return square(i, 5); });
  EXPECT_NEAR(moved.metric.value().candidate, 100.0 * 19 / 21, 1e-9);
  EXPECT_THAT(failure_of(moved, Precision::Int8), HasSubstr("mean IoU"));

  // The logits of two classes.
  const auto logits = [](int64_t left) {
    return [=](int64_t i) { return i < 1024 ? 0.0 : 4 * square(i - 1024, left) - 2; };
  };
  EXPECT_NEAR(
      compare(Task::Mask, false, {2, 32, 32}, logits(4), logits(5)).metric.value().candidate,
      50 * (19.0 / 21 + 604.0 / 644), 1e-9);
}

TEST(Tasks, AHeatMapBehindASigmoidKeepsTheTolerance) {
  const auto ramp = [](int64_t i) { return static_cast<double>(i) / 1024; };
  const Accuracy accuracy = compare(Task::Mask, true, {1, 32, 32}, ramp,
                                    [&](int64_t i) { return i == 40 ? 0.2 : ramp(i); });
  EXPECT_THAT(failure_of(accuracy), HasSubstr("max error"));
}

TEST(Tasks, AudioForgivesPhaseAndAShiftedFrameButNotPitch) {
  const auto against = [](int64_t length, const Formula& formula) {
    return compare({Task::Audio, "y", true},
                   {{"y", samples_of({16384}, [](int64_t i) { return melody(i); })}},
                   {{"y", samples_of({length}, formula)}});
  };
  EXPECT_EQ(failure_of(against(16384, [](int64_t i) { return melody(i, 2); })), "");
  EXPECT_EQ(failure_of(against(16384, [](int64_t i) { return melody(i, 2); }), Precision::Fp32),
            "");
  EXPECT_EQ(failure_of(against(16384 + 256, [](int64_t i) { return melody(i - 256); })), "");
  EXPECT_THAT(failure_of(against(16384, [](int64_t i) { return melody(i, 0, 1.01); })),
              HasSubstr("spectral match"));
  EXPECT_THAT(failure_of(against(12288, [](int64_t i) { return melody(i); })),
              HasSubstr("spectral match"));
  EXPECT_THAT(failure_of(against(16000, [](int64_t i) { return i == 9 ? NAN : melody(i); })),
              HasSubstr("NaN"));
}

TEST(Tasks, PicturesDepthAndRegressionAddToTheTolerance) {
  const auto ramp = [](int64_t i) { return static_cast<double>(i) / 63; };
  const Accuracy picture =
      compare(Task::Picture, false, {1, 8, 8}, ramp, [&](int64_t i) { return ramp(i) + 0.1; });
  EXPECT_NEAR(figure(picture, "psnr_db"), 20, 1e-4);
  EXPECT_THAT(failure_of(picture, Precision::Int8), HasSubstr("picture fidelity"));

  // What is near is off by a half, and small beside what is far.
  const auto depth = [](double near) { return [=](int64_t i) { return i < 32 ? near : 10.0; }; };
  EXPECT_THAT(
      failure_of(compare(Task::Depth, false, {8, 8}, depth(1), depth(1.5)), Precision::Int8),
      HasSubstr("depth accuracy drops by 25.00"));

  // Years that are all off by one.
  const auto years = [](double first) {
    return [=](int64_t i) { return first + static_cast<double>(i % 2) * 20; };
  };
  EXPECT_THAT(failure_of(compare(Task::Regression, false, {8, 1}, years(2000), years(2001))),
              HasSubstr("regression accuracy drops by 10.00"));
}

TEST(Tasks, DetectionsBehindATopKMayComeInAnyOrder) {
  const auto boxes = [](bool swapped, double right) {
    const std::vector<double> rows{10, 10, 50, 50, 0.9, 1, 60, 60, right, 90, 0.8, 2};
    return TensorMap{
        {"y", samples_of({2, 6}, [&](int64_t i) { return rows[swapped ? (i + 6) % 12 : i]; })}};
  };
  EXPECT_EQ(failure_of(compare({.reorders = true}, boxes(false, 90), boxes(true, 90))), "");
  EXPECT_THAT(failure_of(compare({.reorders = true}, boxes(false, 90), boxes(true, 95))),
              HasSubstr("max error"));
  EXPECT_THAT(failure_of(compare({}, boxes(false, 90), boxes(true, 90))), HasSubstr("max error"));
}

TEST(Tasks, RtDetrScoresEachClassByItsOwnSigmoid) {
  // Of 8 queries the first finds the last class. A softmax would not see all logits fall alike.
  const auto outputs = [](double fall) {
    return TensorMap{
        {"logits", samples_of({8, 3}, [=](int64_t i) { return (i == 2 ? 1 : -5) - fall; })},
        {"pred_boxes", samples_of({8, 4}, [](int64_t) { return 0.5; })}};
  };
  const auto decoder = BoxDecoder::recognize({"logits", "pred_boxes"}, outputs(0)).value();
  EXPECT_EQ(decoder.classes(), 3);
  const Box best = decoder.decode(outputs(0), 0, {}).at(0);
  EXPECT_EQ(best.label, 2);
  EXPECT_NEAR(best.score, 0.731, 1e-3);
  EXPECT_EQ(std::ranges::count(decoder.confident_queries(outputs(3)), true), 0);
}

TEST(Tasks, QueriesThatFindNothingMayMoveOnlyBesideOnesThatDoAndHold) {
  // Of 8 queries the first may detect, and the last class is none.
  const auto outputs = [](double first_logit, int64_t moved) {
    const auto logit = [=](int64_t i) { return i == 0 ? first_logit : (i % 3 == 2 ? 4 : -4); };
    return TensorMap{
        {"logits", samples_of({8, 3}, logit)},
        {"pred_boxes", samples_of({8, 4}, [=](int64_t i) { return i == moved ? 0.6 : 0.5; })}};
  };
  EXPECT_EQ(failure_of(compare({}, outputs(8, -1), outputs(8, 9))), "");
  EXPECT_THAT(failure_of(compare({}, outputs(8, -1), outputs(8, 0))), HasSubstr("(detections)"));
  EXPECT_THAT(failure_of(compare({}, outputs(-4, -1), outputs(-4, 9))), HasSubstr("rms error"));
}

TEST(Tasks, OneOfManyDetectionsMayMoveALittleAndAllOfThemLess) {
  const auto outputs = [](int64_t moved, double by) {
    return TensorMap{{"logits", samples_of({8, 3}, [](int64_t i) { return i % 3 == 0 ? 8 : -4; })},
                     {"pred_boxes", samples_of({8, 4}, [=](int64_t i) {
                        return 0.5 * (i < moved ? 1 + by : 1);
                      })}};
  };
  const auto failure = [&](int64_t moved, double by, Precision precision = Precision::Fp16) {
    return failure_of(compare({}, outputs(0, 0), outputs(moved, by)), precision);
  };
  EXPECT_EQ(failure(1, 0.03), "");
  EXPECT_THAT(failure(1, 0.055), HasSubstr("max error"));
  EXPECT_THAT(failure(32, 0.015), HasSubstr("rms error"));
  EXPECT_THAT(failure(1, 0.03, Precision::Fp32), HasSubstr("max error"));
}

TEST_F(CliTest, ARandomModelIsCheckedWithTheSameNoiseOnBothSides) {
  const Model model = model_of(R"((float[4,32] x, float[32,32] w) => (float[4,32] y) {
      a = MatMul(x, w)  noise = RandomNormalLike(a)  y = Add(a, noise) })");
  save("m.onnx", model);
  EXPECT_EQ(report("convert m.onnx -p fp16 -o c.onnx")["verification"]["status"], "verified");
  EXPECT_THAT(ops_of(load_model(path("c.onnx"))), HasSubstr("RandomNormalLike"));
  EXPECT_EQ(report("build m.onnx -p fp16 --backend ort -o m.engine")["verification"]["status"],
            "verified");
  refusal("convert m.onnx -p bf16 --max-error 1e-5 -o c.onnx", 3);

  const std::vector<float> noise =
      to_floats(evaluate(model, {{"x", random_tensor({4, 32}, 1, 0)}}).at("y"));
  EXPECT_NEAR(std::inner_product(noise.begin(), noise.end(), noise.begin(), 0.0) / 128, 1, 0.4);
}

}  // namespace hone::test
